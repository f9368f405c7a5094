//! The metrics of this process. A label's values come from the code or the config, never from a request.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use parking_lot::{Mutex, RwLock};
pub use prometheus_client::metrics::{counter::Counter, histogram::Histogram};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, text},
    metrics::{MetricType, family::Family},
    registry::{Metric, Registry},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Buckets for what takes from a policy's microseconds to a slow tool's half minute.
pub const SECONDS: [f64; 13] = [0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];

pub type Labels = Vec<(&'static str, String)>;

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("countersign")));

/// Adds a metric and gives it back. Call it once for a name, from a `static`.
pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// A counter for each value of one label, in their order.
pub fn counters<const N: usize>(name: &str, help: &str, label: &'static str, values: [&str; N]) -> [Counter; N] {
    let family = register(name, help, Family::<Labels, Counter>::default());
    values.map(|value| family.get_or_create_owned(&vec![(label, value.to_owned())]))
}

/// Adds a gauge that is read at each scrape, so that nobody has to keep it current.
pub fn gauge(name: &'static str, help: &'static str, read: fn() -> Vec<(Labels, f64)>) {
    REGISTRY.lock().register_collector(Box::new(Reading { name, help, read }));
}

#[derive(Debug)]
struct Reading {
    name: &'static str,
    help: &'static str,
    read: fn() -> Vec<(Labels, f64)>,
}

impl Collector for Reading {
    fn encode(&self, mut out: DescriptorEncoder) -> std::fmt::Result {
        let mut out = out.encode_descriptor(self.name, self.help, None, MetricType::Gauge)?;
        (self.read)().iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => out.encode_gauge(value),
            false => out.encode_family(labels)?.encode_gauge(value),
        })
    }
}

/// Histograms of durations whose labels are made once, when their series is first seen.
pub struct Timings {
    family: Family<Labels, Histogram>,
    seen: RwLock<HashMap<String, Vec<(u32, Histogram)>>>,
}

impl Timings {
    pub fn new(name: &str, help: &str) -> Self {
        let family: Family<_, _> = Family::new_with_constructor(|| Histogram::new(SECONDS));
        Self { family: register(name, help, family), seen: RwLock::default() }
    }

    /// `name` and `variant` together must settle the labels.
    pub fn observe(&self, name: &str, variant: u32, took: Duration, labels: impl FnOnce() -> Labels) {
        if let Some((_, series)) = self.seen.read().get(name).into_iter().flatten().find(|(it, _)| *it == variant) {
            return series.observe(took.as_secs_f64());
        }
        let series = self.family.get_or_create_owned(&labels());
        series.observe(took.as_secs_f64());
        self.seen.write().entry(name.to_owned()).or_default().push((variant, series));
    }
}

/// Everything, in Prometheus's text format, which more scrapers read than OpenMetrics.
pub fn render() -> String {
    let mut page = String::new();
    text::encode_registry(&mut page, &REGISTRY.lock()).expect("a string takes any text");
    // The library writes OpenMetrics, which describes a counter under its name without `_total`.
    let counters = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(page.clone(), |page, name| page.replace(&format!(" {name} "), &format!(" {name}_total ")))
}
