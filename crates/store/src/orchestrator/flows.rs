//! Flows, and which version of each is published.

use std::collections::BTreeSet;

use countersign_data::Timestamp;
use countersign_host::{Page, now};

use super::FlowStore;
use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FlowRow {
    pub id: String,
    pub latest_version: u32,
    pub published_version: Option<u32>,
    pub updated_at: Timestamp,
}

fn flow((id, latest, published, updated_at): (String, i64, Option<i64>, i64)) -> FlowRow {
    let published_version = published.map(|version| version as u32);
    FlowRow { id, latest_version: latest as u32, published_version, updated_at: Timestamp(updated_at) }
}

impl FlowStore {
    pub async fn flow(&self, tenant: &str, id: &str) -> Result<Option<FlowRow>> {
        let sql =
            "SELECT id, latest_version, published_version, updated_at_ms FROM flows WHERE tenant = $1 AND id = $2";
        let row =
            with_pool!(self.store, read, |pool| sqlx::query_as(sql).bind(tenant).bind(id).fetch_optional(pool).await)?;
        Ok(row.map(flow))
    }

    /// The flows after the id `after`. Without `drafts`, only those with a published version.
    pub async fn flows(&self, tenant: &str, drafts: bool, after: &str, page: Page) -> Result<Vec<FlowRow>> {
        let sql = "SELECT id, latest_version, published_version, updated_at_ms FROM flows
                   WHERE tenant = $1 AND id > $2 AND ($3 OR published_version IS NOT NULL) ORDER BY id LIMIT $4";
        let rows = with_pool!(self.store, read, |pool| {
            sqlx::query_as(sql).bind(tenant).bind(after).bind(drafts).bind(page.rows()).fetch_all(pool).await
        })?;
        Ok(rows.into_iter().map(flow).collect())
    }

    pub async fn published_ids(&self, tenant: &str) -> Result<BTreeSet<String>> {
        let sql = "SELECT id FROM flows WHERE tenant = $1 AND published_version IS NOT NULL";
        let ids = with_pool!(self.store, read, |pool| sqlx::query_scalar(sql).bind(tenant).fetch_all(pool).await)?;
        Ok(ids.into_iter().collect())
    }

    /// Publishes a version that exists, and records who did.
    pub async fn publish(&self, tenant: &str, id: &str, version: u32, by: &str) -> Result<FlowRow> {
        let (flows, [tenant, id, by]) = (self.clone(), [tenant, id, by].map(str::to_owned));
        // In a task, so that a caller that hangs up cannot come between the commit and the clearing.
        let task = tokio::spawn(async move {
            let flow = flows.record_publication(&tenant, &id, version.into(), &by).await;
            flows.pins.clear();
            flow
        });
        task.await.expect("a publication does not panic")
    }

    async fn record_publication(&self, tenant: &str, id: &str, version: i64, by: &str) -> Result<FlowRow> {
        with_pool!(self.store, write, |pool| {
            let mut transaction = pool.begin().await?;
            let update = sqlx::query_as(
                "UPDATE flows SET published_version = $3, publications = publications + 1, updated_at_ms = $4
                 WHERE tenant = $1 AND id = $2 RETURNING id, latest_version, published_version, updated_at_ms",
            );
            let row = update.bind(tenant).bind(id).bind(version).bind(now().0).fetch_one(&mut *transaction).await?;
            let record = sqlx::query(
                "INSERT INTO flow_publications (tenant, flow_id, number, version, published_by, published_at_ms)
                 SELECT tenant, id, publications, published_version, $3, updated_at_ms
                 FROM flows WHERE tenant = $1 AND id = $2",
            );
            record.bind(tenant).bind(id).bind(by).execute(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(flow(row))
        })
    }
}
