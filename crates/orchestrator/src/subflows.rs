//! Follows a flow's subflows to the versions that a run would use.

use std::collections::HashMap;

use countersign_proto::FlowPin;
use countersign_store::{Result, orchestrator::FlowStore};

/// The most subflows that may sit inside one another.
const MAX_DEPTH: usize = 8;

/// Why a flow's subflows cannot run.
pub(crate) struct Fault {
    pub code: &'static str,
    pub message: String,
}

/// The published version of every flow that `root` reaches through its `direct` subflows, each once.
pub(crate) async fn pins(
    flows: &FlowStore,
    tenant: &str,
    root: &str,
    direct: &[String],
) -> Result<Result<Vec<FlowPin>, Fault>> {
    let mut pins = Vec::new();
    // A flow is followed again only from deeper down, so at most MAX_DEPTH times however many routes lead to it.
    let mut seen = HashMap::new();
    let mut routes: Vec<_> = direct.iter().rev().map(|id| (vec![root.to_owned()], id.clone())).collect();
    while let Some((mut route, id)) = routes.pop() {
        let (depth, repeats) = (route.len(), route.contains(&id));
        route.push(id.clone());
        let fault = |code, what: &str| Ok(Err(Fault { code, message: format!("{}: {what}", route.join(" runs ")) }));
        if repeats {
            return fault("subflow_cycle", "these subflows form a cycle; remove one of its SubflowNodes");
        }
        if depth > MAX_DEPTH {
            return fault("subflow_too_deep", &format!("subflows nest deeper than the limit of {MAX_DEPTH}"));
        }
        let pin = match seen.remove(&id) {
            Some((deepest, pin)) if deepest >= depth => {
                seen.insert(id, (deepest, pin));
                continue;
            }
            Some((_, pin)) => pin,
            None => {
                let Some(pin) = flows.pin(tenant, &id, None).await? else {
                    return fault("subflow_not_published", &format!("publish \"{id}\" first"));
                };
                pins.push(FlowPin { flow_id: id.clone(), version: pin.version, digest: pin.digest.clone() });
                pin
            }
        };
        routes.extend(pin.subflows.iter().rev().map(|inner| (route.clone(), inner.clone())));
        seen.insert(id, (depth, pin));
    }
    Ok(Ok(pins))
}
