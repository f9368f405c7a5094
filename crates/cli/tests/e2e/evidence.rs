//! An outsider can verify what happened, offline, with a public key.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn a_bundle_verifies_offline_and_any_change_to_it_is_found() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let run = stack.admin.run("pay", json!({"amount": 9000, "note": "\u{202e}\u{7f}"})).await;
    stack.write("key.pem", stack.cli(&["evidence", "key"]).await.exits(0).stdout);
    stack.restart().await;
    stack.client("approver").decide(&stack.admin.approval(&run).await, "approve").await.ok();
    stack.admin.ends(&run, "completed").await;
    let bundle = stack.cli(&["evidence", "export", text(&run, "id")]).await.exits(0).stdout;
    stack.kill().await;

    let verify = async |bundle: &str| {
        stack.write("bundle.jsonl", bundle);
        stack.cli(&["evidence", "verify", "bundle.jsonl", "--key", "key.pem"]).await
    };
    assert_says(&verify(&bundle).await.exits(0).stdout, text(&run, "id"));
    for fact in ["\"approver\"", "9000", "a large charge"] {
        assert_says(&bundle, fact);
    }

    let lines: Vec<_> = bundle.split_inclusive('\n').collect();
    let amount = lines.iter().position(|line| line.contains("9000")).unwrap() + 1;
    let changes = [
        (bundle.replace("9000", "900"), amount),
        ([&lines[..2], &lines[3..]].concat().concat(), 3),
        ([&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat().concat(), 3),
        (lines[..lines.len() - 1].concat(), lines.len()),
    ];
    for (changed, line) in changes {
        assert_says(&verify(&changed).await.exits(1).stderr, &format!("bundle.jsonl:{line}: "));
    }

    stack.write("key.pem", Stack::start().await.cli(&["evidence", "key"]).await.exits(0).stdout);
    verify(&bundle).await.exits(1);
}
