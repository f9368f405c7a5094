//! The service that keeps flows and their versions. It must not know how a flow runs.

mod review;
mod service;
mod subflows;

use countersign_host::link::{Links, MAX_MESSAGE_BYTES};
use countersign_proto::orchestrator_service_server::OrchestratorServiceServer;
use countersign_store::{Store, orchestrator::FlowStore};

/// A cheap handle on the orchestrator.
#[derive(Clone)]
pub struct Orchestrator {
    flows: FlowStore,
    links: Links,
}

impl Orchestrator {
    pub fn new(store: Store, links: Links) -> Self {
        Self { flows: FlowStore::new(store), links }
    }

    /// Answers calls on the orchestrator's link, in this process.
    pub fn bind(&self, links: &Links) {
        let server = OrchestratorServiceServer::new(self.clone());
        links.orchestrator.bind_local(server.max_decoding_message_size(MAX_MESSAGE_BYTES));
    }
}
