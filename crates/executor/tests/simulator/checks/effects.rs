//! Checks what the tools did against what the flow meant and the journal says: promise 4, and undos.

use std::collections::{BTreeMap, BTreeSet};

use countersign_data::{Effect, Fate};
use countersign_engine::{Event, Resolution};

use super::{Case, Finding, end, is_undo, open_intent};
use crate::seen::Attempt;

pub(super) fn repeats(case: &Case<'_>) -> Finding {
    let (mut effects, mut last) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, &Attempt>::new());
    for attempt @ Attempt { call, tool, args, .. } in case.attempts.iter().copied().filter(|it| it.tool != "read") {
        if let Some(before) = last.insert(call, attempt) {
            ensure!(before.args == *args, "{call} was sent with {} and then with {args}", before.args);
            let harmless =
                matches!(&before.answer, Some(Err(error)) if matches!(error.fate, Fate::NotSent | Fate::Busy));
            ensure!(*tool != "once" || harmless || was_retried(case, before, attempt), "{call} was sent twice");
            ensure!(before.effect.is_none() || attempt.effect.is_none(), "{call} took effect twice");
        }
        // A pass, a retry of the run or a fallback changes a call's id, but not its items or its step.
        let items: Vec<_> = call.split('[').skip(1).filter_map(|rest| rest.split(']').next()).collect();
        let count = effects.entry((args["step"].as_str(), items, is_undo(call))).or_default();
        *count += u64::from(attempt.effect.is_some());
        ensure!(Some(*count) <= args["most"].as_u64(), "with {call}, {} took effect {count} times", args["step"]);
    }
    Ok(())
}

/// Whether a person asked for the second attempt.
fn was_retried(case: &Case<'_>, first: &Attempt, second: &Attempt) -> bool {
    let between = case.until(second.durable).get(first.durable..).unwrap_or_default();
    let opened = between.iter().rev().find_map(|event| match event {
        Event::IncidentOpened { incident, of, .. } if *of.call == *first.call => Some(incident),
        _ => None,
    });
    between.iter().any(|event| {
        matches!(event, Event::IncidentResolved { incident, resolution: Resolution::Retry, .. } if Some(incident) == opened)
    })
}

/// Whatever the tool really did, nobody knew, so only an answer or a person may end such a call.
pub(super) fn doubts(case: &Case<'_>) -> Finding {
    let (mut effects, mut incidents, mut doubted) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
    for event in &case.story.events {
        match event {
            Event::ToolCalled { of, effect, .. } => {
                ensure!(*effect != Effect::Once || !doubted.contains(&of.call), "{} was tried again", of.call);
                effects.insert(&of.call, *effect);
            }
            Event::ToolFailed { of, fate: Fate::Unknown, .. } if effects[&of.call] != Effect::Read => {
                doubted.insert(&of.call);
            }
            Event::ToolFailed { of, fate: Fate::Final, .. } | Event::ToolSucceeded { of, .. } => {
                doubted.remove(&of.call);
            }
            Event::IncidentOpened { incident, of, .. } => _ = incidents.insert(incident, &of.call),
            Event::IncidentResolved { incident, resolution, .. } => {
                let call = incidents[incident];
                if *resolution != Resolution::Retry || effects.get(call) == Some(&Effect::Once) {
                    doubted.remove(call);
                }
            }
            Event::CallFailed { of, .. } => {
                ensure!(!doubted.contains(&of.call), "{} was failed", of.call);
            }
            Event::ExecutionCompleted { .. } | Event::ExecutionFailed { .. } | Event::RollbackStarted { .. } => {
                ensure!(doubted.is_empty(), "{event:?} came with {doubted:?} in doubt");
            }
            _ => {}
        }
    }
    ensure!(doubted.is_empty(), "{doubted:?} were left in doubt");
    Ok(())
}

pub(super) fn outcomes(case: &Case<'_>) -> Finding {
    let mut results = BTreeMap::new();
    for event in &case.story.events {
        if let Event::ToolSucceeded { of, data } = event {
            let done = case.attempts.iter().any(|it| *it.call == *of.call && it.effect.as_ref() == Some(&data.result));
            ensure!(done, "{} is recorded with the result {}, which no tool gave", of.call, *data.result);
            ensure!(results.insert(&*of.call, &*data.result).is_none(), "{} succeeded twice", of.call);
        }
    }
    for Attempt { call, tool, effect, answer, process, durable, .. } in case.attempts.iter().copied() {
        let recorded = *tool == "read" || effect.is_none() || results.get(&**call).copied() == effect.as_ref();
        ensure!(recorded, "{call} took effect, and the journal does not say so");
        // A process that lives to hear a result records it, or passes it on to the run's next owner.
        let (Some(Ok(heard)), false) = (answer, case.seen.killed.contains(process)) else { continue };
        let intent = open_intent(case.until(*durable), call).unwrap_or_default();
        let kept = case.story.events[intent..].iter().any(|event| match event {
            Event::ToolSucceeded { of, data } => {
                *of.call == **call && *data.result == *heard && !is_resolved(case, call)
            }
            Event::LateOutcome { call: late, data, .. } => **late == **call && *data.result == *heard,
            _ => false,
        });
        ensure!(kept, "process {process} heard {heard} for {call}, and that was lost");
    }
    Ok(())
}

/// Whether it was a person who gave the call's result.
fn is_resolved(case: &Case<'_>, call: &str) -> bool {
    case.story.events.windows(2).any(|pair| {
        matches!(pair, [Event::IncidentResolved { resolution: Resolution::Succeeded, .. }, Event::ToolSucceeded { of, .. }] if *of.call == *call)
    })
}

pub(super) fn undos(case: &Case<'_>) -> Finding {
    // The undos that are owed, oldest first, each with the receipt that it must quote.
    let mut owed = Vec::new();
    let names_undo = |call: &str| case.attempts.iter().any(|it| it.call == call && it.args["undo"] == true);
    let mut attempts = case.attempts.iter().filter(|attempt| is_undo(&attempt.call)).peekable();
    for (place, event) in case.story.events.iter().enumerate() {
        match event {
            Event::ToolSucceeded { of, .. } | Event::CallFailed { of, .. } if is_undo(&of.call) => {
                ensure!(owed.pop().is_some_and(|(undo, _)| undo == *of.call), "{} ended out of turn", of.call);
            }
            Event::ToolSucceeded { of, data } if names_undo(&of.call) => {
                owed.push((format!("{}~undo", of.call), &data.result["receipt"]));
            }
            Event::RollbackCompleted | Event::ExecutionFailed { .. } => {
                ensure!(owed.is_empty(), "{event:?} came with {owed:?} still owed");
            }
            _ => {}
        }
        while let Some(Attempt { call, args, beside, .. }) = attempts.next_if(|it| it.durable == place + 1) {
            let due = owed.last().is_some_and(|(undo, receipt)| undo == call && **receipt == args["of"]);
            ensure!(due && beside.is_empty(), "{call} left with {args} beside {beside:?}, when {owed:?} were owed");
        }
    }
    let failed = end(&case.story.events).is_some_and(|(status, _)| status == "failed");
    ensure!(!failed || owed.is_empty(), "the run failed, and {owed:?} are still owed");
    Ok(())
}
