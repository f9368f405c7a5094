//! Probes, which need no token.

use axum::Json;

use super::State;
use crate::{error::Result, wire::Health};

/// Says that the process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive.", body = Health)))]
pub async fn check_alive() -> Json<Health> {
    Json(Health { status: "ok".to_owned() })
}

/// Says whether the database answers.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "Ready.", body = Health),
    (status = 503, description = "The database does not answer."),
))]
pub async fn check_ready(app: State) -> Result<Json<Health>> {
    app.store.ping().await?;
    Ok(check_alive().await)
}
