//! What only a shared database does: leases, racing starts, and taking in a data folder.

use countersign_data::{Digest, Span, Timestamp};
use countersign_store::{
    Store, StoreError, Tables,
    executor::*,
    move_to_postgres,
    orchestrator::{FlowStore, NewVersion},
};
use futures::future::join_all;
use sqlx::Connection;

use crate::{
    journal::{append, commit, lease},
    new_database,
};

pub fn claim(owner: &str) -> Claim<'_> {
    Claim { owner, lasts: Span::seconds(600), released: ShardSet::default(), leaving: false }
}

async fn runs(url: &str) -> Runs {
    Runs::new(Store::postgres(url, Tables::Executor).await.unwrap())
}

#[tokio::test]
async fn replicas_that_start_together_all_migrate_and_each_service_has_its_own_schema() {
    let url = new_database().await;
    let opened = join_all([Tables::ALL; 4].concat().into_iter().map(|tables| Store::postgres(&url, tables))).await;
    let stores: Vec<_> = opened.into_iter().map(Result::unwrap).collect();
    assert!(Runs::new(stores[2].clone()).run("a").await.is_ok());
    assert!(Runs::new(stores[0].clone()).run("a").await.is_err());
}

#[tokio::test]
async fn a_newcomer_gets_its_share_only_as_the_owner_gives_it_up() {
    let runs = runs(&new_database().await).await;
    let leases = runs.shared().unwrap();
    let first = leases.renew(claim("a")).await.unwrap();
    assert_eq!((first.leases.len(), leases.renew(claim("b")).await.unwrap().leases.len()), (64, 0));
    assert_eq!(leases.renew(claim("a")).await.unwrap(), Holding { share: 32, ..first.clone() });
    let kept = leases.renew(Claim { released: (32..64).collect(), ..claim("a") }).await.unwrap();
    let taken = leases.renew(claim("b")).await.unwrap();
    assert_eq!((&kept.leases[..], taken.leases.len(), taken.leases[0].shard), (&first.leases[..32], 32, 32));
    let batch = [append("old", first.leases[32], 1), append("new", taken.leases[0], 1)];
    assert_eq!(commit(&runs, &batch).await, [Appended::Fenced, Appended::Done]);

    leases.renew(Claim { leaving: true, ..claim("a") }).await.unwrap();
    assert_eq!(leases.renew(claim("b")).await.unwrap(), Holding { share: 64, ..taken });
    leases.leave("a").await.unwrap();
    assert_eq!(leases.renew(claim("b")).await.unwrap().leases.len(), 64);
}

#[tokio::test]
async fn a_lapsed_lease_is_taken_but_not_by_one_who_has_just_been_away_too() {
    let leases = runs(&new_database().await).await.shared().unwrap();
    let b = Claim { lasts: Span(1000), ..claim("b") };
    leases.renew(claim("a")).await.unwrap();
    leases.renew(b).await.unwrap();
    leases.renew(Claim { lasts: Span(0), ..claim("a") }).await.unwrap();
    tokio::time::sleep(Span(600).duration()).await;
    assert!(leases.renew(b).await.unwrap().leases.is_empty());
    let taken = async {
        while leases.renew(b).await.unwrap().leases.len() < 64 {
            tokio::time::sleep(Span(20).duration()).await;
        }
    };
    tokio::time::timeout(Span::seconds(120).duration(), taken).await.expect("the lapsed lease is never taken");
    assert!(leases.renew(claim("a")).await.unwrap().leases.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_race_for_keys_give_each_to_one_run_and_leave_no_gap_in_a_shard() {
    let url = new_database().await;
    let runs = runs(&url).await;
    let lease = lease(&runs, 0).await;
    let batch = |writer: usize| -> Vec<Append> {
        let start = |n: usize| {
            let key =
                Some(StartKey { key: (n * [1, 7, 11, 13][writer] % 50).to_string(), input_digest: String::new() });
            Append { key, ..append(&format!("{writer}-{n}"), Lease { shard: writer % 2, ..lease }, 1) }
        };
        (0..50).map(start).collect()
    };
    let results = join_all((0..4).map(async |writer| commit(&runs, &batch(writer)).await)).await.concat();
    assert_eq!(results.iter().filter(|result| **result == Appended::Done).count(), 50);
    let gaps = "SELECT count(*) FROM countersign_executor.shards s
                WHERE next_position <> (SELECT count(DISTINCT position) FROM countersign_executor.journal WHERE shard = s.shard)";
    let mut connection = sqlx::PgConnection::connect(&url).await.unwrap();
    assert_eq!(sqlx::query_scalar::<_, i64>(gaps).fetch_one(&mut connection).await.unwrap(), 0);
}

#[tokio::test]
async fn a_folder_moves_whole_and_once_and_only_into_an_empty_database() {
    let (folder, url, used) = (tempfile::tempdir().unwrap(), new_database().await, new_database().await);
    let store = Store::embedded(folder.path()).await.unwrap();
    let (local, message) =
        (Runs::new(store.clone()), |id: &str| Message { id: id.into(), run_id: "a".into(), command: vec![] });
    let stored = append("a", lease(&local, 5).await, 3);
    commit(&local, std::slice::from_ref(&stored)).await;
    local.post(&message("z"), 5, Timestamp(0)).await.unwrap();
    let document = "{\"é\": \"\\\\ \\u0000\"}".as_bytes();
    let version =
        NewVersion { digest: Digest::default(), subflows: &[], document, source: document, by: "a \"b\" \\ é" };
    FlowStore::new(store.clone()).save("t", "f", &version).await.unwrap();
    assert!(matches!(move_to_postgres(folder.path(), &url).await, Err(StoreError::InUse(_))));
    store.close().await;
    drop((store, local));

    runs(&used).await.post(&message("other"), 0, Timestamp(0)).await.unwrap();
    assert!(
        move_to_postgres(folder.path(), &used).await.unwrap_err().to_string().contains("already has rows in inbox")
    );
    assert!(move_to_postgres(folder.path(), &url).await.unwrap().contains(&("flow_versions".into(), 1)));

    let moved = runs(&url).await;
    assert_eq!(
        (moved.read("a", 0, 9).await.unwrap().pop(), moved.run("a").await.unwrap()),
        (stored.segment, stored.row)
    );
    moved.post(&message("y"), 5, Timestamp(0)).await.unwrap();
    assert_eq!(moved.messages("a").await.unwrap(), [message("z"), message("y")]);
    assert_eq!(commit(&moved, &[append("a", lease(&moved, 5).await, 4)]).await, [Appended::Done]);
    assert!(move_to_postgres(folder.path(), &url).await.unwrap().is_empty());
    assert!(matches!(Store::embedded(folder.path()).await, Err(StoreError::Moved(..))));
    assert!(matches!(move_to_postgres(folder.path(), &new_database().await).await, Err(StoreError::Moved(..))));
}
