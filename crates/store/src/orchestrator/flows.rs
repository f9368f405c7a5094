//! Flows, and which version of each is published.

use std::collections::BTreeSet;

use countersign_data::Timestamp;
use countersign_host::Page;

use super::FlowStore;
use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FlowRow {
    pub id: String,
    pub latest_version: u32,
    pub published_version: Option<u32>,
    pub updated_at: Timestamp,
    pub endpoint: Option<String>,
    pub next_run_at: Option<Timestamp>,
    /// Why the schedule's last time started no run.
    pub schedule_error: Option<String>,
}

/// The columns that [`flow`] reads.
macro_rules! flow_columns {
    () => {
        "id, latest_version, published_version, updated_at_ms, endpoint, next_run_at_ms, schedule_error"
    };
}
pub(super) use flow_columns;

type Row = (String, i64, Option<i64>, i64, Option<String>, Option<i64>, Option<String>);

pub(super) fn flow((id, latest, published, updated_at, endpoint, next_run_at, schedule_error): Row) -> FlowRow {
    FlowRow {
        id,
        latest_version: latest as u32,
        published_version: published.map(|version| version as u32),
        updated_at: Timestamp(updated_at),
        endpoint,
        next_run_at: next_run_at.map(Timestamp),
        schedule_error,
    }
}

impl FlowStore {
    pub async fn flow(&self, tenant: &str, id: &str) -> Result<Option<FlowRow>> {
        let sql = concat!("SELECT ", flow_columns!(), " FROM flows WHERE tenant = $1 AND id = $2");
        let row =
            with_pool!(self.store, read, |pool| sqlx::query_as(sql).bind(tenant).bind(id).fetch_optional(pool).await)?;
        Ok(row.map(flow))
    }

    /// The flows after the id `after`. Without `drafts`, only those with a published version.
    pub async fn flows(&self, tenant: &str, drafts: bool, after: &str, page: Page) -> Result<Vec<FlowRow>> {
        let sql = concat!(
            "SELECT ",
            flow_columns!(),
            " FROM flows WHERE tenant = $1 AND id > $2 AND ($3 OR published_version IS NOT NULL) ORDER BY id LIMIT $4"
        );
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

    /// The id of the flow whose published version has this endpoint.
    pub async fn holder(&self, tenant: &str, endpoint: &str) -> Result<Option<String>> {
        let sql = "SELECT id FROM flows WHERE tenant = $1 AND endpoint = $2";
        let load = async {
            Ok(with_pool!(self.store, read, |pool| {
                Box::pin(sqlx::query_scalar(sql).bind(tenant).bind(endpoint).fetch_optional(pool)).await
            })?)
        };
        self.endpoints.get((tenant.to_owned(), endpoint.to_owned()), load).await
    }
}
