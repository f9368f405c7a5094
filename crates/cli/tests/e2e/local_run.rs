//! `countersign run`: one flow, no server.

use serde_json::{Value, json};

use crate::harness::*;

async fn run(stack: &Stack, flow: Value, input: Value, typed: &str) -> Finished {
    stack.write("flow.json", flow);
    stack.write("input.json", input);
    finish(stack.command(&["run", "flow.json", "--input", "input.json"]), typed).await
}

fn subflow(id: &str, child: &str) -> Value {
    chain(id, &[json!({"id": "inner", "type": "SubflowNode", "data": {"flow": child}})])
}

#[tokio::test]
async fn the_output_goes_to_stdout_and_a_failure_is_not_exit_zero() {
    let stack = Stack::configure(Setup::default()).await;
    let paid = run(&stack, pay(), json!({"account": u64::MAX}), "").await;
    assert_says(&paid.stderr, "charge");
    assert_eq!(paid.json(), json!({"account": u64::MAX}));

    let denied = run(&stack, pay(), json!({"amount": 200_000}), "y\n").await.exits(1);
    assert_says(&denied.stderr, "far too large a charge");
    assert_eq!(denied.stdout, "");
    let broken = run(&stack, chain("pay", &[call("pay", "chrage")]), json!({}), "").await.exits(1);
    assert_says(&broken.stderr, "flow.json:1: ");
    assert_eq!(stack.tools.count("charge"), 1);
}

#[tokio::test]
async fn only_a_clear_yes_approves() {
    let stack = Stack::configure(Setup::default()).await;
    let held = async |typed| run(&stack, pay(), json!({"amount": 9000}), typed).await;
    for typed in ["", "\n\nmaybe\nyes but no\n"] {
        let waiting = held(typed).await.exits(3);
        assert_says(&waiting.stderr, "{\"amount\":9000}");
        assert_says(&waiting.stderr, "still waiting");
    }
    assert_says(&held("n too dear\n").await.exits(1).stderr, "too dear");
    assert_eq!(stack.tools.count("charge"), 0);

    assert_eq!(held("edit {\"amount\": 8000}\r\nY\r\n").await.json(), json!({"amount": 8000}));
    assert_eq!(stack.tools.count("charge"), 1);
}

#[tokio::test]
async fn questions_batches_and_incidents_are_answered_at_the_terminal() {
    let stack = Stack::configure(Setup::default()).await;
    let ask = json!({"id": "ask", "type": "ApprovalNode", "data": {"subject": "size", "choices": ["small", "large"]}});
    assert_eq!(run(&stack, chain("ask", &[ask]), json!({}), "huge\nlarge\n").await.json()["answer"], "large");

    let unknown = run(&stack, pay(), json!({"status": {"charge": 500}}), "y\nsucceeded {\"receipt\": 7}\n").await;
    assert_eq!(unknown.json(), json!({"receipt": 7}));
    assert_eq!(stack.tools.count("charge"), 1);

    run(&stack, batch(), json!({"amounts": [6000, 7000, 8000]}), "strike each[1]/pay\n").await.exits(0);
    let mut charged: Vec<_> = stack.tools.args("charge")[1..].iter().map(|args| args["amount"].as_u64()).collect();
    charged.sort();
    assert_eq!(charged, [Some(6000), Some(8000)]);
}

#[tokio::test]
async fn subflows_are_found_in_the_files_beside_the_flow() {
    let stack = Stack::configure(Setup::default()).await;
    stack.write("any-name.yaml", subflow("middle", "pay"));
    assert_says(&run(&stack, subflow("top", "middle"), json!({}), "").await.exits(1).stderr, "\"pay\"");
    stack.write("pay.json", subflow("pay", "middle"));
    assert_says(&run(&stack, subflow("top", "middle"), json!({}), "").await.exits(1).stderr, "middle, pay, middle");
    stack.write("pay.json", pay());
    assert_eq!(run(&stack, subflow("top", "middle"), json!({"amount": 9000}), "y\n").await.json()["amount"], 9000);
}

#[tokio::test]
async fn a_run_in_a_data_folder_changes_nothing_published_and_can_be_finished_by_a_server() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[respond(json!("published"))])).await;
    stack.kill().await;
    stack.write("pay.json", pay());
    stack.write("top.json", subflow("top", "pay"));
    let run = async |file| stack.cli(&["run", file, "--data", ".countersign", "--input", r#"{"amount": 9000}"#]).await;
    run("pay.json").await.exits(3);
    assert_says(&run("top.json").await.exits(1).stderr, "differs");

    stack.restart().await;
    let left = stack.admin.list("/v1/runs").await.remove(0);
    stack.admin.decide(&stack.admin.approval(&left).await, "approve").await.ok();
    assert_eq!(stack.admin.ends(&left, "completed").await["output"], json!({"amount": 9000}));
    assert_eq!(stack.admin.run("pay", json!({})).await["output"], "published");
}
