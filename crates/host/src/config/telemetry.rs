//! The settings of traces, metrics and logs.

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Deserialize;

use super::Setting;

/// `[telemetry]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TelemetryConfig {
    /// Where `/healthz`, `/readyz` and `/metrics` are served in plain HTTP, with no token.
    pub listen: Option<SocketAddr>,
    /// The collector's base URL. Without it or an `OTEL_EXPORTER_OTLP_*` endpoint, no span is made.
    pub otlp_endpoint: Option<String>,
    pub otlp_protocol: Option<OtlpProtocol>,
    pub otlp_headers: BTreeMap<String, Setting>,
    /// The share of the traces that begin here which is exported.
    pub sample_ratio: f64,
    pub log_format: LogFormat,
}

impl Default for TelemetryConfig {
    fn default() -> Self {
        Self {
            listen: None,
            otlp_endpoint: None,
            otlp_protocol: None,
            otlp_headers: BTreeMap::new(),
            sample_ratio: 1.0,
            log_format: LogFormat::Text,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum OtlpProtocol {
    #[serde(rename = "grpc")]
    Grpc,
    #[serde(rename = "http/protobuf", alias = "http")]
    Http,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}
