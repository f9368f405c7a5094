//! Runs, approvals, incidents, tools and evidence, as they pass to and from the services.

use countersign_proto::*;
use futures::stream;
use serde_json::json;
use tonic::Status;

use crate::stage::{Stage, json, problem, run, text};

#[tokio::test]
async fn input_and_output_pass_through_untouched() {
    let stage = Stage::new().await;
    let data = r#"{"z":18446744073709551615,"a":0.1}"#;
    let ended = run("completed").map(|run| Run { output_json: data.into(), started_at_ms: 1500, ..run });
    let mut starts = stage.answer::<StartRunRequest, _>("StartRun", Ok(StartRunResponse { run: ended }));
    let start = stage.call("POST /v1/flows/pay/runs?wait=0.5").header("idempotency-key", "k").body(data);
    let reply = text(start, 200).await;
    assert!(reply.contains(&format!(r#""output":{data},"error":null"#)), "{reply}");
    assert!(reply.contains(r#""started_at":"1970-01-01T00:00:01.500Z""#), "{reply}");
    let start = starts.try_recv().unwrap();
    assert_eq!((&*start.flow_id, &start.input_json[..], &*start.idempotency_key), ("pay", data.as_bytes(), "k"));
    assert_eq!((start.wait_ms, &*start.caller.unwrap().sub), (500, "admin"));
}

#[tokio::test]
async fn a_run_that_goes_on_is_accepted_with_its_address() {
    let stage = Stage::new().await;
    let mut starts = stage.answer::<StartRunRequest, _>("StartRun", Ok(StartRunResponse { run: run("running") }));
    let reply = stage.call("POST /v1/flows/pay/runs").send().await.unwrap();
    assert_eq!((reply.status().as_u16(), reply.headers()["location"].to_str().unwrap()), (202, "/v1/runs/r1"));
    assert_eq!(starts.try_recv().unwrap().input_json, "{}");

    // The executor is down for the rest of the wait, but the run has started.
    assert_eq!(json(stage.call("POST /v1/flows/pay/runs?wait=60"), 202).await["id"], "r1");

    let mut reads = stage.set_run("failed");
    assert_eq!(json(stage.call("POST /v1/flows/pay/runs?wait=1e9"), 200).await["status"], "failed");
    let (_, start) = (starts.try_recv(), starts.try_recv().unwrap());
    assert_eq!(start.wait_ms + reads.try_recv().unwrap().wait_ms, 300_000);
}

#[tokio::test]
async fn a_shutdown_ends_waits_with_the_run_as_it_stands() {
    let stage = Stage::new().await;
    stage.answer::<StartRunRequest, _>("StartRun", Ok(StartRunResponse { run: run("running") }));
    let mut reads = stage.stream("GetRun", |request: &GetRunRequest| {
        let waits = request.wait_ms > 0;
        Ok(stream::once(async move {
            if waits { std::future::pending().await } else { Ok(GetRunResponse { run: run("running") }) }
        }))
    });
    let start = tokio::spawn(json(stage.call("POST /v1/flows/pay/runs?wait=300"), 202));
    let read = tokio::spawn(json(stage.call("GET /v1/runs/r1?wait=300"), 200));
    for _ in 0..2 {
        reads.recv().await.unwrap();
    }
    stage.shutdown.cancel();
    for reply in [start, read] {
        assert_eq!(reply.await.unwrap()["id"], "r1");
    }
    stage.served.await.unwrap().unwrap();
}

#[tokio::test]
async fn each_control_and_filter_reaches_the_executor() {
    let stage = Stage::new().await;
    let mut controls =
        stage.answer::<ControlRunRequest, _>("ControlRun", Ok(ControlRunResponse { run: run("paused") }));
    for action in ["cancel", "pause", "resume", "retry", "rollback"] {
        json(stage.call(&format!("POST /v1/runs/r1/{action}")), 200).await;
        assert_eq!(
            controls.try_recv().unwrap().action().as_str_name(),
            format!("RUN_ACTION_{}", action.to_uppercase())
        );
    }

    let mut signals = stage.answer::<SignalRunRequest, _>("SignalRun", Ok(SignalRunResponse { run: run("running") }));
    json(stage.call("POST /v1/runs/r1/signals/paid%20up").header("idempotency-key", "k").body("null"), 200).await;
    let signal = signals.try_recv().unwrap();
    assert_eq!((&*signal.name, &signal.data_json[..], &*signal.idempotency_key), ("paid up", &b"null"[..], "k"));

    let mut lists = stage.answer::<ListRunsRequest, _>("ListRuns", Ok(ListRunsResponse::default()));
    let query =
        "flow=f&status=failed&started_by=s&since=1970-01-01T00:00:01Z&until=1970-01-01T00:00:02Z&cursor=c&limit=5";
    assert_eq!(json(stage.call(&format!("GET /v1/runs?{query}")), 200).await, json!({"items": [], "next": null}));
    let list = lists.try_recv().unwrap();
    assert_eq!([list.flow_id, list.status, list.started_by, list.cursor], ["f", "failed", "s", "c"]);
    assert_eq!((list.since_at_ms, list.until_at_ms, list.limit), (1000, 2000, 5));
}

#[tokio::test]
async fn a_null_answer_or_result_is_not_an_absent_one() {
    let stage = Stage::new().await;
    let decided = DecideApprovalResponse { run_id: "r1".into(), approved: true, by: "admin".into() };
    let mut decisions = stage.answer::<DecideApprovalRequest, _>("DecideApproval", Ok(decided));
    let mut resolutions =
        stage.answer::<ResolveIncidentRequest, _>("ResolveIncident", Ok(ResolveIncidentResponse::default()));
    for value in ["", "null", "[9007199254740993]"] {
        let field = |name| if value.is_empty() { String::new() } else { format!(r#", "{name}": {value}"#) };
        let body = format!(r#"{{"decision": "approve", "digest": "d"{}}}"#, field("answer"));
        let reply = json(stage.call("POST /v1/approvals/a1").body(body), 200).await;
        assert_eq!(reply, json!({"id": "a1", "run_id": "r1", "decision": "approve", "by": "admin"}));
        let decision = decisions.try_recv().unwrap();
        assert_eq!(
            (decision.approve, &decision.answer_json[..], decision.args_json.len()),
            (true, value.as_bytes(), 0)
        );

        let body = format!(r#"{{"resolution": "succeeded"{}}}"#, field("result"));
        json(stage.call("POST /v1/incidents/i1").body(body), 200).await;
        let resolution = resolutions.try_recv().unwrap();
        assert_eq!((resolution.resolution(), &resolution.result_json[..]), (Resolution::Succeeded, value.as_bytes()));
    }
    json(stage.call("POST /v1/approvals/a1").json(&json!({"decision": "reject", "digest": "d"})), 200).await;
    assert!(!decisions.try_recv().unwrap().approve);
}

#[tokio::test]
async fn looking_at_an_approval_decides_nothing() {
    let stage = Stage::new().await;
    let decisions = stage.answer::<DecideApprovalRequest, _>("DecideApproval", Ok(DecideApprovalResponse::default()));
    stage.stream("ListApprovals", |request: &ListApprovalsRequest| {
        let approval = Approval { id: "a1".into(), args_json: "[1]".into(), ..Default::default() };
        let items = (request.approval_id == "a1" || request.run_id == "r1").then_some(approval).into_iter().collect();
        Ok(stream::iter([Ok(ListApprovalsResponse { items, next: String::new() })]))
    });
    let approval =
        json(stage.call("GET /v1/approvals/a1").json(&json!({"decision": "approve", "digest": ""})), 200).await;
    assert_eq!((&approval["args"], approval.get("subject")), (&json!([1]), None));
    assert_eq!(json(stage.call("GET /v1/approvals?run=r1"), 200).await["items"], json!([approval]));
    assert_eq!(text(stage.call("HEAD /v1/approvals/a1"), 200).await, "");
    problem(stage.call("GET /v1/approvals/a2"), 404, "approval_not_found").await;
    assert!(decisions.is_empty());
}

#[tokio::test]
async fn tools_are_paged_by_name() {
    let stage = Stage::new().await;
    let items = ["c", "a", "b"].map(|name| Tool { name: name.into(), ..Default::default() }).into();
    stage.answer::<ListToolsRequest, _>("ListTools", Ok(ListToolsResponse { items }));
    let first = json(stage.call("GET /v1/tools?limit=2"), 200).await;
    let second = json(stage.call("GET /v1/tools?limit=2&cursor=b"), 200).await;
    let seen = json!([first["items"][0]["name"], first["next"], second["items"][0]["name"], second["next"]]);
    assert_eq!(seen, json!(["a", "b", "c", null]));
}

#[tokio::test]
async fn evidence_arrives_whole_or_the_download_fails() {
    let stage = Stage::new().await;
    stage.answer::<GetEvidenceKeyRequest, _>(
        "GetEvidenceKey",
        Ok(GetEvidenceKeyResponse { public_key_pem: "PEM\n".into() }),
    );
    assert_eq!(text(stage.call("GET /v1/evidence/key"), 200).await, "PEM\n");
    stage.stream("ExportEvidence", |request: &ExportEvidenceRequest| {
        let piece = |text: &'static str| Ok(ExportEvidenceResponse { chunk: text.into() });
        let last = if request.run_id == "whole" { piece("seal\n") } else { Err(Status::unavailable("down")) };
        Ok(stream::iter([piece("event\n"), last]))
    });
    assert_eq!(text(stage.call("GET /v1/runs/whole/evidence"), 200).await, "event\nseal\n");
    assert!(async { stage.call("GET /v1/runs/cut/evidence").send().await?.text().await }.await.is_err());
}
