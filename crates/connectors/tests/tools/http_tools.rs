//! HTTP tools: what is sent, and what each way of failing proves.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use axum::{Json, Router, http};
use countersign_data::{Fate::*, MAX_BYTES};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpSocket,
};

use super::*;

async fn tool(settings: Value) -> Toolbox {
    Toolbox::connect(&config(json!({"tools": {"t": settings}}))).await.unwrap()
}

async fn echo() -> String {
    serve(Router::new().fallback(async |head: http::request::Parts, body: String| {
        let headers: Value =
            head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())).collect();
        Json(json!({"line": format!("{} {}", head.method, head.uri), "headers": headers, "body": body}))
    }))
    .await
}

/// Writes each reply in turn, one for each request, and hangs up on the request after the last. Counts the requests.
async fn scripted(replies: Vec<String>) -> (String, Arc<AtomicUsize>) {
    let ((listener, url), seen) = (listen().await, Arc::new(AtomicUsize::new(0)));
    let count = seen.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = Vec::new();
            while socket.read_buf(&mut request).await.is_ok_and(|read| read > 0) {
                if request.ends_with(b"{}") {
                    request.clear();
                    let Some(reply) = replies.get(count.fetch_add(1, SeqCst)) else { break };
                    if socket.write_all(reply.as_bytes()).await.is_err() || reply.contains("connection: close") {
                        break;
                    }
                }
            }
        }
    });
    (url, seen)
}

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

/// Calls a tool that gives this reply, and checks that it was asked once.
async fn answered(reply: String, mut settings: Value) -> Outcome {
    let (url, seen) = scripted(vec![reply]).await;
    settings["url"] = format!("{url}/x?key=hush").into();
    let outcome = call(&tool(settings).await, "t", json!({})).await;
    assert_eq!(seen.load(SeqCst), 1);
    outcome
}

#[tokio::test]
async fn a_call_posts_exactly_its_arguments_with_its_key() {
    let toolbox = tool(json!({"url": echo().await})).await;
    let seen = call(&toolbox, "t", json!({"iban": u64::MAX, "a": "é"})).await.unwrap();
    assert_eq!((&seen["line"], &seen["body"]), (&json!("POST /"), &json!(r#"{"iban":18446744073709551615,"a":"é"}"#)));
    assert_eq!(seen["headers"]["idempotency-key"], "run-1/pay");
    assert_eq!(seen["headers"]["content-type"], "application/json");
}

#[tokio::test]
async fn each_argument_goes_to_one_of_path_query_and_body() {
    let url = echo().await + "/orders/{id}";
    let args = json!({"id": "a/b", "dry": true, "note": "x"});
    let patch = tool(json!({"url": url, "method": "patch", "query": ["dry"]})).await;
    let seen = call(&patch, "t", args.clone()).await.unwrap();
    assert_eq!((&seen["line"], &seen["body"]), (&json!("PATCH /orders/a%2Fb?dry=true"), &json!(r#"{"note":"x"}"#)));

    let get = tool(json!({"url": url, "method": "GET", "effect": "read"})).await;
    let seen = call(&get, "t", args).await.unwrap();
    assert_eq!((&seen["line"], &seen["body"]), (&json!("GET /orders/a%2Fb?dry=true&note=x"), &json!("")));
    assert_eq!(seen["headers"].get("idempotency-key"), None);
    assert!(get.get("default", "t").unwrap().check(&json!({})).unwrap_err().contains("\"id\""));
    assert_fails(call(&get, "t", json!({"id": ".."})).await, NotSent, "not_sent");
}

#[tokio::test]
async fn a_status_proves_only_what_it_can() {
    for (effect, status, fate, code) in [
        ("once", 400, Refused, "refused"),
        ("once", 409, Refused, "refused"),
        ("idempotent", 409, Unknown, "tool_error"),
        ("once", 408, Busy, "busy"),
        ("once", 425, Busy, "busy"),
        ("once", 429, Busy, "busy"),
        ("once", 402, Final, "declined"),
        ("once", 500, Unknown, "tool_error"),
        ("idempotent", 502, Unknown, "tool_error"),
        ("once", 503, Busy, "busy"),
        ("read", 500, Busy, "tool_error"),
        ("once", 303, Unknown, "tool_error"),
        ("once", 307, Unknown, "tool_error"),
        ("once", 308, Refused, "refused"),
        ("read", 302, Refused, "tool_error"),
    ] {
        let settings = json!({"effect": effect, "refused_statuses": [308, 503], "final_statuses": [402]});
        let outcome = answered(reply(status, "location: /again\r\n", "Cannot POST /x?key=hush"), settings).await;
        let message = assert_fails(outcome, fate, code);
        assert!(message.starts_with(&format!("HTTP {status}")) && message.ends_with(": Cannot POST /x"), "{message}");
    }
}

#[tokio::test]
async fn retry_after_is_read_as_seconds_or_as_a_date() {
    let wait = async |text: &str| {
        answered(reply(429, &format!("retry-after: {text}\r\n"), ""), json!({})).await.unwrap_err().retry_after
    };
    assert_eq!(wait("7").await, Some(Span::seconds(7)));
    assert_eq!(wait("Sun, 06 Nov 1994 08:49:37 GMT").await, Some(Span(0)));
    let tomorrow = wait(&httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400))).await.unwrap();
    assert!((Span::seconds(80_000)..=Span::seconds(86_400)).contains(&tomorrow));
    assert_eq!(wait("soon").await, None);
}

#[tokio::test]
async fn a_success_that_cannot_be_used_is_unknown_unless_the_tool_only_reads() {
    let sized = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
    for (body, why) in [
        ("<html>", "not valid JSON"),
        (r#"{"a":1,"a":2}"#, "twice"),
        (r#"{"id":18446744073709551616}"#, "64 bits"),
        (&sized(MAX_BYTES + 1), "4 MiB"),
        ("[]", "output schema"),
    ] {
        for (effect, fate) in [("once", Unknown), ("idempotent", Unknown), ("read", Refused)] {
            let settings = json!({"effect": effect, "output_schema": {"type": ["object", "string"]}});
            assert!(assert_fails(answered(reply(200, "", body), settings).await, fate, "bad_result").contains(why));
        }
    }
    assert!(answered(reply(200, "", &sized(MAX_BYTES)), json!({})).await.is_ok());
    assert_eq!(answered(reply(201, "", ""), json!({})).await, Ok(Value::Null));
}

#[tokio::test]
async fn a_reply_that_breaks_off_is_judged_by_its_status() {
    let cut = |status| format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 9\r\n\r\n12");
    assert_fails(answered(cut(200), json!({})).await, Unknown, "connection_lost");
    assert_fails(answered(cut(200), json!({"effect": "read"})).await, Busy, "connection_lost");
    assert_fails(answered(cut(422), json!({})).await, Refused, "refused");
}

#[tokio::test]
async fn a_request_lost_on_a_reused_connection_is_unknown_and_not_sent_again() {
    let (url, seen) = scripted(vec![reply(200, "", "1")]).await;
    let toolbox = tool(json!({"url": url, "method": "PUT"})).await;
    assert_eq!(call(&toolbox, "t", json!({})).await, Ok(json!(1)));
    assert_fails(call(&toolbox, "t", json!({})).await, Unknown, "connection_lost");
    assert_eq!(seen.load(SeqCst), 2);
}

#[tokio::test]
async fn a_refused_connection_is_not_sent_and_its_error_hides_the_url() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let toolbox = tool(json!({"url": format!("http://{}/hush?key=hush", socket.local_addr().unwrap())})).await;
    let message = assert_fails(call(&toolbox, "t", json!({})).await, NotSent, "not_sent");
    assert!(message.contains("127.0.0.1") && !message.contains("hush"), "{message}");
}

#[tokio::test]
async fn silence_is_unknown_once_connected_and_not_sent_during_the_handshake() {
    let (listener, url) = listen().await;
    let (plain, secure) = (tool(json!({"url": url})).await, tool(json!({"url": url.replace("http", "https")})).await);
    let hear_and_pass_the_deadline = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u8().await.unwrap();
        tokio::time::pause();
        socket
    };
    let (outcome, _socket) = tokio::join!(call(&plain, "t", json!({})), hear_and_pass_the_deadline);
    assert_fails(outcome, Unknown, "timeout");
    assert_fails(call_within(Span(50), &secure, "t", json!({})).await, NotSent, "not_sent");
}

#[tokio::test]
async fn a_secret_is_sent_but_never_comes_back() {
    let headers = json!({"Authorization": {"env": SECRET_ENV, "prefix": "Bearer "}});
    let seen = call(&tool(json!({"url": echo().await, "headers": headers})).await, "t", json!({})).await.unwrap();
    assert_eq!(seen["headers"]["authorization"], "Bearer [secret]");
    for status in [200, 401] {
        let error = answered(reply(status, "", &format!("bad key {SECRET}")), json!({"headers": headers})).await;
        assert!(error.unwrap_err().message.ends_with("bad key [secret]"));
    }
}

#[tokio::test]
async fn a_missing_secret_stops_a_start_but_not_a_description() {
    let tool = json!({"url": echo().await, "headers": {"X-Key": {"env": "UNSET_TOOL_KEY"}}});
    let settings = json!({"tools": {"a": tool, "b": tool}});
    assert_eq!(Toolbox::describe(&config(settings.clone())).await.unwrap().len(), 2);
    let error = refusal(settings).await;
    assert!(error.starts_with("tools.a: header \"X-Key\": set the variable UNSET_TOOL_KEY"), "{error}");
    assert!(error.contains("\ntools.b: "));
}

#[tokio::test]
async fn the_digest_follows_what_a_call_does_and_nothing_else() {
    let digest = async |change: Value| {
        let mut tool = json!({"url": "http://a.test/", "input_schema": {"type": "object", "required": []}});
        tool["headers"] = json!({"X-Key": {"env": "A"}});
        tool.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        Toolbox::describe(&config(json!({"tools": {"t": tool}}))).await.unwrap()[0].digest
    };
    let base = digest(json!({})).await;
    let same = json!({"input_schema": {"required": [], "type": "object"}, "headers": {"X-Key": {"env": "B"}}});
    assert_eq!(digest(same).await, base);
    for change in [
        json!({"url": "http://b.test/"}),
        json!({"method": "PUT"}),
        json!({"effect": "read"}),
        json!({"description": "x"}),
        json!({"output_schema": {}}),
        json!({"headers": {"X-Key": "account-2"}}),
    ] {
        assert_ne!(digest(change.clone()).await, base, "{change}");
    }
}

#[tokio::test]
async fn a_tenant_sees_its_own_tools_and_the_shared_ones() {
    let url = echo().await;
    let tools =
        json!({"all": {"url": url, "shared": true}, "ours": {"url": url}, "theirs": {"url": url, "tenant": "x"}});
    let toolbox = Toolbox::connect(&config(json!({"tools": tools}))).await.unwrap();
    assert_eq!(toolbox.list("x").map(|tool| &tool.definition.name).collect::<Vec<_>>(), ["all", "theirs"]);
    assert!(toolbox.get("x", "ours").is_none() && toolbox.get("default", "ours").is_some());
}
