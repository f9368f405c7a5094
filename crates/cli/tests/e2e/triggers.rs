//! Runs that start from a flow's own endpoint, a schedule or a webhook.

use std::{fs, path::Path};

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

/// A flow that sends its input to `lookup`, with these settings of its `RequestNode`.
fn flow(id: &str, data: Value) -> Value {
    let mut flow = chain(id, &[call("look", "lookup")]);
    flow["nodes"][0]["data"] = data;
    flow
}

/// Saves a canvas document byte for byte, and runs it from its endpoint.
async fn run_canvas(source: String) {
    let document: Value = serde_json::from_str(&source).unwrap();
    let mut stack = Stack::configure(Setup::default()).await;
    let config = fs::read_to_string(stack.folder().join("countersign.toml")).unwrap();
    let tool = format!("url = 'http://{}/score'\neffect = 'read'", stack.tools.address);
    let schema = "input_schema = { type = 'object', properties = { amount = { type = 'number' } } }";
    stack.write("countersign.toml", format!("{config}\n[tools.adapter_fraud_score]\n{tool}\n{schema}\n"));
    stack.write("canvas.json", source);
    stack.restart().await;
    stack.cli(&["flows", "save", "canvas.json", "--publish"]).await.exits(0);

    let path = format!("{}?wait=60", text(&document["nodes"][0]["data"], "endpoint"));
    let run = stack.client("runner").post(&path, json!({"amount": 9000, "note": "not in the schema"})).await.ok();
    assert_eq!((&run["flow_id"], &run["output"]), (&document["flow_id"], &json!({"amount": 9000})), "{run}");
    assert_eq!(stack.tools.count("score"), 1);

    let schema = stack.cli(&["schema"]).await.json();
    assert_eq!(stack.client("runner").get("/v1/flow-schema").await.ok(), schema);
    assert_eq!(countersign_data::Schema::new(schema).unwrap().check(&document), Ok(()));
}

#[tokio::test]
async fn a_flow_drawn_on_a_canvas_runs_from_its_endpoint() {
    let mut flow = chain("risk.review", &[call("score", "adapter_fraud_score")]);
    flow["canvas_version"] = json!("2");
    flow["nodes"][0]["data"] = json!({"endpoint": "/api/v1/risk.review"});
    flow["nodes"][1]["data"] = json!({"mcp_capability": "adapter_fraud_score", "module": "Risk", "priority": 3});
    flow["nodes"][1]["position"] = json!({"left": 20, "top": 40});
    flow["connections"][0]["anchors"] = json!(["Bottom", "Top"]);
    run_canvas(flow.to_string()).await;
}

#[tokio::test]
async fn the_outside_canvas_example_runs_unchanged() {
    match std::env::var_os("COUNTERSIGN_DATA_SETS") {
        Some(folder) => run_canvas(fs::read_to_string(Path::new(&folder).join("canvas-example.json")).unwrap()).await,
        // Past the test harness, which hides what a passing test prints.
        None => std::io::Write::write_all(&mut std::io::stderr(), SKIPPED.as_bytes()).unwrap(),
    }
}

const SKIPPED: &str = "skipped: set COUNTERSIGN_DATA_SETS to the folder of canvas-example.json\n";

#[tokio::test]
async fn an_endpoint_is_another_path_to_starting_a_run() {
    let stack = Stack::start().await;
    stack.admin.publish(&flow("order", json!({"endpoint": "/orders", "schema": {"required": ["n"]}}))).await;
    let runner = stack.client("runner");
    let keyed = |path, n: u8| {
        Reply::to(runner.request(Method::POST, path).header("Idempotency-Key", "k").json(&json!({"n": n})))
    };
    let run = keyed("/orders?wait=60", 1).await.ok();
    assert_eq!(run["output"], json!({"n": 1}));
    assert_eq!(keyed("/v1/flows/order/runs", 1).await.ok()["id"], run["id"]);
    keyed("/orders", 2).await.refused(409);
    runner.post("/orders", json!({})).await.refused(422);
    runner.post("/orders?wiat=1", json!({"n": 1})).await.refused(400);
    runner.get("/orders").await.refused(405);
    stack.client("author").post("/orders", json!({"n": 1})).await.refused(403);
    stack.client("stranger").post("/orders", json!({"n": 1})).await.refused(404);
    for path in ["/orders", "/nothing"] {
        stack.client_with("wrong").post(path, json!({"n": 1})).await.refused(401);
        stack.client_with("wrong").get(path).await.refused(404);
    }
    assert_eq!(stack.tools.count("lookup"), 1);
}

#[tokio::test]
async fn an_endpoint_follows_what_is_published() {
    let stack = Stack::start().await;
    let admin = &stack.admin;
    let post = |path| admin.post(path, json!({}));
    admin.publish(&flow("order", json!({"endpoint": "/old"}))).await;
    assert_eq!(post("/old").await.ok()["version"], 1);
    admin.publish(&flow("order", json!({"endpoint": "/new"}))).await;
    admin.save(&flow("order", json!({"endpoint": "/draft"}))).await.ok();
    assert_eq!(post("/new").await.ok()["version"], 2);
    post("/old").await.refused(404);
    post("/draft").await.refused(404);

    admin.publish(&flow("heir", json!({"endpoint": "/old"}))).await;
    let roll_back = || admin.post("/v1/flows/order/publish", json!({"version": 1}));
    assert_eq!(roll_back().await.refused(409)["code"], "endpoint_taken");
    assert_says(&stack.cli(&["flows", "unpublish", "heir"]).await.exits(0).stdout, "Unpublished heir");
    assert_eq!(post("/v1/flows/heir/runs").await.refused(409)["code"], "flow_not_published");
    assert_eq!(roll_back().await.ok()["endpoint"], "/old");
    assert_eq!(post("/old").await.ok()["flow_id"], "order");
    post("/new").await.refused(404);
    assert_says(&stack.cli(&["flows", "list"]).await.exits(0).stdout, "/old");
}

#[tokio::test]
async fn a_schedule_starts_runs_for_its_publisher_and_goes_on_after_a_crash() {
    let policy = r#"allow := [input.sub, input.azp, input.origin] == ["admin", "schedule", "flow"]"#;
    let mut stack = Stack::start_with(Setup { policy, ..Setup::default() }).await;
    stack.admin.publish(&flow("tick", json!({"schedule": {"cron": "* * * * * *", "input": {"n": 1}}}))).await;
    stack.tools.received("lookup", 1).await;
    stack.restart().await;
    let runs = async || stack.admin.list("/v1/runs").await;
    let before = runs().await.len();
    let run = eventually("another run", async || Some(runs().await).filter(|runs| runs.len() > before)).await.remove(0);
    assert_eq!(stack.admin.ends(&run, "completed").await["output"], json!({"n": 1}));
    assert!(stack.admin.get("/v1/flows/tick").await.ok()["next_run_at"].is_string());
    assert!(stack.admin.post("/v1/flows/tick/unpublish", json!({})).await.ok()["next_run_at"].is_null());
    stack.ask_to_stop().await;
    stack.stopped().await;
}

#[tokio::test]
async fn a_local_run_fires_no_schedule() {
    let mut stack = Stack::start().await;
    let mut tick = chain("tick", &[call("tick", "notify")]);
    tick["nodes"][0]["data"] = json!({"schedule": "* * * * * *"});
    stack.admin.publish(&tick).await;
    stack.kill().await;
    let killed = countersign_host::now();
    stack.write("slow.json", chain("slow", &[json!({"id": "w", "type": "WaitNode", "data": {"duration": "1100ms"}})]));
    stack.cli(&["run", "slow.json", "--input", "{}", "--data", ".countersign"]).await.exits(0);
    let ran = countersign_host::now();
    stack.restart().await;
    assert_eq!(stack.admin.list(&format!("/v1/runs?flow=tick&since={killed}&until={ran}")).await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_signed_delivery_starts_one_run_and_any_other_learns_nothing() {
    const KEY: &[u8] = b"the key that the shop signs with";
    let config = "[webhooks.shop]\nflow = 'order'\nsecret_env = 'SHOP_SECRET'\nscopes = ['orders']".to_owned();
    let policy = r#"allow := [input.sub, input.azp, input.scopes] == ["webhook:shop", "webhook", ["orders"]]"#;
    let stack = Stack::configure(Setup { config, policy }).await;
    let up = || stack.command(&["up", "--listen", "127.0.0.1:0"]);
    assert_says(&finish(up(), "").await.exits(1).stderr, "secret_env names is not set");
    let (mut command, secret) = (up(), BASE64_STANDARD.encode(KEY));
    command.env("SHOP_SECRET", format!("whsec_{secret}"));
    let mut server = Process::spawn(command);
    let url = server.says("listening on ").await;
    let (admin, sender) = (Client::new(&url, &token("admin")), Client::new(&url, "none"));
    admin.publish(&flow("order", json!({}))).await;

    let deliver = |name: &str, id: &str, age: i64, key: &[u8], body: &str| {
        let time = countersign_host::now().0 / 1000 - age;
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{time}.{body}").as_bytes());
        let request = sender.request(Method::POST, &format!("/hooks/{name}")).body(body.to_owned());
        let request = request.header("webhook-id", id).header("webhook-timestamp", time);
        Reply::to(request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag))))
    };
    let replies = futures::future::join_all((0..10).map(|age| deliver("shop", "a", age, KEY, r#"{"n": 1}"#))).await;
    let runs: Vec<_> = replies.into_iter().map(Reply::ok).collect();
    assert!(runs.iter().all(|run| *run == json!({"id": runs[0]["id"], "status": run["status"]})), "{runs:?}");
    assert_eq!(admin.ends(&runs[0], "completed").await["output"], json!({"n": 1}));
    assert_eq!(deliver("shop", "a", 0, KEY, r#"{"n": 1, "attempt": 2}"#).await.status, 204);

    let refusal = deliver("unknown", "b", 0, KEY, "{}").await.refused(401);
    assert_eq!(deliver("shop", "b", 0, b"a guess", "{}").await.refused(401), refusal);
    assert_eq!(deliver("shop", "b", 600, KEY, "{}").await.refused(401), refusal);
    assert_eq!(admin.post("/hooks/shop", json!({})).await.refused(401), refusal);
    deliver("shop", "b", 0, KEY, "payload=1").await.refused(400);
    deliver("shop", "b", 0, KEY, &" ".repeat(countersign_data::MAX_BYTES + 1)).await.refused(413);
    assert_eq!(admin.list("/v1/runs").await.len(), 1);

    assert_eq!(admin.ends(&deliver("shop", "b", 0, KEY, "").await.ok(), "completed").await["output"], json!({}));
    assert!(server.output().contains("outside the window") && !server.output().contains(&secret));
}
