//! Shows pending approvals and takes decisions.

use axum::Json;
use countersign_host::Problem;
use countersign_proto as proto;
use serde_json::Value;

use super::State;
use crate::{
    error::Result,
    extract::{Auth, Body, Path, Query},
    wire::{Approval, Decide, Decided, Decision, InboxQuery, List, json_field},
};

/// Lists pending approvals.
#[utoipa::path(get, path = "/v1/approvals", params(InboxQuery), responses(
    (status = 200, description = "A page of approvals.", body = List<Approval>),
))]
pub async fn list_approvals(auth: Auth, app: State, Query(query): Query<InboxQuery>) -> Result<Json<List<Approval>>> {
    let request = proto::ListApprovalsRequest {
        caller: auth.caller(),
        cursor: query.cursor.unwrap_or_default(),
        limit: query.limit.unwrap_or_default(),
        run_id: query.run.unwrap_or_default(),
        approval_id: String::new(),
    };
    let page = app.links.executor().list_approvals(request).await?.into_inner();
    Ok(Json(List::new(page.items, page.next)?))
}

/// Reads a pending approval.
#[utoipa::path(get, path = "/v1/approvals/{id}", responses((status = 200, description = "The approval.", body = Approval)))]
pub async fn get_approval(auth: Auth, app: State, Path(id): Path<String>) -> Result<Json<Approval>> {
    let request = proto::ListApprovalsRequest { caller: auth.caller(), approval_id: id.clone(), ..Default::default() };
    let approval = app.links.executor().list_approvals(request).await?.into_inner().items.pop();
    Ok(Json(approval.ok_or_else(|| Problem::not_found("approval", &id))?.try_into()?))
}

/// Approves or rejects. People only.
#[utoipa::path(post, path = "/v1/approvals/{id}", request_body = Decide, responses(
    (status = 200, description = "The decision that stands.", body = Decided),
    (status = 409, description = "It was decided otherwise, or the digest differs."),
    (status = 422, description = "The arguments or the answer do not fit."),
))]
pub async fn decide_approval(
    auth: Auth,
    app: State,
    Path(id): Path<String>,
    Body(body): Body<Decide>,
) -> Result<Json<Decided>> {
    // Null could mean "no edit" or "call with null", and a guess would send what the person did not approve.
    if body.args == Some(Value::Null) {
        let message = "the body: args is null; leave it out to approve the call as it is, or give the edited arguments";
        return Err(Problem::invalid("invalid_body", message).into());
    }
    let request = proto::DecideApprovalRequest {
        caller: auth.caller(),
        approval_id: id.clone(),
        approve: body.decision == Decision::Approve,
        digest: body.digest,
        args_json: json_field(body.args),
        answer_json: json_field(body.answer),
        comment: body.comment.unwrap_or_default(),
        strike: body.strike,
    };
    let reply = app.links.executor().decide_approval(request).await?.into_inner();
    let decision = if reply.approved { Decision::Approve } else { Decision::Reject };
    Ok(Json(Decided { id, run_id: reply.run_id, decision, by: reply.by }))
}
