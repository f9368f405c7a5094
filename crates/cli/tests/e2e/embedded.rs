//! `countersign up`: one process on one data folder.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tokio::net::TcpListener;

use crate::harness::*;

#[tokio::test]
async fn a_second_process_on_one_data_folder_is_refused() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    stack.write("pay.json", pay());
    for command in [&["up", "--listen", "127.0.0.1:0"][..], &["run", "pay.json", "--data", ".countersign"]] {
        assert_says(&stack.cli(command).await.exits(1).stderr, "another countersign process");
    }
    assert_eq!(stack.admin.run("pay", json!({})).await["status"], "completed");
}

#[tokio::test]
async fn the_first_key_is_shown_once_and_is_not_lost_to_a_busy_port() {
    let folder = tempfile::tempdir().unwrap();
    let command = |args: &[&str]| countersign(folder.path(), args);
    finish(command(&["init"]), "").await.exits(0);
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let refused = finish(command(&["up", "--listen", &taken.local_addr().unwrap().to_string()]), "").await.exits(1);
    assert_says(&refused.stderr, "--listen");

    let mut first = Process::spawn(command(&["up", "--listen", "127.0.0.1:0"]));
    let token = first.says("COUNTERSIGN_TOKEN=").await;
    first.signal("INT").await;
    assert!(first.ended().await.success());

    let mut second = Process::spawn(command(&["up", "--listen", "127.0.0.1:0"]));
    let url = second.says("listening on ").await;
    let mut publish = command(&["flows", "save", "flows/expense.yaml", "--publish"]);
    publish.env("COUNTERSIGN_URL", &url).env("COUNTERSIGN_TOKEN", &token);
    finish(publish, "").await.exits(0);
    assert_eq!(Client::new(&url, &token).run("expense", json!({"amount": 20})).await["status"], "completed");

    assert!(!second.output().contains("COUNTERSIGN_TOKEN="), "{}", second.output());
    for file in fs::read_dir(folder.path().join(".countersign")).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(&token));
    }
}

#[tokio::test]
async fn a_broken_policy_or_config_stops_the_start_and_says_where() {
    let stack = Stack::configure(Setup { policy: "\nneed_approval contains \"x\" if true", ..Setup::default() }).await;
    let up = async || stack.cli(&["up", "--listen", "127.0.0.1:0"]).await.exits(1).stderr;
    assert_says(&up().await, "test.rego:3: ");
    stack.write("countersign.toml", "[polices]\ndir = 'policies'\n");
    assert_says(&up().await, "did you mean \"policies\"");
}

#[tokio::test]
async fn ctrl_c_lets_a_call_to_a_local_mcp_server_finish() {
    let repository = Repository::new();
    let hook = repository.path().join(".git/hooks/pre-commit");
    fs::write(&hook, "#!/bin/sh\n: >held\nwhile [ -e held ]; do sleep 0.05; done\n").unwrap();
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    let mut stack = Stack::configure(Setup { config: repository.server(), ..Setup::default() }).await;
    let mut up = stack.command(&["up", "--listen", "127.0.0.1:0"]);
    up.process_group(0);
    let mut up = Process::spawn(up);
    let admin = Client::new(&up.says("listening on ").await, &token("admin"));
    admin.publish(&chain("commit", &[call("commit", "git__git_commit")])).await;
    let run = admin.start("commit", repository.commit("second")).await;

    let held = repository.path().join("held");
    eventually("the commit to begin", async || held.exists().then_some(())).await;
    up.ctrl_c().await;
    up.says("Stopping").await;
    fs::remove_file(held).unwrap();
    assert!(up.ended().await.success());
    assert_eq!(repository.git("log --format=%s"), "second\nfirst\n");
    stack.restart().await;
    stack.admin.ends(&run, "completed").await;
}
