//! Checks what must be so before a call may leave: promises 2 and 3, cancels, pauses and concurrency.

use std::collections::{BTreeMap, BTreeSet};

use countersign_data::{Span, json};
use countersign_engine::{Clearance, Event, Origin};
use countersign_proto::Decision;

use super::{Case, Finding, is_paused, is_undo, open_intent};
use crate::{seen::Attempt, services::verdict_number};

const VERDICT_GOOD_FOR: Span = Span::seconds(5);

pub(super) fn verdicts_and_intents(case: &Case<'_>) -> Finding {
    let Some(Event::ExecutionStarted { principal, .. }) = case.story.events.first() else {
        return Err("the journal has no start".to_owned());
    };
    let mut spent = BTreeSet::new();
    for Attempt { call, tool, args, time, durable, .. } in case.attempts.iter().copied() {
        let intent = open_intent(case.until(*durable), call).map(|place| (place, &case.story.events[place]));
        let Some((place, Event::ToolCalled { of, policy, clearance, effect, .. })) = intent else {
            return Err(format!("{call} left with no open intent among the {durable} durable events"));
        };
        ensure!(*of.tool == **tool && effect.name() == *tool, "{call} went to {tool}, and its intent says {of:?}");
        ensure!(spent.insert(policy), "{call} left twice on one verdict");
        let verdict = &case.seen.verdicts[verdict_number(policy)];
        let request = &verdict.request;
        let same = request.tool == *tool && request.sub == principal.sub && request.args_json == json::to_vec(args);
        ensure!(same, "{call} left with {args}, and the guardian judged {request:?}");
        ensure!(*time <= verdict.time + VERDICT_GOOD_FOR, "{call} left {} after its verdict", time.since(verdict.time));
        let cleared = match verdict.decision {
            Decision::NeedsApproval => *clearance != Clearance::Allow,
            other => other == Decision::Allow,
        };
        ensure!(cleared, "{call} left as {clearance:?}, and the guardian said {:?}", verdict.decision);
        if let Ok(serde_json::Value::Array(history)) = json::parse(&request.history_json) {
            let before = case.until(place).iter();
            let before =
                before.filter(|it| matches!(it, Event::ToolCalled { of, attempt: 1, .. } if *of.call != **call));
            // A client's history may also hold calls that were being judged for a start that then lost its key.
            let (held, sent) = (history.len(), before.count());
            let whole = held == sent || (held > sent && principal.origin == Origin::Client);
            ensure!(whole, "{call} was judged on a history of {held} calls, when {sent} had been sent");
        }
    }
    Ok(())
}

pub(super) fn approvals(case: &Case<'_>) -> Finding {
    for Attempt { call, tool, args, durable, .. } in case.attempts.iter().copied() {
        let place = open_intent(case.until(*durable), call).unwrap_or_default();
        let Event::ToolCalled { clearance: Clearance::Approved { approval, approver }, policy, .. } =
            &case.story.events[place]
        else {
            continue;
        };
        let shown = case.seen.shown.get(&**approval).ok_or_else(|| format!("nobody was shown {approval}"))?;
        let listed = shown.calls.iter().find(|it| it.call == *call).map(|it| (&it.tool, &it.args_json));
        let (shown_tool, shown_args) = listed.unwrap_or((&shown.tool, &shown.args_json));
        ensure!(shown_tool == tool && *shown_args == json::to_vec(args), "{call} left with {args} under {shown:?}");
        ensure!(case.story.times[place].0 < shown.expires_at_ms, "{call} was cleared after {approval} had expired");
        let (mut covers, mut given) = (false, None);
        for (event, time) in case.until(place).iter().zip(&case.story.times) {
            match event {
                Event::HumanInputRequested { approval: id, calls, .. } if id == approval => {
                    covers = calls.iter().any(|it| **it == **call);
                }
                Event::HumanInputReceived { approval: id, approved: true, by, struck, data, .. } if id == approval => {
                    let as_shown = data.args.as_ref().is_none_or(|edit| edit.0 == *args);
                    given = (by == approver && as_shown && struck.iter().all(|it| **it != **call)).then_some(*time);
                }
                // The approval was spent on the attempt that was lost.
                Event::IncidentOpened { of, .. } if *of.call == **call && *tool == "once" => given = None,
                _ => {}
            }
        }
        let judged = case.seen.verdicts[verdict_number(policy)].time;
        ensure!(covers && given.is_some(), "{call} left under {approval}, which does not cover it or is spent");
        ensure!(given <= Some(judged), "policy was not asked about {call} again after {approval}");
    }
    Ok(())
}

/// An acknowledged command is durable, which is checked apart, so what holds from its commit holds from its answer.
pub(super) fn steering(case: &Case<'_>) -> Finding {
    for Attempt { call, durable, .. } in case.attempts.iter().copied() {
        let events = case.until(*durable);
        let cancelled = events.iter().any(|event| matches!(event, Event::CancelRequested { .. }));
        let undoing = events.iter().any(|event| matches!(event, Event::RollbackStarted { .. }));
        ensure!(!is_paused(events), "{call} left while the run was paused");
        ensure!(is_undo(call) == undoing, "{call} left on the wrong side of a rollback");
        ensure!(undoing || !cancelled, "{call} left after the run was cancelled");
    }
    Ok(())
}

pub(super) fn concurrency(case: &Case<'_>) -> Finding {
    for Attempt { call, beside, .. } in case.attempts.iter().copied() {
        for (bracket, _) in call.match_indices('[') {
            let node = call[..bracket].rsplit('/').next().and_then(|last| last.split('@').next()).unwrap_or_default();
            let within = beside.iter().chain([call]).filter_map(|other| other.strip_prefix(&call[..=bracket]));
            let items: BTreeSet<_> = within.filter_map(|rest| rest.split(']').next()).collect();
            ensure!(items.len() <= case.scenario.concurrency[node].0, "{call} left beside {beside:?}");
        }
    }
    let mut live: BTreeMap<_, usize> = BTreeMap::new();
    for event in &case.story.events {
        let (Event::ItemStarted { at, .. } | Event::ItemResumed { at, .. } | Event::ItemEnded { at, .. }) = event
        else {
            continue;
        };
        if let (most, false) = case.scenario.concurrency[&*at.node] {
            let count = live.entry((at.scope, &at.node)).or_default();
            *count = if matches!(event, Event::ItemEnded { .. }) { *count - 1 } else { *count + 1 };
            ensure!(*count <= most, "{} had {count} items under way", at.node);
        }
    }
    Ok(())
}
