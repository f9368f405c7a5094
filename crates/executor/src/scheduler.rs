//! Finds runs that have work and no driver: after a crash, when a timer is near, or when a command has come.

use std::{sync::Arc, time::Duration};

use countersign_data::{Span, Timestamp};
use countersign_store::StoreError;

use crate::{ids::RunId, runtime::Runtime};

const POLL: Duration = Duration::from_millis(500);
/// A run whose next timer is this near has a driver, which sleeps until the exact time.
pub(crate) const HORIZON: Span = Span::seconds(1);
const POLLS_PER_SWEEP: u32 = 120;
/// Long after any caller has stopped waiting for it.
const KEEP_REPLIES: Span = Span::seconds(120);
/// New starts are refused at a load of 1, so runs that were acknowledged always have room to go on.
const MAX_LOAD: f64 = 1.5;

pub(crate) async fn run(runtime: Arc<Runtime>) {
    for round in 1_u32.. {
        if let Err(error) = look(&runtime, round % POLLS_PER_SWEEP == 0).await {
            tracing::warn!(%error, "could not look for due runs");
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn look(runtime: &Arc<Runtime>, sweep: bool) -> Result<(), StoreError> {
    let (journal, shards, now) = (&runtime.journal, runtime.shards.set(), runtime.world.now());
    journal.mailed(shards).await?.iter().flat_map(|id| RunId::parse(id)).for_each(|id| runtime.wake(id, true));
    let mut after = (i64::MIN, String::new());
    loop {
        let due = journal.due(shards, now + HORIZON, &after).await?;
        for id in due.iter().flat_map(|(_, id)| RunId::parse(id)) {
            while runtime.load() >= MAX_LOAD {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            runtime.wake(id, false);
        }
        let Some(last) = due.into_iter().next_back() else { break };
        after = last;
    }
    if sweep {
        let before = |span: Span| Timestamp(now.0.saturating_sub_unsigned(span.0));
        journal.sweep(before(KEEP_REPLIES), before(runtime.config.policies.history_window)).await?;
    }
    Ok(())
}
