//! Items, subflows, waits, loops, retries and undos, and steering a run through them.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, http::StatusCode, routing::post};
use countersign_data::MAX_BYTES;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

fn node(id: &str, kind: &str, data: Value) -> Value {
    json!({"id": id, "type": kind, "data": data})
}

/// A call that `refund` undoes.
fn undoable(id: &str) -> Value {
    let undo = json!({"mcp_capability": "refund", "args": {"of": "=result.step", "status": "=input.status"}});
    node(id, "AgenticAdapter", json!({"mcp_capability": "charge", "args": {"step": id}, "compensate": undo}))
}

fn extend(flow: &mut Value, key: &str, more: Value) {
    flow[key].as_array_mut().unwrap().push(more);
}

fn column(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

fn of_type(events: &[Value], kind: &str) -> Vec<Value> {
    events.iter().filter(|event| event["type"] == kind).cloned().collect()
}

async fn signal(stack: &Stack, run: &Value, data: Value) -> Reply {
    stack.admin.post(&format!("/v1/runs/{}/signals/go", text(run, "id")), data).await
}

/// A stack with the `read` tool `flaky`, which answers its first call with `status` and `Retry-After: 1`.
async fn with_flaky_tool(status: StatusCode) -> (Stack, Arc<AtomicUsize>) {
    let (listener, calls) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
    let config = format!("[tools.flaky]\nurl = 'http://{}/'\neffect = 'read'", listener.local_addr().unwrap());
    let counter = calls.clone();
    let answer = async move || {
        let first = counter.fetch_add(1, Ordering::SeqCst) == 0;
        (if first { status } else { StatusCode::OK }, [("retry-after", "1")], "\"well\"")
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
    (Stack::start_with(Setup { config, ..Setup::default() }).await, calls)
}

#[tokio::test]
async fn one_decision_after_a_crash_sends_each_call_of_a_batch_once_but_the_one_struck_out() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&batch()).await;
    let run = stack.admin.run("batch", json!({"amounts": [6000, 10, 7000, 8000]})).await;
    let approval = stack.admin.approval(&run).await;
    let calls = approval["calls"].as_array().unwrap();
    assert_eq!(column(calls, "args"), json!([{"amount": 6000}, {"amount": 7000}, {"amount": 8000}]));
    assert_eq!(stack.tools.args("charge"), [json!({"amount": 10})]);

    stack.restart().await;
    assert_eq!(stack.admin.open("approvals", &run).await, std::slice::from_ref(&approval));
    let (id, struck) = (text(&approval, "id"), text(&calls[1], "call"));
    assert_says(&stack.cli(&["approvals", "show", id]).await.exits(0).stdout, struck);
    stack.cli(&["approvals", "approve", id, "--strike", "each[1]/pay"]).await.exits(1);
    stack.cli(&["approvals", "approve", id, "--strike", struck]).await.exits(0);

    let results = json!([{"amount": 6000}, {"amount": 10}, null, {"amount": 8000}]);
    let output = json!({"results": results, "failures": [], "skipped": [2]});
    assert_eq!(stack.admin.ends(&run, "completed").await["output"], output);
    stack.restart().await;
    stack.admin.decide(&approval, "approve").await.refused(409);
    assert_eq!(stack.tools.count("charge"), 3);
}

#[tokio::test]
async fn an_allowed_call_beside_a_held_one_is_not_repeated_after_a_crash() {
    let mut stack = Stack::start().await;
    let mut flow = pay();
    extend(&mut flow, "nodes", call("other", "backup"));
    extend(&mut flow, "connections", json!({"source": "start", "target": "other"}));
    stack.admin.publish(&flow).await;
    let run = stack.admin.start("pay", json!({"amount": 9000})).await;
    stack.admin.stream(&run, None).await.until(Some("tool_succeeded")).await;
    let approval = stack.admin.approval(&run).await;

    stack.restart().await;
    stack.admin.decide(&approval, "approve").await.ok();
    stack.admin.ends(&run, "completed").await;
    assert_eq!((stack.tools.count("backup"), stack.tools.count("charge")), (1, 1));
}

#[tokio::test]
async fn an_approval_inside_a_subflow_shows_in_the_inbox_and_the_parents_stream() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let inner = node("inner", "SubflowNode", json!({"flow": "pay", "input": {"amount": "=input.total"}}));
    stack.admin.publish(&chain("order", &[inner])).await;
    let (runner, approver) = (stack.client("runner"), stack.client("approver"));
    let run = runner.run("order", json!({"total": 9000})).await;
    assert_eq!(run["status"], "waiting");

    let (_, asked) = runner.stream(&run, None).await.until(Some("human_input_requested")).await.pop().unwrap();
    assert_eq!(asked["node"], "pay");
    let inbox = approver.list("/v1/approvals").await;
    assert_eq!((column(&inbox, "run_id"), column(&inbox, "args")), (json!([run["id"]]), json!([{"amount": 9000}])));
    approver.decide(&inbox[0], "approve").await.ok();
    assert_eq!(runner.ends(&run, "completed").await["output"], json!({"amount": 9000}));
}

#[tokio::test]
async fn a_run_keeps_the_subflow_that_was_published_when_it_started() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("child", &[respond(json!("one"))])).await;
    let steps =
        [node("wait", "WaitNode", json!({"signal": "go"})), node("in", "SubflowNode", json!({"flow": "child"}))];
    stack.admin.publish(&chain("parent", &steps)).await;
    let before = stack.admin.start("parent", json!({})).await;
    stack.admin.publish(&chain("child", &[respond(json!("two"))])).await;
    let after = stack.admin.start("parent", json!({})).await;

    stack.restart().await;
    for (run, output) in [(before, "one"), (after, "two")] {
        signal(&stack, &run, json!({})).await.ok();
        assert_eq!(stack.admin.ends(&run, "completed").await["output"], output);
    }
}

#[tokio::test]
async fn a_signal_that_comes_early_is_kept_across_a_crash_up_to_the_size_limit() {
    let mut stack = Stack::start().await;
    stack
        .admin
        .publish(&chain("pay", &[call("pay", "charge"), node("wait", "WaitNode", json!({"signal": "go"}))]))
        .await;
    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    let of_size = |bytes: usize| json!("x".repeat(bytes - 2));
    assert_says(text(&signal(&stack, &run, of_size(MAX_BYTES + 1)).await.refused(413), "detail"), "4 MiB");
    assert_eq!(signal(&stack, &run, of_size(MAX_BYTES)).await.ok()["status"], "waiting");

    stack.restart().await;
    stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();
    assert!(stack.admin.ends(&run, "completed").await["output"] == of_size(MAX_BYTES));
}

#[tokio::test]
async fn a_wait_outlasts_a_crash_and_does_not_begin_again() {
    let mut stack = Stack::start().await;
    let wait = node("wait", "WaitNode", json!({"duration": "3s"}));
    stack.admin.publish(&chain("later", &[call("look", "lookup"), wait, call("tell", "notify")])).await;
    let run = stack.admin.start("later", json!({})).await;
    let (_, started) = stack.admin.stream(&run, None).await.until(Some("wait_started")).await.pop().unwrap();

    stack.restart().await;
    stack.admin.ends(&run, "completed").await;
    let events = stack.admin.events(&run).await;
    assert_eq!(of_type(&events, "wait_started"), std::slice::from_ref(&started));
    assert!(of_type(&events, "wait_ended")[0]["time"].as_i64().unwrap() >= started["until"].as_i64().unwrap());
    assert_eq!(stack.tools.count("lookup"), 1);
}

#[tokio::test]
async fn each_pass_of_a_loop_is_a_call_of_its_own_and_a_spent_loop_fails() {
    let stack = Stack::start().await;
    let args = json!({"n": "=has(nodes.tell) ? nodes.tell.n + 1 : 1"});
    let tell = node("tell", "AgenticAdapter", json!({"mcp_capability": "notify", "args": args}));
    let mut flow = chain("count", &[tell, node("more", "SwitchNode", json!({})), respond(json!("=nodes.tell.n"))]);
    flow["connections"][2]["otherwise"] = json!(true);
    let again = json!({"source": "more", "target": "tell", "when": "=nodes.tell.n < input.to", "max_passes": 3});
    extend(&mut flow, "connections", again);
    stack.admin.publish(&flow).await;

    assert_eq!(stack.admin.run("count", json!({"to": 3})).await["output"], 3);
    assert_eq!(column(&stack.tools.args("notify"), "n"), json!([1, 2, 3]));
    let keys = stack.tools.calls("notify").into_iter().map(|call| call.idempotency_key);
    assert_eq!(keys.collect::<std::collections::BTreeSet<_>>().len(), 3);
    assert_eq!(stack.admin.run("count", json!({"to": 4})).await["error"]["code"], "max_passes");
    assert_eq!(stack.tools.count("notify"), 6);
}

#[tokio::test]
async fn a_retry_waits_for_as_long_as_the_tool_asks() {
    let (stack, calls) = with_flaky_tool(StatusCode::TOO_MANY_REQUESTS).await;
    let mut look = call("look", "flaky");
    look["data"]["retry"] = json!({"backoff": "1ms"});
    stack.admin.publish(&chain("look", &[look])).await;
    let run = stack.admin.run("look", json!({})).await;
    assert_eq!((text(&run, "output"), calls.load(Ordering::SeqCst)), ("well", 2));

    let events = stack.admin.events(&run).await;
    let time = |kind, nth: usize| of_type(&events, kind)[nth]["time"].as_i64().unwrap();
    assert!(time("tool_called", 1) >= time("tool_failed", 0) + 1000, "{events:?}");
}

#[tokio::test]
async fn a_group_is_tried_by_priority_and_all_failed_takes_its_error_connection() {
    let stack = Stack::start().await;
    let mut flow = chain("route", &[]);
    for (priority, tool) in [(3, "refund"), (1, "charge"), (2, "backup")] {
        let data = json!({"mcp_capability": tool, "args": "=input", "priority": priority});
        extend(&mut flow, "nodes", node(tool, "AgenticAdapter", data));
        extend(&mut flow, "connections", json!({"source": "start", "target": tool}));
    }
    extend(&mut flow, "nodes", respond(json!("=errors.charge.code")));
    extend(&mut flow, "connections", json!({"source": "charge", "target": "done", "on_error": true}));
    stack.admin.publish(&flow).await;

    let run = stack.admin.run("route", json!({"status": {"charge": 503, "backup": 429, "refund": 400}})).await;
    assert_eq!(run["output"], "all_failed");
    let calls = of_type(&stack.admin.events(&run).await, "tool_called");
    assert_eq!(column(&calls, "tool"), json!(["charge", "backup", "refund"]));
}

#[tokio::test]
async fn a_failed_run_is_undone_in_reverse_and_a_failed_undo_waits_for_a_person_across_a_crash() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("saga", &[undoable("first"), undoable("second"), call("ship", "backup")])).await;
    let run = stack.admin.run("saga", json!({"status": {"backup": 400}})).await;
    assert_eq!(stack.admin.ends(&run, "failed").await["rollback"], "done");
    assert_eq!(column(&stack.tools.args("refund"), "of"), json!(["second", "first"]));
    assert_eq!(stack.admin.control(&run, "retry").await.refused(409)["code"], "run_compensated");

    let run = stack.admin.run("saga", json!({"status": {"backup": 400, "refund": 400}})).await;
    for (refunds, node) in [(3, "second"), (4, "first")] {
        let incident = stack.admin.incident(&run).await;
        stack.restart().await;
        assert_eq!([text(&incident, "kind"), text(&incident, "node")], ["undo_failed", node]);
        assert_eq!(stack.tools.count("refund"), refunds);
        stack.admin.resolve(&incident, json!({"resolution": "succeeded"})).await.ok();
    }
    stack.admin.ends(&run, "failed").await;
}

#[tokio::test]
async fn an_operator_rolls_a_completed_run_back_once_and_policy_judges_each_undo() {
    let policy = r#"needs_approval contains "an undo" if input.args.of == "first""#;
    let mut stack = Stack::start_with(Setup { policy, ..Setup::default() }).await;
    stack.admin.publish(&chain("saga", &[undoable("first"), undoable("second")])).await;
    let runner = stack.client("runner");
    let run = runner.run("saga", json!({"status": {}})).await;
    runner.control(&run, "rollback").await.refused(403);
    stack.admin.control(&run, "rollback").await.ok();
    let approval = stack.admin.approval(&run).await;
    assert_eq!(column(&stack.tools.args("refund"), "of"), json!(["second"]));

    stack.restart().await;
    stack.admin.decide(&approval, "approve").await.ok();
    stack.admin.stream(&run, None).await.until(Some("rollback_completed")).await;
    let again = stack.admin.control(&run, "rollback").await.ok();
    assert_eq!([text(&again, "status"), text(&again, "rollback")], ["completed", "done"]);
    assert_eq!(column(&stack.tools.args("refund"), "of"), json!(["second", "first"]));
}

#[tokio::test]
async fn a_pause_reaches_a_subflow_and_holds_across_a_crash() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("look", "lookup"), call("pay", "charge")])).await;
    stack.admin.publish(&chain("order", &[node("inner", "SubflowNode", json!({"flow": "pay"}))])).await;
    let runner = stack.client("runner");
    let run = runner.start("order", json!({"hold": "lookup"})).await;
    stack.tools.received("lookup", 1).await;
    assert_eq!(stack.admin.control(&run, "pause").await.ok()["status"], "paused");
    stack.tools.release();
    stack.admin.stream(&run, None).await.until(Some("tool_succeeded")).await;

    stack.restart().await;
    assert_eq!(runner.control(&run, "resume").await.refused(409)["code"], "paused_by_another");
    assert_eq!((text(&runner.reread(&run).await, "status"), stack.tools.count("charge")), ("paused", 0));
    stack.admin.control(&run, "resume").await.ok();
    runner.ends(&run, "completed").await;
    assert_eq!((stack.tools.count("lookup"), stack.tools.count("charge")), (1, 1));
}

#[tokio::test]
async fn a_failed_run_is_retried_from_the_node_that_failed() {
    let (mut stack, calls) = with_flaky_tool(StatusCode::NOT_FOUND).await;
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), call("look", "flaky")])).await;
    let run = stack.admin.run("pay", json!({})).await;
    assert_eq!([text(&run["error"], "node"), text(&run["error"], "code")], ["look", "refused"]);

    stack.restart().await;
    stack.admin.control(&run, "retry").await.ok();
    let run = stack.admin.ends(&run, "completed").await;
    assert_eq!((text(&run, "output"), &run["error"]), ("well", &Value::Null));
    assert_eq!((stack.tools.count("charge"), calls.load(Ordering::SeqCst)), (1, 2));
    stack.admin.control(&run, "retry").await.refused(409);
}

#[tokio::test]
async fn a_result_that_comes_after_a_cancel_is_recorded_and_can_be_undone() {
    let stack = Stack::start().await;
    let mut pay = call("pay", "charge");
    pay["data"]["compensate"] = json!({"mcp_capability": "refund", "args": {"amount": "=result.amount"}});
    stack.admin.publish(&chain("pay", &[pay, call("ship", "backup")])).await;
    let run = stack.admin.start("pay", json!({"hold": "charge", "amount": 40})).await;
    stack.tools.received("charge", 1).await;
    assert_eq!(stack.admin.control(&run, "cancel").await.ok()["status"], "cancelled");
    assert_eq!(stack.admin.control(&run, "rollback").await.refused(409)["code"], "outcome_unknown");

    stack.tools.release();
    let recorded = async || of_type(&stack.admin.events(&run).await, "tool_succeeded").pop();
    assert_eq!(eventually("the late result", recorded).await["result"]["amount"], 40);
    assert_eq!(stack.tools.count("refund"), 0);
    stack.admin.control(&run, "rollback").await.ok();
    stack.admin.stream(&run, None).await.until(Some("rollback_completed")).await;
    assert_eq!((stack.tools.args("refund"), stack.tools.count("backup")), (vec![json!({"amount": 40})], 0));
    assert_eq!(stack.admin.reread(&run).await["status"], "cancelled");
}

#[tokio::test]
async fn runs_are_listed_newest_first_by_each_filter_and_page() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    // It takes some time, so that its end falls between the starts of two payments.
    let wait = node("wait", "WaitNode", json!({"duration": "2ms"}));
    stack.admin.publish(&chain("rest", &[wait])).await;
    let mut runs = Vec::new();
    for (who, amount) in [("runner", 1), ("rival", 9000), ("runner", 200_000)] {
        runs.push(stack.client(who).run("pay", json!({"amount": amount})).await);
        runs.push(stack.admin.run("rest", json!({})).await);
    }
    let time = |run: usize| text(&runs[run], "updated_at");
    let listed = async |client: &Client, query: &str| {
        let items = client.list(&format!("/v1/runs?limit=2&{query}")).await;
        items.iter().map(|item| runs.iter().position(|run| run["id"] == item["id"]).unwrap()).collect::<Vec<_>>()
    };

    for (query, expected) in [
        ("flow=pay", &[4, 2, 0][..]),
        ("flow=rest&status=completed", &[5, 3, 1]),
        ("status=waiting", &[2]),
        ("status=failed&started_by=runner", &[4]),
        ("started_by=nobody", &[]),
        (&format!("flow=pay&since={}", time(1)), &[4, 2]),
        (&format!("flow=pay&until={}", time(3)), &[2, 0]),
    ] {
        assert_eq!(listed(&stack.admin, query).await, expected, "{query}");
    }
    assert_eq!(listed(&stack.client("runner"), "").await, [4, 0]);
    let page = stack.admin.get("/v1/runs?limit=2&flow=rest").await.ok();
    stack.admin.run("rest", json!({})).await;
    let rest = stack.admin.get(&format!("/v1/runs?limit=2&flow=rest&cursor={}", text(&page, "next"))).await.ok();
    assert_eq!(
        (column(rest["items"].as_array().unwrap(), "id"), &rest["next"]),
        (json!([runs[1]["id"]]), &Value::Null)
    );
    stack.admin.get("/v1/runs?status=faild").await.refused(400);
}
