use countersign_data::Fate;
use countersign_engine::Status;
use serde_json::json;

use crate::bench::{Bench, flow};

#[test]
fn a_join_runs_once_in_every_order_of_finishing() {
    let text = "a Call\n b Call\n c Call\n never Call\n join Response {value: '=[nodes.a, nodes.b, nodes.c, has(nodes.never)]'}
        start > a > join\n start > b > join\n start > c > join\n start > never {when: false}\n never > join";
    for order in ["abc", "acb", "bac", "bca", "cab", "cba"] {
        let mut bench = Bench::start(text, json!({}));
        for call in order.chars().map(String::from) {
            assert_eq!(bench.starts("join"), 0);
            bench.succeed(&call, json!(call));
        }
        assert_eq!((bench.starts("join"), bench.output()), (1, json!(["a", "b", "c", false])));
    }
}

#[test]
fn a_join_whose_inputs_are_all_skipped_is_skipped() {
    let text = "a Call\n b Call\n join Call\n done Response {value: 1}
        start > a {when: false}\n start > b {when: false}\n a > join\n b > join > done";
    let bench = Bench::start(text, json!({"private": 1}));
    assert_eq!((bench.calls().len(), bench.output()), (0, json!(null)));
}

#[test]
fn a_switch_takes_its_first_connection_that_holds_and_other_nodes_take_all() {
    let text = |kind: &str| {
        format!(
            "s {kind}\n other Call\n big Call\n some Call\n start > s
             s > other {{otherwise: true}}\n s > big {{when: =input.n > 10}}\n s > some {{when: =input.n > 0}}"
        )
    };
    for (kind, n, calls) in [
        ("Switch", 11, vec!["big"]),
        ("Switch", 1, vec!["some"]),
        ("Switch", 0, vec!["other"]),
        ("Transform {value: 1}", 11, vec!["big", "some"]),
    ] {
        assert_eq!(Bench::start(&text(kind), json!({"n": n})).calls(), calls);
    }
}

#[test]
fn otherwise_is_not_shut_out_by_a_connection_with_no_condition() {
    let text = "log Call\n a Call\n b Call\n start > log\n start > a {when: false}\n start > b {otherwise: true}";
    assert_eq!(Bench::start(text, json!({})).calls(), ["log", "b"]);
}

#[test]
fn with_no_response_node_the_output_is_the_last_nodes() {
    assert_eq!(
        Bench::start("b Transform {value: =nodes.a + 1}\n a Transform {value: 1}\n start > a > b", json!({})).output(),
        2
    );
}

#[test]
fn a_failure_takes_the_error_connections_that_hold_or_else_fails_the_run() {
    let text = "pay Call {args: {amount: =input.amount}}\n ok Response {value: ok}
        no Response {value: '=[errors.pay.code, has(nodes.pay)]'}
        start > pay > ok\n pay > no {on_error: true, when: =errors.pay.code == 'denied'}";
    assert_eq!(Bench::start(text, json!({"amount": 2_000_000})).output(), json!(["denied", false]));
    assert_eq!(Bench::start(text, json!({})).error(), "expression_error");
}

#[test]
fn a_response_node_can_fail_the_run() {
    let bench =
        Bench::start("no Response {error: {code: declined, message: =input.why}}\n start > no", json!({"why": "=1"}));
    let failure = bench.run.result().unwrap().unwrap_err();
    assert_eq!((failure.code.as_str(), failure.message.as_str(), failure.declared), ("declined", "=1", true));
}

#[test]
fn a_failed_run_first_waits_for_its_calls_in_flight() {
    let mut bench = Bench::start("a Call\n b Call\n next Call\n start > a\n start > b > next", json!({}));
    bench.fail("a", Fate::Refused);
    assert_eq!(bench.run.status(), Status::Running);
    bench.succeed("b", json!(1));
    assert_eq!((bench.error(), bench.calls()), ("broke", vec!["a", "b"]));
}

#[test]
fn a_key_that_the_journal_could_not_read_back_fails_its_node() {
    let input = json!({"key": "$serde_json::private::RawValue"});
    assert_eq!(Bench::start("r Response {value: '={input.key: 1}'}\n start > r", input).error(), "expression_error");
}

const COUNT: &str = "n Transform {value: '=has(nodes.n) ? nodes.n + 1 : 1'}\n work Call {args: {n: =nodes.n}}
    done Response {value: =nodes.n}\n start > n > work > done\n work > n {max_passes: 3, when: =nodes.work}";

#[test]
fn a_loop_repeats_its_body_and_only_its_last_pass_leaves() {
    let mut bench = Bench::start(COUNT, json!({}));
    bench.succeed("work", json!(true));
    assert_eq!(bench.starts("done"), 0);
    bench.succeed("work@2", json!(false));
    assert_eq!((bench.output(), bench.starts("done")), (json!(2), 1));
}

#[test]
fn a_spent_loop_fails_its_source() {
    let caught = format!("{COUNT}\n stop Response {{value: =errors.work.code}}\n work > stop {{on_error: true}}");
    let [uncaught, caught] = [COUNT, &caught].map(|text| {
        let mut bench = Bench::start(text, json!({}));
        ["work", "work@2", "work@3"].into_iter().for_each(|call| bench.succeed(call, json!(true)));
        bench
    });
    assert_eq!((uncaught.error(), caught.output()), ("max_passes", json!("max_passes")));
}

#[test]
fn an_inner_loop_starts_afresh_on_each_outer_pass() {
    let text = "i Transform {value: '=has(nodes.i) ? nodes.i + 1 : 1'}\n j Transform {value: '=has(nodes.j) ? nodes.j + 1 : 1'}
        end Switch\n done Response {value: '=[nodes.i, nodes.j]'}\n start > i > j > end
        j > j {max_passes: 2, when: =nodes.j % 2 == 1}\n end > i {max_passes: 3, when: =nodes.i < 3}\n end > done {otherwise: true}";
    assert_eq!(Bench::start(text, json!({})).output(), json!([3, 6]));
}

#[test]
fn a_loop_waits_for_all_its_branches_before_the_next_pass() {
    let text = "head Switch\n fork Transform {value: 1}\n a Call\n b Call\n start > head > fork > a\n fork > b
        a > head {max_passes: 2, when: =nodes.a}\n b > head {max_passes: 2, when: =nodes.b}";
    let mut bench = Bench::start(text, json!({}));
    bench.succeed("a", json!(true));
    assert_eq!(bench.starts("head"), 1);
    bench.succeed("b", json!(false));
    assert_eq!(bench.calls(), ["a", "b", "a@2", "b@2"]);
}

#[test]
fn a_connection_into_the_middle_of_a_loop_counts_for_its_first_pass_only() {
    let text = "route Switch\n review Call\n pay Call\n start > route\n route > review {when: =input.large}
        route > pay {otherwise: true}\n review > pay {when: =nodes.review}\n pay > review {max_passes: 3, when: =nodes.pay}";
    for (agreed, calls) in [(false, &["pay", "review"][..]), (true, &["pay", "review", "pay@2"])] {
        let mut bench = Bench::start(text, json!({ "large": false }));
        bench.succeed("pay", json!(true));
        bench.succeed("review", json!(agreed));
        assert_eq!(bench.calls(), calls);
    }
}

#[test]
fn a_subflow_has_its_own_input_and_nodes_and_gives_its_output() {
    let parent =
        flow("f", "s Subflow {flow: child, input: {n: =input.n * 2}}\n r Response {value: =nodes.s}\n start > s > r");
    let child =
        flow("child", "c Call {args: =input}\n r Response {value: '=[nodes.start.n, nodes.c]'}\n start > c > r");
    let mut bench = Bench::of(vec![parent, child], json!({"n": 2}));
    bench.succeed("s/c", json!("x"));
    assert_eq!(bench.output(), json!([4, "x"]));
}

#[test]
fn a_subflow_fails_its_node_on_bad_input_and_on_its_own_timeout() {
    let parent =
        flow("f", "s Subflow {flow: child}\n r Response {value: =errors.s.code}\n start > s\n s > r {on_error: true}");
    let child =
        flow("child", "start Request {timeout: 1m, schema: {required: [n]}}\n w Wait {duration: 1h}\n start > w");
    assert_eq!(Bench::of(vec![parent.clone(), child.clone()], json!({})).output(), "invalid_input");
    let mut bench = Bench::of(vec![parent, child], json!({"n": 1}));
    bench.pass(60_000);
    assert_eq!((bench.output(), bench.run.next_timer()), (json!("run_timeout"), None));
}

#[test]
fn waits_end_at_their_time_across_a_crash() {
    let mut bench = Bench::start(
        "a Wait {duration: 2s}\n b Wait {until: =input.at}\n start > a > b",
        json!({"at": "1970-01-01T00:00:05Z"}),
    );
    bench.pass(1999);
    bench.crash();
    assert_eq!((bench.run.status(), bench.starts("b")), (Status::Waiting, 0));
    bench.pass(1);
    assert_eq!(bench.run.next_timer().unwrap().0, 5000);
    bench.pass(3000);
    assert_eq!(bench.run.status(), Status::Completed);
}

#[test]
fn an_early_signal_is_kept_a_repeated_one_is_dropped_and_a_missing_one_times_out() {
    let text = "c Call\n one Wait {signal: paid}\n two Wait {signal: paid, timeout: 1m}
        late Response {value: '=[nodes.one, errors.two.code]'}\n start > c > one > two\n two > late {on_error: true}";
    let mut bench = Bench::start(text, json!({}));
    assert_eq!(bench.signal("piad", json!(0), None), Err("unknown_signal".into()));
    assert!(bench.signal("paid", json!(7), Some("k")).is_ok() && bench.signal("paid", json!(7), Some("k")).is_ok());
    bench.succeed("c", json!(1));
    bench.pass(60_000);
    assert_eq!(bench.output(), json!([7, "timeout"]));
    assert_eq!(bench.signal("paid", json!(8), None), Err("run_ended".into()));
}

#[test]
fn an_output_that_was_erased_does_not_replay_as_null() {
    let decode = |rest: &str| {
        let header = format!(r#"{{"time":0,"type":"step_completed","node":"a","taken":[]{rest}}}"#);
        countersign_engine::Event::decode(header.as_bytes(), None)
    };
    assert!(decode("").is_ok() && decode(r#","digest":"00""#).is_err());
}
