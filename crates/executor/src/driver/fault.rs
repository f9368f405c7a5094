//! Sets aside a run whose journal the engine cannot run, so that the others go on, and takes a person's word on it.

use std::sync::Arc;

use countersign_data::json;
use countersign_engine::{
    Action, Command, Event, Failure, IncidentKind, IncidentView, Refusal, Reply, Resolution, Status, WithError,
};
use countersign_evidence::Chain;
use countersign_store::executor::{Appended, Lease, Message, RequestKind, RunRow, RunState};

use super::{Quit, ledger::Ledger};
use crate::{
    ids::RunId,
    runtime::{Runtime, topic},
};

/// The engine numbers its own incidents from 1.
const FAULT: i64 = 0;

async fn ledger(runtime: &Runtime, id: &RunId, lease: Lease, row: RunRow) -> Result<Ledger, Quit> {
    let mut chain = Chain::new(&id.text);
    while let Some(last) = runtime.journal.read(&id.text, chain.events.cast_signed(), 64).await?.pop() {
        chain = Chain { events: last.last_seq.unsigned_abs(), head: last.head };
    }
    Ok(Ledger::new(id, lease, chain, row))
}

async fn commit(runtime: &Runtime, id: &RunId, mut ledger: Ledger, state: RunState) -> Result<(), Quit> {
    let Some(append) = ledger.take_with(state, runtime.world.now()) else { return Ok(()) };
    let result = runtime.writer.append(append).await;
    runtime.bus.hint(&topic(&id.text));
    (result == Appended::Done).then(|| ledger.watch.tell(&ledger.row)).ok_or(Quit::Later)
}

fn has_ended(state: &RunState) -> bool {
    Status::named(&state.status).is_some_and(Status::has_ended)
}

pub(super) async fn set_aside(runtime: &Runtime, id: &RunId, lease: Lease, cause: &str) -> Result<(), Quit> {
    let Some(row) = runtime.journal.run(&id.text).await? else { return Ok(()) };
    let mut state = RunState { set_aside: true, needs_person: true, wake_at: None, ..row.state.clone() };
    if !has_ended(&state) {
        state.status = Status::Waiting.name().to_owned();
    }
    let (message, opened_at) =
        (format!("{cause}. Calls that were in flight may have gone through."), runtime.world.now());
    let incident = IncidentView { kind: IncidentKind::EngineFault, of: None, args: None, message, opened_at };
    let mut ledger = ledger(runtime, id, lease, row).await?;
    ledger.open(RequestKind::Incident, FAULT, json::to_vec(&incident));
    ledger.watch.incident();
    commit(runtime, id, ledger, state).await
}

/// Answers the inbox of a run that is set aside.
pub(super) async fn answer(
    runtime: &Arc<Runtime>,
    id: &RunId,
    lease: Lease,
    row: RunRow,
    messages: Vec<Message>,
) -> Result<(), Quit> {
    let mut state = row.state.clone();
    let mut ledger = ledger(runtime, id, lease, row).await?;
    let fault = id.request(RequestKind::Incident, FAULT);
    for message in messages {
        let reply: Reply = match serde_json::from_slice(&message.command) {
            Ok(Command { by, action: Action::Resolve { incident, resolution, .. } })
                if *incident == fault && state.needs_person =>
            {
                match resolution {
                    Resolution::Succeeded => Err(Refusal::invalid("invalid_resolution", "say \"retry\" or \"failed\"")),
                    Resolution::Retry => {
                        ledger.next.closed.push((RequestKind::Incident, Some(FAULT)));
                        state = RunState { set_aside: false, needs_person: false, wake_at: Some(0), ..state };
                        Ok(by)
                    }
                    Resolution::Failed => {
                        ledger.next.closed.extend([(RequestKind::Incident, None), (RequestKind::Approval, None)]);
                        state.needs_person = false;
                        if !has_ended(&state) {
                            let error = Failure::new(
                                "engine_fault",
                                format!("{by} gave up a run that the engine could not run"),
                            );
                            let event = Event::ExecutionFailed { code: error.code.clone(), data: WithError { error } };
                            ledger.record(&*runtime.world, runtime.world.now(), &event);
                            (state.status, state.result_seq) =
                                (Status::Failed.name().to_owned(), ledger.events().cast_signed());
                        }
                        Ok(by)
                    }
                }
            }
            _ => {
                Err(Refusal::conflict("run_set_aside", format!("the engine cannot run this run; see incident {fault}")))
            }
        };
        ledger.next.replies.push((message.id, json::to_vec(&reply)));
    }
    commit(runtime, id, ledger, state).await
}
