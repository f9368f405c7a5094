//! Checks a flow against the tools and flows that exist.

use std::collections::{BTreeMap, BTreeSet};

use countersign_data::Schema;
use serde_json::Value;

use crate::{model::*, problem::Problems};

/// What a flow may name.
#[derive(Debug, Default)]
pub struct Catalog {
    /// Each tool, with its input schema.
    pub tools: BTreeMap<String, Option<Schema>>,
    /// The published flows, or `None` where they are not known.
    pub flows: Option<BTreeSet<String>>,
}

impl Catalog {
    pub(crate) fn check(&self, flow: &Flow, document: &Value, problems: &mut Problems) {
        flow.graph.each_node(&mut |node| match &node.kind {
            Kind::Call(adapters) => {
                for adapter in adapters {
                    for call in [&adapter.call].into_iter().chain(&adapter.compensate) {
                        self.call(call, &adapter.id, document, problems);
                    }
                }
            }
            Kind::Subflow(Subflow { flow: name, .. }) if !name.is_empty() => {
                let fault = match &self.flows {
                    _ if *name == flow.id => "its own flow; use a \"max_passes\" connection to repeat".to_owned(),
                    Some(flows) if !flows.contains(&**name) => {
                        format!(
                            "\"{name}\", which is not published{}",
                            problems.mend(name, flows.iter().map(String::as_str))
                        )
                    }
                    _ => return,
                };
                let message = format!("node \"{}\" runs {fault}", node.id);
                problems.add(&format!("{}/data/flow", node.pointer), "unknown_flow", Some(&node.id), message);
            }
            _ => {}
        });
    }

    fn call(&self, call: &CallSpec, node: &str, document: &Value, problems: &mut Problems) {
        let tool = &*call.tool;
        let (key, code, fault) = match self.tools.get(tool) {
            None if document.pointer(&format!("{}/mcp_capability", call.pointer)).is_none_or(|given| given != tool) => {
                return;
            }
            None => {
                let mend = problems.mend(tool, self.tools.keys().map(String::as_str));
                let mend =
                    if mend.is_empty() { "; add it to the config under [tools] or [mcp_servers]" } else { &mend };
                ("mcp_capability", "unknown_tool", format!("calls unknown tool {tool:.130?}{mend}"))
            }
            Some(schema) => match argument_fault(call, schema.as_ref(), document) {
                Some(fault) => ("args", "bad_arguments", format!("calls \"{tool}\" {fault}")),
                None => return,
            },
        };
        problems.add(&format!("{}/{key}", call.pointer), code, Some(node), format!("node \"{node}\" {fault}"));
    }
}

fn argument_fault(call: &CallSpec, schema: Option<&Schema>, document: &Value) -> Option<String> {
    let Some(args) = &call.args else {
        let none = schema.is_none_or(|schema| schema.properties().next().is_none());
        return none.then(|| {
            "without \"args\", and the tool's schema lists no properties to take from the input; add \"args\""
                .to_owned()
        });
    };
    let (schema, written) = (schema?, document.pointer(&format!("{}/args", call.pointer))?.as_object()?);
    if let Some(constant) = args.constant().filter(|constant| constant.is_object()) {
        return schema.check(constant).err().map(|error| format!("with arguments that break its schema: {error}"));
    }
    let required = schema.document().get("required")?.as_array()?.iter().filter_map(Value::as_str);
    let missing: Vec<_> = required.filter(|name| !written.contains_key(*name)).collect();
    (!missing.is_empty()).then(|| format!("without the required argument \"{}\"; add it", missing.join("\" or \"")))
}
