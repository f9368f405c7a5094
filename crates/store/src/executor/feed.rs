//! Reads each shard's journal in the order of its commits, and keeps how far the bus has got.

use std::{collections::BTreeMap, ops::Range};

use futures::TryStreamExt;
use sqlx::QueryBuilder;

use crate::{Result, Store};

const ROWS_AT_ONCE: i64 = 512;
const BYTES_AT_ONCE: usize = 4 << 20;

/// A journal row without its payloads, which the feed never reads.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeedRow {
    pub position: i64,
    pub run_id: String,
    pub tenant: String,
    pub flow_id: String,
    pub last_seq: i64,
    pub headers: Vec<u8>,
}

pub struct Feed(Store);

impl Feed {
    /// On SQLite this makes the index, which every commit pays for from then on. Postgres always has it.
    pub(super) async fn open(store: Store) -> Result<Self> {
        if store.is_exclusive() {
            let index = "CREATE INDEX IF NOT EXISTS journal_in_order ON journal (shard, position)";
            with_pool!(store, write, |pool| sqlx::query(index).execute(pool).await.map(drop))?;
        }
        Ok(Self(store))
    }

    /// The positions still to feed in the shards of `owner`, and in those that nobody holds if `unowned`.
    pub async fn behind(&self, owner: &str, unowned: bool) -> Result<Vec<(usize, Range<i64>)>> {
        let rows: Vec<(i64, i64, i64)> = with_pool!(self.0, read, |pool| {
            let select = sqlx::query_as(
                "SELECT shard, feed.next_position, shards.next_position FROM feed JOIN shards USING (shard)
                 WHERE feed.next_position < shards.next_position AND (owner = $1 OR ($2 AND owner IS NULL))",
            );
            select.bind(owner).bind(unowned).fetch_all(pool).await?
        });
        Ok(rows.into_iter().map(|(shard, from, to)| (shard as usize, from..to)).collect())
    }

    /// The first few rows at `positions`, and the position to go on from. Deleted runs leave gaps.
    pub async fn read(&self, shard: usize, positions: Range<i64>) -> Result<(Vec<FeedRow>, i64)> {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        with_pool!(self.0, read, |pool| {
            let select = sqlx::query_as(
                "SELECT position, run_id, tenant, flow_id, last_seq, headers FROM journal JOIN runs ON id = run_id
                 WHERE journal.shard = $1 AND position >= $2 AND position < $3 ORDER BY position LIMIT $4",
            );
            let select = select.bind(shard as i64).bind(positions.start).bind(positions.end);
            let mut found = select.bind(ROWS_AT_ONCE).fetch(pool);
            while let Some((position, run_id, tenant, flow_id, last_seq, headers)) = found.try_next().await? {
                let row = FeedRow { position, run_id, tenant, flow_id, last_seq, headers };
                bytes += row.headers.len();
                rows.push(row);
                if bytes >= BYTES_AT_ONCE || rows.len() as i64 == ROWS_AT_ONCE {
                    return Ok((rows, position + 1));
                }
            }
        });
        Ok((rows, positions.end))
    }

    /// Moves the cursors of one shard or more, never back. It needs no lease: what the bus has, it has from anyone.
    pub async fn advance(&self, cursors: &BTreeMap<usize, i64>) -> Result<()> {
        with_pool!(self.0, write, |pool| {
            let mut upsert = QueryBuilder::new("INSERT INTO feed (shard, next_position) ");
            upsert.push_values(cursors, |mut row, (shard, next)| _ = row.push_bind(*shard as i64).push_bind(next));
            upsert.push(
                " ON CONFLICT (shard) DO UPDATE SET next_position = excluded.next_position
                 WHERE feed.next_position < excluded.next_position",
            );
            // Its 64 lengths would crowd the commits' statements out of the connection's cache.
            upsert.build().persistent(false).execute(pool).await?;
        });
        Ok(())
    }
}
