//! The shards that this executor holds.

use countersign_data::Timestamp;
use countersign_store::executor::{Lease, ShardSet};
use parking_lot::RwLock;

/// New runs go to one shard for this long, so that a group commit touches few shard rows.
const TURN_MS: i64 = 1000;

#[derive(Default)]
pub(crate) struct Shards(RwLock<Vec<Lease>>);

impl Shards {
    pub fn replace(&self, leases: Vec<Lease>) {
        *self.0.write() = leases;
    }

    pub fn lease(&self, shard: usize) -> Option<Lease> {
        self.0.read().iter().find(|lease| lease.shard == shard).copied()
    }

    pub fn set(&self) -> ShardSet {
        ShardSet(self.0.read().iter().fold(0, |set, lease| set | 1 << lease.shard))
    }

    /// The shard for a run that starts now.
    pub fn for_new_run(&self, now: Timestamp) -> Option<Lease> {
        let leases = self.0.read();
        leases.get((now.0 / TURN_MS).unsigned_abs() as usize % leases.len().max(1)).copied()
    }
}
