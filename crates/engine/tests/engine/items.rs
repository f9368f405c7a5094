use countersign_data::Fate;
use countersign_engine::{Action, Decision, Status};
use serde_json::{Value, json};

use crate::bench::{Bench, flow, graph};

fn each(settings: &str, amounts: Value) -> Bench {
    let body = graph("pay Call {args: {amount: =item, at: =index}}");
    Bench::start(&format!("each ForEach {{items: =input, {settings}, body: {body}}}\n start > each"), amounts)
}

fn call(index: usize) -> String {
    format!("each[{index}]/pay")
}

#[test]
fn items_run_within_the_concurrency_and_results_keep_their_order() {
    let mut bench = each("concurrency: 2", json!([1, 2, 3]));
    assert_eq!(bench.calls(), [call(0), call(1)]);
    [1, 2, 0].into_iter().for_each(|index| bench.succeed(&call(index), json!(index)));
    assert_eq!(bench.output(), json!({"results": [0, 1, 2], "failures": [], "skipped": []}));
    assert_eq!(bench.sent[2].1, json!({"amount": 3, "at": 2}));
    assert_eq!(each("concurrency: 2", json!([])).output()["results"], json!([]));
    assert_eq!(each("concurrency: 2", json!({})).error(), "expression_error");
}

#[test]
fn one_failure_stops_the_rest_and_a_retry_repeats_nothing_that_completed() {
    let mut bench = each("concurrency: 2", json!([1, 2, 3]));
    bench.fail(&call(0), Fate::Refused);
    bench.succeed(&call(1), json!("b"));
    assert_eq!((bench.error(), bench.sent.len()), ("broke", 2));
    bench.crash();
    bench.command(Action::Retry).unwrap();
    bench.succeed("each[0]/pay@2", json!("a"));
    bench.succeed(&call(2), json!("c"));
    assert_eq!((bench.output()["results"].clone(), bench.sent.len()), (json!(["a", "b", "c"]), 4));
}

#[test]
fn failures_can_be_collected() {
    let mut bench = each("on_failure: continue", json!([2_000_000, 1]));
    bench.succeed(&call(1), json!("b"));
    let output = bench.output();
    assert_eq!(
        (&output["results"], &output["failures"][0]["index"], &output["failures"][0]["code"]),
        (&json!([null, "b"]), &json!(0), &json!("denied"))
    );
}

#[test]
fn one_decision_covers_a_batch_and_struck_items_are_skipped() {
    let mut bench = each("concurrency: 1, batch_approval: true", json!([6000, 1, 7000, 8000]));
    assert!(bench.approval(1).is_none());
    bench.succeed(&call(1), json!("small"));
    let listed: Vec<_> = bench.approval(1).unwrap().calls.iter().map(|call| call.args["amount"].clone()).collect();
    assert_eq!(listed, [6000, 7000, 8000]);
    bench.crash();
    let strike =
        |bench: &Bench, index| Action::Decide(Decision { strike: vec![call(index).into()], ..bench.decision(1, true) });
    assert_eq!(bench.command(strike(&bench, 1)), Err("invalid_decision".into()));
    bench.command(strike(&bench, 2)).unwrap();
    assert_eq!(bench.calls(), [call(1), call(0)]);
    [0, 3].into_iter().for_each(|index| bench.succeed(&call(index), json!(index)));
    assert_eq!(bench.output(), json!({"results": [0, "small", null, 3], "failures": [], "skipped": [2]}));
}

#[test]
fn a_rejected_expired_or_cancelled_batch_sends_nothing() {
    let batch = || each("batch_approval: true", json!([6000, 7000]));
    let [mut rejected, mut expired, mut cancelled] = [batch(), batch(), batch()];
    rejected.decide(1, false).unwrap();
    expired.pass(3_600_000);
    cancelled.command(Action::Cancel).unwrap();
    assert_eq!(
        (rejected.error(), expired.error(), cancelled.decide(1, true)),
        ("rejected", "expired", Err("approval_void".into()))
    );
    assert!([rejected, expired, cancelled].iter().all(|bench| bench.sent.is_empty()));
}

#[test]
fn a_batch_reaches_calls_inside_a_subflow() {
    let body = graph("s Subflow {flow: child, input: {amount: =item}}");
    let parent =
        flow("f", &format!("each ForEach {{items: =input, batch_approval: true, body: {body}}}\n start > each"));
    let mut bench =
        Bench::of(vec![parent, flow("child", "pay Call {args: =input}\n start > pay")], json!([6000, 7000]));
    bench
        .command(Action::Decide(Decision { strike: vec!["each[0]/s/pay".into()], ..bench.decision(1, true) }))
        .unwrap();
    bench.succeed("each[1]/s/pay", json!(1));
    assert_eq!((bench.run.status(), bench.output()["skipped"].clone()), (Status::Completed, json!([0])));
}

#[test]
fn items_that_gave_up_their_places_still_call_within_the_concurrency() {
    let start = |body: &str| {
        let each = format!("{{items: [0, 1, 2], concurrency: 1, batch_approval: true, body: {}}}", graph(body));
        Bench::start(&format!("each ForEach {each}\n start > each"), json!({}))
    };
    let beside = start("pay Call {args: {amount: 6000}}\n tell Call");
    let mut after = start("pay Call {args: {amount: 6000}}\n tell Call\n pay > tell {on_error: true}");
    after.decide(1, false).unwrap();
    for mut bench in [beside, after] {
        for index in 0..3 {
            assert_eq!(bench.sent.len(), index + 1);
            bench.succeed(&format!("each[{index}]/tell"), json!(index));
        }
    }
}
