//! The task that owns one active run.

mod calls;
mod fault;
mod ledger;
mod replay;
pub(crate) mod retention;
mod turns;

use std::{panic::AssertUnwindSafe, sync::Arc};

use countersign_host::telemetry::Context;
use countersign_store::executor::Lease;
use futures::FutureExt;
use tokio::sync::oneshot;
use turns::Driver;

use crate::{
    ids::RunId,
    runtime::{Runtime, Seat, Start, Started},
};

/// Why a driver gave its run up before it came to rest.
#[derive(Debug)]
enum Quit {
    /// Something that it needs is away, or the run is no longer ours. The scheduler will find the run again.
    Later,
    /// The journal cannot be run.
    Fault(String),
}

impl From<countersign_store::StoreError> for Quit {
    fn from(error: countersign_store::StoreError) -> Self {
        tracing::warn!(%error, "a run waits for the database");
        Self::Later
    }
}

/// Drives a run, new or stored, until it has nothing to do soon.
pub(crate) fn drive(
    runtime: Arc<Runtime>,
    id: RunId,
    lease: Lease,
    seat: Arc<Seat>,
    start: Option<(Start, oneshot::Sender<Started>)>,
) -> impl Future<Output = ()> {
    // A stored run's trace is in its journal, whoever woke it.
    let context = Context::new("executor", start.as_ref().and_then(|_| Context::trace())).for_run(id.text.clone());
    context.scope(drive_to_rest(runtime, id, lease, seat, start))
}

async fn drive_to_rest(
    runtime: Arc<Runtime>,
    id: RunId,
    lease: Lease,
    seat: Arc<Seat>,
    start: Option<(Start, oneshot::Sender<Started>)>,
) {
    let work = async {
        let driver = match start {
            Some((start, starter)) => Some(Driver::begin(&runtime, &id, lease, &seat, start, starter)),
            None => Box::pin(replay::resume(&runtime, &id, lease, &seat)).await?,
        };
        match driver {
            Some(driver) => driver.run().await,
            None => Ok(()),
        }
    };
    let result = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Quit::Fault(format!("the engine failed: {}", cause.unwrap_or("no cause was given"))))
    });
    if let Err(Quit::Fault(cause)) = &result {
        // The cause may quote users' data.
        tracing::error!("a run is set aside; its incident has the cause");
        let _ = Box::pin(fault::set_aside(&runtime, &id, lease, cause)).await;
    }
    runtime.leave(id, &seat, result.is_ok());
}
