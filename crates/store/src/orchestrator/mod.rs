//! The orchestrator's tables: flows, their versions, and each publication.

mod flows;
mod versions;

use std::sync::Arc;

pub use flows::FlowRow;
pub use versions::{NewVersion, Pin, VersionRow};

use crate::{Store, cache::Cache};

/// A tenant, a flow, and a version or `None` for the published one.
type PinKey = (String, String, Option<u32>);

#[derive(Clone)]
pub struct FlowStore {
    store: Store,
    pins: Arc<Cache<PinKey, Arc<Pin>>>,
}

impl FlowStore {
    pub fn new(store: Store) -> Self {
        Self { pins: Arc::new(Cache::new(&store)), store }
    }
}

#[cfg(test)]
mod tests {
    use countersign_data::Digest;

    use super::*;

    #[tokio::test]
    async fn every_publication_is_kept_and_none_can_be_rewritten() {
        let folder = tempfile::tempdir().unwrap();
        let flows = FlowStore::new(Store::embedded(folder.path()).await.unwrap());
        let new = NewVersion { digest: Digest::default(), subflows: &[], document: b"{}", source: b"{}", by: "author" };
        for _ in 0..2 {
            flows.save("t", "f", &new).await.unwrap();
        }
        for (version, by) in [(1, "a"), (2, "b"), (1, "c")] {
            flows.publish("t", "f", version, by).await.unwrap();
        }
        assert!(flows.publish("t", "f", 3, "d").await.is_err());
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
            let kept: Vec<(i64, String)> = sqlx::query_as(sql).fetch_all(pool).await.unwrap();
            assert_eq!(kept, [(1, "a".into()), (2, "b".into()), (1, "c".into())]);
        });
    }
}
