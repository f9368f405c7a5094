//! Traces, metrics and probes. They hold ids, names, codes and figures, and never users' data.

mod context;
mod export;
pub mod grpc;
pub mod metrics;
mod probes;
mod span;

use std::sync::Arc;

pub use context::{Context, TRACEPARENT, incoming};
pub use opentelemetry::trace::SpanKind;
use probes::Probes;
pub use span::{Span, next_in};

use crate::{
    config::{LogFormat, TelemetryConfig},
    logs,
};

/// Why telemetry cannot start. It quotes no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TelemetryError(String);

/// The telemetry of this process.
pub struct Telemetry {
    probes: Arc<Probes>,
}

impl Telemetry {
    /// Sets the format of the logs, begins to export the spans of `services`, and serves `telemetry.listen`.
    pub async fn start(config: &TelemetryConfig, services: &[&'static str]) -> Result<Self, TelemetryError> {
        let json = config.log_format == LogFormat::Json;
        if json {
            logs::write_json(if let [only] = services { only } else { "countersign" });
        }
        if export::start(config, services).map_err(TelemetryError)? {
            span::begin_traces(config.sample_ratio);
        } else if json {
            // The ids still tie together the lines of different services.
            span::begin_traces(0.0);
        }
        let probes = Arc::<Probes>::default();
        if let Some(address) = config.listen {
            let refused = |error| TelemetryError(format!("telemetry.listen: cannot listen on {address}: {error}"));
            probes.clone().serve(address).await.map_err(refused)?;
        }
        Ok(Self { probes })
    }

    /// Has `/readyz` ask `is_ready`. Until this is called, it says no.
    pub fn ready_when<F: Future<Output = bool> + Send + 'static>(
        &self,
        is_ready: impl Fn() -> F + Send + Sync + 'static,
    ) {
        self.probes.is_ready.get_or_init(|| Box::new(move || Box::pin(is_ready())));
    }

    /// Exports the spans that are left. Call it last.
    pub async fn stop(self) {
        export::flush().await;
    }
}
