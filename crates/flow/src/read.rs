//! Reads a flow document's nodes and connections, one by one.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    MAX_CONNECTIONS, MAX_NODES, check_endpoint,
    fields::{Fields, null},
    model::*,
    problem::Problems,
    schedule,
    settings::{self, check_id},
    shape::{self, Connection},
};

const NODE_TYPES: [&str; 9] = [
    "RequestNode",
    "TransformNode",
    "SwitchNode",
    "AgenticAdapter",
    "ApprovalNode",
    "ForEachNode",
    "SubflowNode",
    "WaitNode",
    "ResponseNode",
];
/// Fields for people and editors, which the runtime never reads.
const NOTES: [&str; 4] = ["metadata", "name", "label", "description"];
const DEFAULT_CONCURRENCY: u32 = 8;

/// What is gathered across the flow's graph and the bodies inside it.
#[derive(Default)]
struct Reader {
    request: Option<Request>,
    subflows: BTreeSet<String>,
    ids: BTreeSet<Name>,
    nodes: usize,
    connections: usize,
}

/// The flow as far as it can be read. It may run only if no problem was noted.
pub(crate) fn flow(document: &Value, problems: &mut Problems) -> Flow {
    let mut top = Fields::new(document, String::new(), "the flow".to_owned(), problems);
    top.require("flow_id", "its name");
    let id = id(&mut top, "flow_id").unwrap_or_default();
    let mut reader = Reader::default();
    let graph = Arc::new(reader.graph(&mut top, false));
    if reader.request.is_none() && reader.nodes <= MAX_NODES && reader.connections <= MAX_CONNECTIONS {
        top.problem("nodes", "no_request_node", "has no RequestNode; add one as its start");
    }
    top.finish(&[&NOTES[..], &["canvas_version", "$schema"]].concat());
    Flow { id, request: reader.request.unwrap_or_default(), graph, subflows: reader.subflows }
}

fn id(fields: &mut Fields<'_>, key: &'static str) -> Option<Name> {
    let id: Name = fields.fixed(key)?;
    if let Err(error) = check_id(&id) {
        fields.problem(key, "bad_id", format!("has a bad \"{key}\": {error}"));
    }
    Some(id)
}

impl Reader {
    fn graph(&mut self, owner: &mut Fields<'_>, is_body: bool) -> Graph {
        let (nodes, connections) = (owner.list("nodes"), owner.list("connections"));
        self.nodes += nodes.len();
        self.connections += connections.len();
        if self.nodes > MAX_NODES || self.connections > MAX_CONNECTIONS {
            let limit = format!("is past the limit of {MAX_NODES} nodes and {MAX_CONNECTIONS} connections in a flow");
            owner.problem("nodes", "too_large", format!("{limit}; move part of it into a subflow"));
            return Graph::default();
        }
        if is_body && nodes.is_empty() {
            owner.problem("", "missing_field", "needs a \"body\" with one or more \"nodes\"");
        }
        let base = &owner.pointer;
        let nodes = (nodes.iter().enumerate())
            .filter_map(|(index, node)| self.node(node, format!("{base}/nodes/{index}"), is_body, owner.problems))
            .collect();
        let connections = (connections.iter().enumerate())
            .filter_map(|(index, value)| connection(value, format!("{base}/connections/{index}"), owner.problems))
            .collect();
        shape::graph(nodes, connections, is_body, owner.problems)
    }

    fn node(&mut self, value: &Value, pointer: String, in_body: bool, problems: &mut Problems) -> Option<Node> {
        let mut fields = Fields::new(value, pointer.clone(), "a node".to_owned(), problems);
        fields.require("id", "its name");
        let id = id(&mut fields, "id")?;
        fields.owner = format!("node \"{id}\"");
        fields.node = value["id"].as_str();
        if !self.ids.insert(id.clone()) {
            fields.problem("id", "duplicate_node", "is defined twice; give one of them another id");
            return None;
        }
        fields.require("type", &format!("one of {}", NODE_TYPES.join(", ")));
        let node_type: Option<String> = fields.fixed("type");
        let known = node_type.as_deref().filter(|name| NODE_TYPES.contains(name));
        if let (Some(name), None) = (&node_type, known) {
            let mend = fields.problems.mend_or_list(name, &NODE_TYPES);
            fields.problem("type", "unknown_node_type", format!("has an unknown type {name:.80?}{mend}"));
        }
        let mut data = fields.nested("data");
        // A node of no known type stays in the graph, so that its neighbours are still checked.
        let kind = known.map_or_else(|| Kind::Transform(null()), |name| self.kind(name, &id, in_body, &mut data));
        if known.is_some() {
            data.finish(&[&NOTES[..], &["module"]].concat());
        }
        fields.finish(&[&NOTES[..], &["position", "anchors"]].concat());
        Some(Node { id, kind, incoming: Vec::new(), outgoing: Vec::new(), in_loop: None, pointer })
    }

    fn kind(&mut self, node_type: &str, node_id: &Name, in_body: bool, data: &mut Fields<'_>) -> Kind {
        match node_type {
            "RequestNode" => {
                let request = request(data);
                if in_body {
                    data.problem("", "extra_request_node", "is a RequestNode in a body; remove it, and read `item`");
                } else if self.request.replace(request).is_some() {
                    data.problem("", "extra_request_node", "is a second RequestNode; a flow has one start");
                }
                Kind::Request
            }
            "TransformNode" => {
                if data.raw("value").is_none() {
                    data.problem("", "missing_field", "needs \"value\" in its data: what it outputs");
                }
                Kind::Transform(data.template("value").unwrap_or_else(null))
            }
            "SwitchNode" => Kind::Switch,
            "AgenticAdapter" => Kind::Call(vec![adapter(node_id, data)]),
            "ApprovalNode" => Kind::Question(question(data)),
            "ForEachNode" => Kind::ForEach(self.for_each(data)),
            "SubflowNode" => {
                data.require("flow", "the id of a published flow");
                let flow = id(data, "flow");
                self.subflows.extend(flow.as_deref().map(str::to_owned));
                Kind::Subflow(Subflow { flow: flow.unwrap_or_default(), input: data.template("input") })
            }
            "WaitNode" => Kind::Wait(wait(data)),
            _ => match (data.template("value"), data.setting("error", settings::error)) {
                (value, None) => Kind::Respond(value.unwrap_or_else(null)),
                (value, Some(error)) => {
                    if value.is_some() {
                        data.problem("error", "bad_field", "has both \"value\" and \"error\"; keep one");
                    }
                    Kind::Fail(error)
                }
            },
        }
    }

    fn for_each(&mut self, data: &mut Fields<'_>) -> ForEach {
        data.require("items", "a list, or an expression that gives one");
        let mut fields = data.nested("body");
        let body = Arc::new(self.graph(&mut fields, true));
        fields.finish(&NOTES);
        ForEach {
            items: data.setting("items", settings::items).unwrap_or_else(null),
            body,
            concurrency: data.count("concurrency", 1000).unwrap_or(DEFAULT_CONCURRENCY) as usize,
            on_failure: data.fixed("on_failure").unwrap_or_default(),
            batch_approval: data.fixed("batch_approval").unwrap_or(false),
        }
    }
}

fn request(data: &mut Fields<'_>) -> Request {
    let (schema, endpoint) = (data.schema("schema"), data.fixed::<String>("endpoint"));
    if let Some(path) = &endpoint
        && let Err(error) = check_endpoint(path)
    {
        data.problem("endpoint", "bad_endpoint", format!("cannot have the endpoint {path:.80?}: {error}"));
    }
    Request { schedule: schedule::read(data, schema.as_ref()), schema, endpoint, timeout: data.fixed("timeout") }
}

fn adapter(id: &Name, data: &mut Fields<'_>) -> Adapter {
    let compensate = data.get("compensate").map(|_| {
        let mut fields = data.nested("compensate");
        fields.require("args", "what the undo needs, such as { id: =result.id }");
        let undo = call(&mut fields);
        fields.finish(&NOTES);
        undo
    });
    Adapter { id: id.clone(), call: call(data), compensate, priority: data.fixed("priority") }
}

fn call(data: &mut Fields<'_>) -> CallSpec {
    data.require("mcp_capability", "the name of the tool to call");
    let retry = data.get("retry").map(|_| {
        let (mut fields, default) = (data.nested("retry"), Retry::default());
        let backoff = fields.fixed("backoff").unwrap_or(default.backoff);
        let retry = Retry {
            max_attempts: fields.count("max_attempts", 1000).unwrap_or(default.max_attempts),
            backoff,
            max_backoff: fields.fixed("max_backoff").unwrap_or(default.max_backoff.max(backoff)),
        };
        fields.finish(&[]);
        retry
    });
    CallSpec {
        tool: data.fixed("mcp_capability").unwrap_or_default(),
        args: data.setting("args", settings::object),
        timeout_ms: data.setting("timeout_ms", settings::timeout_ms),
        retry,
        expires_in: data.setting("expires_in", settings::duration),
        pointer: data.pointer.clone(),
    }
}

fn question(data: &mut Fields<'_>) -> Question {
    let (choices, schema) = (data.setting("choices", settings::choices), data.schema("schema"));
    if choices.is_some() && schema.is_some() {
        data.problem("schema", "bad_field", "has both \"choices\" and \"schema\"; keep one");
    }
    Question {
        subject: data.template("subject"),
        choices,
        schema,
        expires_in: data.setting("expires_in", settings::duration),
    }
}

fn wait(data: &mut Fields<'_>) -> Wait {
    let (duration, until) = (data.setting("duration", settings::duration), data.setting("until", settings::time));
    match (duration, until, id(data, "signal"), data.setting("timeout", settings::duration)) {
        (Some(duration), None, None, None) => Wait::For(duration),
        (None, Some(time), None, None) => Wait::Until(time),
        (None, None, Some(name), timeout) => Wait::Signal { name, timeout },
        _ => {
            let choice = "\"duration\", \"until\", or \"signal\" (which may have a \"timeout\")";
            data.problem("", "bad_field", format!("needs exactly one of {choice}"));
            Wait::For(null())
        }
    }
}

fn connection(value: &Value, pointer: String, problems: &mut Problems) -> Option<Connection> {
    let mut fields = Fields::new(value, pointer.clone(), "a connection".to_owned(), problems);
    fields.require("source", "the id of the node that it leaves");
    fields.require("target", "the id of the node that it leads to");
    let (source, target): (Name, Name) = fields.fixed("source").zip(fields.fixed("target"))?;
    fields.owner = format!("the connection from {source:.130?} to {target:.130?}");
    fields.node = value["source"].as_str();
    // An empty `when:` must not quietly mean "always".
    if fields.raw("when").is_some_and(Value::is_null) {
        fields.problem("when", "bad_field", "has an empty \"when\"; write a condition, or remove it");
    }
    let unplaced = Port { node: 0, member: 0 };
    let edge = Edge {
        source: unplaced,
        target: unplaced,
        when: fields.setting("when", settings::condition),
        otherwise: fields.fixed("otherwise").unwrap_or(false),
        on_error: fields.fixed("on_error").unwrap_or(false),
        max_passes: fields.get("max_passes").map(|_| fields.count("max_passes", 100_000).unwrap_or(1)),
        leaves: None,
        pointer,
    };
    if edge.otherwise && edge.when.is_some() {
        fields.problem("otherwise", "bad_field", "has both \"when\" and \"otherwise\"; keep one");
    }
    fields.finish(&[&NOTES[..], &["id", "type", "anchors"]].concat());
    Some(Connection { source, target, edge })
}

#[cfg(test)]
mod tests;
