//! Starting runs: their data, their versions and their keys.

use std::collections::BTreeSet;

use countersign_data::MAX_BYTES;
use futures::future::join_all;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_hundred_runs_at_once_each_get_their_own_answer() {
    let stack = Stack::start().await;
    let answer = respond(json!({"next": "=nodes.look.n + 1", "paid": "=nodes.pay.n"}));
    stack.admin.publish(&chain("sum", &[call("look", "lookup"), call("pay", "charge"), answer])).await;
    let runs = join_all((0..100).map(|n| stack.admin.run("sum", json!({"n": n})))).await;
    for (n, run) in runs.iter().enumerate() {
        assert_eq!(run["output"], json!({"next": n + 1, "paid": n}), "{run}");
    }
    assert_eq!(stack.tools.count("charge"), 100);
}

#[tokio::test]
async fn a_run_keeps_its_version_through_a_publish_a_rollback_and_a_crash() {
    let mut stack = Stack::start().await;
    let version = |name| chain("pay", &[call("pay", "charge"), respond(json!(name))]);
    stack.admin.publish(&version("one")).await;
    let on_one = stack.admin.run("pay", json!({"amount": 9000})).await;
    stack.admin.publish(&version("two")).await;
    let on_two = stack.admin.run("pay", json!({"amount": 9000})).await;
    stack.admin.save(&version("draft")).await.ok();
    assert_eq!(stack.admin.run("pay", json!({})).await["output"], "two");

    stack.admin.post("/v1/flows/pay/publish", json!({"version": 1})).await.ok();
    assert_eq!(stack.admin.run("pay", json!({})).await["output"], "one");
    stack.restart().await;
    for (run, version, output) in [(on_one, 1, "one"), (on_two, 2, "two")] {
        stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();
        let run = stack.admin.ends(&run, "completed").await;
        assert_eq!((&run["version"], text(&run, "output")), (&json!(version), output));
    }
    assert_eq!(stack.admin.run("pay", json!({})).await["version"], 1);
}

#[tokio::test]
async fn a_flow_with_problems_is_kept_as_a_draft_that_cannot_be_published_or_run() {
    let stack = Stack::start().await;
    let saved = stack.admin.save(&chain("pay", &[call("pay", "chrage")])).await.ok();
    assert_says(text(&saved["problems"][0], "message"), "did you mean \"charge\"");
    stack.admin.post("/v1/flows/pay/publish", json!({"version": saved["version"]})).await.refused(422);
    assert!(stack.admin.post("/v1/flows/pay/runs", json!({})).await.status >= 400);
    assert!(stack.admin.list("/v1/runs").await.is_empty());
}

#[tokio::test]
async fn starts_with_one_key_make_one_run_for_each_caller() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let (runner, rival) = (stack.client("runner"), stack.client("rival"));
    let start = async |client: &Client, amount: u32| {
        Reply::to(client.starting("pay").header("Idempotency-Key", "order-1").json(&json!({"amount": amount}))).await
    };

    let replies = join_all((0..20).map(|_| start(&runner, 10))).await;
    let mut ids: BTreeSet<_> = replies.into_iter().map(|reply| text(&reply.ok(), "id").to_owned()).collect();
    stack.restart().await;
    let again = start(&runner, 10).await.ok();
    ids.insert(text(&again, "id").to_owned());
    assert_eq!((ids.len(), &again["output"]), (1, &json!({"amount": 10})));
    start(&runner, 11).await.refused(409);
    assert_eq!(stack.tools.count("charge"), 1);

    assert_ne!(start(&rival, 10).await.ok()["id"], again["id"]);
}

#[tokio::test]
async fn a_payload_at_the_limit_works_and_one_byte_more_is_refused() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let of_size = |bytes: usize| json!({"text": "x".repeat(bytes - r#"{"text":""}"#.len())});

    let run = stack.admin.run("pay", of_size(MAX_BYTES)).await;
    assert!(run["output"] == of_size(MAX_BYTES), "{} {}", run["status"], run["error"]);
    let problem = stack.admin.post("/v1/flows/pay/runs", of_size(MAX_BYTES + 1)).await.refused(413);
    assert_says(text(&problem, "detail"), "4 MiB");
    assert_eq!((stack.admin.list("/v1/runs").await.len(), stack.tools.count("charge")), (1, 1));
}

#[tokio::test]
async fn integers_of_64_bits_stay_exact_and_wider_ones_are_refused_by_name() {
    let policy = r#"needs_approval contains "watched" if input.args.account == 9007199254740993"#;
    let mut stack = Stack::start_with(Setup { policy, ..Setup::default() }).await;
    let answer = respond(json!({"paid": "=nodes.pay", "next": "=input.account + 1"}));
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), answer])).await;
    let input = |account: u64| json!({"account": account, "most": u64::MAX, "least": i64::MIN});

    let run = stack.admin.run("pay", input((1 << 53) + 1)).await;
    stack.restart().await;
    let approval = stack.admin.approval(&run).await;
    assert_eq!(approval["args"], input((1 << 53) + 1));
    stack.admin.decide(&approval, "approve").await.ok();
    let output = json!({"paid": input((1 << 53) + 1), "next": (1_u64 << 53) + 2});
    assert_eq!(stack.admin.ends(&run, "completed").await["output"], output);
    assert_eq!(stack.admin.run("pay", input(1 << 53)).await["status"], "completed", "the policy tells them apart");

    let wide = Reply::to(stack.admin.starting("pay").body(r#"{"account": 18446744073709551616}"#)).await;
    assert_says(text(&wide.refused(400), "detail"), "account");
}

#[tokio::test]
async fn amounts_fall_on_the_right_side_of_a_limit_however_they_are_written() {
    let stack = Stack::start().await;
    let sums =
        json!(["=input.amount + 1", "=input.amount * 1.2", "=decimal('0.1') + decimal('0.2') == decimal('0.3')"]);
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), respond(sums)])).await;
    let run =
        async |amount: &str| Reply::to(stack.admin.starting("pay").body(format!("{{\"amount\":{amount}}}"))).await;

    for amount in ["5000", "5000.00", "5e3"] {
        assert_eq!(run(amount).await.ok()["output"], json!([5001, 6000, true]));
    }
    assert_eq!(run("5000.01").await.ok()["status"], "waiting");
    assert_ne!(run("\"40000\"").await.ok()["status"], "completed");
    assert_eq!(stack.tools.count("charge"), 3);
}
