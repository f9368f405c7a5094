//! Policies that read earlier calls.

use futures::future::join_all;
use serde_json::json;

use crate::harness::*;

const POLICY: &str = r#"
allow := true

deny contains "look the order up first" if {
    input.tool.name == "refund"
    not looked_up
}

looked_up if {
    some call in input.history
    call.tool == "lookup"
    call.result.order == input.args.order
}

deny contains "no more than three charges" if {
    input.tool.name == "charge"
    count([call | some call in input.history; call.tool == "charge"]) >= 3
}
"#;

async fn start() -> Stack {
    Stack::start_with(Setup { policy: POLICY, ..Setup::default() }).await
}

#[tokio::test]
async fn a_policy_sees_the_earlier_results_of_its_own_run() {
    let stack = start().await;
    stack.admin.publish(&chain("careful", &[call("look", "lookup"), call("refund", "refund")])).await;
    stack.admin.publish(&chain("hasty", &[call("refund", "refund")])).await;
    assert_eq!(stack.admin.run("careful", json!({"order": 7})).await["status"], "completed");
    assert_eq!(stack.admin.run("hasty", json!({"order": 7})).await["error"]["code"], "denied");
    assert_eq!(stack.tools.count("refund"), 1);
}

#[tokio::test]
async fn an_agent_cannot_shed_its_history_with_a_new_run_or_a_restart() {
    let mut stack = start().await;
    stack.admin.publish(&pay()).await;
    let bot = stack.client("bot");
    for _ in 0..3 {
        assert_eq!(bot.run("pay", json!({})).await["status"], "completed");
    }
    assert_eq!(bot.run("pay", json!({})).await["error"]["code"], "denied");
    stack.restart().await;
    assert_eq!(bot.run("pay", json!({})).await["error"]["code"], "denied");
    assert_eq!(stack.client("agent").run("pay", json!({})).await["status"], "completed", "another key has its own");
}

#[tokio::test]
async fn calls_made_at_once_count_toward_a_limit() {
    let stack = start().await;
    stack.admin.publish(&pay()).await;
    let bot = stack.client("bot");
    join_all((0..12).map(|_| bot.run("pay", json!({})))).await;
    assert_eq!(stack.tools.count("charge"), 3, "across an agent's runs");

    let mut fan = chain("fan", &[]);
    for id in ["a", "b", "c", "d", "e", "f"] {
        fan["nodes"].as_array_mut().unwrap().push(call(id, "charge"));
        fan["connections"].as_array_mut().unwrap().push(json!({"source": "start", "target": id}));
    }
    stack.admin.publish(&fan).await;
    assert_eq!(stack.admin.run("fan", json!({})).await["error"]["code"], "denied");
    assert!(stack.tools.count("charge") <= 3 + 3, "three more at most, within one run");
}
