//! Starts runs from a flow's own endpoint, and from signed webhooks.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, Request},
    response::{IntoResponse, Response},
};
use countersign_data::MAX_BYTES;
use countersign_host::{Problem, now};
use countersign_proto as proto;
use http::{Method, StatusCode, header, request::Parts};

use super::{App, State, no_route, runs, wrong_method};
use crate::{
    error::{ApiError, Result},
    extract::{Auth, IdempotencyKey, Path, Query, RawBody, read_body},
    wire::{Delivery, Run, StartQuery},
};

/// The caller, and the flow of its tenant whose endpoint is the request's path.
pub struct Endpoint(Auth, String);

impl Endpoint {
    async fn find(parts: &Parts, app: &App) -> Result<Option<Self>> {
        let path = parts.uri.path();
        if countersign_flow::check_endpoint(path).is_err() {
            return Ok(None);
        }
        let auth = Auth::bearer(&parts.headers, app).await?;
        let request = proto::ResolveEndpointRequest { tenant: auth.0.caller.tenant.clone(), path: path.to_owned() };
        let flow_id = app.links.orchestrator().resolve_endpoint(request).await?.into_inner().flow_id;
        Ok((!flow_id.is_empty()).then_some(Self(auth, flow_id)))
    }
}

impl FromRequestParts<Arc<App>> for Endpoint {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        Err(match (Self::find(parts, app).await, parts.method == Method::POST) {
            (Ok(Some(endpoint)), true) => return Ok(endpoint),
            (Ok(Some(_)), false) => {
                ([(header::ALLOW, "POST")], wrong_method(parts.method.clone()).await).into_response()
            }
            (Err(error), true) => error.into_response(),
            (Ok(None) | Err(_), _) => no_route(&parts.uri).into_response(),
        })
    }
}

/// Answers every path that no route has.
pub async fn call_endpoint(
    Endpoint(auth, flow_id): Endpoint,
    app: State,
    query: Query<StartQuery>,
    key: IdempotencyKey,
    body: RawBody,
) -> Result<Response> {
    runs::start_run(auth, app, Path(flow_id), query, key, body).await
}

/// Starts a run from a webhook's delivery, whose signature stands in for a token.
#[utoipa::path(
    post, path = "/hooks/{name}", security(()),
    request_body(content = Value, description = "The run's input, signed as the webhook's scheme says."),
    responses(
        (status = 202, description = "The run is durable. A repeat gives the same run.", body = Delivery),
        (status = 204, description = "The event has already started a run, with another body."),
        (status = 400, description = "The body is not JSON."),
        (status = 401, description = "There is no such webhook, or the signature is wrong or too old."),
        (status = 409, description = "The flow cannot run as published."),
        (status = 422, description = "The input breaks the flow's schema."),
        (status = 429, description = "Past capacity. Deliver it again."),
        (status = 503, description = "A service or the database did not answer. Deliver it again."),
    ),
)]
pub async fn receive_webhook(app: State, Path(name): Path<String>, request: Request) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let input_json = read_body(body, MAX_BYTES).await?;
    let (webhook, idempotency_key) = app.webhooks.admit(&name, &parts.headers, &input_json, now())?;
    let (caller, flow_id) = (webhook.caller.to_wire(), webhook.flow_id.clone());
    let request = proto::StartRunRequest { caller, flow_id, input_json, idempotency_key, wait_ms: 0, version: 0 };
    match app.links.executor().start_run(request).await.map_err(Problem::from) {
        Ok(reply) => {
            let Run { id, status, .. } = Run::from_reply(reply.into_inner().run)?;
            Ok((StatusCode::ACCEPTED, Json(Delivery { id, status })).into_response())
        }
        // A sender may render an event afresh for each attempt, and would repeat a refusal for days.
        Err(problem) if problem.code == "idempotency_key_reused" => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(problem) => {
            tracing::warn!(webhook = name, code = problem.code, "a signed delivery started no run");
            Err(ApiError::from(problem))
        }
    }
}
