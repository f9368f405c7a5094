//! The port on which any service answers `/healthz`, `/readyz` and `/metrics`.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use axum::{Router, extract::State, routing::get};
use http::{StatusCode, header};
use tokio::{net::TcpListener, time::timeout};

use super::metrics;

/// A database that hangs makes a service as unready as one that refuses.
const PATIENCE: Duration = Duration::from_secs(2);

type Check = Box<dyn Fn() -> Pin<Box<dyn Future<Output = bool> + Send>> + Send + Sync>;

#[derive(Default)]
pub(super) struct Probes {
    pub is_ready: OnceLock<Check>,
}

impl Probes {
    /// Serves for as long as the process lives, so that a service that is finishing its calls is not taken for dead.
    pub async fn serve(self: Arc<Self>, address: SocketAddr) -> io::Result<()> {
        let listener = TcpListener::bind(address).await?;
        tracing::info!("probes and metrics are at http://{}", listener.local_addr()?);
        let routes = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(async || ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::render())));
        tokio::spawn(axum::serve(listener, routes.with_state(self)).into_future());
        Ok(())
    }
}

async fn ready(probes: State<Arc<Probes>>) -> (StatusCode, &'static str) {
    match probes.is_ready.get() {
        Some(is_ready) if timeout(PATIENCE, is_ready()).await == Ok(true) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
