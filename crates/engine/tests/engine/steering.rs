use countersign_data::Fate;
use countersign_engine::{Action, Event, IncidentKind, Resolution, Rollback, Status};
use serde_json::json;

use crate::bench::{Bench, flow};

#[test]
fn a_cancel_voids_approvals_in_subflows_and_a_late_result_is_recorded() {
    let parent = flow("f", "s Subflow {flow: child}\n slow Call\n next Call\n start > s\n start > slow > next");
    let mut bench = Bench::of(vec![parent, flow("child", "pay Call {args: {amount: 6000}}\n start > pay")], json!({}));
    bench.command(Action::Cancel).unwrap();
    assert!(bench.approval(1).is_none() && bench.events.last() == Some(&Event::ExecutionCancelled));
    assert_eq!(bench.decide(1, true), Err("approval_void".into()));
    bench.succeed("slow", json!(1));
    assert_eq!((bench.run.status(), bench.calls()), (Status::Cancelled, vec!["slow"]));
    assert_eq!(bench.run.history()[0].result.as_deref(), Some(&json!(1)));
    assert!(bench.command(Action::Cancel).is_ok());
}

#[test]
fn a_paused_run_records_results_and_decisions_and_starts_nothing() {
    let mut bench =
        Bench::start("a Call\n b Call\n big Call {args: {amount: 6000}}\n start > a > b\n start > big", json!({}));
    bench.command_by("admin", Action::Pause).unwrap();
    bench.succeed("a", json!(1));
    bench.decide(1, true).unwrap();
    bench.crash();
    assert_eq!((bench.run.status(), bench.calls(), bench.run.is_busy()), (Status::Paused, vec!["a"], false));
    assert_eq!(bench.command(Action::ResumeOwn), Err("paused_by_another".into()));
    bench.command(Action::Resume).unwrap();
    assert_eq!(bench.calls(), ["a", "big", "b"]);
}

#[test]
fn a_run_past_its_timeout_fails_and_a_retry_gives_it_the_time_again() {
    let mut bench = Bench::start("start Request {timeout: 1m}\n a Call\n q Approval\n start > a > q", json!({}));
    bench.succeed("a", json!(1));
    bench.pass(60_000);
    assert!(bench.error() == "run_timeout" && bench.approval(1).is_none());
    bench.command(Action::Retry).unwrap();
    bench.pass(59_000);
    bench.decide(2, true).unwrap();
    assert_eq!((bench.run.status(), bench.calls()), (Status::Completed, vec!["a"]));
    assert_eq!(bench.command(Action::Retry), Err("run_not_failed".into()));
}

/// Two calls that can be undone have completed, and a third is in flight.
fn saga(second_undo: &str) -> Bench {
    let text = format!(
        "a Call {{args: {{n: 1}}, compensate: {{mcp_capability: undo, args: {{id: =result.id, n: =args.n}}}}}}
         b Call {{compensate: {{mcp_capability: undo, args: {second_undo}}}}}\n c Call\n start > a > b > c"
    );
    let mut bench = Bench::start(&text, json!({}));
    ["a", "b"].into_iter().for_each(|call| bench.succeed(call, json!({"id": call})));
    bench
}

#[test]
fn a_failed_run_undoes_its_calls_in_reverse_through_the_guardian_and_cannot_be_retried() {
    let mut bench = saga("{amount: 6000}");
    bench.fail("c", Fate::Refused);
    bench.crash();
    assert_eq!((bench.run.status(), bench.sent.len()), (Status::Waiting, 3));
    bench.decide(1, true).unwrap();
    bench.succeed("b~undo", json!(1));
    assert_eq!(bench.sent[4], ("a~undo".to_owned(), json!({"id": "a", "n": 1})));
    bench.succeed("a~undo", json!(1));
    assert_eq!((bench.error(), bench.run.rollback()), ("broke", Some(Rollback::Done)));
    assert_eq!(bench.command(Action::Retry), Err("run_compensated".into()));
}

#[test]
fn an_undo_that_fails_or_cannot_be_worked_out_is_an_incident() {
    let mut bench = saga("{id: =result.missing}");
    bench.fail("c", Fate::Refused);
    assert_eq!((bench.incident(1), bench.sent.len()), (Some(IncidentKind::UndoFailed), 3));
    bench.resolve(1, Resolution::Succeeded, None).unwrap();
    bench.fail("a~undo", Fate::Refused);
    assert_eq!(bench.incident(2), Some(IncidentKind::UndoFailed));
    bench.resolve(2, Resolution::Failed, None).unwrap();
    assert_eq!((bench.run.status(), bench.run.rollback()), (Status::Failed, Some(Rollback::Partial)));
}

#[test]
fn a_rollback_waits_for_the_run_to_end_and_for_every_outcome_to_be_known() {
    let mut bench = saga("{}");
    assert_eq!(bench.command(Action::Rollback), Err("run_not_ended".into()));
    bench.command(Action::Cancel).unwrap();
    bench.fail("c", Fate::Unknown);
    assert_eq!((bench.command(Action::Rollback), bench.sent.len()), (Err("outcome_unknown".into()), 3));
    assert_eq!(bench.resolve(1, Resolution::Retry, None), Err("run_stopping".into()));
    bench.resolve(1, Resolution::Failed, None).unwrap();
    bench.command(Action::Rollback).unwrap();
    ["b~undo", "a~undo"].into_iter().for_each(|call| bench.succeed(call, json!(1)));
    assert!(bench.command(Action::Rollback).is_ok());
    assert_eq!(
        (bench.run.status(), bench.run.rollback(), bench.sent.len()),
        (Status::Cancelled, Some(Rollback::Done), 5)
    );
}
