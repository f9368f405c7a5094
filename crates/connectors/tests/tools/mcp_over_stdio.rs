//! MCP servers that are programs: their environment, their death and their end.

use countersign_data::Fate::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;

async fn start() -> (Toolbox, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let command = ["sh", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/server.sh")];
    let server = json!({"command": command, "cwd": folder.path(), "env": {"GIVEN": {"env": SECRET_ENV}}});
    (Toolbox::connect(&config(json!({"mcp_servers": {"s": server}}))).await.unwrap(), folder)
}

fn log(folder: &TempDir) -> String {
    std::fs::read_to_string(folder.path().join("log")).unwrap().trim().replace('\n', " ")
}

#[tokio::test]
async fn a_program_gets_only_its_own_variables_and_ends_when_its_stdin_closes() {
    let (toolbox, folder) = start().await;
    assert_eq!(call(&toolbox, "s__env", json!({})).await, Ok(json!({"given": "[secret]", "leaked": ""})));
    toolbox.close().await;
    assert_fails(call(&toolbox, "s__env", json!({})).await, NotSent, "not_sent");
    assert_eq!(log(&folder), "start env end");
}

#[tokio::test]
async fn a_call_in_flight_at_a_death_is_unknown_and_the_next_calls_start_the_program_once() {
    let (toolbox, folder) = start().await;
    assert_fails(call(&toolbox, "s__die", json!({})).await, Unknown, "connection_lost");
    let outcomes = futures::future::join_all((0..3).map(|_| call(&toolbox, "s__env", json!({})))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(log(&folder), "start die start env env env");
}

#[tokio::test]
async fn a_call_that_times_out_is_unknown_and_leaves_the_program_running() {
    let (toolbox, folder) = start().await;
    assert_fails(call_within(Span(50), &toolbox, "s__hang", json!({})).await, Unknown, "timeout");
    call(&toolbox, "s__env", json!({})).await.unwrap();
    assert_eq!(log(&folder), "start hang env");
}

#[tokio::test]
async fn every_program_that_cannot_start_is_reported_with_its_cause() {
    let error = refusal(json!({"mcp_servers": {
        "absent": {"command": ["no-such-program --token hush"]},
        "dies": {"command": ["sh", "-c", "echo bad key $KEY >&2"], "env": {"KEY": {"env": SECRET_ENV}}},
        "mute": {"command": ["sh", "-c", "cat >/dev/null"], "start_timeout_ms": 50},
    }}))
    .await;
    let [absent, dies, mute] = error.lines().collect::<Vec<_>>()[..] else { panic!("{error}") };
    assert!(absent.starts_with("mcp_servers.absent: cannot start \"no-such-program") && !absent.contains("hush"));
    assert!(dies.ends_with("its stderr ends: bad key [secret]"), "{dies}");
    assert!(mute.contains("within 50ms"), "{mute}");
}
