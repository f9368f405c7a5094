//! The triggers of a `RequestNode`, and that the published JSON Schema describes what is read.

use std::{collections::BTreeSet, fs, path::Path};

use countersign_data::{Document, Schema};
use serde_json::{Value, json};

use super::NODE_TYPES;
use crate::{Flow, SCHEMA};

/// Uses every field that the runtime reads.
const EVERYTHING: &str = r#"
flow_id: everything
nodes:
  - id: start
    type: RequestNode
    data:
      schema: { type: object }
      endpoint: /orders/new.v2
      timeout: 1h 30m
      schedule: { cron: 30 2 * * MON-FRI, timezone: Europe/Paris, input: { a: 1 }, missed: skip }
  - { id: value, type: TransformNode, data: { value: =input } }
  - { id: switch, type: SwitchNode, data: {} }
  - id: call
    type: AgenticAdapter
    data:
      mcp_capability: charge
      args: { a: =input.a }
      timeout_ms: 100
      expires_in: 4h
      priority: 1
      retry: { max_attempts: 2, backoff: 1s, max_backoff: 5s }
      compensate: { mcp_capability: refund, args: {}, timeout_ms: 100, expires_in: 4h, retry: {} }
  - { id: choose, type: ApprovalNode, data: { subject: 1, choices: [a], expires_in: 1d } }
  - { id: fill, type: ApprovalNode, data: { schema: true } }
  - id: each
    type: ForEachNode
    data:
      items: [1]
      concurrency: 2
      on_failure: continue
      batch_approval: true
      body: { nodes: [{ id: inner, type: SubflowNode, data: { flow: other, input: 1 } }], connections: [] }
  - { id: sleep, type: WaitNode, data: { duration: 5s } }
  - { id: until, type: WaitNode, data: { until: "2030-01-31T09:00:00+01:00" } }
  - { id: signal, type: WaitNode, data: { signal: paid, timeout: 1h } }
  - { id: done, type: ResponseNode, data: { value: 1 } }
  - { id: fail, type: ResponseNode, data: { error: { code: late, message: Too late } } }
connections:
  - { source: start, target: value }
  - { source: value, target: switch }
  - { source: switch, target: value, when: true, max_passes: 2 }
  - { source: switch, target: call, otherwise: true }
  - { source: call, target: choose }
  - { source: choose, target: fill }
  - { source: fill, target: each }
  - { source: each, target: sleep }
  - { source: sleep, target: until }
  - { source: until, target: signal }
  - { source: signal, target: done }
  - { source: signal, target: fail, on_error: true }
"#;

/// Each definition of the schema that is an object, with the places in [`EVERYTHING`] that it describes.
const OBJECTS: [(&str, &[&str]); 16] = [
    ("", &[""]),
    ("node", &["/nodes/2"]),
    ("connection", &["/connections/2", "/connections/3", "/connections/11"]),
    ("RequestNode", &["/nodes/0/data"]),
    ("schedule", &["/nodes/0/data/schedule"]),
    ("TransformNode", &["/nodes/1/data"]),
    ("SwitchNode", &["/nodes/2/data"]),
    ("AgenticAdapter", &["/nodes/3/data"]),
    ("retry", &["/nodes/3/data/retry"]),
    ("compensate", &["/nodes/3/data/compensate"]),
    ("ApprovalNode", &["/nodes/4/data", "/nodes/5/data"]),
    ("ForEachNode", &["/nodes/6/data"]),
    ("body", &["/nodes/6/data/body"]),
    ("SubflowNode", &["/nodes/6/data/body/nodes/0/data"]),
    ("WaitNode", &["/nodes/7/data", "/nodes/8/data", "/nodes/9/data"]),
    ("ResponseNode", &["/nodes/10/data", "/nodes/11/data"]),
];

fn parse(text: &str) -> Value {
    Document::parse(text.as_bytes()).unwrap().value
}

fn schema() -> Schema {
    Schema::new(parse(SCHEMA)).unwrap()
}

/// [`EVERYTHING`] with one field set or removed.
fn edited(place: &str, key: &str, value: Option<Value>) -> Value {
    let mut flow = parse(EVERYTHING);
    let object = flow.pointer_mut(place).unwrap().as_object_mut().unwrap();
    match value {
        Some(value) => object.insert(key.to_owned(), value),
        None => object.remove(key),
    };
    flow
}

fn problems(flow: &Value) -> Vec<crate::Problem> {
    Flow::compile(flow).err().unwrap_or_default()
}

#[test]
fn the_schema_has_the_node_types_and_fields_that_are_read_and_describes_each() {
    let schema = schema();
    let definitions = &schema.document()["definitions"];
    assert_eq!(definitions["node"]["properties"]["type"]["enum"], json!(NODE_TYPES));
    assert!(NODE_TYPES.iter().all(|name| OBJECTS.iter().any(|(definition, _)| definition == name)));
    for (name, places) in OBJECTS {
        let flow = edited(places[0], "zzzzzzzz", Some(json!(1)));
        assert!(schema.check(&flow).is_err(), "{name}");
        let message = problems(&flow).remove(0).message;
        let read: BTreeSet<_> = message.split_once("use one of ").unwrap().1.split(", ").collect();
        let described = definitions.get(name).unwrap_or(schema.document())["properties"].as_object().unwrap();
        assert_eq!(described.keys().map(String::as_str).collect::<BTreeSet<_>>(), read, "{name}");
        assert!(described.values().all(|field| field.get("description").or(field.get("$ref")).is_some()), "{name}");
    }
}

#[test]
fn the_schema_and_the_reader_agree_on_what_may_be_computed_or_left_out() {
    let (schema, flow) = (schema(), parse(EVERYTHING));
    assert_eq!((problems(&flow), schema.check(&flow)), (vec![], Ok(())));
    for place in OBJECTS.iter().flat_map(|(_, places)| *places) {
        for key in flow.pointer(place).unwrap().as_object().unwrap().keys() {
            for value in [Some(json!("=input.a")), Some(json!(-1.5)), None] {
                // A schedule's input is any value, so only the reader can tell that an expression is inside it.
                if place.ends_with("schedule") && key == "input" {
                    continue;
                }
                let flow = edited(place, key, value.clone());
                let found = problems(&flow);
                let read =
                    found.iter().all(|problem| !problem.code.ends_with("_field") && problem.code != "bad_schema");
                let read = read && !(key == "nodes" && value.is_none());
                assert_eq!(schema.check(&flow).is_ok(), read, "{place}/{key} as {value:?}: {found:?}");
            }
        }
    }
}

#[test]
fn the_schema_accepts_every_flow_that_the_project_ships() {
    let (schema, root) = (schema(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    for folder in ["flows", "crates/cli/src/starter"] {
        let files = fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().path());
        let files = files.filter(|file| file.extension().is_some_and(|ending| ending == "yaml" || ending == "json"));
        let flows = files.map(|file| (parse(&fs::read_to_string(&file).unwrap()), file));
        let flows: Vec<_> = flows.filter(|(flow, _)| flow.get("flow_id").is_some()).collect();
        assert!(!flows.is_empty(), "{folder}");
        for (flow, file) in flows {
            assert_eq!(schema.check(&flow), Ok(()), "{}", file.display());
        }
    }
}

/// The messages for a flow whose `RequestNode` has this data.
fn refusals(data: Value) -> Vec<String> {
    let flow = json!({"flow_id": "f", "nodes": [{"id": "start", "type": "RequestNode", "data": data}]});
    let found = problems(&flow);
    assert!(!found.is_empty() || schema().check(&flow).is_ok(), "{flow}");
    found.into_iter().map(|problem| problem.message).collect()
}

#[track_caller]
fn assert_refused(data: Value, words: &str) {
    let found = refusals(data.clone());
    assert!(found.len() == 1 && found[0].contains(words), "{data}: {found:#?}");
}

#[test]
fn an_endpoint_is_a_plain_path_that_is_not_the_gateways() {
    for path in ["/api/v1/messages/dynamic.checkout", "/a", "/v10", "/streams/x"] {
        assert_eq!(refusals(json!({"endpoint": path})), [""; 0]);
    }
    let long = "/a".repeat(128);
    for path in ["", "/", "orders", "/a/", "//a", "/a/../v1", "/a?b", "/a b", "/%61", "/{id}", "/é", &long] {
        assert_refused(json!({"endpoint": path}), "write a path like");
    }
    for path in ["/v1", "/V1/x", "/healthz", "/hooks/x", "/.well-known/x", "/mcp", "/a2a/x", "/engine-rest/x"] {
        assert_refused(json!({"endpoint": path}), "the gateway's own");
    }
}

#[test]
fn a_schedule_that_could_not_start_a_run_is_refused_with_its_mend() {
    for cron in ["@daily", "0 0 29 2 *", "*/5 * * * * *", "0 9 L * *"] {
        assert_eq!(refusals(json!({"schedule": cron})), [""; 0]);
    }
    for cron in ["", "daily", "61 * * * *", "* * * *", "0 0 0 1 1 * 2020", "0 12 * * ? *", "@reboot", "*/0 * * * *"] {
        assert_refused(json!({"schedule": cron}), "is not a cron pattern");
    }
    let daily = |key: &str, value: Value| json!({"schedule": {"cron": "@daily", key: value}});
    for (data, words) in [
        (json!({"schedule": "0 0 30 2 *"}), "never fires"),
        (json!({"schedule": 5}), "bad \"schedule\""),
        (json!({"schedule": {}}), "needs \"cron\""),
        (daily("timezone", json!("Europe/Pari")), "did you mean \"Europe/Paris\"?"),
        (daily("timezone", json!("GMT+2")), "write an IANA name"),
        (daily("time_zone", json!("UTC")), "did you mean \"timezone\"?"),
        (daily("missed", json!("all")), "`latest` or `skip`"),
        (daily("input", json!({"a": "=input.a"})), "write its value"),
        (json!({"schema": {"required": ["amount"]}, "schedule": "@daily"}), "\"amount\""),
    ] {
        assert_refused(data, words);
    }
}
