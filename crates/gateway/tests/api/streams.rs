//! Event streams, and the tickets that open them.

use std::sync::Mutex;

use countersign_host::Problem;
use countersign_proto::*;
use futures::{channel::mpsc, stream};
use serde_json::json;
use tonic::Status;

use crate::stage::{Stage, json, problem, text};

fn event(seq: u64) -> Result<WatchRunResponse, Status> {
    Ok(WatchRunResponse { seq, r#type: "step_completed".into(), event_json: format!("{{\"seq\":{seq}}}").into() })
}

fn frames(seqs: &[u64]) -> String {
    seqs.iter().map(|seq| format!("id: {seq}\nevent: step_completed\ndata: {{\"seq\":{seq}}}\n\n")).collect()
}

async fn ended_run() -> Stage {
    let stage = Stage::new().await;
    stage.set_run("completed");
    stage.stream("WatchRun", |request: &WatchRunRequest| Ok(stream::iter((request.after_seq + 1..=3).map(event))));
    stage
}

/// Lets the test feed the next stream that opens.
fn live_run(stage: &Stage) -> mpsc::UnboundedSender<Result<WatchRunResponse, Status>> {
    let (feed, events) = mpsc::unbounded();
    let events = Mutex::new(Some(events));
    stage.set_run("waiting");
    stage.stream("WatchRun", move |_: &WatchRunRequest| Ok(events.lock().unwrap().take().unwrap()));
    feed
}

async fn ticket(stage: &Stage, token: &str) -> String {
    json(stage.by(token, "POST /v1/runs/r1/tickets"), 201).await["ticket"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_stream_resumes_after_the_last_event_seen_and_then_says_stop() {
    let stage = ended_run().await;
    let events = |query: &str| stage.call(&format!("GET /v1/runs/r1/events{query}"));
    assert_eq!(text(events(""), 200).await, frames(&[1, 2, 3]));
    assert_eq!(text(events("?after=1"), 200).await, frames(&[2, 3]));
    assert_eq!(text(events("?after=1").header("last-event-id", "2"), 200).await, frames(&[3]));
    text(events("").header("last-event-id", "3"), 204).await;
    problem(events("").header("last-event-id", "x"), 400, "invalid_header").await;
}

#[tokio::test]
async fn a_ticket_opens_one_runs_stream_while_its_key_lasts() {
    let stage = ended_run().await;
    let (path, token) = stage.key(json!({"subject": "page", "kind": "service", "roles": ["runner"]})).await;
    let ticket = ticket(&stage, &token).await;
    let mut reads = stage.set_run("completed");
    let line = format!("GET /v1/runs/r1/events?after=2&ticket={ticket}");
    assert_eq!(text(stage.bare(&line), 200).await, frames(&[3]));
    assert_eq!(reads.try_recv().unwrap().caller.unwrap().sub, "page");
    for elsewhere in [
        stage.bare(&format!("GET /v1/runs/r2/events?ticket={ticket}")),
        stage.bare(&format!("GET /v1/runs/r1?ticket={ticket}")),
        stage.bare(&format!("GET /v1/runs/r1/events?ticket={token}")),
        stage.by(&ticket, "GET /v1/runs/r1/events"),
    ] {
        problem(elsewhere, 401, "unauthenticated").await;
    }
    text(stage.call(&format!("DELETE {path}")), 204).await;
    problem(stage.bare(&line), 401, "unauthenticated").await;

    stage.answer::<GetRunRequest, GetRunResponse>("GetRun", Err(Problem::not_found("run", "r1").into()));
    problem(stage.call("POST /v1/runs/r1/tickets"), 404, "run_not_found").await;
}

#[tokio::test]
async fn an_open_stream_gives_nothing_more_once_its_key_is_revoked() {
    let stage = Stage::new().await;
    let (feed, (path, token)) = (live_run(&stage), stage.key(json!({"subject": "s", "kind": "service"})).await);
    let mut reply = stage.by(&token, "GET /v1/runs/r1/events").send().await.unwrap();
    assert_eq!(reply.headers()["content-type"], "text/event-stream");
    feed.unbounded_send(event(1)).unwrap();
    assert_eq!(reply.chunk().await.unwrap().unwrap(), frames(&[1]));
    text(stage.call(&format!("DELETE {path}")), 204).await;
    feed.unbounded_send(event(2)).unwrap();
    assert_eq!(reply.chunk().await.unwrap(), None);
}

#[tokio::test]
async fn a_quiet_stream_is_kept_alive_until_a_shutdown_closes_it() {
    let stage = Stage::new().await;
    let _feed = live_run(&stage);
    let mut reply = stage.call("GET /v1/runs/r1/events?after=5").send().await.unwrap();
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(15)).await;
    tokio::time::resume();
    assert_eq!(reply.chunk().await.unwrap().unwrap(), ":\n\n");
    stage.shutdown.cancel();
    assert_eq!(reply.chunk().await.unwrap(), None);
    stage.served.await.unwrap().unwrap();
}
