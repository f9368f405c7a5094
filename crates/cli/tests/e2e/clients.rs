//! The commands that talk to a gateway.

use std::process::Stdio;

use futures::future::join_all;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_flow_is_saved_published_run_and_rolled_back() {
    let stack = Stack::start().await;
    stack.write("bad.json", format!("{:#}", chain("pay", &[call("pay", "chrage")])));
    let refused = stack.cli(&["flows", "save", "bad.json", "--publish"]).await.exits(1);
    assert_says(&refused.stdout, "bad.json:12: node \"pay\" calls unknown tool");
    stack.write("pay.json", pay());
    assert_eq!(stack.cli(&["flows", "save", "pay.json", "--json"]).await.json()["version"], 2);
    stack.cli(&["runs", "start", "pay"]).await.exits(1);
    stack.cli(&["flows", "publish", "pay", "2"]).await.exits(0);

    let started = stack.cli(&["runs", "start", "pay", "--input", r#"{"amount": 18446744073709551615.0, "x": 1"#]).await;
    assert_says(&started.exits(1).stderr, "--input");
    let started = stack.cli(&["runs", "start", "pay", "--input", r#"{"id": 18446744073709551615}"#]).await;
    assert_says(&started.stderr, "calls charge");
    assert_eq!(started.json(), json!({"id": u64::MAX}));
    let denied = stack.cli(&["runs", "start", "pay", "--input", r#"{"amount": 200000}"#]).await.exits(1);
    assert_says(&denied.stderr, "far too large a charge");

    assert_eq!(stack.cli(&["flows", "show", "pay"]).await.json(), pay());
    assert_eq!(stack.cli(&["flows", "versions", "pay", "--json"]).await.json()["items"][1]["version"], 1);
    assert_says(&stack.cli(&["flows", "list"]).await.exits(0).stdout, "pay   2");
    assert_eq!(stack.cli(&["tools", "show", "lookup", "--json"]).await.json()["effect"], "read");
    assert_says(&stack.cli(&["flows", "show", "pay/versions"]).await.exits(1).stderr, "pay/versions");
}

#[tokio::test]
async fn approvals_are_given_with_edits_answers_and_strikes_on_the_digest_shown() {
    let stack = Stack::start().await;
    let ask = json!({"id": "ask", "type": "ApprovalNode", "data": {"choices": ["1", "2"]}});
    for flow in [pay(), batch(), chain("ask", &[ask])] {
        stack.admin.publish(&flow).await;
    }
    let decide = async |flow, input, words: &[&str], status| {
        let run = stack.admin.run(flow, input).await;
        let approval = stack.admin.approval(&run).await;
        stack.cli(&["approvals", "approve", text(&approval, "id"), "--digest", "stale"]).await.exits(1);
        let shown = stack.cli(&[&["approvals"], words, &[text(&approval, "id")]].concat()).await.exits(0).stderr;
        assert_says(&shown, text(&approval, "id"));
        stack.admin.ends(&run, status).await
    };

    let rejected = decide("pay", json!({"amount": 9000}), &["reject", "-m", "too dear"], "failed").await;
    assert_says(text(&rejected["error"], "message"), "too dear");
    decide("pay", json!({"amount": 9000}), &["approve", "--args", r#"{"amount": 1}"#], "completed").await;
    decide("batch", json!({"amounts": [6000, 7000]}), &["approve", "--strike", "each[0]/pay"], "completed").await;
    assert_eq!(stack.tools.args("charge"), [json!({"amount": 1}), json!({"amount": 7000})]);
    assert_eq!(decide("ask", json!({}), &["approve", "--answer", "2"], "completed").await["output"]["answer"], "2");
}

#[tokio::test]
async fn a_run_is_paused_signalled_retried_and_undone() {
    let stack = Stack::start().await;
    let mut pay = call("pay", "charge");
    pay["data"]["compensate"] = json!({"mcp_capability": "refund", "args": "=input"});
    let wait = json!({"id": "wait", "type": "WaitNode", "data": {"signal": "go"}});
    stack.admin.publish(&chain("saga", &[pay, wait])).await;
    stack.admin.publish(&self::pay()).await;
    let control = async |verb, id: &str| stack.cli(&["runs", verb, id, "--json"]).await.json();

    let id = stack.cli(&["runs", "start", "saga", "--detach"]).await.exits(0).stdout;
    assert_eq!(control("pause", id.trim()).await["status"], "paused");
    let run = control("resume", id.trim()).await;
    stack.cli(&["runs", "signal", id.trim(), "go", "--data", "[7]"]).await.exits(0);
    assert_eq!(stack.admin.ends(&run, "completed").await["output"], json!([7]));
    control("rollback", id.trim()).await;
    assert_says(&stack.cli(&["runs", "watch", id.trim()]).await.exits(0).stderr, "rolled back");
    assert_eq!(stack.tools.count("refund"), 1);

    let run = stack.admin.run("pay", json!({"status": {"charge": 500}})).await;
    let incident = stack.admin.incident(&run).await;
    assert_says(&stack.cli(&["incidents", "show", text(&incident, "id")]).await.exits(0).stdout, "outcome_unknown");
    stack.cli(&["incidents", "resolve", text(&incident, "id"), "failed"]).await.exits(0);
    stack.admin.ends(&run, "failed").await;
    control("retry", text(&run, "id")).await;
    assert_ne!(stack.admin.incident(&run).await["id"], incident["id"]);

    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    control("cancel", text(&run, "id")).await;
    assert_eq!(control("show", text(&run, "id")).await["status"], "cancelled");
}

#[tokio::test]
async fn watching_goes_on_across_a_crash_with_each_event_once() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    let mut watcher = Process::spawn(stack.command(&["runs", "watch", text(&run, "id"), "--json"]));
    watcher.says("human_input_requested").await;
    stack.kill().await;
    watcher.says("Reconnecting").await;
    stack.restart().await;
    stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();

    assert!(watcher.ended().await.success());
    let seen: Vec<serde_json::Value> = watcher.output().lines().flat_map(serde_json::from_str).collect();
    assert_eq!(seen, stack.admin.events(&run).await);
}

#[tokio::test]
async fn lists_follow_every_page_and_a_closed_pipe_ends_them_quietly() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    join_all((0..130).map(|_| stack.admin.run("pay", json!({"amount": 9000})))).await;
    let count = async |args: &[&str]| stack.cli(args).await.json()["items"].as_array().unwrap().len();
    assert_eq!(count(&["approvals", "list", "--json"]).await, 130);
    assert_eq!(count(&["runs", "list", "--json", "--limit", "120", "--status", "waiting"]).await, 120);
    assert_eq!(count(&["runs", "list", "--json", "--status", "failed"]).await, 0);

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let piped = stack.command(&["runs", "list"]).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
    let piped = piped.wait_with_output().await.unwrap();
    assert_eq!((piped.status.code(), String::from_utf8_lossy(&piped.stderr).as_ref()), (Some(141), ""));
}

#[tokio::test]
async fn control_characters_in_data_never_reach_the_terminal() {
    let stack = Stack::start().await;
    let fail = json!({"id": "fail", "type": "ResponseNode", "data": {"error": "=input.note"}});
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), fail])).await;
    let input = json!({"amount": 9000, "note": "note\u{1b}]0;title\u{7}\r\u{9b}2J\u{202e}"});
    let run = stack.admin.run("pay", input.clone()).await;
    let approval = stack.admin.approval(&run).await;
    let (run, approval) = (text(&run, "id"), text(&approval, "id"));
    assert_eq!(stack.cli(&["approvals", "show", approval, "--json"]).await.json()["args"], input);

    for args in [
        &["approvals", "list"][..],
        &["approvals", "show", approval, "--json"],
        &["approvals", "approve", approval],
        &["runs", "watch", run],
        &["runs", "watch", run, "--json"],
        &["runs", "show", run],
    ] {
        // With colours on, nothing strips what was let through.
        let mut command = stack.command(args);
        command.env("CLICOLOR_FORCE", "1");
        let Finished { stdout, stderr, .. } = finish(command, "").await;
        let shown = stdout + &stderr;
        assert_says(&shown, "note\\u001b]0;title");
        assert!(!shown.contains(['\u{7}', '\r', '\u{9b}', '\u{202e}']) && !shown.contains("\u{1b}]"), "{shown:?}");
    }
}

#[tokio::test]
async fn a_key_works_until_it_is_revoked_and_errors_say_what_to_set() {
    let mut stack = Stack::start().await;
    let made = stack.cli(&["keys", "create", "shop", "--kind", "service", "--role", "runner,auditor"]).await.exits(0);
    let whoami = async |stack: &Stack, token: &str| {
        let mut command = stack.command(&["keys", "whoami", "--json"]);
        command.env("COUNTERSIGN_TOKEN", token);
        finish(command, "").await
    };
    let key = whoami(&stack, &made.stdout).await.json();
    assert_eq!(key["roles"], json!(["runner", "auditor"]));
    assert_says(&stack.cli(&["keys", "list"]).await.exits(0).stdout, text(&key, "id"));
    stack.cli(&["keys", "revoke", text(&key, "id")]).await.exits(0);
    for token in [made.stdout.as_str(), ""] {
        assert_says(&whoami(&stack, token).await.exits(1).stderr, "COUNTERSIGN_TOKEN");
    }
    stack.kill().await;
    assert_says(&stack.cli(&["runs", "list"]).await.exits(1).stderr, "COUNTERSIGN_URL");
}
