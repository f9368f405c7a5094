//! Who may do what, and where secrets may not go.

use reqwest::Method;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn nothing_is_open_without_a_key() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    for token in ["", "a-guess"] {
        let nobody = stack.client_with(token);
        for path in ["/v1/flows", "/v1/runs", "/v1/approvals", "/v1/incidents", "/v1/keys", "/v1/tools"] {
            nobody.get(path).await.refused(401);
        }
        nobody.post("/v1/flows/pay/runs", json!({})).await.refused(401);
        nobody.get("/healthz").await.ok();
    }
}

#[tokio::test]
async fn only_a_person_with_the_role_approves_publishes_resolves_or_makes_keys() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let held = stack.admin.run("pay", json!({"amount": 9000})).await;
    let unknown = stack.admin.run("pay", json!({"status": {"charge": 500}})).await;
    let (approval, incident) = (stack.admin.approval(&held).await, stack.admin.incident(&unknown).await);

    for (subject, code) in [("agent", "people_only"), ("service", "people_only"), ("author", "missing_role")] {
        let client = stack.client(subject);
        let replies = [
            client.decide(&approval, "approve").await,
            client.resolve(&incident, json!({"resolution": "retry"})).await,
            client.post("/v1/flows/pay/publish", json!({"version": 1})).await,
            client.post("/v1/keys", json!({"subject": "me", "kind": "human", "roles": ["admin"]})).await,
        ];
        for reply in replies {
            assert_eq!(reply.refused(403)["code"], code);
        }
    }
    stack.client("runner").save(&pay()).await.refused(403);
    stack.client("approver").post("/v1/flows/pay/runs", json!({})).await.refused(403);
    assert_eq!(stack.admin.open("approvals", &held).await, [approval]);
    assert_eq!(stack.tools.count("charge"), 1);
}

#[tokio::test]
async fn with_no_rule_an_agent_may_read_but_needs_a_person_to_change_anything() {
    let stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("look", "lookup"), call("pay", "charge")])).await;
    let run = stack.client("bot").run("pay", json!({"amount": 1})).await;
    assert_eq!(stack.admin.approval(&run).await["tool"], "charge");
    assert_eq!((stack.tools.count("lookup"), stack.tools.count("charge")), (1, 0));
    assert_eq!(stack.client("runner").run("pay", json!({"amount": 1})).await["status"], "completed");
}

#[tokio::test]
async fn a_runner_sees_the_progress_and_output_of_its_own_runs_and_no_more() {
    let stack = Stack::start().await;
    let mut inner = call("pay", "charge");
    inner["data"]["args"] = json!({"amount": 9000, "note": "inner-data"});
    stack.admin.publish(&chain("pay", &[inner, respond(json!("outer-data"))])).await;
    let (runner, rival) = (stack.client("runner"), stack.client("rival"));
    let run = runner.run("pay", json!({})).await;
    let path = format!("/v1/runs/{}", text(&run, "id"));

    rival.get(&path).await.refused(404);
    rival.get(&format!("{path}/events")).await.refused(404);
    rival.control(&run, "cancel").await.refused(404);
    assert!(rival.list("/v1/runs").await.is_empty());
    runner.get("/v1/approvals").await.refused(403);
    runner.get(&format!("{path}/evidence")).await.refused(403);

    stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();
    assert_eq!(runner.ends(&run, "completed").await["output"], "outer-data");
    let progress = json!(runner.events(&run).await).to_string();
    assert!(progress.contains("step_completed") && !progress.contains("inner-data"), "{progress}");
    assert_says(&json!(stack.admin.events(&run).await).to_string(), "inner-data");
}

#[tokio::test]
async fn another_tenant_finds_nothing() {
    let stack = Stack::start().await;
    stack.admin.publish(&pay()).await;
    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    let incident = stack.admin.incident(&stack.admin.run("pay", json!({"status": {"charge": 500}})).await).await;
    let stranger = stack.client("stranger");

    for list in ["flows", "runs", "approvals", "incidents", "tools"] {
        assert!(stranger.list(&format!("/v1/{list}")).await.is_empty(), "{list}");
    }
    for part in ["", "/events", "/evidence"] {
        stranger.get(&format!("/v1/runs/{}{part}", text(&run, "id"))).await.refused(404);
    }
    stranger.control(&run, "cancel").await.refused(404);
    stranger.decide(&stack.admin.approval(&run).await, "approve").await.refused(404);
    stranger.resolve(&incident, json!({"resolution": "retry"})).await.refused(404);
    stranger.post("/v1/flows/pay/runs", json!({})).await.refused(404);
    assert_eq!(stranger.save(&pay()).await.ok()["problems"][0]["code"], "unknown_tool");

    stranger.publish(&chain("pay", &[respond(json!("theirs"))])).await;
    assert_eq!(stranger.run("pay", json!({})).await["output"], "theirs");
    assert_eq!(stack.admin.run("pay", json!({"amount": 1})).await["output"], json!({"amount": 1}));
}

#[tokio::test]
async fn secrets_reach_no_store_log_error_or_evidence() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("open", &[call("open", "vault")])).await;
    let key =
        stack.admin.post("/v1/keys", json!({"subject": "made", "kind": "service", "roles": ["runner"]})).await.ok();
    let made = stack.client_with(text(&key, "token"));

    let mut shown = vec![stack.admin.get("/v1/tools").await.ok(), stack.admin.get("/v1/keys").await.ok()];
    for status in [200, 401, 500] {
        let run = made.run("open", json!({"marker": "in-the-store", "status": {"vault": status}})).await;
        shown.push(stack.admin.get(&format!("/v1/runs/{}/evidence", text(&run, "id"))).await.ok());
        shown.push(run);
    }
    shown.push(stack.admin.get("/v1/incidents").await.ok());
    shown.push(Reply::to(stack.client_with("mistyped-secret").request(Method::GET, "/v1/runs")).await.refused(401));
    assert_eq!(stack.tools.calls("vault")[0].authorization, format!("Bearer {TOOL_SECRET}"));

    stack.kill().await;
    assert_says(&stack.stored(), "in-the-store");
    for (place, content) in
        [("a reply", json!(shown).to_string()), ("the log", stack.logs()), ("the store", stack.stored())]
    {
        for secret in [TOOL_SECRET, &token("admin"), text(&key, "token"), "mistyped-secret"] {
            assert!(!content.contains(secret), "{secret} is in {place}");
        }
    }
}

#[tokio::test]
async fn an_agent_key_with_a_persons_subject_does_not_reach_that_persons_runs() {
    let stack = Stack::start().await;
    let wait = json!({"id": "wait", "type": "WaitNode", "data": {"signal": "go"}});
    stack.admin.publish(&chain("wait", &[wait])).await;
    let key =
        stack.admin.post("/v1/keys", json!({"subject": "admin", "kind": "agent", "roles": ["runner"]})).await.ok();
    let agent = stack.client_with(text(&key, "token"));
    let (theirs, own) = (stack.admin.start("wait", json!({})).await, agent.start("wait", json!({})).await);
    let path = |run: &serde_json::Value, rest: &str| format!("/v1/runs/{}{rest}", text(run, "id"));
    agent.get(&path(&theirs, "")).await.refused(404);
    agent.control(&theirs, "cancel").await.refused(404);
    agent.post(&path(&theirs, "/signals/go"), json!(1)).await.refused(404);
    agent.post(&path(&own, "/signals/go"), json!(1)).await.ok();
    assert_eq!(agent.list("/v1/runs").await.len(), 1);
}

#[tokio::test]
async fn nobody_can_run_a_draft() {
    let stack = Stack::start().await;
    stack.admin.save(&pay()).await.ok();
    stack.admin.post("/v1/flows/pay/runs", json!({})).await.refused(409);
    stack.admin.post("/v1/flows/pay/runs?version=1", json!({})).await.refused(400);
    assert_eq!(stack.tools.count("charge"), 0);
}
