//! Calls tools on servers that the tests start on loopback.

mod http_tools;
mod mcp_over_http;
#[cfg(unix)]
mod mcp_over_stdio;
mod tls;

use std::sync::Arc;

use countersign_connectors::{Request, Toolbox};
use countersign_data::{Fate, Outcome, Span};
use countersign_host::config::Config;
use serde_json::Value;
use tokio::net::TcpListener;

/// A variable that cargo sets for every test stands in for a secret, since a test cannot safely set its own.
const SECRET_ENV: &str = "CARGO_PKG_NAME";
const SECRET: &str = env!("CARGO_PKG_NAME");

fn config(settings: Value) -> Config {
    serde_json::from_value(settings).unwrap()
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

async fn serve(app: axum::Router) -> String {
    let (listener, url) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

async fn call(toolbox: &Toolbox, tool: &str, args: Value) -> Outcome {
    call_within(Span::seconds(60), toolbox, tool, args).await
}

async fn call_within(timeout: Span, toolbox: &Toolbox, tool: &str, args: Value) -> Outcome {
    let request = Request { args: Arc::new(args), idempotency_key: "run-1/pay".to_owned(), timeout };
    toolbox.get("default", tool).unwrap().call(request).await
}

#[track_caller]
fn assert_fails(outcome: Outcome, fate: Fate, code: &str) -> String {
    let error = outcome.unwrap_err();
    assert_eq!((error.fate, error.code.as_str()), (fate, code), "{}", error.message);
    error.message
}

async fn refusal(settings: Value) -> String {
    Toolbox::connect(&config(settings)).await.err().unwrap().to_string()
}
