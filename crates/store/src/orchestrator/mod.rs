//! The orchestrator's tables: flows, their versions, each publication, and where schedules stand.

mod flows;
mod publications;
mod schedules;
mod versions;

use std::sync::Arc;

pub use flows::FlowRow;
pub use publications::{EndpointTaken, NewSchedule, Publication};
pub use schedules::Due;
pub use versions::{NewVersion, Pin, VersionRow};

use crate::{Store, cache::Cache};

/// A tenant, a flow, and a version or `None` for the published one.
type PinKey = (String, String, Option<u32>);

#[derive(Clone)]
pub struct FlowStore {
    store: Store,
    pins: Arc<Cache<PinKey, Arc<Pin>>>,
    /// Flows by tenant and endpoint.
    endpoints: Arc<Cache<(String, String), String>>,
}

impl FlowStore {
    pub fn new(store: Store) -> Self {
        Self { pins: Arc::new(Cache::new(&store)), endpoints: Arc::new(Cache::new(&store)), store }
    }
}

#[cfg(test)]
mod tests {
    use countersign_data::Digest;
    use countersign_host::{Caller, Kind, now};

    use super::*;

    #[tokio::test]
    async fn every_publication_is_kept_and_none_can_be_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let flows = FlowStore::new(Store::embedded(folder.path()).await.unwrap());
        let new = NewVersion { digest: Digest::default(), subflows: &[], document: b"{}", source: b"{}", by: "author" };
        for _ in 0..2 {
            flows.save("t", "f", &new).await.unwrap();
        }
        let publish = |version, sub: &str| {
            let (tenant, sub, azp) = ("t".into(), sub.into(), sub.into());
            let by = Caller { tenant, sub, azp, kind: Kind::Human, roles: vec![], scopes: vec![] };
            flows.publish(Publication { by, at: now(), flow_id: "f".into(), version, endpoint: None, schedule: None })
        };
        let changes = [(Some(1), "a"), (Some(2), "b"), (None, "b"), (Some(1), "c")];
        for (version, by) in changes {
            publish(version, by).await.unwrap().unwrap();
        }
        assert!(publish(Some(3), "d").await.is_err());
        assert_eq!(flows.flow("t", "f").await.unwrap().unwrap().published_version, Some(1));

        with_pool!(flows.store, write, |pool| {
            for sql in [
                "DELETE FROM flow_publications",
                "UPDATE flow_publications SET published_by = 'x'",
                "UPDATE flow_versions SET digest = 'x'",
            ] {
                assert!(sqlx::query(sql).execute(pool).await.is_err(), "{sql}");
            }
            let sql = "SELECT version, published_by FROM flow_publications ORDER BY number";
            let kept: Vec<(Option<i64>, String)> = sqlx::query_as(sql).fetch_all(pool).await.unwrap();
            assert_eq!(kept, changes.map(|(version, by)| (version.map(i64::from), by.to_owned())));
        });
    }
}
