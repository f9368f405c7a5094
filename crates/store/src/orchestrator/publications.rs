//! Publishes and unpublishes flows, with the endpoint and the schedule that go with a version.

use countersign_data::Timestamp;
use countersign_host::Caller;

use super::{
    FlowRow, FlowStore,
    flows::{flow, flow_columns},
};
use crate::Result;

pub struct Publication {
    pub by: Caller,
    pub at: Timestamp,
    pub flow_id: String,
    /// One that exists, or `None` to unpublish.
    pub version: Option<u32>,
    pub endpoint: Option<String>,
    pub schedule: Option<NewSchedule>,
}

pub struct NewSchedule {
    pub json: String,
    pub next_after: Box<dyn Fn(Timestamp) -> Option<Timestamp> + Send + Sync>,
}

/// Another flow of the tenant holds the endpoint, and nothing was changed.
#[derive(Debug, PartialEq, Eq)]
pub struct EndpointTaken;

impl FlowStore {
    /// Makes the change, and records who did.
    pub async fn publish(&self, publication: Publication) -> Result<Result<FlowRow, EndpointTaken>> {
        let flows = self.clone();
        // In a task, so that a caller that hangs up cannot come between the commit and the clearing.
        let task = tokio::spawn(async move {
            let flow = flows.record(&publication).await;
            flows.pins.clear();
            flows.endpoints.clear();
            flow
        });
        task.await.expect("a publication does not panic")
    }

    async fn record(&self, publication: &Publication) -> Result<Result<FlowRow, EndpointTaken>> {
        let Publication { by, at, flow_id: id, version, endpoint, schedule } = publication;
        let (tenant, scopes) = (&by.tenant, serde_json::Value::from(&by.scopes[..]).to_string());
        with_pool!(self.store, write, |pool| {
            let mut transaction = pool.begin().await?;
            let update = sqlx::query_as(
                "UPDATE flows SET published_version = $3, endpoint = $4, updated_at_ms = $5,
                     publications = publications + 1
                 WHERE tenant = $1 AND id = $2 RETURNING publications, next_run_at_ms, taken_at_ms",
            );
            let update = update.bind(tenant).bind(id).bind(version.map(i64::from)).bind(endpoint).bind(at.0);
            let (number, next, taken): (i64, Option<i64>, i64) = match update.fetch_one(&mut *transaction).await {
                Err(sqlx::Error::Database(error)) if error.is_unique_violation() => return Ok(Err(EndpointTaken)),
                row => row?,
            };
            let before = sqlx::query_scalar(
                "SELECT published_by FROM flow_publications WHERE tenant = $1 AND flow_id = $2 AND number = $3",
            );
            let before: Option<String> =
                before.bind(tenant).bind(id).bind(number - 1).fetch_optional(&mut *transaction).await?;
            let record = sqlx::query(
                "INSERT INTO flow_publications
                     (tenant, flow_id, number, version, published_by, published_at_ms, scopes, schedule)
                 SELECT tenant, id, publications, published_version, $3, updated_at_ms, $4, $5
                 FROM flows WHERE tenant = $1 AND id = $2",
            );
            let json = schedule.as_ref().map(|schedule| &schedule.json);
            record.bind(tenant).bind(id).bind(&by.sub).bind(&scopes).bind(json).execute(&mut *transaction).await?;

            let from = resume_after(at.0, next, taken, before.as_ref() == Some(&by.sub));
            let next = schedule.as_ref().and_then(|schedule| (schedule.next_after)(Timestamp(from)));
            let plan = sqlx::query_as(concat!(
                "UPDATE flows SET next_run_at_ms = $3, attempt_at_ms = $3, schedule_error = NULL
                 WHERE tenant = $1 AND id = $2 RETURNING ",
                flow_columns!()
            ));
            let row = plan.bind(tenant).bind(id).bind(next.map(|time| time.0)).fetch_one(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(Ok(flow(row)))
        })
    }
}

/// The moment after which a newly published schedule's times count. A time that was due is still owed.
///
/// One that was taken may have started, which only the same publisher's key would reveal:
///
/// ```text
/// replica A: take 02:30 ── start as ann ───────────────── advance (refused: published since)
/// replica B:                           publish as bob ─── start 02:30 as bob would be a second run
/// ```
fn resume_after(now: i64, next: Option<i64>, taken: i64, same_publisher: bool) -> i64 {
    match next {
        Some(next) if next == taken && same_publisher => taken - 1,
        Some(next) => now.min(next - 1).max(taken),
        None => now.max(taken),
    }
}
