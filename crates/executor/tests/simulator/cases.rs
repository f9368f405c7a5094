//! Failures that are staged one by one, because no seed would be large, slow or damaged enough.

use std::sync::Arc;

use countersign_data::Fate;
use countersign_engine::Event;
use countersign_proto::Resolution;
use countersign_store::executor::{Journal, StoredSegment};
use serde_json::{Value, json};
use tokio::time::{Duration, sleep};

use crate::{
    checks::Story,
    faults::{Fault, Point},
    flows::Scenario,
    journal::Damage,
    people::{Person, approving, resolving},
    process::LEASE,
    seeds::trial,
    seen::Ask,
    sim::Sim,
};

fn call(tool: &'static str, takes_ms: u128) -> (&'static str, &'static str, Value) {
    let args = json!({"step": tool, "most": 1, "takes_ms": takes_ms});
    (tool, "AgenticAdapter", json!({"mcp_capability": tool, "args": args, "timeout_ms": 2 * takes_ms}))
}

/// Runs that make a call that is safe to repeat, and then one that is not.
pub fn payment(runs: usize, first_takes_ms: u128) -> Scenario {
    Scenario::line(runs, &[call("idempotent", first_takes_ms), call("once", 1)])
}

fn count(story: &Story, is: fn(&Event) -> bool) -> usize {
    story.events.iter().filter(|event| is(event)).count()
}

fn has_completed(story: &Story) -> bool {
    count(story, |event| matches!(event, Event::ExecutionCompleted { .. })) == 1
}

#[test]
fn all_of_250_runs_end_though_the_database_fails_during_their_recovery() {
    let outages = [10, 60, 200, 260].map(|nth| (Point::Read, nth, Fault::Outage));
    let faults = [&[(Point::Call, 249, Fault::CrashUnheard)][..], &outages].concat();
    Sim::run(&Arc::new(payment(250, 3000)), &faults, async |sim| {
        let stories = sim.play().await.unwrap();
        let recovered =
            |story| count(story, |event| matches!(event, Event::ToolFailed { fate: Fate::Unknown, .. })) == 1;
        assert_eq!(stories.iter().filter(|story| recovered(story) && has_completed(story)).count(), 250);
        assert!(sim.database.lock().failed_operations >= 250);
    });
}

#[test]
fn a_call_that_lasts_three_lease_periods_is_sent_once() {
    let scenario = Arc::new(Scenario::line(1, &[call("once", 3 * LEASE.as_millis())]));
    let (stories, passed) = trial(&scenario, &[]);
    assert!(has_completed(&stories[0]) && passed[Point::Call as usize] == 1);
    assert_eq!(count(&stories[0], |event| matches!(event, Event::IncidentOpened { .. })), 0);
}

#[test]
fn an_owner_that_lost_its_shard_during_a_call_can_only_pass_the_answer_on() {
    let scenario = Arc::new(Scenario::line(1, &[call("once", 3 * LEASE.as_millis())]));
    let (stories, passed) = trial(&scenario, &[(Point::Call, 0, Fault::FreezeUnheard)]);
    assert!(has_completed(&stories[0]) && passed[Point::Call as usize] == 1);
    assert_eq!(count(&stories[0], |event| matches!(event, Event::IncidentOpened { .. })), 1);
    assert_eq!(count(&stories[0], |event| matches!(event, Event::LateOutcome { succeeded: true, .. })), 1);
}

fn replace(bytes: &mut Vec<u8>, old: &str, new: &str) {
    *bytes = String::from_utf8_lossy(bytes).replace(old, new).into_bytes();
}

fn erase_the_price(segment: &mut StoredSegment) {
    let lines = segment.payloads.split(|byte| *byte == b'\n');
    let kept: Vec<_> = lines.map(|line| if line.ends_with(b"4711}") { &[] } else { line }).collect();
    segment.payloads = kept.join(&b'\n');
}

/// Each with what its incident must say.
const DAMAGES: [(Damage, &str); 5] = [
    (|segment| replace(&mut segment.payloads, "4711", "9711"), "not the one recorded"),
    (|segment| replace(&mut segment.headers, "\"time\":19", "\"time\":18"), "breaks the hash chain"),
    (|segment| replace(&mut segment.headers, "step_started", "step_unheard_of"), "cannot be read"),
    (|segment| replace(&mut segment.headers, "\"price\"", "\"prize\""), "the engine failed"),
    (erase_the_price, "cannot be read"),
];

async fn status(sim: &Sim, person: &Person) -> String {
    sleep(Duration::from_secs(2)).await;
    sim.store.run(&person.run).await.unwrap().unwrap().state.status
}

/// Damages the first of two waiting runs and approves both. The second must complete, and the first be set aside.
fn with_a_run_set_aside(damage: Damage, cause: &str, then: impl AsyncFnOnce(&Sim, &Person)) {
    let nodes = [
        ("price", "TransformNode", json!({"value": 4711})),
        ("ask", "ApprovalNode", json!({"expires_in": "1h"})),
        call("once", 1),
    ];
    Sim::run(&Arc::new(Scenario::line(2, &nodes)), &[], async |sim| {
        let [mut damaged, mut sound] = [0, 1].map(|number| Person::new(sim, number));
        tokio::join!(damaged.start(), sound.start());
        sim.database.lock().damage.insert(damaged.run.clone(), damage);
        assert_eq!(approve(&damaged).await, Err("run_set_aside".to_owned()), "{cause}");
        approve(&sound).await.unwrap();
        assert_eq!([status(sim, &damaged).await, status(sim, &sound).await], ["waiting", "completed"]);
        let [incident] = &damaged.incidents().await[..] else { panic!("one incident is open") };
        assert!(incident.kind == "engine_fault" && incident.message.contains(cause), "{incident:?}");
        assert!(sim.seen.lock().attempts.iter().all(|attempt| attempt.run == sound.run));
        then(sim, &damaged).await;
    });
}

async fn approve(person: &Person) -> Result<(), String> {
    let ask = Ask::Decide(approving(&person.approvals().await[0], "first"));
    person.ask(ask).await.unwrap().map(drop).map_err(|problem| problem.code)
}

async fn resolve(person: &Person, resolution: Resolution) -> Result<(), String> {
    let ask = Ask::Resolve(resolving(&person.incidents().await[0], resolution, "first"));
    person.ask(ask).await.unwrap().map(drop).map_err(|problem| problem.code)
}

#[test]
fn a_damaged_journal_sets_its_run_aside_until_it_is_restored_and_retried() {
    for (damage, cause) in DAMAGES {
        with_a_run_set_aside(damage, cause, async |sim, person| {
            resolve(person, Resolution::Retry).await.unwrap();
            assert_eq!((&*status(sim, person).await, person.incidents().await.len()), ("waiting", 1));
            sim.database.lock().damage.clear();
            resolve(person, Resolution::Retry).await.unwrap();
            approve(person).await.unwrap();
            assert_eq!((&*status(sim, person).await, person.incidents().await.len()), ("completed", 0));
        });
    }
}

#[test]
fn a_run_that_is_set_aside_can_be_given_up_but_not_called_a_success() {
    for (damage, cause) in DAMAGES {
        with_a_run_set_aside(damage, cause, async |sim, person| {
            assert_eq!(resolve(person, Resolution::Succeeded).await, Err("invalid_resolution".to_owned()));
            resolve(person, Resolution::Failed).await.unwrap();
            assert_eq!(status(sim, person).await, "failed");
            assert!(sim.requests(&person.run).await.is_empty());
        });
    }
}
