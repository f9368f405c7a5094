//! One suite for every store.

mod feed;
mod journal;
mod postgres;

use countersign_store::{Store, StoreError};

#[tokio::test]
async fn a_second_opening_of_a_data_folder_is_refused_until_the_first_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let first = Store::embedded(folder.path()).await.unwrap();
    assert!(matches!(Store::embedded(folder.path()).await, Err(StoreError::InUse(_))));
    first.close().await;
    drop(first);
    assert!(Store::embedded(folder.path()).await.is_ok());
}

/// The URL of an empty database on the test server.
async fn new_database() -> String {
    use sqlx::Connection;
    let server = std::env::var("TEST_POSTGRES_URL").expect("no Postgres is named; run the tests with .ci/test");
    let name = format!("store_{:x}", rand::random::<u64>());
    let mut admin = sqlx::PgConnection::connect(&server).await.unwrap();
    sqlx::query(sqlx::AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut admin).await.unwrap();
    format!("{}/{name}", server.rsplit_once('/').unwrap().0)
}
