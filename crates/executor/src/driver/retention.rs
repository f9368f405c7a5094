//! Deletes ended runs once they are older than the operator allows.
//!
//! A run's own driver does it, so that no command can be half-way through a run that is being deleted.

use countersign_data::{Timestamp, json};
use countersign_engine::{Refusal, Reply};
use countersign_store::executor::{Append, Appended, Lease, Message};

use super::Quit;
use crate::{ids::RunId, runtime::Runtime};

/// Runs that were last changed before this time may go.
pub(crate) fn cutoff(runtime: &Runtime) -> Option<Timestamp> {
    runtime.config.retention.ended_runs.map(|kept| runtime.world.now() - kept)
}

pub(super) async fn delete(runtime: &Runtime, id: &RunId, lease: Lease) -> Result<(), Quit> {
    commit(runtime, Append { run_id: id.text.to_string(), lease, delete: true, ..Append::default() }).await
}

/// Answers commands that came just as their run was deleted.
pub(super) async fn refuse(runtime: &Runtime, id: &RunId, lease: Lease, messages: Vec<Message>) -> Result<(), Quit> {
    if messages.is_empty() {
        return Ok(());
    }
    let gone: Reply = Err(Refusal::NotFound { what: "run".to_owned(), id: id.text.to_string() });
    let replies = messages.into_iter().map(|message| (message.id, json::to_vec(&gone))).collect();
    commit(runtime, Append { run_id: id.text.to_string(), lease, replies, ..Append::default() }).await
}

async fn commit(runtime: &Runtime, append: Append) -> Result<(), Quit> {
    if runtime.writer.append(append).await == Appended::Done { Ok(()) } else { Err(Quit::Later) }
}
