//! A call that is unsafe to repeat is never sent twice, and has no fallback while its outcome is unknown.

use serde_json::{Value, json};

use crate::harness::*;

/// `charge`, then `backup` if that did nothing.
fn failover() -> Value {
    let mut flow = chain("failover", &[call("first", "charge"), respond(json!("=nodes.first"))]);
    let mut second = call("second", "backup");
    second["data"]["priority"] = json!(2);
    flow["nodes"][1]["data"]["priority"] = json!(1);
    flow["nodes"].as_array_mut().unwrap().push(second);
    flow["connections"].as_array_mut().unwrap().push(json!({"source": "start", "target": "second"}));
    flow
}

#[tokio::test]
async fn only_a_refusal_leads_to_the_fallback() {
    let stack = Stack::start().await;
    stack.admin.publish(&failover()).await;
    let answering = |status: u16| json!({"status": {"charge": status}});

    assert_eq!(stack.admin.run("failover", answering(402)).await["status"], "failed");
    assert_eq!(stack.admin.run("failover", json!({"amount": 200_000})).await["error"]["code"], "denied");
    let unknown = stack.admin.run("failover", answering(500)).await;
    assert_eq!(stack.admin.incident(&unknown).await["kind"], "outcome_unknown");
    assert_eq!((stack.tools.count("charge"), stack.tools.count("backup")), (2, 0));

    assert_eq!(stack.admin.run("failover", answering(503)).await["output"], answering(503));
    assert_eq!(stack.tools.count("backup"), 1);
    let neither = stack.admin.run("failover", json!({"status": {"charge": 503, "backup": 400}})).await;
    assert_eq!(neither["error"]["code"], "all_failed");
}

#[tokio::test]
async fn a_crash_during_a_once_call_leaves_it_to_a_person() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let mut runs = Vec::new();
    for n in 0..3 {
        runs.push(stack.admin.start("pay", json!({"hold": "charge", "n": n})).await);
    }
    stack.tools.received("charge", 3).await;
    stack.restart().await;
    stack.tools.release();

    let resolutions = [
        (json!({"resolution": "succeeded", "result": {"receipt": 7}}), "completed", json!({"receipt": 7}), 3),
        (json!({"resolution": "failed"}), "failed", Value::Null, 3),
        (json!({"resolution": "retry"}), "completed", json!({"hold": "charge", "n": 2}), 4),
    ];
    for (run, (resolution, status, output, calls)) in runs.iter().zip(resolutions) {
        let incident = stack.admin.incident(run).await;
        assert_eq!(incident["kind"], "outcome_unknown");
        stack.admin.resolve(&incident, resolution).await.ok();
        assert_eq!(stack.admin.ends(run, status).await["output"], output);
        assert_eq!(stack.tools.count("charge"), calls);
    }
}

#[tokio::test]
async fn a_crash_during_an_idempotent_call_repeats_it_with_the_same_key() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("tell", &[call("first", "notify"), call("second", "notify")])).await;
    let run = stack.admin.start("tell", json!({"hold": "notify"})).await;
    stack.tools.received("notify", 1).await;
    stack.kill().await;
    stack.tools.release();
    stack.restart().await;

    stack.admin.ends(&run, "completed").await;
    let keys: Vec<_> = stack.tools.calls("notify").into_iter().map(|call| call.idempotency_key).collect();
    assert!(matches!(&keys[..], [first, again, second] if first == again && first != second), "{keys:?}");
}

#[tokio::test]
async fn a_time_out_of_a_once_call_is_not_retried_whatever_the_flow_asks() {
    let stack = Stack::start().await;
    let mut node = call("pay", "charge");
    node["data"]["timeout_ms"] = json!(500);
    node["data"]["retry"] = json!({"max_attempts": 5, "backoff": "1ms"});
    stack.admin.publish(&chain("pay", &[node])).await;
    let run = stack.admin.run("pay", json!({"hold": "charge"})).await;
    assert_eq!(stack.admin.incident(&run).await["kind"], "outcome_unknown");
    stack.tools.received("charge", 1).await;
    assert_eq!(stack.tools.count("charge"), 1);
}

#[tokio::test]
async fn a_clean_stop_finishes_the_call_in_flight() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), call("tell", "backup")])).await;
    let run = stack.admin.start("pay", json!({"hold": "charge"})).await;
    let _watcher = stack.admin.stream(&run, None).await;
    stack.tools.received("charge", 1).await;
    stack.ask_to_stop().await;
    stack.tools.release();
    stack.stopped().await;

    stack.restart().await;
    stack.admin.ends(&run, "completed").await;
    assert_eq!((stack.tools.count("charge"), stack.tools.count("backup")), (1, 1));
}

#[tokio::test]
async fn a_cancelled_run_makes_no_further_call() {
    let stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("look", "lookup"), call("pay", "charge")])).await;
    let run = stack.admin.start("pay", json!({"hold": "lookup"})).await;
    stack.tools.received("lookup", 1).await;
    stack.admin.control(&run, "cancel").await.ok();
    stack.tools.release();
    stack.admin.ends(&run, "cancelled").await;
    stack.admin.control(&run, "resume").await.refused(409);
    assert_eq!(stack.tools.count("charge"), 0);
}
