//! Saves, publishes and reads flows.

use axum::Json;
use countersign_proto as proto;

use super::{Headers, JSON, State};
use crate::{
    error::{ApiError, Result},
    extract::{Auth, Body, Path, Query, RawBody},
    wire::{Flow, FlowQuery, FlowSummary, FlowVersion, List, MAX_FLOW_BYTES, PageQuery, Publish, SavedFlow},
};

/// Saves a flow as a new draft.
#[utoipa::path(
    put, path = "/v1/flows/{id}",
    request_body(description = "The flow document.", content((Object = "application/json"), (Object = "application/yaml"))),
    responses((status = 200, description = "Saved, with or without problems.", body = SavedFlow)),
)]
pub async fn save_flow(
    auth: Auth,
    app: State,
    Path(flow_id): Path<String>,
    RawBody(source): RawBody<MAX_FLOW_BYTES>,
) -> Result<Json<SavedFlow>> {
    let request = proto::SaveFlowRequest { caller: auth.caller(), flow_id, source };
    Ok(Json(app.links.orchestrator().save_flow(request).await?.into_inner().into()))
}

/// Makes a version the one that new runs use. People only.
#[utoipa::path(post, path = "/v1/flows/{id}/publish", request_body = Publish, responses(
    (status = 200, description = "Published.", body = FlowSummary),
    (status = 409, description = "Another flow has the version's endpoint."),
    (status = 422, description = "The version has problems."),
))]
pub async fn publish_flow(
    auth: Auth,
    app: State,
    Path(flow_id): Path<String>,
    Body(Publish { version }): Body<Publish>,
) -> Result<Json<FlowSummary>> {
    let request = proto::PublishFlowRequest { caller: auth.caller(), flow_id, version };
    let reply = app.links.orchestrator().publish_flow(request).await.map_err(ApiError::with_flow_problems)?;
    Ok(Json(reply.into_inner().flow.unwrap_or_default().into()))
}

/// Stops new runs of a flow, and frees its endpoint and schedule. People only.
#[utoipa::path(post, path = "/v1/flows/{id}/unpublish", responses(
    (status = 200, description = "No version is published.", body = FlowSummary),
))]
pub async fn unpublish_flow(auth: Auth, app: State, Path(flow_id): Path<String>) -> Result<Json<FlowSummary>> {
    let request = proto::UnpublishFlowRequest { caller: auth.caller(), flow_id };
    Ok(Json(app.links.orchestrator().unpublish_flow(request).await?.into_inner().flow.unwrap_or_default().into()))
}

/// Gives the JSON Schema of the flow document.
#[utoipa::path(get, path = "/v1/flow-schema", responses((status = 200, description = "The schema.", body = Object)))]
pub async fn get_flow_schema(_: Auth) -> (Headers, &'static str) {
    (JSON, countersign_flow::SCHEMA)
}

/// Reads one version of a flow.
#[utoipa::path(get, path = "/v1/flows/{id}", params(FlowQuery), responses(
    (status = 200, description = "The version and its document.", body = Flow),
))]
pub async fn get_flow(
    auth: Auth,
    app: State,
    Path(flow_id): Path<String>,
    Query(query): Query<FlowQuery>,
) -> Result<Json<Flow>> {
    let request = proto::GetFlowRequest { caller: auth.caller(), flow_id, version: query.version.unwrap_or_default() };
    Ok(Json(app.links.orchestrator().get_flow(request).await?.into_inner().try_into()?))
}

/// Lists flows by id.
#[utoipa::path(get, path = "/v1/flows", params(PageQuery), responses(
    (status = 200, description = "A page of flows.", body = List<FlowSummary>),
))]
pub async fn list_flows(auth: Auth, app: State, Query(query): Query<PageQuery>) -> Result<Json<List<FlowSummary>>> {
    let (cursor, limit) = (query.cursor.unwrap_or_default(), query.limit.unwrap_or_default());
    let request = proto::ListFlowsRequest { caller: auth.caller(), cursor, limit };
    let page = app.links.orchestrator().list_flows(request).await?.into_inner();
    Ok(Json(List::new(page.items, page.next)?))
}

/// Lists a flow's versions, newest first.
#[utoipa::path(get, path = "/v1/flows/{id}/versions", params(PageQuery), responses(
    (status = 200, description = "A page of versions.", body = List<FlowVersion>),
))]
pub async fn list_versions(
    auth: Auth,
    app: State,
    Path(flow_id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Json<List<FlowVersion>>> {
    let (cursor, limit) = (query.cursor.unwrap_or_default(), query.limit.unwrap_or_default());
    let request = proto::ListVersionsRequest { caller: auth.caller(), flow_id, cursor, limit };
    let page = app.links.orchestrator().list_versions(request).await?.into_inner();
    Ok(Json(List::new(page.items, page.next)?))
}
