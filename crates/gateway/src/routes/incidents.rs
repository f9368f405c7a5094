//! Shows open incidents and takes resolutions.

use axum::Json;
use countersign_proto as proto;

use super::State;
use crate::{
    error::Result,
    extract::{Auth, Body, Path, Query},
    wire::{InboxQuery, Incident, List, Resolve, Resolved, json_field},
};

/// Lists open incidents.
#[utoipa::path(get, path = "/v1/incidents", params(InboxQuery), responses(
    (status = 200, description = "A page of incidents.", body = List<Incident>),
))]
pub async fn list_incidents(auth: Auth, app: State, Query(query): Query<InboxQuery>) -> Result<Json<List<Incident>>> {
    let InboxQuery { run, cursor, limit } = query;
    let (run_id, cursor, limit) = (run.unwrap_or_default(), cursor.unwrap_or_default(), limit.unwrap_or_default());
    let request = proto::ListIncidentsRequest { caller: auth.caller(), cursor, limit, run_id };
    let page = app.links.executor().list_incidents(request).await?.into_inner();
    Ok(Json(List::new(page.items, page.next)?))
}

/// Says what became of a call. People only.
#[utoipa::path(post, path = "/v1/incidents/{id}", request_body = Resolve, responses(
    (status = 200, description = "The resolution that stands.", body = Resolved),
    (status = 409, description = "It was resolved otherwise."),
    (status = 422, description = "The result does not fit."),
))]
pub async fn resolve_incident(
    auth: Auth,
    app: State,
    Path(id): Path<String>,
    Body(Resolve { resolution, result, comment }): Body<Resolve>,
) -> Result<Json<Resolved>> {
    let request = proto::ResolveIncidentRequest {
        caller: auth.caller(),
        incident_id: id.clone(),
        resolution: proto::Resolution::from(resolution).into(),
        result_json: json_field(result),
        comment: comment.unwrap_or_default(),
    };
    let reply = app.links.executor().resolve_incident(request).await?.into_inner();
    Ok(Json(Resolved { id, run_id: reply.run_id, resolution, by: reply.by }))
}
