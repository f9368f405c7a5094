use countersign_data::{CallError, Fate, Span};
use countersign_engine::{Action, Event, IncidentKind, Input, Resolution, Status};
use serde_json::json;

use crate::bench::Bench;

fn one_call(tool: &str, data: &str) -> Bench {
    let text = format!("{tool} Call {data}\n spare Call\n start > {tool}\n {tool} > spare {{on_error: true}}");
    Bench::start(&text, json!({}))
}

#[test]
fn a_once_call_with_an_unknown_outcome_takes_no_connection_until_a_person_resolves_it() {
    for crash in [false, true] {
        let mut bench = one_call("pay", "{retry: {max_attempts: 5}}");
        if crash {
            bench.crash()
        } else {
            bench.fail("pay", Fate::Unknown)
        }
        bench.pass(100_000_000);
        assert_eq!((bench.incident(1), bench.calls()), (Some(IncidentKind::OutcomeUnknown), vec!["pay"]));
        assert_eq!(bench.run.status(), Status::Waiting);
    }
}

#[test]
fn each_resolution_does_what_it_says_and_only_the_first_counts() {
    let resolved = |resolution, result| {
        let mut bench = one_call("pay", "");
        bench.fail("pay", Fate::Unknown);
        bench.resolve(1, resolution, result).unwrap();
        bench
    };
    let mut succeeded = resolved(Resolution::Succeeded, Some(json!(7)));
    assert_eq!(succeeded.output(), 7);
    assert!(succeeded.resolve(1, Resolution::Succeeded, Some(json!(7))).is_ok());
    assert_eq!(succeeded.resolve(1, Resolution::Retry, None), Err("already_resolved".into()));
    assert_eq!(resolved(Resolution::Failed, None).calls(), ["pay", "spare"]);
    assert_eq!(resolved(Resolution::Retry, None).calls(), ["pay", "pay"]);
}

#[test]
fn an_idempotent_call_is_retried_under_one_id_and_becomes_an_incident_if_still_unknown() {
    for later in [Fate::Unknown, Fate::NotSent, Fate::Busy] {
        let mut bench = one_call("idempotent", "");
        for fate in [Fate::Unknown, later, later] {
            bench.fail("idempotent", fate);
            bench.pass(1000);
        }
        assert_eq!((bench.incident(1), bench.calls()), (Some(IncidentKind::OutcomeUnknown), vec!["idempotent"; 3]));
    }
}

#[test]
fn a_read_that_stays_unknown_just_fails_and_crashes_use_up_no_tries() {
    let mut bench = one_call("read", "{retry: {max_attempts: 1}}");
    (0..5).for_each(|_| bench.crash());
    bench.fail("read", Fate::Unknown);
    assert_eq!(bench.calls(), [vec!["read"; 6], vec!["spare"]].concat());
}

#[test]
fn a_once_call_is_sent_again_only_if_it_was_not_sent_or_its_node_asks() {
    for (data, fate, again) in [
        ("", Fate::NotSent, true),
        ("", Fate::Busy, false),
        ("{retry: {}}", Fate::Busy, true),
        ("{retry: {}}", Fate::Refused, false),
    ] {
        let mut bench = one_call("pay", data);
        bench.fail("pay", fate);
        bench.pass(1000);
        assert_eq!(bench.calls(), ["pay", if again { "pay" } else { "spare" }], "{data} {fate:?}");
    }
}

#[test]
fn back_off_doubles_to_its_limit_and_honours_retry_after() {
    let mut bench = one_call("read", "{retry: {max_attempts: 9, backoff: 1s, max_backoff: 3s}}");
    for (retry_after, wait) in [(None, 1000), (None, 2000), (None, 3000), (Some(Span(90_000)), 90_000)] {
        bench.fail_with("read", CallError { retry_after, ..CallError::new(Fate::Busy, "busy", "") });
        assert_eq!(bench.run.next_timer().unwrap().since(bench.now), Span(wait));
        bench.pass(wait);
    }
}

#[test]
fn a_late_answer_is_recorded_and_leaves_the_incident_to_a_person() {
    let mut bench = one_call("pay", "");
    bench.crash();
    bench.feed(Input::Outcome { call: "pay".into(), attempt: 1, outcome: Ok(json!(1).into()) });
    assert!(
        matches!(bench.events.last(), Some(Event::LateOutcome { succeeded: true, .. })) && bench.incident(1).is_some()
    );
}

#[test]
fn a_broken_condition_after_a_completed_call_leads_to_no_second_call() {
    let text = "pay Call\n spare Call\n ok Response\n start > pay\n pay > ok {when: =nodes.pay.missing}\n pay > spare {on_error: true}";
    let mut bench = Bench::start(text, json!({}));
    bench.succeed("pay", json!({}));
    assert_eq!(bench.error(), "expression_error");
    bench.command(Action::Retry).unwrap();
    assert_eq!((bench.error(), bench.calls()), ("expression_error", vec!["pay"]));
}

fn group(amount: u32) -> Bench {
    let text = "spare Call {priority: 2, args: =input}\n main Call {priority: 1, args: =input}\n note Call
        ok Response {value: '=[nodes.main, has(nodes.spare)]'}\n no Response {value: =errors.main.code}
        start > spare\n start > main > ok\n spare > note\n main > no {on_error: true}";
    Bench::start(text, json!({"amount": amount}))
}

#[test]
fn a_group_tries_the_next_member_only_after_not_sent_or_refused() {
    for (fate, next) in
        [(Fate::NotSent, true), (Fate::Busy, true), (Fate::Refused, true), (Fate::Final, false), (Fate::Unknown, false)]
    {
        let mut bench = group(1);
        bench.fail("main", fate);
        assert_eq!(bench.calls() == ["main", "spare"], next, "{fate:?}");
    }
}

#[test]
fn the_first_member_carries_the_winning_result_or_all_failed() {
    let mut first = group(1);
    first.succeed("main", json!("m"));
    assert_eq!((first.output(), first.calls()), (json!(["m", false]), vec!["main"]));
    let [mut second, mut none] = [group(1), group(1)];
    second.fail("main", Fate::Refused);
    second.succeed("spare", json!("s"));
    second.succeed("note", json!(1));
    assert_eq!(second.output(), json!(["s", true]));
    ["main", "spare"].into_iter().for_each(|call| none.fail(call, Fate::Refused));
    assert_eq!(none.output(), "all_failed");
}

#[test]
fn each_member_is_approved_on_its_own_and_a_denial_or_rejection_ends_the_group() {
    assert_eq!(group(2_000_000).output(), "denied");
    let mut bench = group(6000);
    bench.decide(1, true).unwrap();
    bench.fail("main", Fate::Refused);
    assert_eq!(bench.calls(), ["main"]);
    bench.decide(2, false).unwrap();
    assert_eq!(bench.output(), "rejected");
}
