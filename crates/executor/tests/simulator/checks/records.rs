//! Checks what is kept beside the journal against it: the rows at every commit, and the driver's state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use countersign_engine::{Event, Program, Run};
use countersign_flow::Flow;
use countersign_store::executor::RequestKind;

use super::{Case, Finding, end, is_paused};
use crate::seen::Rows;

/// What a run's events leave open.
#[derive(Default)]
struct Open<'a> {
    /// With the time by which the run must wake for each.
    requests: BTreeMap<(RequestKind, i64), Option<i64>>,
    calls: BTreeSet<&'a str>,
    steps: BTreeSet<(u32, &'a str)>,
    rollback: &'static str,
    undo_failed: bool,
}

impl<'a> Open<'a> {
    fn take(&mut self, event: &'a Event) {
        let key = |kind, id: &str| (kind, id.rsplit('-').next().and_then(|last| last[1..].parse().ok()).unwrap_or(-1));
        match event {
            Event::HumanInputRequested { approval, expires_at, .. } => {
                self.requests.insert(key(RequestKind::Approval, approval), Some(expires_at.0));
            }
            Event::HumanInputReceived { approval, .. } | Event::HumanInputWithdrawn { approval, .. } => {
                self.requests.remove(&key(RequestKind::Approval, approval));
            }
            Event::IncidentOpened { incident, .. } => {
                _ = self.requests.insert(key(RequestKind::Incident, incident), None)
            }
            Event::IncidentResolved { incident, .. } => _ = self.requests.remove(&key(RequestKind::Incident, incident)),
            Event::ToolCalled { of, .. } => _ = self.calls.insert(&of.call),
            Event::ToolSucceeded { of, .. } | Event::ToolFailed { of, .. } => _ = self.calls.remove(&*of.call),
            Event::StepStarted { at } => _ = self.steps.insert((at.scope, &at.node)),
            Event::StepCompleted { at, .. } | Event::StepFailed { at, .. } | Event::StepInterrupted { at } => {
                self.steps.remove(&(at.scope, &at.node));
            }
            Event::RollbackStarted { .. } => self.rollback = "running",
            Event::CallFailed { of, .. } if of.call.ends_with("~undo") => self.undo_failed = true,
            Event::RollbackCompleted => self.rollback = if self.undo_failed { "partial" } else { "done" },
            _ => {}
        }
    }
}

pub(super) fn rows(case: &Case<'_>) -> Finding {
    let (mut open, mut taken) = (Open::default(), 0);
    for rows @ Rows { durable, state, requests } in &case.seen.runs[&case.story.run].rows {
        let events = case.until(*durable);
        events[taken..].iter().for_each(|event| open.take(event));
        taken = events.len();
        let (status, result_seq) = match end(events) {
            Some(("cancelled", _)) => ("cancelled", 0),
            Some(end) => end,
            None if is_paused(events) => ("paused", 0),
            None if state.status == "waiting" && open.calls.is_empty() => ("waiting", 0),
            None => ("running", 0),
        };
        let said = (&*state.status, state.result_seq as usize, &*state.rollback);
        let rollback = if open.rollback == "running" && is_paused(events) { "paused" } else { open.rollback };
        ensure!(said == (status, result_seq, rollback), "{rows:?} should say {status} as of event {result_seq}");
        ensure!(open.requests.keys().eq(requests), "{rows:?} should list {:?}", open.requests.keys());
        ensure!(!state.needs_person || !requests.is_empty(), "{rows:?} asks for a person with nothing to answer");
        let wake_by = open.requests.values().flatten().copied().chain(open.calls.first().map(|_| 0)).min();
        ensure!(
            wake_by.is_none_or(|by| state.wake_at.is_some_and(|at| at <= by)),
            "{rows:?} should wake by {wake_by:?}"
        );
        let approvals = requests.iter().any(|(kind, _)| *kind == RequestKind::Approval);
        ensure!(status != "cancelled" || !open.rollback.is_empty() || !approvals, "{rows:?} outlives a cancel");
    }
    Ok(())
}

pub(super) fn replay(case: &Case<'_>) -> Finding {
    let program = case.scenario.program.get_or_init(|| {
        Program(case.scenario.flows.iter().map(|flow| Arc::new(Flow::compile(flow).unwrap())).collect())
    });
    let mut live: Vec<_> = case.seen.runs[&case.story.run].live.iter().collect();
    live.sort_by_key(|(events, _)| *events);
    ensure!(!live.is_empty() || !case.seen.killed.is_empty(), "the driver never showed its state");
    let (mut run, mut applied) = (Run::new(case.story.run.as_str().into(), program.clone()), 0);
    for (events, state) in live {
        ensure!(*events <= case.story.events.len(), "a driver was told that event {events} was stored");
        (applied..*events).for_each(|place| run.apply(case.story.times[place], &case.story.events[place]));
        applied = *events;
        ensure!(run == *state, "after event {events}, replay gives\n{run:?}\nand the driver held\n{state:?}");
    }
    Ok(())
}

pub(super) fn ending(case: &Case<'_>) -> Finding {
    let mut open = Open::default();
    for event in &case.story.events {
        open.take(event);
        if matches!(event, Event::ExecutionCompleted { .. } | Event::ExecutionFailed { .. }) {
            ensure!(open.calls.is_empty() && open.steps.is_empty(), "it ended with {:?} under way", open.steps);
            ensure!(open.requests.is_empty(), "it ended with {:?} open", open.requests);
        }
    }
    ensure!(end(&case.story.events).is_some() && open.rollback != "running", "the journal has no end");
    ensure!(open.calls.is_empty() && open.steps.is_empty(), "{:?} never ended", open.steps);
    Ok(())
}
