//! `countersign check` and `countersign init`.

use std::{fs, path::Path};

use crate::harness::*;

const BROKEN: &str = "flow_id: broken
nodes:
  - { id: start, type: RequestNode }
  - { id: pay, type: AgenticAdapter, data: { mcp_capability: chrage, args: {} } }
  - { id: done, type: ResponseNode, data: { value: =nodes.pya } }
connections:
  - { source: start, target: pay }
  - { source: pay, target: done }
";

#[tokio::test]
async fn one_pass_shows_every_problem_of_every_file_with_its_line() {
    let stack = Stack::configure(Setup::default()).await;
    stack.write("flows/broken.yaml", BROKEN);
    stack.write("flows/deep/cut.json", "{\n\"flow_id\": ");
    stack.write("flows/pay.json", pay());
    stack.write("flows/input.json", "{\"amount\": 1}");
    stack.write("policies/slip.rego", "package countersign\n\nneed_approval contains \"x\" if true\n");

    let report = stack.cli(&["check", "missing.yaml", "."]).await.exits(1).stdout;
    for part in [
        "missing.yaml",
        "flows/broken.yaml:4: node \"pay\" calls unknown tool \"chrage\"; did you mean \"charge\"?",
        "flows/broken.yaml:5: ",
        "flows/deep/cut.json:2: ",
        "policies/slip.rego:3: ",
        "5 problems",
    ] {
        assert_says(&report, part);
    }
    stack.cli(&["check", "flows/pay.json", "policies/test.rego"]).await.exits(0);
    stack.cli(&["check", "flows/input.json"]).await.exits(1);
    fs::create_dir(stack.folder().join("empty")).unwrap();
    stack.cli(&["check", "empty"]).await.exits(1);
}

#[tokio::test]
async fn the_example_flows_and_policies_pass_and_the_failover_group_is_shown() {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let report = finish(countersign(&repository, &["check", "flows", "policies"]), "").await.exits(0).stdout;
    assert_says(&report, "failover group: charge, then fallback");
    assert_says(&report, "tools are not checked");
}

#[tokio::test]
async fn what_init_writes_runs_at_once_and_is_never_overwritten() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new");
    finish(countersign(parent.path(), &["init", "new"]), "").await.exits(0);
    let cli = async |args: &[&str], typed| finish(countersign(&folder, args), typed).await;
    cli(&["check", "."], "").await.exits(0);
    let small = cli(&["run", "flows/expense.yaml", "--input", r#"{"amount": 20}"#], "").await.json();
    let large = cli(&["run", "flows/expense.yaml", "--input", r#"{"amount": 250}"#], "y\n").await.json();
    assert_eq!([text(&small, "accepted_by"), text(&large, "accepted_by")], ["rule", "local"]);
    assert!(!folder.join(".countersign").exists());

    fs::remove_file(folder.join("countersign.toml")).unwrap();
    fs::write(folder.join("policies/limits.rego"), "mine").unwrap();
    fs::remove_dir_all(folder.join("flows")).unwrap();
    assert_says(&cli(&["init"], "").await.exits(1).stderr, "limits.rego already exists");
    assert_eq!(fs::read_to_string(folder.join("policies/limits.rego")).unwrap(), "mine");
    assert!(!folder.join("countersign.toml").exists());
}
