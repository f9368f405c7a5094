//! Hands out what an outsider needs to verify a run.

use axum::body::Body;
use countersign_proto as proto;
use futures::TryStreamExt;
use http::header::CONTENT_TYPE;

use super::{Headers, State};
use crate::{
    error::Result,
    extract::{Auth, Path},
};

/// Exports a run's evidence bundle.
#[utoipa::path(get, path = "/v1/runs/{id}/evidence", responses(
    (status = 200, description = "JSON Lines, ending with the seal.", body = String, content_type = "application/x-ndjson"),
))]
pub async fn export_evidence(auth: Auth, app: State, Path(run_id): Path<String>) -> Result<(Headers, Body)> {
    let request = proto::ExportEvidenceRequest { caller: auth.caller(), run_id };
    let pieces = app.links.executor().export_evidence(request).await?.into_inner();
    // A failure part-way breaks the connection, so that a cut bundle does not pass for a whole download.
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(pieces.map_ok(|piece| piece.chunk))))
}

/// Reads the public key that verifies bundles.
#[utoipa::path(get, path = "/v1/evidence/key", responses(
    (status = 200, description = "The key as PEM.", body = String, content_type = "application/x-pem-file"),
))]
pub async fn get_evidence_key(_: Auth, app: State) -> Result<(Headers, String)> {
    let reply = app.links.guardian().get_evidence_key(proto::GetEvidenceKeyRequest {}).await?;
    Ok(([(CONTENT_TYPE, "application/x-pem-file")], reply.into_inner().public_key_pem))
}
