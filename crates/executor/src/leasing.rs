//! Keeps this executor's share of the shards: renews its lease, takes over from the dead, and hands over to the living.

use std::{sync::Arc, time::Duration};

use countersign_store::executor::{Claim, Holding, Leases, ShardSet};
use tokio::time::{Instant, timeout};

use crate::runtime::Runtime;

/// Hinted when an executor comes, or when shards are set free.
const TOPIC: &str = "shards";
const RENEWALS_PER_LEASE: u32 = 5;
/// How often we look while shards are on their way to or from us.
const HURRY: Duration = Duration::from_millis(100);
/// A shard drains for one of these in every four. So a long call delays the hand-over, and not the shard's other runs.
const DRAIN: Duration = Duration::from_secs(1);

/// Runs until the runtime halts, and then gives up whatever is left.
pub(crate) async fn keep(runtime: Arc<Runtime>, leases: Leases, owner: String) {
    runtime.halted.run_until_cancelled(renew(&runtime, &leases, &owner)).await;
    if matches!(timeout(runtime.config.executor.lease.duration(), leases.leave(&owner)).await, Ok(Ok(()))) {
        runtime.bus.hint(TOPIC);
    }
}

async fn renew(runtime: &Runtime, leases: &Leases, owner: &str) {
    let (lasts, mut changes) = (runtime.config.executor.lease, runtime.bus.listen(TOPIC));
    let period = lasts.duration() / RENEWALS_PER_LEASE;
    let (mut held, mut released) = (None::<Holding>, ShardSet::default());
    let mut surplus_since = None::<Instant>;
    loop {
        let (asked, leaving) = (Instant::now(), runtime.stopping.is_cancelled());
        let renewed = timeout(lasts.duration(), leases.renew(Claim { owner, lasts, released, leaving })).await;
        let holding =
            match renewed.map_err(|error| error.to_string()).and_then(|it| it.map_err(|error| error.to_string())) {
                Ok(holding) => holding,
                Err(error) => {
                    tracing::warn!(error, "could not renew the lease on our shards");
                    tokio::time::sleep(HURRY.max(period / 4)).await;
                    continue;
                }
            };
        let surplus: ShardSet = holding.leases.iter().skip(holding.share).map(|lease| lease.shard).collect();
        surplus_since = (surplus != ShardSet::default()).then(|| surplus_since.unwrap_or(asked));
        let drains = leaving || surplus_since.is_some_and(|since| since.elapsed().div_duration_f32(DRAIN) % 4.0 < 1.0);
        // Counted from before we asked, so it ends no later than the database thinks.
        let until = Some(asked + lasts.duration());
        let freed = released != ShardSet::default();
        released = runtime.hold(holding.clone(), surplus, drains, until);
        if held.is_none() || freed {
            runtime.bus.hint(TOPIC);
        }
        if held.as_ref() != Some(&holding) {
            tracing::info!(shards = holding.leases.len(), share = holding.share, "the executor's shards have changed");
            runtime.bus.hint_here(crate::scheduler::DUE);
        }
        let settled = !holding.leases.is_empty() && holding.leases.len() == holding.share;
        held = Some(holding);
        if released == ShardSet::default() || freed {
            tokio::select! {
                () = tokio::time::sleep(if settled { period } else { HURRY }) => {}
                () = changes.hinted() => {}
                () = runtime.stopping.cancelled(), if !leaving => {}
            }
        }
    }
}
