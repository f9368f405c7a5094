//! Starts, reads and steers runs.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use countersign_host::Problem;
use countersign_proto::{self as proto, RunAction};
use http::{StatusCode, header};

use super::{App, State};
use crate::{
    error::Result,
    extract::{Auth, IdempotencyKey, Path, Query, RawBody},
    wire::{List, MAX_WAIT_SECONDS, Run, RunsQuery, StartQuery, WaitQuery},
};

/// How much of a wait is spent in the call that starts the run. That call is never given up, because its caller must
/// learn the run's id; the rest of the wait is a second call, which a shutdown can cut short.
const START_WAIT_MS: u32 = 2000;

/// Starts a run.
#[utoipa::path(
    post, path = "/v1/flows/{id}/runs",
    params(StartQuery, ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "A repeat gives the same run.")),
    request_body(content = Option<Value>, description = "The input. An empty body is `{}`."),
    responses(
        (status = 200, description = "The run has ended.", body = Run, headers(("Location" = String))),
        (status = 202, description = "The run is durable, and goes on.", body = Run, headers(("Location" = String))),
        (status = 409, description = "The flow cannot run as published, or the key was used with another input."),
        (status = 422, description = "The input breaks the flow's schema."),
    ),
)]
pub async fn start_run(
    auth: Auth,
    app: State,
    Path(flow_id): Path<String>,
    Query(query): Query<StartQuery>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    RawBody(input_json): RawBody,
) -> Result<Response> {
    let wait_ms = milliseconds(query.wait)?;
    let request = proto::StartRunRequest {
        caller: auth.caller(),
        flow_id,
        input_json,
        idempotency_key,
        wait_ms: wait_ms.min(START_WAIT_MS),
        version: 0,
    };
    let mut run = Run::from_reply(app.links.executor().start_run(request).await?.into_inner().run)?;
    if !run.status.has_ended() && wait_ms > START_WAIT_MS {
        // The run has started whatever becomes of this wait, and an error would invite starting it again.
        let later = app.shutdown.run_until_cancelled(read(&app, &auth, &run.id, wait_ms - START_WAIT_MS));
        run = Box::pin(later).await.and_then(Result::ok).unwrap_or(run);
    }
    let status = if run.status.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED };
    Ok((status, [(header::LOCATION, ["/v1/runs/", &run.id].concat())], Json(run)).into_response())
}

/// Reads a run.
#[utoipa::path(get, path = "/v1/runs/{id}", params(WaitQuery), responses(
    (status = 200, description = "The run.", body = Run),
))]
pub async fn get_run(
    auth: Auth,
    app: State,
    Path(id): Path<String>,
    Query(query): Query<WaitQuery>,
) -> Result<Json<Run>> {
    match app.shutdown.run_until_cancelled(read(&app, &auth, &id, milliseconds(query.wait)?)).await {
        Some(run) => run.map(Json),
        None => read(&app, &auth, &id, 0).await.map(Json),
    }
}

pub(super) async fn read(app: &App, auth: &Auth, id: &str, wait_ms: u32) -> Result<Run> {
    let request = proto::GetRunRequest { caller: auth.caller(), run_id: id.to_owned(), wait_ms };
    Ok(Run::from_reply(app.links.executor().get_run(request).await?.into_inner().run)?)
}

fn milliseconds(wait: Option<f64>) -> Result<u32, Problem> {
    match wait.unwrap_or_default() {
        seconds @ 0.0.. => Ok((seconds.min(MAX_WAIT_SECONDS) * 1000.0) as u32),
        _ => Err(Problem::invalid("invalid_query", "the query: wait must be a number of seconds, zero or more")),
    }
}

/// Lists runs, newest first.
#[utoipa::path(get, path = "/v1/runs", params(RunsQuery), responses(
    (status = 200, description = "A page of runs, without outputs and errors.", body = List<Run>),
))]
pub async fn list_runs(auth: Auth, app: State, Query(query): Query<RunsQuery>) -> Result<Json<List<Run>>> {
    let request = proto::ListRunsRequest {
        caller: auth.caller(),
        cursor: query.cursor.unwrap_or_default(),
        limit: query.limit.unwrap_or_default(),
        flow_id: query.flow.unwrap_or_default(),
        status: query.status.map(|status| status.to_string()).unwrap_or_default(),
        started_by: query.started_by.unwrap_or_default(),
        // Zero would mean no filter, and no run is that old.
        since_at_ms: query.since.map_or(0, |time| time.0.0.max(1)),
        until_at_ms: query.until.map_or(0, |time| time.0.0.max(1)),
    };
    let page = app.links.executor().list_runs(request).await?.into_inner();
    Ok(Json(List::new(page.items, page.next)?))
}

/// Sends a run a signal.
#[utoipa::path(
    post, path = "/v1/runs/{id}/signals/{name}",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "A repeat is dropped.")),
    request_body(content = Option<Value>, description = "The signal's data. An empty body is `{}`."),
    responses(
        (status = 200, description = "The signal is durable.", body = Run),
        (status = 409, description = "The run cannot take the signal."),
        (status = 422, description = "The flow does not accept the signal."),
    ),
)]
pub async fn signal_run(
    auth: Auth,
    app: State,
    Path((run_id, name)): Path<(String, String)>,
    IdempotencyKey(idempotency_key): IdempotencyKey,
    RawBody(data_json): RawBody,
) -> Result<Json<Run>> {
    let request = proto::SignalRunRequest { caller: auth.caller(), run_id, name, data_json, idempotency_key };
    Ok(Json(Run::from_reply(app.links.executor().signal_run(request).await?.into_inner().run)?))
}

async fn control(app: &App, auth: &Auth, run_id: String, action: RunAction) -> Result<Json<Run>> {
    let request = proto::ControlRunRequest { caller: auth.caller(), run_id, action: action.into() };
    Ok(Json(Run::from_reply(app.links.executor().control_run(request).await?.into_inner().run)?))
}

macro_rules! controls {
    ($($name:ident, $path:tt, $action:ident, $summary:tt;)*) => {$(
        #[utoipa::path(post, path = $path, summary = $summary, responses(
            (status = 200, description = "The run.", body = Run),
            (status = 409, description = "The run's state does not allow it."),
        ))]
        pub async fn $name(auth: Auth, app: State, Path(id): Path<String>) -> Result<Json<Run>> {
            control(&app, &auth, id, RunAction::$action).await
        }
    )*};
}

controls! {
    cancel_run, "/v1/runs/{id}/cancel", Cancel, "Cancels a run.";
    pause_run, "/v1/runs/{id}/pause", Pause, "Pauses a run.";
    resume_run, "/v1/runs/{id}/resume", Resume, "Resumes a paused run.";
    retry_run, "/v1/runs/{id}/retry", Retry, "Goes on from the node at which a failed run stopped. People only.";
    roll_back_run, "/v1/runs/{id}/rollback", Rollback, "Undoes the completed calls of an ended run. People only.";
}
