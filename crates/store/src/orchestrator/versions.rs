//! The immutable versions of a flow.

use std::sync::Arc;

use countersign_data::{Digest, Timestamp};
use countersign_host::{Page, now};

use super::FlowStore;
use crate::{Result, StoreError};

pub struct NewVersion<'a> {
    pub digest: Digest,
    pub subflows: &'a [String],
    pub document: &'a [u8],
    pub source: &'a [u8],
    pub by: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VersionRow {
    pub version: u32,
    pub digest: String,
    pub saved_by: String,
    pub saved_at: Timestamp,
    /// Who last published it, and when.
    pub published: Option<(String, Timestamp)>,
}

/// What starting a run needs to know of a version.
#[derive(Debug)]
pub struct Pin {
    pub version: u32,
    pub digest: String,
    pub subflows: Vec<String>,
}

impl FlowStore {
    /// Adds the flow's next version, and gives its number.
    pub async fn save(&self, tenant: &str, id: &str, new: &NewVersion<'_>) -> Result<u32> {
        let (at, subflows) = (now().0, serde_json::Value::from(new.subflows).to_string());
        with_pool!(self.store, write, |pool| {
            let mut transaction = pool.begin().await?;
            let number = sqlx::query_scalar(
                "INSERT INTO flows (tenant, id, latest_version, updated_at_ms) VALUES ($1, $2, 1, $3)
                 ON CONFLICT (tenant, id) DO UPDATE SET latest_version = flows.latest_version + 1, updated_at_ms = $3
                 RETURNING latest_version",
            );
            let version: i64 = number.bind(tenant).bind(id).bind(at).fetch_one(&mut *transaction).await?;
            sqlx::query(
                "INSERT INTO flow_versions
                     (tenant, flow_id, version, digest, subflows, saved_by, saved_at_ms, document, source)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
            )
            .bind(tenant)
            .bind(id)
            .bind(version)
            .bind(new.digest.to_string())
            .bind(&subflows)
            .bind(new.by)
            .bind(at)
            .bind(new.document)
            .bind(new.source)
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await?;
            Ok(version as u32)
        })
    }

    /// The versions from `newest` down.
    pub async fn versions(&self, tenant: &str, id: &str, newest: u32, page: Page) -> Result<Vec<VersionRow>> {
        type Row = (i64, String, String, i64, Option<String>, Option<i64>);
        let sql = "SELECT v.version, v.digest, v.saved_by, v.saved_at_ms, p.published_by, p.published_at_ms
                   FROM flow_versions v
                   LEFT JOIN flow_publications p ON p.tenant = $1 AND p.flow_id = $2 AND p.number = (
                       SELECT MAX(number) FROM flow_publications
                       WHERE tenant = $1 AND flow_id = $2 AND version = v.version)
                   WHERE v.tenant = $1 AND v.flow_id = $2 AND v.version <= $3 ORDER BY v.version DESC LIMIT $4";
        let rows: Vec<Row> = with_pool!(self.store, read, |pool| {
            sqlx::query_as(sql).bind(tenant).bind(id).bind(i64::from(newest)).bind(page.rows()).fetch_all(pool).await
        })?;
        let version = |(version, digest, saved_by, saved_at, by, at): Row| {
            let published = by.zip(at.map(Timestamp));
            VersionRow { version: version as u32, digest, saved_by, saved_at: Timestamp(saved_at), published }
        };
        Ok(rows.into_iter().map(version).collect())
    }

    /// A version's document, as JSON.
    pub async fn document(&self, tenant: &str, id: &str, version: u32) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT document FROM flow_versions WHERE tenant = $1 AND flow_id = $2 AND version = $3";
        self.bytes(sql, tenant, id, version).await
    }

    /// A version's text, as it was sent.
    pub async fn source(&self, tenant: &str, id: &str, version: u32) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT source FROM flow_versions WHERE tenant = $1 AND flow_id = $2 AND version = $3";
        self.bytes(sql, tenant, id, version).await
    }

    async fn bytes(&self, sql: &'static str, tenant: &str, id: &str, version: u32) -> Result<Option<Vec<u8>>> {
        Ok(with_pool!(self.store, read, |pool| {
            sqlx::query_scalar(sql).bind(tenant).bind(id).bind(i64::from(version)).fetch_optional(pool).await
        })?)
    }

    /// The named version, or the published one.
    pub async fn pin(&self, tenant: &str, id: &str, version: Option<u32>) -> Result<Option<Arc<Pin>>> {
        // Boxed only when it runs, to keep the future of a cache hit small.
        let load = async { Box::pin(self.load_pin(tenant, id, version)).await };
        self.pins.get((tenant.to_owned(), id.to_owned(), version), load).await
    }

    async fn load_pin(&self, tenant: &str, id: &str, version: Option<u32>) -> Result<Option<Arc<Pin>>> {
        let sql = "SELECT version, digest, subflows FROM flow_versions WHERE tenant = $1 AND flow_id = $2
                   AND version = COALESCE($3, (SELECT published_version FROM flows WHERE tenant = $1 AND id = $2))";
        let row: Option<(i64, String, String)> = with_pool!(self.store, read, |pool| {
            sqlx::query_as(sql).bind(tenant).bind(id).bind(version.map(i64::from)).fetch_optional(pool).await
        })?;
        let Some((version, digest, subflows)) = row else { return Ok(None) };
        let subflows = serde_json::from_str(&subflows)
            .map_err(|error| StoreError::Corrupt(format!("the subflows of flow {id}: {error}")))?;
        Ok(Some(Arc::new(Pin { version: version as u32, digest, subflows })))
    }
}
