//! What was acknowledged survives `kill -9`.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_commit_approved_after_a_crash_is_made_exactly_once() {
    let repository = Repository::new();
    let git = |args| repository.git(args);
    let policy = r#"needs_approval contains "a commit" if input.tool.name == "git__git_commit""#;
    let mut stack = Stack::start_with(Setup { config: repository.server(), policy }).await;
    let node = |id, tool| json!({"id": id, "type": "AgenticAdapter", "data": {"mcp_capability": tool}});
    let report = respond(json!({"before": "=nodes.status.text", "commit": "=nodes.commit.text"}));
    let nodes = [node("status", "git__git_status"), node("commit", "git__git_commit"), report];
    stack.admin.publish(&chain("commit", &nodes)).await;

    let input = repository.commit("second");
    let run = stack.admin.run("commit", input.clone()).await;
    let approval = stack.admin.approval(&run).await;
    assert_eq!((text(&approval, "tool"), &approval["args"]), ("git__git_commit", &input));

    stack.restart().await;
    assert_eq!(git("log --format=%s"), "first\n");
    stack.admin.decide(&approval, "approve").await.ok();
    let output = &stack.admin.ends(&run, "completed").await["output"];
    assert_says(text(output, "before"), "notes.txt");
    assert_says(text(output, "commit"), git("rev-parse HEAD").trim());

    stack.restart().await;
    stack.admin.decide(&approval, "approve").await.ok();
    let calls = stack.admin.events(&run).await.iter().filter(|event| event["type"] == "tool_called").count();
    assert_eq!((git("log --format=%s").as_str(), calls), ("second\nfirst\n", 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn through_repeated_crashes_every_run_ends_or_shows_an_incident_and_no_once_call_repeats() {
    const RUNS: usize = 200;
    const STEPS: [&str; 7] = ["lookup", "notify", "charge", "notify", "backup", "lookup", "refund"];
    let mut stack = Stack::start().await;
    let nodes = STEPS.iter().enumerate().map(|(step, tool)| {
        let mut node = call(&format!("step{step}"), tool);
        node["data"]["retry"] = json!({"max_attempts": 20, "backoff": "5ms", "max_backoff": "20ms"});
        node
    });
    stack.admin.publish(&chain("long", &nodes.collect::<Vec<_>>())).await;

    // Every run stays at its first call until all are in flight. The first crash falls among the starts themselves.
    let input = |n: usize| json!({"n": n, "hold": "lookup"});
    let client = stack.admin.clone();
    let start = async |n: usize| {
        let request = || client.request(Method::POST, "/v1/flows/long/runs").header("Idempotency-Key", n);
        eventually("a start", async || Reply::try_to(request().json(&input(n))).await.ok()).await.ok()
    };
    let (runs, ()) = tokio::join!(join_all((0..RUNS).map(start)), async {
        stack.tools.received("lookup", 20).await;
        stack.restart().await;
    });
    let numbers = |calls: Vec<Value>| calls.iter().map(|args| args["n"].as_u64().unwrap() as usize).collect::<Vec<_>>();
    eventually("all runs to be in flight", async || {
        (BTreeSet::from_iter(numbers(stack.tools.args("lookup"))).len() == RUNS).then_some(())
    })
    .await;
    stack.tools.release();

    let mut incidents = BTreeMap::new();
    let mut crashes = 0;
    loop {
        let calls = |stack: &Stack| ["notify", "charge", "backup", "refund"].map(|tool| stack.tools.count(tool));
        let before: usize = calls(&stack).iter().sum();
        let settled = eventually("more calls, or the last", async || {
            if calls(&stack).iter().sum::<usize>() >= before + 60 {
                return Some(false);
            }
            let running = stack.admin.get("/v1/runs?status=running&limit=1").await.ok();
            (running["items"] == json!([])).then_some(true)
        });
        if settled.await {
            break;
        }
        stack.restart().await;
        crashes += 1;
    }
    for incident in stack.admin.list("/v1/incidents").await {
        assert_eq!(incident["kind"], "outcome_unknown");
        incidents.insert(text(&incident, "run_id").to_owned(), incident);
    }
    assert!(crashes >= 2 && !incidents.is_empty(), "the crashes must hit calls in flight: {crashes}");
    assert_eq!(stack.admin.list("/v1/runs").await.len(), RUNS, "a repeated start makes no second run");

    let once = ["charge", "backup", "refund"].map(|tool| numbers(stack.tools.args(tool)));
    for (n, run) in runs.iter().enumerate() {
        let seen = once.each_ref().map(|calls| calls.iter().filter(|call| **call == n).count());
        let run = stack.admin.reread(run).await;
        if incidents.contains_key(text(&run, "id")) {
            assert!(seen.iter().all(|count| *count <= 1), "run {n} repeated a call: {seen:?}");
        } else {
            assert_eq!((text(&run, "status"), &run["output"], seen), ("completed", &input(n), [1; 3]), "{run}");
        }
    }
    let keys = BTreeSet::from_iter(stack.tools.calls("notify").into_iter().map(|call| call.idempotency_key));
    assert!((RUNS..=2 * RUNS).contains(&keys.len()), "a repeat keeps its key: {}", keys.len());
}

#[tokio::test]
async fn a_stream_resumes_across_a_restart_with_each_event_once_and_in_order() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("look", "lookup"), call("pay", "charge")])).await;
    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    let mut seen = stack.admin.stream(&run, None).await.until(Some("tool_called")).await;

    stack.restart().await;
    let mut resumed = stack.admin.stream(&run, Some(&seen.last().unwrap().0)).await;
    seen.extend(resumed.until(Some("human_input_requested")).await);
    stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();
    seen.extend(resumed.until(None).await);

    let seen: Vec<_> = seen.into_iter().map(|(_, event)| event).collect();
    assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "{seen:?}");
    assert_eq!(seen.last().unwrap()["type"], "execution_completed");
    assert_eq!(seen, stack.admin.events(&run).await);
}
