//! An approval covers one call, once.

use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::*;

/// A stack in which a charge of 9,000 waits: the stack, the run and its approval.
async fn held_charge() -> (Stack, Value, Value) {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let reply = Reply::to(stack.admin.starting("pay").json(&json!({"amount": 9000}))).await;
    assert_eq!((reply.status, text(&reply.body, "status")), (202, "waiting"));
    let approval = stack.admin.approval(&reply.body).await;
    (stack, reply.body, approval)
}

#[tokio::test]
async fn a_held_call_is_shown_exactly_and_sent_only_once_approved() {
    let (stack, run, approval) = held_charge().await;
    let shown = ["run_id", "node", "tool", "args", "reasons"].map(|field| approval[field].clone());
    assert_eq!(json!(shown), json!([run["id"], "pay", "charge", {"amount": 9000}, ["a large charge"]]));
    assert_eq!(stack.tools.count("charge"), 0);

    stack.client("approver").decide(&approval, "approve").await.ok();
    assert_eq!(stack.admin.ends(&run, "completed").await["output"], json!({"amount": 9000}));
    assert_eq!(stack.tools.args("charge"), [json!({"amount": 9000})]);
    assert_eq!(stack.admin.run("pay", json!({"amount": 9000})).await["status"], "waiting", "it covered one call");
}

#[tokio::test]
async fn of_twenty_decisions_at_once_one_wins() {
    let (stack, run, approval) = held_charge().await;
    let decisions = ["approve", "reject"].repeat(10);
    let replies = join_all(decisions.iter().map(|decision| stack.admin.decide(&approval, decision))).await;

    let approved = replies[0].status == 200;
    for (decision, reply) in decisions.iter().zip(&replies) {
        assert_eq!(reply.status, if (*decision == "approve") == approved { 200 } else { 409 }, "{reply:?}");
    }
    stack.admin.ends(&run, if approved { "completed" } else { "failed" }).await;
    assert_eq!(stack.tools.count("charge"), usize::from(approved));
    let [repeat, contrary] = if approved { ["approve", "reject"] } else { ["reject", "approve"] };
    stack.admin.decide(&approval, repeat).await.ok();
    stack.admin.decide(&approval, contrary).await.refused(409);
}

#[tokio::test]
async fn a_wrong_digest_an_unknown_id_and_an_opened_link_change_nothing() {
    let (stack, run, approval) = held_charge().await;
    let other = stack.admin.approval(&stack.admin.run("pay", json!({"amount": 9001})).await).await;
    let path = format!("/v1/approvals/{}", text(&approval, "id"));

    stack.admin.post(&path, json!({"decision": "approve", "digest": other["digest"]})).await.refused(409);
    stack.admin.post(&path, json!({"decision": "approve"})).await.refused(400);
    stack.admin.decide(&json!({"id": "nothing", "digest": approval["digest"]}), "approve").await.refused(404);
    let link = format!("{path}?decision=approve&digest={}", text(&approval, "digest"));
    for method in [Method::GET, Method::HEAD] {
        Reply::to(stack.admin.request(method, &link)).await;
    }
    assert_eq!(stack.admin.open("approvals", &run).await, [approval]);
    assert_eq!(stack.tools.count("charge"), 0);
}

#[tokio::test]
async fn a_rejected_call_is_never_sent() {
    let (stack, run, approval) = held_charge().await;
    stack.admin.decide(&approval, "reject").await.ok();
    assert_eq!(stack.admin.ends(&run, "failed").await["error"]["code"], "rejected");
    assert_eq!(stack.tools.count("charge"), 0);
}

#[tokio::test]
async fn edited_arguments_are_judged_again() {
    let (stack, run, first) = held_charge().await;
    let edit = |amount: u32| json!({"decision": "approve", "args": {"amount": amount}});

    stack.admin.decide_with(&first, edit(8000)).await.ok();
    let second = stack.admin.approval(&run).await;
    assert_eq!(second["args"], json!({"amount": 8000}));
    assert_ne!(second["digest"], first["digest"]);
    assert_eq!(stack.tools.count("charge"), 0);

    stack.admin.decide_with(&second, edit(40)).await.ok();
    stack.admin.ends(&run, "completed").await;

    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    stack.admin.decide_with(&stack.admin.approval(&run).await, edit(200_000)).await.ok();
    assert_eq!(stack.admin.ends(&run, "failed").await["error"]["code"], "denied");
    assert_eq!(stack.tools.args("charge"), [json!({"amount": 40})]);
}

#[tokio::test]
async fn an_approval_does_not_override_a_denial_added_while_it_waited() {
    let (mut stack, run, approval) = held_charge().await;
    stack.write("policies/freeze.rego", "package countersign\ndeny contains \"frozen\" if input.args.amount > 0\n");
    stack.restart().await;
    stack.admin.decide(&approval, "approve").await.ok();
    assert_eq!(stack.admin.ends(&run, "failed").await["error"]["code"], "denied");
    assert_eq!(stack.tools.count("charge"), 0);
}

#[tokio::test]
async fn an_approval_expires_across_a_restart_and_cannot_then_be_given() {
    let mut stack = Stack::start().await;
    let mut node = call("pay", "charge");
    node["data"]["expires_in"] = json!("2s");
    stack.admin.publish(&chain("pay", &[node])).await;
    let run = stack.admin.start("pay", json!({"amount": 9000})).await;
    let approval = stack.admin.approval(&run).await;

    stack.restart().await;
    assert_eq!(stack.admin.ends(&run, "failed").await["error"]["code"], "expired");
    stack.admin.decide(&approval, "approve").await.refused(409);
    assert!(stack.admin.open("approvals", &run).await.is_empty());
    assert_eq!(stack.tools.count("charge"), 0);
}

#[tokio::test]
async fn two_questions_in_a_row_run_only_the_chosen_branches() {
    let stack = Stack::start().await;
    let mark = |id: &str| {
        let data = json!({"mcp_capability": "charge", "args": {"node": id, "pair": "=input.pair"}});
        json!({"id": id, "type": "AgenticAdapter", "data": data})
    };
    let ask = |id: &str| json!({"id": id, "type": "ApprovalNode", "data": {"subject": "=input"}});
    let mut flow = chain("twice", &[mark("before"), ask("a"), mark("a_approve"), ask("b"), mark("b_approve")]);
    flow["nodes"].as_array_mut().unwrap().extend([mark("a_reject"), mark("b_reject")]);
    flow["connections"].as_array_mut().unwrap().extend([
        json!({"source": "a", "target": "a_reject", "on_error": true}),
        json!({"source": "a_reject", "target": "b"}),
        json!({"source": "b", "target": "b_reject", "on_error": true}),
    ]);
    stack.admin.publish(&flow).await;

    for pair in [["approve", "approve"], ["approve", "reject"], ["reject", "approve"], ["reject", "reject"]] {
        let run = stack.admin.run("twice", json!({"pair": pair})).await;
        for (node, decision) in ["a", "b"].into_iter().zip(pair) {
            let approval = stack.admin.approval(&run).await;
            assert_eq!((text(&approval, "node"), &approval["subject"]), (node, &json!({"pair": pair})));
            stack.admin.decide(&approval, decision).await.ok();
        }
        stack.admin.ends(&run, "completed").await;
        let calls = stack.tools.args("charge");
        let ran: Vec<_> = calls.iter().filter(|args| args["pair"] == json!(pair)).map(|args| &args["node"]).collect();
        assert_eq!(json!(ran), json!(["before", format!("a_{}", pair[0]), format!("b_{}", pair[1])]));
    }
}

#[tokio::test]
async fn cancelling_a_run_withdraws_its_approval() {
    let (stack, run, approval) = held_charge().await;
    stack.admin.control(&run, "cancel").await.ok();
    stack.admin.ends(&run, "cancelled").await;
    assert!(stack.admin.open("approvals", &run).await.is_empty());
    stack.admin.decide(&approval, "approve").await.refused(409);
    assert_eq!(stack.tools.count("charge"), 0);
}
