//! A run is one trace, and nothing that is exported, scraped or logged holds users' data.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Response, Uri},
    routing::post,
};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use prost::Message;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

const TRACE: &str = "5eed5eed5eed5eed0123456789abcdef";
const CALLER: &str = "c0ffee00c0ffee00";
const PRIVATE: &str = "private-words";

/// An OTLP collector of both protocols, and the tool `probe`, which notes each `traceparent`.
#[derive(Clone, Default)]
struct Outside(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    /// Each with its `service.name`.
    spans: Vec<(String, Span)>,
    traceparents: Vec<String>,
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    match attributes.iter().find(|it| it.key == key).and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

async fn collect(State(outside): State<Outside>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response<Body> {
    assert_eq!(headers["authorization"], format!("Basic %41{TOOL_SECRET}"));
    // A gRPC message follows a flag and its length.
    let is_grpc = uri.path() != "/v1/traces";
    for batch in ExportTraceServiceRequest::decode(&body[if is_grpc { 5 } else { 0 }..]).unwrap().resource_spans {
        let service = attribute(&batch.resource.unwrap().attributes, "service.name");
        let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
        outside.0.lock().unwrap().spans.extend(spans.map(|span| (service.clone(), span)));
    }
    if !is_grpc {
        return Response::default();
    }
    let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let reply = Full::from(vec![0; 5]).with_trailers(async { Some(Ok(status)) });
    Response::builder().header("content-type", "application/grpc").body(Body::new(reply)).unwrap()
}

async fn probe(State(outside): State<Outside>, headers: HeaderMap, args: Json<Value>) -> Json<Value> {
    let traceparent = headers.get("traceparent").map_or("", |value| value.to_str().unwrap());
    outside.0.lock().unwrap().traceparents.push(traceparent.to_owned());
    args
}

impl Outside {
    /// A stack with `settings` under `[telemetry]`, where `{outside}` is our URL, and a flow `traced`.
    async fn with_stack(settings: &str) -> (Self, Stack) {
        let (outside, listener) = (Self::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .route("/v1/traces", post(collect))
            .route("/opentelemetry.proto.collector.trace.v1.TraceService/Export", post(collect))
            .route("/probe", post(probe));
        tokio::spawn(axum::serve(listener, routes.with_state(outside.clone())).into_future());
        let config = format!(
            "[tools.probe]\nurl = '{url}/probe'\n[telemetry]\n{}\n\
             otlp_headers.Authorization = {{ env = 'TOOL_SECRET', prefix = 'Basic %41' }}",
            settings.replace("{outside}", &url)
        );
        let stack = Stack::start_with(Setup { config, ..Setup::default() }).await;
        let nodes = [call("before", "probe"), call("pay", "charge"), call("after", "probe")];
        stack.admin.publish(&chain("traced", &nodes)).await;
        (outside, stack)
    }

    /// The spans of one trace, with their services.
    fn trace(&self, id: &str) -> Vec<(String, Span)> {
        self.0.lock().unwrap().spans.iter().filter(|(_, span)| hex(&span.trace_id) == id).cloned().collect()
    }

    fn traceparents(&self) -> Vec<String> {
        self.0.lock().unwrap().traceparents.clone()
    }
}

async fn run_in_trace(stack: &Stack, flags: &str, input: Value) -> Value {
    let request = stack.admin.starting("traced").header("traceparent", format!("00-{TRACE}-{CALLER}-{flags}"));
    Reply::to(request.json(&input)).await.body
}

async fn stop(stack: &mut Stack) {
    stack.ask_to_stop().await;
    stack.stopped().await;
}

/// Each span as `parent > service name`, in order of text.
fn outline(trace: &[(String, Span)]) -> Vec<String> {
    let short = |span: &Span| span.name.replace("countersign.v1.", "");
    let mut lines: Vec<_> = (trace.iter())
        .map(|(service, span)| {
            let parent = trace.iter().find(|(_, other)| other.span_id == span.parent_span_id);
            let parent = parent.map_or(hex(&span.parent_span_id), |(_, parent)| short(parent));
            format!("{parent} > {} {}", service.replace("countersign-", ""), short(span))
        })
        .collect();
    lines.sort();
    lines.dedup();
    lines
}

async fn one_trace_covers_a_crash_and_an_approval(protocol: &str) {
    let settings = format!("otlp_endpoint = '{{outside}}'\notlp_protocol = '{protocol}'");
    let (outside, mut stack) = Outside::with_stack(&settings).await;
    let run = run_in_trace(&stack, "01", json!({"amount": 9000})).await;
    let mut expected = vec![
        "ExecutorService/StartRun > orchestrator OrchestratorService/GetDocument",
        "ExecutorService/StartRun > orchestrator OrchestratorService/ResolveFlow",
        "GuardianService/JudgeCall > guardian judge charge",
        "GuardianService/JudgeCall > guardian judge probe",
        "POST /v1/flows/{id}/runs > executor ExecutorService/GetRun",
        "POST /v1/flows/{id}/runs > executor ExecutorService/StartRun",
        "c0ffee00c0ffee00 > gateway POST /v1/flows/{id}/runs",
    ];
    eventually("the spans before the crash", async || {
        let lines = outline(&outside.trace(TRACE));
        expected.iter().all(|line| lines.iter().any(|it| it == line)).then_some(())
    })
    .await;
    stack.restart().await;
    stack.admin.decide(&stack.admin.approval(&run).await, "approve").await.ok();
    stack.admin.ends(&run, "completed").await;
    stop(&mut stack).await;

    expected.extend([
        "ExecutorService/StartRun > executor run traced",
        "run traced > executor approval pay",
        "run traced > executor execute_tool charge",
        "run traced > executor execute_tool probe",
        "run traced > guardian GuardianService/JudgeCall",
        "run traced > orchestrator OrchestratorService/GetDocument",
    ]);
    expected.sort_unstable();
    let trace = outside.trace(TRACE);
    assert_eq!(outline(&trace), expected);
    let attempts = trace.iter().filter(|(_, span)| span.name == "execute_tool probe");
    let attempts: Vec<_> = attempts.map(|(_, span)| format!("00-{TRACE}-{}-01", hex(&span.span_id))).collect();
    assert_eq!((attempts.len(), &attempts), (2, &outside.traceparents()));
    for (_, span) in trace.iter().filter(|(_, span)| span.name.contains("judge") || span.name.contains("tool")) {
        assert_eq!(attribute(&span.attributes, "countersign.run_id"), text(&run, "id"));
    }
}

#[tokio::test]
async fn a_run_is_one_trace_over_grpc() {
    one_trace_covers_a_crash_and_an_approval("grpc").await;
}

#[tokio::test]
async fn a_run_is_one_trace_over_http() {
    one_trace_covers_a_crash_and_an_approval("http/protobuf").await;
}

#[tokio::test]
async fn a_caller_s_choice_to_sample_comes_before_the_ratio() {
    let (outside, mut stack) = Outside::with_stack("otlp_endpoint = '{outside}'\nsample_ratio = 0").await;
    stack.admin.run("traced", json!({"amount": 1})).await;
    run_in_trace(&stack, "00", json!({"amount": 1})).await;
    run_in_trace(&stack, "01", json!({"amount": 1})).await;
    stop(&mut stack).await;
    let flags: Vec<_> = outside.traceparents().iter().map(|it| (it.contains(TRACE), it.ends_with("-01"))).collect();
    assert_eq!(flags, [[(false, false); 2], [(true, false); 2], [(true, true); 2]].concat());
    let trace = outside.trace(TRACE);
    assert_eq!(trace.iter().filter(|(_, span)| span.name == "run traced").count(), 1);
    assert_eq!(trace.len(), outside.0.lock().unwrap().spans.len());
}

#[tokio::test]
async fn spans_metrics_and_logs_name_the_run_and_hold_none_of_its_data() {
    let (outside, mut stack) = Outside::with_stack("otlp_endpoint = '{outside}'\nlog_format = 'json'").await;
    let run = stack.admin.run("traced", json!({"amount": 1, "note": PRIVATE, "status": {"charge": 402}})).await;
    assert_eq!(run["status"], "failed");
    for path in [format!("/{PRIVATE}"), format!("/v1/runs/{PRIVATE}"), format!("/v1/runs?{PRIVATE}={PRIVATE}")] {
        assert!(stack.admin.get(&path).await.status >= 400);
    }
    let metrics = stack.admin.request(Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    stop(&mut stack).await;

    assert_says(&metrics, r#"_count{method="POST",route="/v1/flows/{id}/runs",status="200"} 1"#);
    assert_says(&metrics, r#"_count{method="GET",route="/*",status="404"} 1"#);
    let (logs, spans) = (stack.logs(), format!("{:?}", outside.0.lock().unwrap().spans));
    for (told, forbidden) in [&metrics, &logs, &spans].into_iter().flat_map(|it| [(it, PRIVATE), (it, TOOL_SECRET)]) {
        assert!(!told.contains(forbidden) && !told.contains("you_sent"), "{told}");
    }
    let trace_id = &outside.traceparents()[0][3..35];
    let lines = logs.lines().filter(|line| line.contains(text(&run, "id")));
    let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines: Vec<_> = lines.map(|line| json!([line["service"], line["trace_id"], line["message"]])).collect();
    assert_eq!(lines, ["a run has started", "a run has ended"].map(|message| json!(["executor", trace_id, message])));
    let failed =
        outside.trace(trace_id).into_iter().filter(|(_, it)| !attribute(&it.attributes, "error.type").is_empty());
    assert_eq!(failed.map(|(_, span)| span.name).collect::<Vec<_>>(), ["execute_tool charge", "run traced"]);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_run_and_no_shutdown() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (_, mut stack) =
        Outside::with_stack(&format!("otlp_endpoint = 'http://{}'", silent.local_addr().unwrap())).await;
    let _held = silent.accept().await.unwrap();
    assert_eq!(stack.admin.run("traced", json!({"amount": 1})).await["status"], "completed");
    stop(&mut stack).await;
}

#[tokio::test]
async fn a_process_says_once_that_its_collector_fails() {
    let (_, mut stack) = Outside::with_stack("otlp_endpoint = '{outside}/nowhere'").await;
    let warnings = |stack: &Stack| stack.logs().matches("spans are being dropped").count();
    eventually("the warning", async || (warnings(&stack) > 0).then_some(())).await;
    assert_eq!(stack.admin.run("traced", json!({"amount": 1})).await["status"], "completed");
    stop(&mut stack).await;
    let processes = stack.logs().matches("listening on").count();
    assert!(warnings(&stack) <= processes, "{}", stack.logs());
}

#[tokio::test]
async fn with_no_exporter_a_trace_is_passed_on_but_never_begun() {
    let (outside, stack) = Outside::with_stack("").await;
    stack.admin.run("traced", json!({"amount": 1})).await;
    run_in_trace(&stack, "no", json!({"amount": 1})).await;
    run_in_trace(&stack, "01", json!({"amount": 1})).await;
    let passed = format!("00-{TRACE}-{CALLER}-01");
    assert_eq!(outside.traceparents(), ["", "", "", "", &passed, &passed]);
}

#[tokio::test]
async fn only_the_default_tenant_s_auditors_read_the_gateway_s_metrics() {
    let stack = Stack::start().await;
    stack.client_with("nobody").get("/metrics").await.refused(401);
    assert_eq!(stack.client("runner").get("/metrics").await.refused(403)["code"], "missing_role");
    assert_eq!(stack.client("stranger").get("/metrics").await.refused(403)["code"], "default_tenant_only");
}

#[tokio::test]
async fn the_probe_ports_count_what_happened() {
    let (_, stack) = Outside::with_stack("listen = '127.0.0.1:0'").await;
    for amount in [1, 9000, 200_000] {
        stack.admin.run("traced", json!({"amount": amount})).await;
    }
    stack.admin.run("traced", json!({"amount": 1, "status": {"charge": 500}})).await;
    let (logs, mut metrics) = (stack.logs(), String::new());
    for (_, url) in logs.lines().filter_map(|line| line.split_once("probes and metrics are at ")) {
        let get = async |path: &str| reqwest::get(format!("{url}{path}")).await.unwrap().error_for_status().unwrap();
        get("/healthz").await;
        get("/readyz").await;
        metrics += &get("/metrics").await.text().await.unwrap();
    }
    let expected = [
        ("runs_started_total", 4),
        (r#"runs_ended_total{status="completed"}"#, 1),
        (r#"runs_ended_total{status="failed"}"#, 1),
        ("approvals_opened_total", 1),
        ("incidents_opened_total", 1),
        (r#"decisions_total{decision="allow"}"#, 7),
        (r#"decisions_total{decision="deny"}"#, 1),
        (r#"decisions_total{decision="needs_approval"}"#, 1),
        (r#"call_duration_seconds_count{tool="probe",outcome="succeeded"}"#, 5),
        (r#"call_duration_seconds_count{tool="charge",outcome="unknown"}"#, 1),
        (r#"grpc_request_duration_seconds_count{method="StartRun",code="Ok"}"#, 4),
    ];
    let sum = |series: &str| -> u64 {
        let values = metrics.lines().filter_map(|line| line.strip_prefix(&format!("countersign_{series} ")));
        values.map(|value| value.parse::<u64>().unwrap()).sum()
    };
    assert_eq!(expected.map(|(series, _)| (series, sum(series))), expected);
    assert_says(&metrics, "# TYPE countersign_runs_started_total counter");
    assert_says(&metrics, r#"countersign_breaker_open{tool="charge"} 0"#);
}
