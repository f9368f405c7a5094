//! What protects tools and the server: breakers, limits, back-pressure and retention.

use futures::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::harness::*;

fn with_config(config: &str) -> Setup {
    Setup { config: config.to_owned(), ..Setup::default() }
}

#[tokio::test]
async fn a_failing_tool_is_passed_over_once_its_breaker_has_opened() {
    let stack = Stack::start_with(with_config("[tools.main]\nurl = 'http://{tools}/main'\nrefused_statuses = [503]\nbreaker = { window = '1h', cooldown = '1h' }")).await;
    let mut flow = chain("pay", &[call("first", "main"), call("second", "backup")]);
    flow["connections"][1]["source"] = json!("start");
    (1..=2).for_each(|node| flow["nodes"][node]["data"]["priority"] = json!(node));
    stack.admin.publish(&flow).await;
    for _ in 0..8 {
        assert_eq!(stack.admin.run("pay", json!({"status": {"main": 503}})).await["status"], "completed");
    }
    assert_eq!((stack.tools.count("main"), stack.tools.count("backup")), (5, 8));
    let tools = stack.admin.list("/v1/tools").await;
    let health = |name: &str| tools.iter().find(|tool| tool["name"] == name).unwrap()["health"].clone();
    assert_eq!([health("main"), health("backup")], ["open", "healthy"]);
}

#[tokio::test]
async fn calls_past_a_tools_limit_wait_before_their_intent_so_a_crash_leaves_them_in_no_doubt() {
    let mut stack =
        Stack::start_with(with_config("[tools.slow]\nurl = 'http://{tools}/slow'\nmax_concurrency = 2")).await;
    stack.admin.publish(&chain("slow", &[call("slow", "slow")])).await;
    let runs = join_all((0..10).map(|n| stack.admin.start("slow", json!({"n": n, "hold": "slow"})))).await;
    stack.tools.received("slow", 2).await;
    stack.kill().await;
    assert_eq!(stack.tools.count("slow"), 2);
    stack.tools.release();
    stack.restart().await;
    let settled = join_all(
        runs.iter().map(|run| async { stack.admin.get(&format!("/v1/runs/{}?wait=60", text(run, "id"))).await.ok() }),
    )
    .await;
    let completed = settled.iter().filter(|run| run["status"] == "completed").count();
    assert_eq!((completed, stack.admin.list("/v1/incidents").await.len(), stack.tools.count("slow")), (8, 2, 10));
}

#[tokio::test]
async fn past_its_capacity_the_server_refuses_starts_and_still_takes_commands() {
    let stack = Stack::start_with(with_config("[executor]\nmax_active_runs = 3")).await;
    stack.admin.publish(&pay()).await;
    let runs = join_all((0..3).map(|_| stack.admin.start("pay", json!({"hold": "charge"})))).await;
    let refused = stack.admin.request(Method::POST, "/v1/flows/pay/runs").send().await.unwrap();
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_eq!(stack.admin.control(&runs[0], "cancel").await.ok()["status"], "cancelled");
    stack.tools.release();
    let start =
        async || Some(stack.admin.post("/v1/flows/pay/runs", json!({})).await).filter(|reply| reply.status != 429);
    eventually("room for a run", start).await.ok();
    assert_eq!(stack.admin.list("/v1/runs").await.len(), 4);
}

#[tokio::test]
async fn retention_deletes_only_runs_that_have_ended_with_nothing_open() {
    let mut stack = Stack::start_with(with_config("[retention]\nended_runs = '1ms'")).await;
    stack.admin.publish(&pay()).await;
    let waiting = stack.admin.run("pay", json!({"amount": 9000})).await;
    let in_doubt = stack.admin.run("pay", json!({"status": {"charge": 500}})).await;
    stack.admin.control(&in_doubt, "cancel").await.ok();
    let ended = stack.admin.run("pay", json!({})).await;
    stack.restart().await;
    let path = format!("/v1/runs/{}", text(&ended, "id"));
    eventually("the run to go", async || (stack.admin.get(&path).await.status == 404).then_some(())).await;
    let kept: Vec<_> = stack.admin.list("/v1/runs").await.into_iter().map(|run| run["id"].clone()).collect();
    assert_eq!(kept, [in_doubt["id"].clone(), waiting["id"].clone()]);
}
