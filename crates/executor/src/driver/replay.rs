//! Rebuilds a run from its journal, checking the chain on the way.

use std::sync::{Arc, atomic::Ordering};

use countersign_engine::{Action, Command, Event, Input, Run};
use countersign_evidence::{Chain, Segment};
use countersign_store::executor::{Lease, Message, StoredSegment};
use tonic::Code;

use super::{Quit, fault, ledger::Ledger, retention, turns::Driver};
use crate::{
    ids::RunId,
    runtime::{Runtime, Seat},
    scheduler::HORIZON,
    telemetry::Watch,
};

const SEGMENTS_AT_ONCE: i64 = 64;

/// A driver for a stored run, or `None` if it has nothing to do.
pub(super) async fn resume<'a>(
    runtime: &'a Arc<Runtime>,
    id: &'a RunId,
    lease: Lease,
    seat: &'a Seat,
) -> Result<Option<Driver<'a>>, Quit> {
    seat.mail.store(false, Ordering::SeqCst);
    let (row, messages) = futures::try_join!(runtime.journal.run(&id.text), runtime.journal.messages(&id.text))?;
    let Some(row) = row else { return retention::refuse(runtime, id, lease, messages).await.map(|()| None) };
    if messages.is_empty() && retention::cutoff(runtime).is_some_and(|cutoff| row.is_spent(cutoff)) {
        return retention::delete(runtime, id, lease).await.map(|()| None);
    }
    if row.state.set_aside {
        return fault::answer(runtime, id, lease, row, messages).await.map(|()| None);
    }
    if messages.is_empty() && row.state.wake_at.is_none_or(|at| at > (runtime.world.now() + HORIZON).0) {
        return Ok(None);
    }
    let (run, chain, watch) = replay(runtime, id).await?;
    let mut driver = Driver::new(runtime, id, lease, seat, run, Ledger::new(id, lease, chain, row));
    driver.ledger.watch = watch;
    // An answer that the last owner passed on in time spares its call an incident.
    let is_answer = |it: &Message| {
        matches!(serde_json::from_slice(&it.command), Ok(Command { action: Action::LateOutcome { .. }, .. }))
    };
    let (answers, commands) = messages.into_iter().partition(is_answer);
    driver.take_messages(answers)?;
    driver.feed(Input::Recover);
    // Before anything is judged: a cancel that has been waiting must come before any call that recovery would send.
    driver.take_messages(commands)?;
    Ok(Some(driver))
}

async fn replay(runtime: &Runtime, id: &RunId) -> Result<(Run, Chain, Watch), Quit> {
    let (mut run, mut chain, mut watch) = (None, Chain::new(&id.text), Watch::default());
    let broken = |seq: u64, cause: &dyn std::fmt::Display| Quit::Fault(format!("event {seq} of the journal {cause}"));
    loop {
        let segments = runtime.journal.read(&id.text, chain.events.cast_signed(), SEGMENTS_AT_ONCE).await?;
        let more = segments.len() as i64 == SEGMENTS_AT_ONCE;
        for StoredSegment { head, headers, payloads, .. } in segments {
            for record in (Segment { headers, payloads }).records() {
                chain.link(record.header);
                if !record.is_whole() {
                    return Err(broken(chain.events, &"has a payload that is not the one recorded"));
                }
                let (time, event) = Event::decode(record.header, record.payload.map(|payload| payload.json))
                    .map_err(|error| broken(chain.events, &format!("cannot be read: {:?}", error.classify())))?;
                watch.recall(&id.text, time, &event);
                if let Event::ExecutionStarted { flows, principal, .. } = &event {
                    let program =
                        runtime.programs.load(&principal.tenant, flows).await.map_err(|problem| {
                            match problem.class {
                                Code::FailedPrecondition | Code::NotFound => Quit::Fault(problem.message),
                                _ => Quit::Later,
                            }
                        })?;
                    run = Some(Run::new(id.text.clone(), program));
                }
                run.as_mut().ok_or_else(|| broken(1, &"is not the start"))?.apply(time, &event);
            }
            if chain.head != head {
                return Err(broken(chain.events, &"or one just before it breaks the hash chain"));
            }
        }
        if !more {
            return Ok((run.ok_or_else(|| broken(1, &"is missing"))?, chain, watch));
        }
    }
}
