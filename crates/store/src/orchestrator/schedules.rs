//! Where each schedule stands. Every change is a compare-and-set, so any number of replicas can work on one.

use countersign_data::Timestamp;

use super::FlowStore;
use crate::Result;

/// A schedule whose time has come, with what its publication recorded.
#[derive(Debug, Clone)]
pub struct Due {
    pub tenant: String,
    pub flow_id: String,
    pub next_run_at: Timestamp,
    pub published_by: String,
    pub scopes_json: String,
    pub schedule_json: String,
    /// The database comes from a backup, so the time may have had its run already.
    pub restored: bool,
    publication: i64,
    attempt_at: i64,
}

impl FlowStore {
    /// When a schedule next needs attention.
    pub async fn next_attempt(&self) -> Result<Option<Timestamp>> {
        let sql = "SELECT MIN(attempt_at_ms) FROM flows WHERE attempt_at_ms IS NOT NULL";
        let time: Option<i64> = with_pool!(self.store, read, |pool| sqlx::query_scalar(sql).fetch_one(pool).await)?;
        Ok(time.map(Timestamp))
    }

    /// The schedules that have waited longest for an attempt.
    pub async fn due(&self, now: Timestamp, most: u32) -> Result<Vec<Due>> {
        let sql =
            "SELECT f.tenant, f.id, f.next_run_at_ms, p.published_by, p.scopes, p.schedule, p.number, f.attempt_at_ms,
                          f.restored
                   FROM flows f
                   JOIN flow_publications p ON p.tenant = f.tenant AND p.flow_id = f.id AND p.number = f.publications
                   WHERE f.attempt_at_ms <= $1 ORDER BY f.attempt_at_ms LIMIT $2";
        let rows = with_pool!(self.store, read, |pool| {
            sqlx::query_as(sql).bind(now.0).bind(i64::from(most)).fetch_all(pool).await
        })?;
        let due =
            |(tenant, flow_id, next, published_by, scopes_json, schedule_json, publication, attempt_at, restored)| {
                let next_run_at = Timestamp(next);
                Due {
                    tenant,
                    flow_id,
                    next_run_at,
                    published_by,
                    scopes_json,
                    schedule_json,
                    restored,
                    publication,
                    attempt_at,
                }
            };
        Ok(rows.into_iter().map(due).collect())
    }

    /// Notes that the run for `time` is about to be started, and is to be tried again at `retry_at` unless the schedule
    /// has advanced by then. False if another replica or a publication came first.
    pub async fn take(&self, due: &Due, time: Timestamp, retry_at: Timestamp) -> Result<bool> {
        let sql = "UPDATE flows SET next_run_at_ms = $6, taken_at_ms = $6, attempt_at_ms = $7
                   WHERE tenant = $1 AND id = $2 AND publications = $3 AND next_run_at_ms = $4 AND attempt_at_ms = $5";
        Ok(with_pool!(self.store, write, |pool| {
            let query = sqlx::query(sql).bind(&due.tenant).bind(&due.flow_id).bind(due.publication);
            let query = query.bind(due.next_run_at.0).bind(due.attempt_at).bind(time.0).bind(retry_at.0);
            query.execute(pool).await?.rows_affected() == 1
        }))
    }

    /// Moves on from the time `taken`, unless that has been done. `error` says why it started no run.
    pub async fn advance(
        &self,
        due: &Due,
        taken: Timestamp,
        next: Option<Timestamp>,
        error: Option<&str>,
    ) -> Result<()> {
        let sql = "UPDATE flows SET next_run_at_ms = $5, attempt_at_ms = $5, schedule_error = $6, restored = FALSE
                   WHERE tenant = $1 AND id = $2 AND publications = $3 AND next_run_at_ms = $4";
        with_pool!(self.store, write, |pool| {
            let query = sqlx::query(sql).bind(&due.tenant).bind(&due.flow_id).bind(due.publication).bind(taken.0);
            query.bind(next.map(|time| time.0)).bind(error).execute(pool).await.map(drop)
        })?;
        Ok(())
    }
}
