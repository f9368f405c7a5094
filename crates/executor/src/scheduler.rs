//! Finds runs that have work and no driver: after a crash, when a timer is near, when a command has come, or to delete.

use std::{sync::Arc, time::Duration};

use countersign_bus::Listener;
use countersign_data::Span;
use countersign_store::StoreError;

use crate::{driver::retention, ids::RunId, runtime::Runtime};

/// Hinted when a command has been posted to another executor's shard.
pub(crate) const MAIL: &str = "mail";
/// Hinted when an executor has gained shards, whose runs may be due or spent.
pub(crate) const DUE: &str = "due";
const POLL: Duration = Duration::from_millis(500);
const SWEEP: Duration = Duration::from_secs(60);
/// A run whose next timer is this near has a driver, which sleeps until the exact time.
pub(crate) const HORIZON: Span = Span::seconds(1);
/// Long after any caller has stopped waiting for it.
const KEEP_REPLIES: Span = Span::seconds(120);
/// New starts are refused at a load of 1.25 at most. So acknowledged runs always have room to go on, and deleting takes none of it.
const LOAD_FOR_WORK: f64 = 1.5;
const LOAD_FOR_DELETING: f64 = 0.25;

pub(crate) async fn run(runtime: Arc<Runtime>) {
    let runtime = &runtime;
    futures::join!(
        every(POLL, runtime.bus.listen(MAIL), || find_mail(runtime)),
        every(POLL, runtime.bus.listen(DUE), || find_due(runtime)),
        every(SWEEP, runtime.bus.listen(DUE), || sweep(runtime)),
    );
}

async fn every<F: Future<Output = Result<(), StoreError>>>(pause: Duration, mut hints: Listener, look: impl Fn() -> F) {
    loop {
        if let Err(error) = look().await {
            tracing::warn!(%error, "could not look for runs with work");
        }
        let _ = tokio::time::timeout(pause, hints.hinted()).await;
    }
}

async fn wake(runtime: &Arc<Runtime>, id: &str, mail: bool, most_load: f64) {
    while runtime.capacity.load() >= most_load {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    RunId::parse(id).into_iter().for_each(|id| runtime.wake(id, mail));
}

async fn find_mail(runtime: &Arc<Runtime>) -> Result<(), StoreError> {
    for id in runtime.journal.mailed(runtime.shards.set()).await? {
        wake(runtime, &id, true, LOAD_FOR_WORK).await;
    }
    Ok(())
}

async fn find_due(runtime: &Arc<Runtime>) -> Result<(), StoreError> {
    let (journal, shards, now) = (&runtime.journal, runtime.shards.set(), runtime.world.now());
    let mut after = (i64::MIN, String::new());
    loop {
        let mut due = journal.due(shards, now + HORIZON, &after).await?;
        for (_, id) in &due {
            wake(runtime, id, false, LOAD_FOR_WORK).await;
        }
        let Some(last) = due.pop() else { return Ok(()) };
        after = last;
    }
}

async fn sweep(runtime: &Arc<Runtime>) -> Result<(), StoreError> {
    let now = runtime.world.now();
    runtime.journal.sweep(now - KEEP_REPLIES, now - runtime.config.policies.history_window).await?;
    let Some(cutoff) = retention::cutoff(runtime) else { return Ok(()) };
    let (mut after, before) = (String::new(), RunId::first_at(cutoff).text);
    loop {
        let mut runs = runtime.journal.oldest(&after, &before).await?;
        for run in runs.iter().filter(|run| run.is_spent(cutoff)) {
            wake(runtime, &run.id, false, LOAD_FOR_DELETING).await;
        }
        let Some(last) = runs.pop() else { return Ok(()) };
        after = last.id;
    }
}
