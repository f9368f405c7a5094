//! What every route shares: authentication, limits, problem documents, CORS and the OpenAPI document.

use countersign_data::MAX_BYTES;
use countersign_gateway::wire::{self, MAX_FLOW_BYTES};
use countersign_host::{Problem, config::Config};
use countersign_proto::*;
use futures::stream;
use prost::Message;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tonic::Status;

use crate::stage::{Stage, json, problem, run, text};

/// Sends all of a request before reading, as simple clients do, and gives the status line.
async fn status_line(stage: &Stage, headers: &str, body: &[u8]) -> String {
    let mut socket = BufReader::new(TcpStream::connect(stage.address).await.unwrap());
    let head = format!("POST /v1/flows/pay/runs HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n");
    socket.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    socket.lines().next_line().await.unwrap().unwrap()
}

#[tokio::test]
async fn every_documented_route_but_health_needs_a_token() {
    let stage = Stage::new().await;
    problem(stage.bare("GET /openapi.json"), 401, "unauthenticated").await;
    let document = json(stage.call("GET /openapi.json"), 200).await;
    let mut open = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            assert!(
                countersign_flow::check_endpoint(line.split_once(' ').unwrap().1).is_err(),
                "{line} is not reserved"
            );
            if operation["responses"].get("401").is_some() {
                problem(stage.bare(&line), 401, "unauthenticated").await;
                problem(stage.by("cs_wrong", &line), 401, "unauthenticated").await;
            } else {
                assert_eq!(json(stage.bare(&line), 200).await, json!({"status": "ok"}));
                open.push(line);
            }
        }
    }
    assert_eq!(open, ["GET /healthz", "GET /readyz"]);
}

#[tokio::test]
async fn every_reference_in_the_openapi_document_resolves() {
    let stage = Stage::new().await;
    let text = text(stage.call("GET /openapi.json"), 200).await;
    let document: Value = serde_json::from_str(&text).unwrap();
    let pointers: Vec<_> = text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(pointers.contains(&"/components/schemas/Problem"));
    for pointer in pointers {
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn a_stranger_is_refused_before_the_body_is_read() {
    let stage = Stage::new().await;
    assert_eq!(status_line(&stage, "Content-Length: 10", b"").await, "HTTP/1.1 401 Unauthorized");
}

#[tokio::test]
async fn a_body_at_the_limit_passes_and_one_byte_more_is_refused_by_name() {
    let stage = Stage::new().await;
    let mut starts = stage.answer::<StartRunRequest, _>("StartRun", Ok(StartRunResponse { run: run("running") }));
    stage.answer::<SaveFlowRequest, _>("SaveFlow", Ok(SaveFlowResponse::default()));
    for (line, limit, status, name) in
        [("POST /v1/flows/pay/runs", MAX_BYTES, 202, "4 MiB"), ("PUT /v1/flows/pay", MAX_FLOW_BYTES, 200, "16 MiB")]
    {
        json(stage.call(line).body(vec![b' '; limit]), status).await;
        let chunked = reqwest::Body::wrap_stream(stream::iter([Ok::<_, Status>(vec![b' '; limit]), Ok(vec![b' '])]));
        for body in [vec![b' '; limit + 1].into(), chunked] {
            assert!(problem(stage.call(line).body(body), 413, "too_large").await.contains(name));
        }
    }
    let headers = format!("Authorization: Bearer {}\r\nContent-Length: {MAX_FLOW_BYTES}", stage.admin);
    assert!(status_line(&stage, &headers, &vec![b' '; MAX_FLOW_BYTES]).await.starts_with("HTTP/1.1 413"));
    assert_eq!((starts.try_recv().unwrap().input_json.len(), starts.len()), (MAX_BYTES, 0));
}

#[tokio::test]
async fn a_request_that_cannot_be_read_says_why() {
    let stage = Stage::new().await;
    let decide = "POST /v1/approvals/a";
    for (line, body, code, cause) in [
        ("GET /v1/runs?staus=failed", "", "invalid_query", "did you mean \"status\"?"),
        ("GET /v1/runs?status=faild", "", "invalid_query", "did you mean \"failed\"?"),
        ("GET /v1/runs?since=today", "", "invalid_query", "2030-01-31T09:00:00Z"),
        ("GET /v1/runs?limit=-1", "", "invalid_query", "limit"),
        ("GET /v1/runs?cursor=%00", "", "invalid_query", "NUL"),
        ("GET /v1/runs/r1?wait=-1", "", "invalid_query", "wait"),
        ("GET /v1/runs/r1?wait=NaN", "", "invalid_query", "wait"),
        ("GET /v1/runs/%FF", "", "invalid_path", "UTF-8"),
        (decide, "{", "invalid_json", "not valid JSON"),
        (decide, r#"{"digest": "a", "digest": "b"}"#, "invalid_json", "given twice"),
        (decide, r#"{"args": {"iban": 123456789012345678901}}"#, "invalid_json", "args.iban"),
        (decide, r#"["approve", "d"]"#, "invalid_body", "object"),
        (decide, r#"{"decision": "approve"}"#, "invalid_body", "digest"),
        (decide, r#"{"decision": "aprove"}"#, "invalid_body", "did you mean \"approve\"?"),
        (decide, r#"{"coment": ""}"#, "invalid_body", "did you mean \"comment\"?"),
        (decide, r#"{"decision": "approve", "digest": "d", "args": null}"#, "invalid_body", "leave it out"),
        ("POST /v1/flows/pay/publish", "", "invalid_body", "version"),
    ] {
        let detail = problem(stage.call(line).body(body), 400, code).await;
        assert!(detail.contains(cause), "{line} {body}: {detail}");
    }
    problem(stage.call("POST /v1/flows/pay/runs").header("idempotency-key", ""), 400, "invalid_header").await;
    problem(stage.call("GET /v2/runs"), 404, "route_not_found").await;
    problem(stage.call("GET /v1/runs/r1/cancel"), 405, "method_not_allowed").await;
    assert_eq!(stage.call("HEAD /v1/runs/r1/cancel").send().await.unwrap().headers()["allow"], "POST");
}

#[tokio::test]
async fn a_services_refusal_keeps_its_code_and_an_outage_is_a_503() {
    let stage = Stage::new().await;
    problem(stage.call("GET /v1/runs/r1"), 503, "unavailable").await;
    for (refusal, status) in [
        (Problem::forbidden("missing_role", "why"), 403),
        (Problem::not_found("run", "r1"), 404),
        (Problem::conflict("run_ended", "why"), 409),
        (Problem::unprocessable("invalid_input", "why"), 422),
        (Problem::busy("why"), 429),
        (Problem::internal("why"), 500),
    ] {
        stage.answer::<GetRunRequest, GetRunResponse>("GetRun", Err(refusal.clone().into()));
        assert_eq!(problem(stage.call("GET /v1/runs/r1"), status, &refusal.code).await, refusal.message);
    }
    stage.store.close().await;
    problem(stage.bare("GET /readyz"), 503, "unavailable").await;
    json(stage.bare("GET /healthz"), 200).await;
}

#[tokio::test]
async fn a_refusal_to_publish_lists_the_problems() {
    let stage = Stage::new().await;
    let problems = vec![FlowProblem { line: 4, code: "unknown_tool".into(), node: "pay".into(), message: "m".into() }];
    let status = Status::from(Problem::unprocessable("flow_has_problems", "why"));
    let details = SaveFlowResponse { version: 1, problems }.encode_to_vec().into();
    let status = Status::with_details_and_metadata(status.code(), "why", details, status.metadata().clone());
    stage.answer::<PublishFlowRequest, PublishFlowResponse>("PublishFlow", Err(status));
    let refusal = json(stage.call("POST /v1/flows/pay/publish").json(&json!({"version": 1})), 422).await;
    assert_eq!(refusal["problems"], json!([{"line": 4, "code": "unknown_tool", "node": "pay", "message": "m"}]));
}

#[tokio::test]
async fn a_client_reads_a_flow_back_byte_for_byte() {
    let stage = Stage::new().await;
    let document = r#"{"z":18446744073709551615,"a":0.1}"#;
    let flow = Some(FlowSummary { id: "pay".into(), latest_version: 3, ..Default::default() });
    let version = Some(FlowVersion { version: 2, ..Default::default() });
    let reply = GetFlowResponse { flow, version, document_json: document.into() };
    let mut reads = stage.answer::<GetFlowRequest, _>("GetFlow", Ok(reply));
    let flow: wire::Flow = serde_json::from_str(&text(stage.call("GET /v1/flows/pay?version=2"), 200).await).unwrap();
    assert_eq!((flow.document.get(), flow.version.version, flow.summary.published_version), (document, 2, None));
    assert_eq!(reads.try_recv().unwrap().version, 2);
}

#[tokio::test]
async fn only_listed_origins_are_let_in() {
    let mut config = Config::default();
    config.gateway.cors_origins = vec!["https://app.example.com".into()];
    let (listed, closed) = (Stage::with(config).await, Stage::new().await);
    for (stage, origin, allowed) in [
        (&listed, "https://app.example.com", true),
        (&listed, "https://other.example.com", false),
        (&closed, "https://app.example.com", false),
    ] {
        let preflight = stage.bare("OPTIONS /v1/flows/pay/runs").header("access-control-request-method", "POST");
        let preflight = preflight.header("origin", origin).send().await.unwrap();
        let refusal = stage.bare("GET /v1/me").header("origin", origin).send().await.unwrap();
        for reply in [&preflight, &refusal] {
            assert_eq!(reply.headers().get("access-control-allow-origin").is_some_and(|own| own == origin), allowed);
        }
        if allowed {
            assert!(preflight.status().is_success());
            assert!(preflight.headers()["access-control-allow-headers"].to_str().unwrap().contains("idempotency-key"));
        }
    }
}
