//! [`Journal`] in SQL.

use async_trait::async_trait;
use countersign_data::{Digest, Timestamp};

use super::{Feed, JUDGING_MS, Journal, Leases, Runs, lists::*, rows::*};
use crate::{Result, StoreError};

#[async_trait]
impl Journal for Runs {
    fn shared(&self) -> Option<Leases> {
        Leases::of(&self.store)
    }

    async fn feed(&self) -> Result<Option<Feed>> {
        Feed::open(self.store.clone()).await.map(Some)
    }

    async fn lease(&self, owner: &str) -> Result<Vec<Lease>> {
        let rows: Vec<(i64, i64)> = with_pool!(self.store, write, |pool| {
            let take = sqlx::query_as("UPDATE shards SET owner = $1, epoch = epoch + 1 RETURNING shard, epoch");
            take.bind(owner).fetch_all(pool).await?
        });
        Ok(rows.into_iter().map(|(shard, epoch)| Lease { shard: shard as usize, epoch }).collect())
    }

    async fn append(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>> {
        self.commit(batch, repeat).await
    }

    async fn read(&self, run_id: &str, after_seq: i64, most: i64) -> Result<Vec<StoredSegment>> {
        let rows: Vec<(i64, Vec<u8>, Vec<u8>, Vec<u8>)> = with_pool!(self.store, read, |pool| {
            let select = sqlx::query_as(
                "SELECT last_seq, head, headers, payloads FROM journal WHERE run_id = $1 AND last_seq > $2
                 ORDER BY last_seq LIMIT $3",
            );
            select.bind(run_id).bind(after_seq).bind(most).fetch_all(pool).await?
        });
        let segment = |(last_seq, head, headers, payloads): (_, Vec<u8>, _, _)| {
            let head = head.try_into().map_err(|_| StoreError::Corrupt(format!("a chain head of run {run_id}")))?;
            Ok(StoredSegment { last_seq, head: Digest(head), headers, payloads })
        };
        rows.into_iter().map(segment).collect()
    }

    async fn run(&self, run_id: &str) -> Result<Option<RunRow>> {
        let row: Option<RunColumns> = with_pool!(self.store, read, |pool| {
            sqlx::query_as(concat!(select_runs!(), " WHERE id = $1")).bind(run_id).fetch_optional(pool).await?
        });
        Ok(row.map(run_row))
    }

    async fn started(&self, key: &str) -> Result<Option<(String, String)>> {
        Ok(with_pool!(self.store, read, |pool| {
            sqlx::query_as("SELECT input_digest, run_id FROM start_keys WHERE key = $1")
                .bind(key)
                .fetch_optional(pool)
                .await?
        }))
    }

    async fn due(&self, shards: ShardSet, until: Timestamp, after: &(i64, String)) -> Result<Vec<(i64, String)>> {
        Ok(with_pool!(self.store, read, |pool| {
            let select = sqlx::query_as(
                "SELECT wake_at, id FROM runs
                 WHERE wake_at IS NOT NULL AND wake_at <= $1 AND (wake_at, id) > ($2, $3)
                   AND ($4 >> CAST(shard AS INTEGER)) & 1 = 1
                 ORDER BY wake_at, id LIMIT 1000",
            );
            select.bind(until.0).bind(after.0).bind(&after.1).bind(shards.0.cast_signed()).fetch_all(pool).await?
        }))
    }

    async fn oldest(&self, after_id: &str, before_id: &str) -> Result<Vec<RunRow>> {
        let rows: Vec<RunColumns> = with_pool!(self.store, read, |pool| {
            let select = sqlx::query_as(concat!(select_runs!(), " WHERE id > $1 AND id < $2 ORDER BY id LIMIT 500"));
            select.bind(after_id).bind(before_id).fetch_all(pool).await?
        });
        Ok(rows.into_iter().map(run_row).collect())
    }

    async fn post(&self, message: &Message, shard: usize, now: Timestamp) -> Result<()> {
        with_pool!(self.store, write, |pool| {
            let insert = sqlx::query(
                "INSERT INTO inbox (id, run_id, shard, posted_at, command) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            );
            let insert = insert.bind(&message.id).bind(&message.run_id).bind(shard as i64).bind(now.0);
            insert.bind(&message.command).execute(pool).await?;
        });
        Ok(())
    }

    async fn messages(&self, run_id: &str) -> Result<Vec<Message>> {
        let rows: Vec<(String, Vec<u8>)> = with_pool!(self.store, read, |pool| {
            let select =
                sqlx::query_as("SELECT id, command FROM inbox WHERE run_id = $1 AND reply IS NULL ORDER BY position");
            select.bind(run_id).fetch_all(pool).await?
        });
        Ok(rows.into_iter().map(|(id, command)| Message { id, run_id: run_id.to_owned(), command }).collect())
    }

    async fn mailed(&self, shards: ShardSet) -> Result<Vec<String>> {
        Ok(with_pool!(self.store, read, |pool| {
            let select = sqlx::query_scalar(
                "SELECT DISTINCT run_id FROM inbox WHERE reply IS NULL AND ($1 >> CAST(shard AS INTEGER)) & 1 = 1",
            );
            select.bind(shards.0.cast_signed()).fetch_all(pool).await?
        }))
    }

    async fn reply(&self, message_id: &str) -> Result<Option<Vec<u8>>> {
        Ok(with_pool!(self.store, read, |pool| {
            let select = sqlx::query_scalar("SELECT reply FROM inbox WHERE id = $1 AND reply IS NOT NULL");
            select.bind(message_id).fetch_optional(pool).await?
        }))
    }

    async fn client_history(&self, call: &ClientCall, since: Timestamp) -> Result<Vec<ClientCall>> {
        type Columns = (String, String, i64, String, String, Vec<u8>, Option<Vec<u8>>);
        let position: Vec<i64> = with_pool!(self.store, write, |pool| {
            let note = sqlx::query_scalar(
                "INSERT INTO client_calls (client, run_id, call, time, status, tool, args) VALUES ($1, $2, $3, $4, $5, $6, $7)
                 ON CONFLICT (run_id, call) DO UPDATE SET time = excluded.time RETURNING position",
            );
            let note = note.bind(&call.client).bind(&call.run_id).bind(&call.call).bind(call.time).bind(JUDGING);
            note.bind(&call.tool).bind(&call.args).fetch_all(pool).await?
        });
        let rows: Vec<Columns> = with_pool!(self.store, read, |pool| {
            let select = sqlx::query_as(
                "SELECT run_id, call, time, status, tool, args, result FROM client_calls
                 WHERE client = $1 AND time >= $2 AND run_id <> $3 AND (status <> $4 OR (position < $5 AND time > $6))
                 ORDER BY time, position",
            );
            let select = select.bind(&call.client).bind(since.0).bind(&call.run_id).bind(JUDGING);
            select.bind(position.first()).bind(call.time - JUDGING_MS).fetch_all(pool).await?
        });
        let client = &call.client;
        let row = |(run_id, call, time, status, tool, args, result)| ClientCall {
            client: client.clone(),
            run_id,
            call,
            time,
            status,
            tool,
            args,
            result,
        };
        Ok(rows.into_iter().map(row).collect())
    }

    async fn list_runs(&self, filter: &RunFilter<'_>, most: i64) -> Result<Vec<RunRow>> {
        self.select_runs(filter, most).await
    }

    async fn list_requests(&self, filter: &RequestFilter<'_>, most: i64) -> Result<Vec<RequestRow>> {
        self.select_requests(filter, most).await
    }

    async fn sweep(&self, replies: Timestamp, calls: Timestamp) -> Result<()> {
        with_pool!(self.store, write, |pool| {
            sqlx::query("DELETE FROM inbox WHERE reply IS NOT NULL AND posted_at < $1")
                .bind(replies.0)
                .execute(pool)
                .await?;
            sqlx::query("DELETE FROM client_calls WHERE time < $1").bind(calls.0).execute(pool).await?;
        });
        Ok(())
    }
}
