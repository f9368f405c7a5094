//! Probes, which need no token, and metrics, which do.

use axum::Json;
use countersign_host::{Problem, Role, Service, config::DEFAULT_TENANT, telemetry::metrics};
use http::header;
use tonic::Code;

use super::{Headers, State};
use crate::{error::Result, extract::Auth, wire::Health};

/// Says that the process is alive.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "Alive.", body = Health)))]
pub async fn check_alive() -> Json<Health> {
    Json(Health { status: "ok".to_owned() })
}

/// Says whether the database and every other service answer.
#[utoipa::path(get, path = "/readyz", security(()), responses(
    (status = 200, description = "Ready.", body = Health),
    (status = 503, description = "The database or a service does not answer."),
))]
pub async fn check_ready(app: State) -> Result<Json<Health>> {
    app.store.ping().await?;
    if let Some(service) = app.links.missing(Service::Gateway) {
        return Err(Problem::new(Code::Unavailable, "unavailable", format!("no {service} is ready")).into());
    }
    Ok(check_alive().await)
}

/// Gives this process's metrics, to auditors and admins of the default tenant.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Prometheus's text format.", body = String, content_type = "text/plain"),
))]
pub async fn get_metrics(Auth(key): Auth) -> Result<(Headers, String)> {
    key.caller.require(&[Role::Auditor], "read the metrics")?;
    if key.caller.tenant != DEFAULT_TENANT {
        let message = "the metrics cover every tenant, so only a key of the default tenant may read them";
        return Err(Problem::forbidden("default_tenant_only", message).into());
    }
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render()))
}
