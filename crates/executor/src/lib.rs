//! The service that runs flows durably and enforces the guardian's decisions. It must not know the other services' crates.
//!
//! Each run with something to do has one driver, a task that feeds the engine, commits what it emits through the one
//! writer, and only then lets calls leave. A waiting run is only rows.

mod capacity;
mod driver;
mod feed;
mod gates;
mod ids;
mod inbox;
mod judge;
mod leasing;
mod notices;
mod programs;
mod runtime;
mod scheduler;
mod service;
mod shards;
mod telemetry;
mod world;
mod writer;

use std::sync::Arc;

use countersign_bus::Bus;
use countersign_connectors::Toolbox;
use countersign_data::json;
use countersign_engine::{Action, Command};
use countersign_host::{
    config::Config,
    link::{Links, MAX_MESSAGE_BYTES},
};
use countersign_proto::executor_service_server::ExecutorServiceServer;
use countersign_store::{
    Store, StoreError,
    executor::{Journal, Runs},
};
use runtime::Runtime;
pub use world::{Simulated, World};

/// The inbox command that holds a run of a restored backup until an admin resumes it.
pub fn pause_for_restore() -> Vec<u8> {
    json::to_vec(&Command { by: "restore from backup".to_owned(), action: Action::Pause })
}

/// A cheap handle on one executor.
#[derive(Clone)]
pub struct Executor {
    runtime: Arc<Runtime>,
}

impl Executor {
    /// Takes shards, and begins to recover their runs.
    pub async fn start(
        config: &Config,
        store: Store,
        bus: Bus,
        links: Links,
        tools: Toolbox,
    ) -> Result<Self, StoreError> {
        Self::start_on(config, Arc::new(Runs::new(store)), bus, links, tools, Arc::new(world::Real)).await
    }

    /// As [`Self::start`], on any journal and in any world.
    pub async fn start_on(
        config: &Config,
        journal: Arc<dyn Journal>,
        bus: Bus,
        links: Links,
        tools: Toolbox,
        world: Arc<dyn World>,
    ) -> Result<Self, StoreError> {
        Ok(Self { runtime: Runtime::start(config, journal, bus, links, tools, world).await? })
    }

    pub fn bind(&self, links: &Links) {
        links
            .executor
            .bind_local(ExecutorServiceServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES));
    }

    /// Whether it can start runs.
    pub fn is_ready(&self) -> bool {
        self.runtime.lease_for_new_run().is_some()
    }

    /// Starts nothing more, and waits for the calls in flight to be recorded.
    pub async fn stop(&self) {
        self.runtime.stop().await;
    }
}
