//! The journal in the order of its commits, on both databases.

use countersign_store::{Store, Tables, executor::*};

use crate::journal::{append, commit, lease};

#[tokio::test]
async fn the_feed_pages_through_a_shard_in_order_past_deleted_runs_and_never_goes_back() {
    let folder = tempfile::tempdir().unwrap();
    let postgres = Store::postgres(&crate::new_database().await, Tables::Executor).await.unwrap();
    for runs in [postgres, Store::embedded(folder.path()).await.unwrap()].map(Runs::new) {
        let lease = lease(&runs, 7).await;
        let mut ids: Vec<_> = (0..600).rev().map(|number| format!("run-{number}")).collect();
        commit(&runs, &ids.iter().map(|id| append(id, lease, 1)).collect::<Vec<_>>()).await;
        let deleted = [ids.remove(599), ids.remove(3)];
        commit(&runs, &deleted.map(|run_id| Append { run_id, lease, delete: true, ..Append::default() })).await;

        let feed = runs.feed().await.unwrap().unwrap();
        assert_eq!(feed.behind("one", false).await.unwrap(), [(7, 0..600)]);
        assert_eq!(feed.behind("another", true).await.unwrap(), []);
        let (first, next) = feed.read(7, 0..600).await.unwrap();
        let (second, end) = feed.read(7, next..600).await.unwrap();
        assert_eq!((&*first[0].tenant, &*first[0].flow_id, &*first[0].headers), ("t", "f", &b"run-599 1\n"[..]));
        assert!(!second.is_empty() && end == 600);
        assert_eq!(first.into_iter().chain(second).map(|row| row.run_id).collect::<Vec<_>>(), ids);

        feed.advance(&[(7, next), (8, 0)].into()).await.unwrap();
        feed.advance(&[(7, 1)].into()).await.unwrap();
        assert_eq!(feed.behind("one", false).await.unwrap(), [(7, next..600)]);
    }
}
