//! The shards that this executor holds, as far as it knows.

use countersign_data::Timestamp;
use countersign_store::executor::{Holding, Lease, ShardSet};
use parking_lot::RwLock;
use tokio::time::Instant;

/// New runs go to one shard for this long, so that a group commit touches few shard rows.
const TURN_MS: i64 = 1000;

#[derive(Default)]
pub(crate) struct Shards(RwLock<Held>);

#[derive(Default)]
struct Held {
    holding: Holding,
    /// Shards on their way to another executor. Their calls in flight are recorded, and nothing more starts.
    draining: ShardSet,
    /// When others may take us for dead. `None` where there are no others.
    until: Option<Instant>,
}

impl Held {
    fn usable(&self) -> impl Iterator<Item = Lease> {
        let lapsed = self.until.is_some_and(|until| Instant::now() >= until);
        self.holding.leases.iter().copied().filter(move |lease| !lapsed && !self.draining.holds(lease.shard))
    }
}

impl Shards {
    pub fn replace(&self, holding: Holding, draining: ShardSet, until: Option<Instant>) {
        *self.0.write() = Held { holding, draining, until };
    }

    /// The lease under which work in a shard may begin.
    pub fn lease(&self, shard: usize) -> Option<Lease> {
        self.0.read().usable().find(|lease| lease.shard == shard)
    }

    pub fn set(&self) -> ShardSet {
        self.0.read().usable().map(|lease| lease.shard).collect()
    }

    /// The shard for a run that starts now: one of those that we mean to keep.
    pub fn for_new_run(&self, now: Timestamp) -> Option<Lease> {
        let held = self.0.read();
        let kept = held.usable().count().min(held.holding.share);
        held.usable().nth(((now.0 / TURN_MS).unsigned_abs() as usize).checked_rem(kept)?)
    }
}
