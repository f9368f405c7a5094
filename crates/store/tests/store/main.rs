//! One suite for every store.

mod journal;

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
