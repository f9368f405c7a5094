//! The table of routes, from which both the router and the OpenAPI document are made.

mod approvals;
mod events;
mod evidence;
mod flows;
mod health;
mod incidents;
mod keys;
mod runs;
mod tools;
mod triggers;

use std::sync::Arc;

use axum::{Router, routing::get};
use bytes::Bytes;
use countersign_data::json;
use countersign_host::link::Links;
use countersign_store::{Store, gateway::TicketStore};
use http::{HeaderName, Method, StatusCode, Uri, header};
use tokio_util::sync::CancellationToken;
use utoipa::OpenApi;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{error::ApiError, extract::Auth, keyring::Keyring, openapi, webhooks::Webhooks};

/// What handlers share.
pub(crate) struct App {
    pub store: Store,
    pub links: Links,
    pub keyring: Arc<Keyring>,
    pub webhooks: Arc<Webhooks>,
    pub tickets: TicketStore,
    pub shutdown: CancellationToken,
}

type State = axum::extract::State<Arc<App>>;
type Headers = [(HeaderName, &'static str); 1];

const JSON: Headers = [(header::CONTENT_TYPE, "application/json")];
/// For a reply that holds a secret.
const NO_STORE: Headers = [(header::CACHE_CONTROL, "no-store")];

pub(crate) fn router(app: App) -> Router {
    let (router, document) = OpenApiRouter::with_openapi(openapi::Api::openapi())
        .routes(routes!(health::check_alive))
        .routes(routes!(health::check_ready))
        .routes(routes!(health::get_metrics))
        .routes(routes!(flows::list_flows))
        .routes(routes!(flows::get_flow, flows::save_flow))
        .routes(routes!(flows::list_versions))
        .routes(routes!(flows::publish_flow))
        .routes(routes!(flows::unpublish_flow))
        .routes(routes!(flows::get_flow_schema))
        .routes(routes!(triggers::receive_webhook))
        .routes(routes!(runs::start_run))
        .routes(routes!(runs::list_runs))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::pause_run))
        .routes(routes!(runs::resume_run))
        .routes(routes!(runs::retry_run))
        .routes(routes!(runs::roll_back_run))
        .routes(routes!(runs::signal_run))
        .routes(routes!(events::watch_run))
        .routes(routes!(events::create_ticket))
        .routes(routes!(evidence::export_evidence))
        .routes(routes!(evidence::get_evidence_key))
        .routes(routes!(approvals::list_approvals))
        .routes(routes!(approvals::get_approval, approvals::decide_approval))
        .routes(routes!(incidents::list_incidents))
        .routes(routes!(incidents::resolve_incident))
        .routes(routes!(tools::list_tools))
        .routes(routes!(keys::get_me))
        .routes(routes!(keys::list_keys, keys::create_key))
        .routes(routes!(keys::revoke_key))
        .split_for_parts();
    let document = Bytes::from(json::to_vec(&openapi::complete(document)));
    router
        .route("/openapi.json", get(|_: Auth| async { (JSON, document) }))
        .fallback(triggers::call_endpoint)
        .method_not_allowed_fallback(wrong_method)
        .layer(axum::middleware::from_fn(crate::telemetry::observe))
        .with_state(Arc::new(app))
}

fn no_route(uri: &Uri) -> ApiError {
    let detail =
        format!("there is no route {:.200}; /openapi.json lists them, and /v1/flows the flows' own", uri.path());
    ApiError::new(StatusCode::NOT_FOUND, "route_not_found", detail)
}

async fn wrong_method(method: Method) -> ApiError {
    let detail = format!("this route does not take {:.20}; the Allow header lists what it takes", method.as_str());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}
