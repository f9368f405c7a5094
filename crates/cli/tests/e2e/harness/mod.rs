//! What the tests stand on: the stack under test, clients of it, and tools for it to call.

mod client;
mod cluster;
mod compose;
mod process;
mod repository;
mod stack;
mod tools;

use std::time::Duration;

pub use client::{Client, Reply};
pub use cluster::served;
pub use compose::{SERVICES, repository, words};
pub use process::{Finished, Process, countersign, finish};
pub use repository::Repository;
use serde_json::{Value, json};
pub use stack::{Setup, Stack, TOOL_SECRET, files_in, token};

/// Far longer than anything takes. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// Asks until there is an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let asking = async {
        loop {
            match probe().await {
                Some(answer) => return answer,
                None => tokio::time::sleep(Duration::from_millis(15)).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, asking).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// A node that calls `tool` with the run's input.
pub fn call(id: &str, tool: &str) -> Value {
    json!({"id": id, "type": "AgenticAdapter", "data": {"mcp_capability": tool, "args": "=input"}})
}

/// A node that ends the run with `value`.
pub fn respond(value: Value) -> Value {
    json!({"id": "done", "type": "ResponseNode", "data": {"value": value}})
}

/// A flow that runs `nodes` one after another.
pub fn chain(id: &str, nodes: &[Value]) -> Value {
    let nodes = [&[json!({"id": "start", "type": "RequestNode"})], nodes].concat();
    let connections: Vec<_> =
        nodes.windows(2).map(|pair| json!({"source": pair[0]["id"], "target": pair[1]["id"]})).collect();
    json!({"flow_id": id, "nodes": nodes, "connections": connections})
}

/// The flow `pay`: one call to `charge`, whose result is the output.
pub fn pay() -> Value {
    chain("pay", &[call("pay", "charge")])
}

/// The flow `batch`: a charge for each of `input.amounts`, with one approval for all that need one.
pub fn batch() -> Value {
    let mut pay = call("pay", "charge");
    pay["data"]["args"] = json!({"amount": "=item"});
    let data = json!({"items": "=input.amounts", "batch_approval": true, "body": {"nodes": [pay]}});
    chain("batch", &[json!({"id": "each", "type": "ForEachNode", "data": data})])
}

/// A field that must be a string.
#[track_caller]
pub fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object[field].as_str().unwrap_or_else(|| panic!("no text under {field:?} in {object}"))
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
