//! Shares the shards among the executors of one Postgres. The rule is `renew_lease`, in the migrations.

use countersign_data::Span;
use sqlx::PgPool;

use super::rows::{Lease, ShardSet};
use crate::{Result, Store, open::Database};

#[derive(Debug, Clone, Copy)]
pub struct Claim<'a> {
    pub owner: &'a str,
    pub lasts: Span,
    /// Shards to give up.
    pub released: ShardSet,
    /// The owner wants no shards, and the others' shares grow.
    pub leaving: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Holding {
    /// In order of shard.
    pub leases: Vec<Lease>,
    /// How many the owner should hold. It is for the owner to give up any more.
    pub share: usize,
}

pub struct Leases(PgPool);

impl Leases {
    pub(super) fn of(store: &Store) -> Option<Self> {
        match &*store.database {
            Database::Postgres(pools) => Some(Self(pools.lease.clone())),
            Database::Sqlite(_) => None,
        }
    }

    pub async fn renew(&self, claim: Claim<'_>) -> Result<Holding> {
        let renew = sqlx::query_as("SELECT * FROM renew_lease($1, $2, $3, $4)").bind(claim.owner);
        let renew = renew.bind(claim.lasts.0.cast_signed()).bind(claim.released.0.cast_signed());
        let rows: Vec<(i64, i64, i64)> = renew.bind(claim.leaving).fetch_all(&self.0).await?;
        let leases = rows.iter().map(|&(shard, epoch, _)| Lease { shard: shard as usize, epoch }).collect();
        Ok(Holding { leases, share: rows.first().map_or(0, |row| row.2 as usize) })
    }

    /// Ends the owner's lease at once, so that the others take whatever it still holds.
    pub async fn leave(&self, owner: &str) -> Result<()> {
        sqlx::query("DELETE FROM executors WHERE owner = $1").bind(owner).execute(&self.0).await?;
        Ok(())
    }
}
