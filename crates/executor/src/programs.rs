//! Compiled flows, by digest. A version never changes, so nothing here can go stale.

use std::{collections::HashMap, sync::Arc};

use countersign_data::{Digest, json};
use countersign_engine::{Pin, Program};
use countersign_flow::Flow;
use countersign_host::{Problem, link::Links};
use countersign_proto::{GetDocumentRequest, ResolveFlowRequest};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Past this many, all are dropped, and those still in use are compiled again.
const MOST_KEPT: usize = 1024;

pub(crate) struct Programs {
    links: Links,
    flows: Mutex<HashMap<Digest, Arc<OnceCell<Arc<Flow>>>>>,
}

impl Programs {
    pub fn new(links: Links) -> Self {
        Self { links, flows: Mutex::default() }
    }

    /// The versions that a run started now would use. `version` is zero for the published one.
    pub async fn resolve(&self, tenant: &str, flow_id: String, version: u32) -> Result<Vec<Pin>, Problem> {
        let request = ResolveFlowRequest { tenant: tenant.to_owned(), flow_id, version };
        let pins = self.links.orchestrator().resolve_flow(request).await?.into_inner().pins.into_iter();
        pins.map(|pin| {
            Ok(Pin {
                digest: pin.digest.parse().map_err(Problem::internal)?,
                flow_id: pin.flow_id,
                version: pin.version,
            })
        })
        .collect()
    }

    pub async fn load(&self, tenant: &str, pins: &[Pin]) -> Result<Program, Problem> {
        let mut flows = Vec::with_capacity(pins.len());
        for pin in pins {
            let cell = {
                let mut kept = self.flows.lock();
                if kept.len() >= MOST_KEPT {
                    kept.clear();
                }
                kept.entry(pin.digest).or_default().clone()
            };
            flows.push(cell.get_or_try_init(|| Box::pin(self.compile(tenant, pin))).await?.clone());
        }
        Ok(Program(flows))
    }

    async fn compile(&self, tenant: &str, pin: &Pin) -> Result<Arc<Flow>, Problem> {
        let Pin { flow_id, version, digest } = pin;
        let unusable = |cause: &dyn std::fmt::Display| {
            Problem::unprocessable(
                "flow_has_problems",
                format!("version {version} of \"{flow_id}\" cannot run: {cause}"),
            )
        };
        let request = GetDocumentRequest { tenant: tenant.to_owned(), flow_id: flow_id.clone(), version: *version };
        let text = self.links.orchestrator().get_document(request).await?.into_inner().document_json;
        let document = json::parse(&text).map_err(|error| unusable(&error))?;
        if Digest::of_value(&document) != *digest {
            return Err(unusable(&"the stored document is not the one that was published"));
        }
        Flow::compile(&document).map(Arc::new).map_err(|problems| unusable(&problems[0]))
    }
}
