//! Commits many runs' appends in one transaction, with few statements.

use std::collections::BTreeMap;

use sqlx::QueryBuilder;

use super::{Runs, rows::*};
use crate::Result;

/// Rows in one INSERT. Each length is its own prepared statement, and all of them must fit the connection's cache.
const ROWS_AT_ONCE: usize = 32;

const UPDATE_RUN: &str = " ON CONFLICT (id) DO UPDATE SET status = excluded.status, rollback = excluded.rollback,
    needs_person = excluded.needs_person, set_aside = excluded.set_aside, result_seq = excluded.result_seq,
    wake_at = excluded.wake_at, updated_at = excluded.updated_at";

const DELETE_RUN: [&str; 4] = [
    "DELETE FROM runs WHERE id = $1",
    "DELETE FROM journal WHERE run_id = $1",
    "UPDATE start_keys SET input_digest = '' WHERE run_id = $1",
    "DELETE FROM client_calls WHERE run_id = $1",
];

impl Runs {
    pub(super) async fn commit(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>> {
        // `None` is "still to write".
        let mut results: Vec<Option<Appended>> = vec![None; batch.len()];
        // Shards are locked in order, so that two writers cannot deadlock.
        let mut shards: BTreeMap<Lease, Vec<usize>> = BTreeMap::new();
        batch.iter().enumerate().for_each(|(index, append)| shards.entry(append.lease).or_default().push(index));
        let mut keyed: Vec<_> = (0..).zip(batch).filter_map(|(index, it)| Some((it.key.as_ref()?, index))).collect();
        keyed.sort_by_key(|(key, _)| &key.key);
        with_pool!(self.store, write, |pool| {
            let mut tx = pool.begin().await?;
            macro_rules! advance {
                ($lease:expr, $by:expr) => {
                    sqlx::query_scalar::<_, i64>(
                        "UPDATE shards SET next_position = next_position + $1 WHERE shard = $2 AND epoch = $3
                         RETURNING next_position",
                    )
                    .bind($by as i64)
                    .bind($lease.shard as i64)
                    .bind($lease.epoch)
                    .fetch_all(&mut *tx)
                    .await?
                    .pop()
                };
            }
            // Positions must have no gaps, so where an append may yet drop out, that is settled under the lock first.
            if repeat || !keyed.is_empty() {
                for (lease, members) in &shards {
                    if advance!(lease, 0).is_none() {
                        members.iter().for_each(|index| results[*index] = Some(Appended::Fenced));
                    }
                }
            }
            for (append, result) in batch.iter().zip(&mut results).filter(|(_, result)| repeat && result.is_none()) {
                let Some(segment) = &append.segment else { continue };
                let same = sqlx::query("SELECT 1 FROM journal WHERE run_id = $1 AND last_seq = $2 AND head = $3");
                let same = same.bind(&append.run_id).bind(segment.last_seq).bind(&segment.head.0[..]);
                if same.fetch_optional(&mut *tx).await?.is_some() {
                    *result = Some(Appended::Done);
                }
            }
            keyed.retain(|(_, index): &(_, usize)| results[*index].is_none());
            for chunk in keyed.chunks(ROWS_AT_ONCE) {
                let mut insert = QueryBuilder::new("INSERT INTO start_keys (key, input_digest, run_id) ");
                insert.push_values(chunk, |mut row, (key, index)| {
                    row.push_bind(&key.key).push_bind(&key.input_digest).push_bind(&batch[*index].run_id);
                });
                insert.push(" ON CONFLICT DO NOTHING RETURNING run_id");
                let won: Vec<String> = insert.build_query_scalar().fetch_all(&mut *tx).await?;
                let lost = chunk.iter().filter(|(_, index)| !won.contains(&batch[*index].run_id));
                lost.for_each(|(_, index)| results[*index] = Some(Appended::Duplicate));
            }

            let mut segments = Vec::with_capacity(batch.len());
            for (lease, members) in &shards {
                let live = members.iter().filter(|index| results[**index].is_none()).map(|index| &batch[*index]);
                let live: Vec<_> = live.filter_map(|append| Some((append, append.segment.as_ref()?))).collect();
                match advance!(lease, live.len()) {
                    Some(next) => segments.extend((next - live.len() as i64..).zip(live)),
                    None => members.iter().for_each(|index| _ = results[*index].get_or_insert(Appended::Fenced)),
                }
            }
            for chunk in segments.chunks(ROWS_AT_ONCE) {
                let mut insert = QueryBuilder::new(
                    "INSERT INTO journal (run_id, last_seq, shard, position, head, headers, payloads) ",
                );
                insert.push_values(chunk, |mut row, (position, (append, segment))| {
                    row.push_bind(&append.run_id).push_bind(segment.last_seq);
                    row.push_bind(append.lease.shard as i64).push_bind(position);
                    row.push_bind(&segment.head.0[..]).push_bind(&segment.headers).push_bind(&segment.payloads);
                });
                insert.build().execute(&mut *tx).await?;
            }

            let live: Vec<_> =
                batch.iter().zip(&results).filter(|(_, result)| result.is_none()).map(|(it, _)| it).collect();
            let runs: Vec<_> =
                live.iter().filter_map(|append| Some((append.lease.shard, append.row.as_ref()?))).collect();
            for chunk in runs.chunks(ROWS_AT_ONCE) {
                let mut upsert = QueryBuilder::new(
                    "INSERT INTO runs (id, shard, tenant, flow_id, version, sub, by_agent, started_at, updated_at,
                     status, rollback, needs_person, set_aside, result_seq, wake_at) ",
                );
                upsert.push_values(chunk, |mut row, (shard, run)| {
                    row.push_bind(&run.id).push_bind(*shard as i64).push_bind(&run.tenant).push_bind(&run.flow_id);
                    row.push_bind(run.version).push_bind(&run.sub).push_bind(run.by_agent);
                    row.push_bind(run.started_at).push_bind(run.updated_at);
                    let RunState { status, rollback, needs_person, set_aside, result_seq, wake_at } = &run.state;
                    row.push_bind(status).push_bind(rollback).push_bind(needs_person).push_bind(set_aside);
                    row.push_bind(result_seq).push_bind(wake_at);
                });
                upsert.push(UPDATE_RUN).build().execute(&mut *tx).await?;
            }
            let opened: Vec<_> = live.iter().flat_map(|append| &append.opened).collect();
            for chunk in opened.chunks(ROWS_AT_ONCE) {
                let mut insert =
                    QueryBuilder::new("INSERT INTO requests (run_id, kind, number, tenant, flow_id, body) ");
                insert.push_values(chunk, |mut row, request| {
                    row.push_bind(&request.run_id).push_bind(request.kind.name()).push_bind(request.number);
                    row.push_bind(&request.tenant).push_bind(&request.flow_id).push_bind(&request.body);
                });
                insert.push(" ON CONFLICT DO NOTHING").build().execute(&mut *tx).await?;
            }
            let calls: Vec<_> = live.iter().flat_map(|append| &append.calls).collect();
            for chunk in calls.chunks(ROWS_AT_ONCE) {
                let mut upsert = QueryBuilder::new(
                    "INSERT INTO client_calls (client, run_id, call, time, status, tool, args, result) ",
                );
                upsert.push_values(chunk, |mut row, call| {
                    row.push_bind(&call.client).push_bind(&call.run_id).push_bind(&call.call).push_bind(call.time);
                    row.push_bind(&call.status).push_bind(&call.tool).push_bind(&call.args).push_bind(&call.result);
                });
                upsert.push(
                    " ON CONFLICT (run_id, call) DO UPDATE SET time = excluded.time, status = excluded.status,
                     args = excluded.args, result = excluded.result",
                );
                upsert.build().execute(&mut *tx).await?;
            }
            for append in live {
                for (kind, number) in &append.closed {
                    sqlx::query("DELETE FROM requests WHERE run_id = $1 AND kind = $2 AND number BETWEEN $3 AND $4")
                        .bind(&append.run_id)
                        .bind(kind.name())
                        .bind(number.unwrap_or(0))
                        .bind(number.unwrap_or(i64::MAX))
                        .execute(&mut *tx)
                        .await?;
                }
                for (id, reply) in &append.replies {
                    let answer = sqlx::query("UPDATE inbox SET reply = $1, command = NULL WHERE id = $2");
                    answer.bind(reply).bind(id).execute(&mut *tx).await?;
                }
                for delete in DELETE_RUN.into_iter().filter(|_| append.delete) {
                    sqlx::query(delete).bind(&append.run_id).execute(&mut *tx).await?;
                }
                for call in &append.unsent {
                    let forget =
                        sqlx::query("DELETE FROM client_calls WHERE run_id = $1 AND call = $2 AND status = $3");
                    forget.bind(&append.run_id).bind(call).bind(JUDGING).execute(&mut *tx).await?;
                }
            }
            tx.commit().await?;
        });
        Ok(results.into_iter().map(|result| result.unwrap_or(Appended::Done)).collect())
    }
}
