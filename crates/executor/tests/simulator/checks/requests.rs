//! Checks what people asked and were told against the journal: promise 5, and that the first answer stands.

use std::collections::BTreeSet;

use countersign_data::json;
use countersign_engine::{Data, Event, Resolution};
use countersign_proto::{self as proto, RunAction};

use super::{Case, Finding, end, is_paused};
use crate::seen::{Ask, Reply, Request};

fn is_json(text: &[u8], data: Option<&Data>) -> bool {
    data.map(json::to_vec).unwrap_or_default() == text
}

/// Whether the event records what was asked, whoever asked it.
fn records(event: &Event, ask: &Ask) -> bool {
    match (event, ask) {
        (Event::ExecutionStarted { data, .. }, Ask::Start(start)) => is_json(&start.input_json, Some(&data.input)),
        (Event::HumanInputReceived { approval, approved, struck, data, .. }, Ask::Decide(decision)) => {
            **approval == decision.approval_id
                && *approved == decision.approve
                && struck.iter().map(|call| &**call).eq(&decision.strike)
                && is_json(&decision.args_json, data.args.as_ref())
                && is_json(&decision.answer_json, data.answer.as_ref())
        }
        (Event::IncidentResolved { incident, resolution, data, .. }, Ask::Resolve(request)) => {
            let same = matches!(
                (resolution, request.resolution()),
                (Resolution::Succeeded, proto::Resolution::Succeeded)
                    | (Resolution::Failed, proto::Resolution::Failed)
                    | (Resolution::Retry, proto::Resolution::Retry)
            );
            **incident == request.incident_id && same && is_json(&request.result_json, data.result.as_ref())
        }
        (Event::SignalReceived { data, .. }, Ask::Signal(signal)) => is_json(&signal.data_json, Some(&data.data)),
        (_, Ask::Control(control)) => matches!(
            (event, control.action()),
            (Event::CancelRequested { .. }, RunAction::Cancel)
                | (Event::ExecutionPaused { .. }, RunAction::Pause)
                | (Event::ExecutionResumed { .. }, RunAction::Resume)
                | (Event::ExecutionRetried { .. }, RunAction::Retry)
                | (Event::RollbackStarted { .. }, RunAction::Rollback)
        ),
        _ => false,
    }
}

/// The person whose word an event records.
fn author(event: &Event) -> Option<&str> {
    match event {
        Event::HumanInputReceived { by, .. }
        | Event::IncidentResolved { by, .. }
        | Event::SignalReceived { by, .. }
        | Event::CancelRequested { by }
        | Event::ExecutionPaused { by }
        | Event::ExecutionResumed { by }
        | Event::ExecutionRetried { by }
        | Event::RollbackStarted { by: Some(by) } => Some(by),
        _ => None,
    }
}

fn sender(ask: &Ask) -> &str {
    let (Ask::Start(proto::StartRunRequest { caller, .. })
    | Ask::Decide(proto::DecideApprovalRequest { caller, .. })
    | Ask::Resolve(proto::ResolveIncidentRequest { caller, .. })
    | Ask::Signal(proto::SignalRunRequest { caller, .. })
    | Ask::Control(proto::ControlRunRequest { caller, .. })) = ask;
    caller.as_ref().map_or("", |caller| &caller.sub)
}

fn has_right_digest(case: &Case<'_>, ask: &Ask) -> bool {
    !matches!(ask, Ask::Decide(decision) if case.seen.shown[&decision.approval_id].digest != decision.digest)
}

pub(super) fn acknowledgements(case: &Case<'_>) -> Finding {
    for request @ Request { ask, reply, durable_before, durable_after, .. } in case.requests.iter().copied() {
        ensure!(!matches!(reply, Some(Err(problem)) if problem.class == tonic::Code::Internal), "{request:?}");
        let Some(Ok(Reply { by, run })) = reply else { continue };
        let events = case.until(*durable_after);
        let mut meanwhile = (*durable_before..=*durable_after).map(|durable| case.until(durable));
        let recorded =
            |events: &[Event]| events.iter().any(|it| records(it, ask) && (by.is_empty() || author(it) == Some(by)));
        let holds = match ask {
            Ask::Control(control) => match control.action() {
                RunAction::Pause => meanwhile.any(is_paused),
                RunAction::Resume => !meanwhile.all(is_paused),
                RunAction::Retry => recorded(events.get(*durable_before..).unwrap_or_default()),
                _ => recorded(events),
            },
            _ => recorded(events),
        };
        ensure!(holds && has_right_digest(case, ask), "the journal did not bear out {request:?}");
        let Some(run) = run.as_ref().filter(|run| matches!(&*run.status, "completed" | "failed")) else { continue };
        let told = events.iter().any(|event| match event {
            Event::ExecutionCompleted { data } => is_json(&run.output_json, Some(&data.output)),
            Event::ExecutionFailed { code, .. } => run.error.as_ref().is_some_and(|error| error.code == *code),
            _ => false,
        });
        ensure!(told, "{run:?} was given out, and the journal said {:?}", end(events));
    }
    Ok(())
}

pub(super) fn authorship(case: &Case<'_>) -> Finding {
    // Each request accounts for one event at most, and none if it was refused.
    let refused = |it: &Request| matches!(&it.reply, Some(Err(problem)) if problem.class != tonic::Code::Unavailable);
    let mut unspent: Vec<_> =
        case.requests.iter().filter(|it| !refused(it) && has_right_digest(case, &it.ask)).collect();
    let mut closed = BTreeSet::new();
    for (place, event) in case.story.events.iter().enumerate() {
        let closes = match event {
            Event::HumanInputReceived { approval: id, .. }
            | Event::HumanInputWithdrawn { approval: id, .. }
            | Event::IncidentResolved { incident: id, .. } => Some(&**id),
            Event::SignalReceived { data, .. } => data.key.as_deref(),
            _ => None,
        };
        ensure!(closes.is_none_or(|id| closed.insert(id)), "{event:?} is the second of its kind");
        let Some(by) = author(event) else { continue };
        let said = unspent
            .iter()
            .position(|it| it.durable_before <= place && sender(&it.ask) == by && records(event, &it.ask));
        unspent.remove(said.ok_or_else(|| format!("nobody asked for {event:?}"))?);
    }
    Ok(())
}
