//! Sends spans to an OTLP collector, from a thread and a bounded queue for each service, so that nothing waits for it.

use std::{
    sync::{LazyLock, OnceLock},
    time::{Duration, Instant},
};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor},
};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::{metadata::MetadataMap, transport::ClientTlsConfig};
use url::Url;

use super::metrics::{Counter, register};
use crate::config::{OtlpProtocol, TelemetryConfig};

const QUEUED_SPANS: usize = 8192;
const EXPORT_EVERY: Duration = Duration::from_millis(500);
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
const WARN_EVERY: Duration = Duration::from_secs(300);

static QUEUES: OnceLock<Vec<(&str, BatchSpanProcessor)>> = OnceLock::new();
static ENDED: LazyLock<Counter> = LazyLock::new(|| register("spans_ended", "Sampled spans", Counter::default()));
static EXPORTED: LazyLock<Counter> =
    LazyLock::new(|| register("spans_exported", "Spans that the collector took", Counter::default()));

pub(super) fn is_on() -> bool {
    QUEUES.get().is_some()
}

/// Drops the span if its queue is full.
pub(super) fn send(service: &str, span: SpanData) {
    if let Some((_, queue)) = QUEUES.get().into_iter().flatten().find(|(name, _)| *name == service) {
        ENDED.inc();
        queue.on_end(span);
    }
}

pub(super) async fn flush() {
    let queues = QUEUES.get().into_iter().flatten();
    let mut flushes = JoinSet::new();
    queues.for_each(|(_, queue)| _ = flushes.spawn_blocking(|| queue.shutdown_with_timeout(FLUSH_PATIENCE)));
    flushes.join_all().await;
}

/// False if no collector is set.
pub(super) fn start(config: &TelemetryConfig, services: &[&'static str]) -> Result<bool, String> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let Some(collector) = Collector::find(config, variable)? else { return Ok(false) };
    let product = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "countersign".to_owned());
    let process = [
        KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
        KeyValue::new("service.instance.id", format!("{:016x}", rand::random::<u64>())),
    ];
    let queues = services.iter().map(|service| {
        let batches = BatchConfigBuilder::default().with_max_queue_size(QUEUED_SPANS);
        let mut queue =
            BatchSpanProcessor::new(Watched(collector.exporter()?), batches.with_scheduled_delay(EXPORT_EVERY).build());
        let resource = Resource::builder().with_attributes(process.clone());
        queue.set_resource(&resource.with_service_name(format!("{product}-{service}")).build());
        Ok((*service, queue))
    });
    LazyLock::force(&EXPORTED);
    Ok(QUEUES.set(queues.collect::<Result<_, String>>()?).is_ok())
}

struct Collector {
    url: Url,
    protocol: OtlpProtocol,
    headers: HeaderMap,
}

impl Collector {
    /// The config comes first, then the standard variables for traces, then those for all signals.
    fn find(config: &TelemetryConfig, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let standard = |key: &str| {
            let names = [format!("OTEL_EXPORTER_OTLP_TRACES_{key}"), format!("OTEL_EXPORTER_OTLP_{key}")];
            names.into_iter().find_map(|name| Some((variable(&name)?, name)))
        };
        let disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|value| value == "none");
        let configured = config.otlp_endpoint.clone().map(|url| (url, "telemetry.otlp_endpoint".to_owned()));
        let Some((url, source)) = configured.or_else(|| standard("ENDPOINT")).filter(|_| !disabled) else {
            return Ok(None);
        };
        let mut url = (Url::parse(&url).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'))
            .ok_or_else(|| format!("{source}: give a URL like http://localhost:4318, with no password in it"))?;
        let protocol = match (config.otlp_protocol, standard("PROTOCOL")) {
            (Some(protocol), _) => protocol,
            (None, Some((name, _))) if name == "grpc" => OtlpProtocol::Grpc,
            (None, Some((name, source))) if name != "http/protobuf" => {
                return Err(format!("{source}: use grpc or http/protobuf"));
            }
            (None, _) => OtlpProtocol::Http,
        };
        if protocol == OtlpProtocol::Http && !source.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/').trim_end_matches("/v1/traces")));
        }
        let mut headers = HeaderMap::new();
        for (name, setting) in &config.otlp_headers {
            let fault = |why: &str| format!("telemetry.otlp_headers.{}: {why}", name.escape_debug());
            let value = setting.read().map_err(|why| fault(&why))?;
            let value = HeaderValue::try_from(value).ok().filter(|value| value.to_str().is_ok());
            let value = value.ok_or_else(|| fault("the value must be printable ASCII"))?;
            headers.insert(HeaderName::try_from(name).map_err(|_| fault("this is no header's name"))?, value);
        }
        Ok(Some(Self { url, protocol, headers }))
    }

    fn exporter(&self) -> Result<opentelemetry_otlp::SpanExporter, String> {
        let (builder, url) = (opentelemetry_otlp::SpanExporter::builder(), self.url.as_str());
        match self.protocol {
            OtlpProtocol::Grpc => {
                let metadata = MetadataMap::from_headers(self.headers.clone());
                let builder = builder.with_tonic().with_endpoint(url).with_metadata(metadata);
                match self.url.scheme() {
                    "https" => builder.with_tls_config(ClientTlsConfig::new().with_native_roots()).build(),
                    _ => builder.build(),
                }
            }
            OtlpProtocol::Http => {
                // The exporter takes percent escapes out of each value.
                let escaped = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).replace('%', "%25");
                let headers = self.headers.iter().map(|(name, value)| (name.to_string(), escaped(value))).collect();
                builder.with_http().with_protocol(Protocol::HttpBinary).with_endpoint(url).with_headers(headers).build()
            }
        }
        .map_err(|error| format!("cannot export traces: {error}"))
    }
}

/// Counts what an exporter delivers, and says now and then that it fails.
#[derive(Debug)]
struct Watched(opentelemetry_otlp::SpanExporter);

impl SpanExporter for Watched {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        static WARNED: Mutex<Option<Instant>> = Mutex::new(None);
        let spans = batch.len() as u64;
        self.0.export(batch).await.map(|()| _ = EXPORTED.inc_by(spans)).inspect_err(|error| {
            let mut warned = WARNED.lock();
            if warned.is_none_or(|time| time.elapsed() >= WARN_EVERY) {
                *warned = Some(Instant::now());
                tracing::warn!(%error, "spans are being dropped; check the collector and telemetry.otlp_protocol");
            }
        })
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}

#[test]
fn the_config_comes_before_the_standard_variables() {
    let find = |endpoint: Option<&str>, variables: &[(&str, &str)]| {
        let config = TelemetryConfig { otlp_endpoint: endpoint.map(str::to_owned), ..TelemetryConfig::default() };
        let variable = |name: &str| variables.iter().find(|(key, _)| name.replace("OTEL_EXPORTER_OTLP_", "") == *key);
        let found = Collector::find(&config, |name| variable(name).map(|(_, value)| (*value).to_owned()));
        found.map(|found| found.map_or("off".to_owned(), |it| format!("{:?} {}", it.protocol, it.url)))
    };
    let (all, traces) = (("ENDPOINT", "http://all/otel/"), ("TRACES_ENDPOINT", "http://traces/in"));
    assert_eq!(find(None, &[]).unwrap(), "off");
    assert_eq!(find(None, &[all]).unwrap(), "Http http://all/otel/v1/traces");
    assert_eq!(find(None, &[all, traces]).unwrap(), "Http http://traces/in");
    assert_eq!(find(Some("https://ours/v1/traces"), &[all, traces]).unwrap(), "Http https://ours/v1/traces");
    assert_eq!(find(Some("http://ours:4317"), &[("PROTOCOL", "grpc")]).unwrap(), "Grpc http://ours:4317/");
    assert_eq!(find(None, &[all, ("OTEL_SDK_DISABLED", "true")]).unwrap(), "off");
    assert!(find(None, &[all, ("PROTOCOL", "http/json")]).unwrap_err().starts_with("OTEL_EXPORTER_OTLP_PROTOCOL: "));
    assert!(find(Some("jaeger:4317"), &[]).unwrap_err().starts_with("telemetry.otlp_endpoint: "));
    assert!(!find(Some("http://me:hunter2@ours"), &[]).unwrap_err().contains("hunter2"));
}
