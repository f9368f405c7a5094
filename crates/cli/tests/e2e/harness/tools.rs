//! Mock HTTP tools that record every call. Each answers with its arguments, unless they ask for something else:
//!
//! - `hold: "<tool>"`: that tool does not answer until the test releases it;
//! - `delay_ms: 50`: every tool takes that long;
//! - `status: {"<tool>": 503}`: that tool answers with that status, and quotes its credentials as careless servers do.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Path, State},
    http::{HeaderMap, StatusCode},
    routing::post,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

use super::eventually;

#[derive(Debug, Clone)]
pub struct Call {
    pub tool: String,
    pub args: Value,
    pub idempotency_key: String,
    pub authorization: String,
}

#[derive(Clone)]
pub struct Tools {
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
    holding: watch::Sender<bool>,
}

impl Tools {
    pub async fn serve() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let tools = Self { address, calls: Arc::default(), holding: watch::Sender::new(true) };
        let routes = Router::new().route("/{tool}", post(answer)).layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(listener, routes.with_state(tools.clone())).into_future());
        tools
    }

    pub fn calls(&self, tool: &str) -> Vec<Call> {
        self.calls.lock().unwrap().iter().filter(|call| call.tool == tool).cloned().collect()
    }

    /// The arguments of each call to `tool`, oldest first.
    pub fn args(&self, tool: &str) -> Vec<Value> {
        self.calls(tool).into_iter().map(|call| call.args).collect()
    }

    pub fn count(&self, tool: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call.tool == tool).count()
    }

    /// Waits until `tool` has had `count` calls.
    pub async fn received(&self, tool: &str, count: usize) {
        eventually(&format!("call {count} to {tool}"), async || (self.count(tool) >= count).then_some(())).await;
    }

    /// Lets held calls answer, from now on.
    pub fn release(&self) {
        self.holding.send_replace(false);
    }
}

async fn answer(
    State(tools): State<Tools>,
    Path(tool): Path<String>,
    headers: HeaderMap,
    Json(args): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
    let (idempotency_key, authorization) = (header("idempotency-key"), header("authorization"));
    tools.calls.lock().unwrap().push(Call { tool: tool.clone(), args: args.clone(), idempotency_key, authorization });
    if args["hold"] == tool {
        tools.holding.subscribe().wait_for(|holding| !holding).await.unwrap();
    }
    if let Some(delay) = args["delay_ms"].as_u64() {
        tokio::time::sleep(Duration::from_millis(delay)).await;
    }
    match args["status"][&tool].as_u64() {
        Some(status) => {
            let status = StatusCode::from_u16(status.try_into().unwrap()).unwrap();
            (status, Json(json!({"you_sent": header("authorization")})))
        }
        None => (StatusCode::OK, Json(args)),
    }
}
