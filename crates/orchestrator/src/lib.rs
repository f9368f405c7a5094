//! The service that keeps flows and their versions, and fires their schedules. It must not know how a flow runs.

mod review;
mod scheduler;
mod service;
mod subflows;

use std::sync::Arc;

use countersign_bus::Bus;
use countersign_data::Timestamp;
use countersign_host::link::{Links, MAX_MESSAGE_BYTES};
use countersign_proto::orchestrator_service_server::OrchestratorServiceServer;
use countersign_store::{Store, orchestrator::FlowStore};
use tokio::sync::Notify;

/// A cheap handle on the orchestrator.
#[derive(Clone)]
pub struct Orchestrator {
    flows: FlowStore,
    links: Links,
    bus: Bus,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    started_at: Timestamp,
    /// Wakes the scheduler.
    published: Arc<Notify>,
}

impl Orchestrator {
    /// It fires no schedule until [`Self::keep_schedules`].
    pub fn new(store: Store, links: Links) -> Self {
        Self {
            flows: FlowStore::new(store),
            links,
            bus: Bus::local(),
            clock: Arc::new(countersign_host::now),
            started_at: countersign_host::now(),
            published: Arc::default(),
        }
    }

    /// Announces each publication on `bus`.
    pub fn with_bus(self, bus: Bus) -> Self {
        Self { bus, ..self }
    }

    /// Replaces the clock that schedules and publications go by.
    pub fn with_clock(self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { started_at: clock(), clock: Arc::new(clock), ..self }
    }

    /// Answers calls on the orchestrator's link, in this process.
    pub fn bind(&self, links: &Links) {
        let server = OrchestratorServiceServer::new(self.clone());
        links.orchestrator.bind_local(server.max_decoding_message_size(MAX_MESSAGE_BYTES));
    }
}
