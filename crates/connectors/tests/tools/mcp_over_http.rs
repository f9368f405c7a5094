//! MCP over streamable HTTP, against a scripted older server and against rmcp's own.

use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use countersign_data::Fate::*;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler, model,
    service::RequestContext,
    transport::streamable_http_server::{StreamableHttpService, session::local::LocalSessionManager},
};
use serde_json::json;

use super::*;

#[derive(Default)]
struct Log {
    sessions: usize,
    /// Sessions up to this one turn a call away.
    expired: usize,
    description: &'static str,
    calls: Vec<(HeaderMap, Value)>,
}

type Shared = Arc<Mutex<Log>>;

/// Lists `pay`, `look` and `typed` over two pages. A call's arguments say how to answer it.
async fn scripted(State(log): State<Shared>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let mut log = log.lock();
    let (id, params) = (&message["id"], &message["params"]);
    let result = |result: Value| Json(json!({"jsonrpc": "2.0", "id": id, "result": result}));
    let tool = |name: &str| json!({"name": name, "description": log.description, "inputSchema": {"type": "object"}});
    match message["method"].as_str().unwrap() {
        "initialize" => {
            log.sessions += 1;
            let info = json!({"name": "s", "version": "1"});
            let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info});
            ([("mcp-session-id", log.sessions.to_string())], result(hello)).into_response()
        }
        "tools/list" if params["cursor"].is_null() => {
            let broken = json!({"name": "broken", "inputSchema": {"type": 5}});
            result(json!({"tools": [tool("pay"), broken], "nextCursor": "2"})).into_response()
        }
        "tools/list" => {
            let mut typed = tool("typed");
            typed["outputSchema"] = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
            typed["annotations"] = json!({"readOnlyHint": true});
            result(json!({"tools": [tool("look"), typed]})).into_response()
        }
        "tools/call" if headers["mcp-session-id"].to_str().unwrap().parse::<usize>().unwrap() <= log.expired => {
            match params["arguments"].get("forgetful") {
                Some(_) => (StatusCode::BAD_REQUEST, "No valid session ID").into_response(),
                None => StatusCode::NOT_FOUND.into_response(),
            }
        }
        "tools/call" => {
            log.calls.push((headers, params.clone()));
            let args = &params["arguments"];
            let status = StatusCode::from_u16(args["status"].as_u64().unwrap_or(200) as u16).unwrap();
            match (args["code"].as_i64(), args["events"].as_str()) {
                (Some(code), _) => {
                    let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": "no"}});
                    (status, Json(error)).into_response()
                }
                (_, Some(events)) => ([("content-type", "text/event-stream")], events.to_owned()).into_response(),
                _ => (status, result(args.get("result").cloned().unwrap_or(json!({"content": []})))).into_response(),
            }
        }
        "server/discover" => (StatusCode::BAD_REQUEST, "no session").into_response(),
        _ => StatusCode::ACCEPTED.into_response(),
    }
}

/// The answer to the last call, for a client that resumes its stream.
async fn resumed(State(log): State<Shared>, headers: HeaderMap) -> impl IntoResponse {
    let id = log.lock().calls.last().unwrap().1["arguments"]["id"].clone();
    let result = json!({"structuredContent": {"after": headers["last-event-id"].to_str().unwrap()}});
    (
        [("content-type", "text/event-stream")],
        format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "result": result})),
    )
}

async fn settings(mut server: Value) -> (Value, Shared) {
    let log = Shared::default();
    server["url"] = serve(Router::new().route("/", post(scripted).get(resumed)).with_state(log.clone())).await.into();
    (json!({"mcp_servers": {"s": server}}), log)
}

async fn connect(server: Value) -> (Toolbox, Shared) {
    let (settings, log) = settings(server).await;
    (Toolbox::connect(&config(settings)).await.unwrap(), log)
}

#[tokio::test]
async fn every_page_is_listed_and_a_hint_is_shown_but_not_trusted() {
    let (settings, _) = settings(json!({"effects": {"look": "read"}})).await;
    let tools = Toolbox::describe(&config(settings)).await.unwrap();
    let effects: Vec<_> = tools.iter().map(|tool| (tool.name.as_str(), tool.effect.name())).collect();
    assert_eq!(effects, [("s__look", "read"), ("s__pay", "once"), ("s__typed", "once")]);
    assert_eq!(tools[2].hints, Some(json!({"readOnlyHint": true})));
}

#[tokio::test]
async fn a_name_that_the_server_lacks_or_that_is_taken_stops_the_start() {
    let error = refusal(settings(json!({"effects": {"lok": "read"}})).await.0).await;
    assert_eq!(error, "mcp_servers.s: effects: the server has no tool \"lok\"; did you mean \"look\"?");
    assert!(refusal(settings(json!({"refusals": ["s__pay"]})).await.0).await.ends_with("did you mean \"pay\"?"));
    let (mut twins, _) = settings(json!({})).await;
    twins["tools"] = json!({"s__pay": {"url": twins["mcp_servers"]["s"]["url"]}});
    assert!(refusal(twins).await.contains("\"s__pay\" is also"));
}

#[tokio::test]
async fn a_call_carries_its_key_and_its_result_loses_the_secret() {
    let (toolbox, log) = connect(json!({"headers": {"X-Key": {"env": SECRET_ENV}}})).await;
    let result = json!({"content": [{"type": "text", "text": "a"}, {"type": "text", "text": SECRET}]});
    let output = call(&toolbox, "s__pay", json!({"result": result})).await.unwrap();
    assert_eq!((&output["text"], &output["content"][1]["text"]), (&json!("a\n[secret]"), &json!("[secret]")));
    let (headers, params) = &log.lock().calls[0];
    assert_eq!(
        (headers["idempotency-key"].as_bytes(), headers["x-key"].as_bytes()),
        (&b"run-1/pay"[..], SECRET.as_bytes())
    );
    assert_eq!(params["_meta"]["countersign/idempotency-key"], "run-1/pay");
}

#[tokio::test]
async fn a_structured_result_is_exact_and_held_to_its_schema() {
    let (toolbox, _) = connect(json!({})).await;
    let typed = async |value: Value| call(&toolbox, "s__typed", json!({"result": {"structuredContent": value}})).await;
    assert_eq!(typed(json!({"n": u64::MAX, "m": 2.0})).await, Ok(json!({"n": u64::MAX, "m": 2})));
    assert_fails(typed(json!({"n": "1"})).await, Unknown, "bad_result");
    assert!(assert_fails(typed(json!({"id": 1e20})).await, Unknown, "bad_result").contains("\"id\""));
    assert_fails(call(&toolbox, "s__typed", json!({})).await, Unknown, "bad_result");
}

#[tokio::test]
async fn each_kind_of_failure_proves_only_what_it_can() {
    let (toolbox, log) = connect(json!({"effects": {"look": "read"}, "refusals": ["typed"]})).await;
    let failed = json!({"result": {"isError": true, "content": [{"type": "text", "text": "no funds"}]}});
    let cases = [
        ("s__pay", failed.clone(), Final, "tool_error"),
        ("s__look", failed.clone(), Refused, "tool_error"),
        ("s__typed", failed, Refused, "refused"),
        ("s__pay", json!({"code": -32601}), Refused, "refused"),
        ("s__pay", json!({"code": -32602}), Final, "tool_error"),
        ("s__pay", json!({"code": -32602, "status": 400}), Final, "tool_error"),
        ("s__pay", json!({"code": -32603}), Unknown, "tool_error"),
        ("s__look", json!({"code": -32603}), Busy, "tool_error"),
        ("s__pay", json!({"status": 400, "code": -32000}), Refused, "refused"),
        ("s__pay", json!({"status": 401}), Refused, "refused"),
        ("s__pay", json!({"status": 429}), Busy, "busy"),
        ("s__pay", json!({"status": 502, "code": -32601}), Unknown, "tool_error"),
        ("s__pay", json!({"status": 307}), Unknown, "tool_error"),
        ("s__pay", json!({"result": {"surprise": 1}}), Unknown, "bad_result"),
        ("s__pay", json!({"events": ": nothing\n\n"}), Unknown, "connection_lost"),
    ];
    for (index, (tool, args, fate, code)) in cases.into_iter().enumerate() {
        assert_fails(call(&toolbox, tool, args).await, fate, code);
        assert_eq!(log.lock().calls.len(), index + 1);
    }
}

#[tokio::test]
async fn a_call_names_its_trace_in_meta_and_in_a_header() {
    let (toolbox, log) = connect(json!({})).await;
    let trace = "00-5eed5eed5eed5eed0123456789abcdef-c0ffee00c0ffee00-01";
    let context = countersign_host::telemetry::Context::new("executor", trace.parse().ok());
    context.scope(call(&toolbox, "s__pay", json!({}))).await.unwrap();
    let (headers, params) = log.lock().calls[0].clone();
    assert_eq!((headers["traceparent"].to_str().unwrap(), &params["_meta"]["traceparent"]), (trace, &json!(trace)));
}

#[tokio::test]
async fn an_answer_that_breaks_off_is_resumed_without_a_second_call() {
    let (toolbox, log) = connect(json!({})).await;
    // The probe, the greeting and two pages have used the ids from 0 to 3.
    let args = json!({"events": "id: e1\nretry: 1\ndata:\n\n", "id": 4});
    assert_eq!(call(&toolbox, "s__pay", args).await, Ok(json!({"after": "e1"})));
    assert_eq!(log.lock().calls.len(), 1);
}

#[tokio::test]
async fn calls_that_find_the_session_expired_share_one_new_session_and_do_not_loop() {
    let (toolbox, log) = connect(json!({})).await;
    let counts = || {
        let log = log.lock();
        (log.sessions, log.calls.len())
    };
    log.lock().expired = 1;
    let outcomes = futures::future::join_all((0..50).map(|_| call(&toolbox, "s__pay", json!({})))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(counts(), (2, 50));

    log.lock().expired = usize::MAX;
    assert_fails(call(&toolbox, "s__pay", json!({})).await, Busy, "busy");
    assert_eq!(counts(), (3, 50));
}

#[tokio::test]
async fn a_tool_that_changed_between_sessions_is_not_called() {
    let (toolbox, log) = connect(json!({})).await;
    log.lock().expired = 1;
    log.lock().description = "Now pays twice";
    assert_fails(call(&toolbox, "s__pay", json!({"forgetful": true})).await, NotSent, "tool_changed");
    assert_eq!(log.lock().calls.len(), 0);
}

struct Modern;

impl ServerHandler for Modern {
    fn get_info(&self) -> model::ServerConfig {
        model::ServerConfig::new(model::ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<model::PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<model::ListToolsResult, ErrorData> {
        let tool = json!({"name": "version", "inputSchema": {"type": "object"}});
        Ok(model::ListToolsResult::with_all_items(vec![serde_json::from_value(tool).unwrap()]))
    }

    async fn call_tool(
        &self,
        _: model::CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<model::CallToolResponse, ErrorData> {
        Ok(model::CallToolResult::structured(json!({"version": context.protocol_version()})).into())
    }
}

#[tokio::test]
async fn the_newest_protocol_is_spoken_and_a_server_that_went_away_gets_no_call() {
    let service =
        StreamableHttpService::new(|| Ok(Modern), Arc::new(LocalSessionManager::default()), Default::default());
    let ((listener, url), (stop, stopped)) = (listen().await, tokio::sync::oneshot::channel::<()>());
    let close = axum::middleware::map_response(async |reply: Response| ([("connection", "close")], reply));
    let app = Router::new().fallback_service(service).layer(close);
    let server =
        tokio::spawn(axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await }).into_future());
    let toolbox = Toolbox::connect(&config(json!({"mcp_servers": {"s": {"url": url}}}))).await.unwrap();
    assert_eq!(call(&toolbox, "s__version", json!({})).await, Ok(json!({"version": "2026-07-28"})));

    drop(stop);
    server.await.unwrap().unwrap();
    // Holds the port, so that no other test's server takes it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(url["http://".len()..].parse().unwrap()).unwrap();
    assert_fails(call(&toolbox, "s__version", json!({})).await, NotSent, "not_sent");
}
