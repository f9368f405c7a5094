//! `countersign backup` and `countersign restore`.

use std::fs;

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_backup_taken_in_use_comes_back_whole_with_its_unfinished_runs_paused() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("tell", "notify"), call("pay", "charge")])).await;
    let ended = stack.admin.run("pay", json!({"amount": 1})).await;
    let waiting = stack.admin.run("pay", json!({"amount": 9000})).await;
    let moving = stack.client("runner").start("pay", json!({"amount": 2, "hold": "notify"})).await;
    stack.tools.received("notify", 3).await;
    let key = stack.admin.get("/v1/evidence/key").await.ok();
    stack.cli(&["backup", "saved"]).await.exits(0);
    assert_says(&stack.cli(&["backup", "saved"]).await.exits(1).stderr, "nothing is overwritten");

    // What the backup cannot know: this run goes on to charge.
    stack.tools.release();
    stack.admin.ends(&moving, "completed").await;
    stack.kill().await;
    assert_says(&stack.cli(&["restore", "saved"]).await.exits(1).stderr, "nothing is overwritten");
    fs::remove_dir_all(stack.folder().join(".countersign")).unwrap();
    stack.cli(&["restore", "saved"]).await.exits(0);
    stack.restart().await;

    for run in [&waiting, &moving] {
        eventually("the pause", async || (stack.admin.reread(run).await["status"] == "paused").then_some(())).await;
    }
    assert_eq!((stack.admin.reread(&ended).await, stack.admin.get("/v1/evidence/key").await.ok()), (ended, key));
    stack.client("runner").control(&moving, "resume").await.refused(409);
    stack.admin.decide(&stack.admin.approval(&waiting).await, "approve").await.ok();
    assert_eq!((stack.tools.count("notify"), stack.tools.count("charge")), (3, 2));
    stack.admin.control(&waiting, "resume").await.ok();
    stack.admin.ends(&waiting, "completed").await;
}

#[tokio::test]
async fn a_folder_that_holds_no_database_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let refused = finish(countersign(folder.path(), &["restore", "nowhere"]), "").await.exits(1);
    assert_says(&refused.stderr, "nowhere holds no Countersign database");
    assert!(!folder.path().join(".countersign").exists());
}
