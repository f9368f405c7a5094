//! Logs, written to stderr as text or JSON. A line names the run and the trace in which it was written.

use std::{
    fmt,
    io::{IsTerminal, stderr},
    sync::OnceLock,
};

use serde_json::{Map, Value};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
};
use tracing_subscriber::{
    field::RecordFields,
    filter::Targets,
    fmt::{
        FmtContext, FormatEvent, FormatFields,
        format::{DefaultFields, Format, Writer},
    },
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::telemetry::Context;

/// What the names of all our crates start with.
const OURS: &str = "countersign";

/// Set once lines are JSON: the service that a line names if it was written for none in particular.
static JSON: OnceLock<&str> = OnceLock::new();

/// Sends logs to stderr, filtered by `COUNTERSIGN_LOG`. A second call changes nothing.
pub fn init() {
    let chosen = filter(&std::env::var("COUNTERSIGN_LOG").unwrap_or_default());
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    let lines = lines.fmt_fields(WithIds).event_format(Line(Format::default()));
    let targets = chosen.clone().unwrap_or_else(|| Targets::new().with_target(OURS, Level::INFO));
    if tracing_subscriber::registry().with(targets).with(lines).try_init().is_ok() && chosen.is_none() {
        tracing::warn!("COUNTERSIGN_LOG is ignored; write it like debug or info,countersign_executor=debug");
    }
}

pub(crate) fn write_json(service: &'static str) {
    JSON.get_or_init(|| service);
}

/// Whether a program reads stderr, so that nothing but logs should go there.
pub fn are_json() -> bool {
    JSON.get().is_some()
}

fn ids(context: &Context) -> impl Iterator<Item = (&'static str, String)> {
    let run = context.run.iter().map(|run| ("run_id", run.to_string()));
    run.chain(context.trace.get().map(|trace| ("trace_id", format!("{:032x}", trace.trace_id))))
}

struct WithIds;

impl<'a> FormatFields<'a> for WithIds {
    fn format_fields<R: RecordFields>(&self, mut out: Writer<'a>, fields: R) -> fmt::Result {
        DefaultFields::new().format_fields(out.by_ref(), fields)?;
        ids(&Context::current()).try_for_each(|(name, id)| write!(out, " {name}={id}"))
    }
}

struct Line(Format);

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, WithIds> for Line {
    fn format_event(&self, spans: &FmtContext<'_, S, WithIds>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let Some(process) = JSON.get() else { return self.0.format_event(spans, out, event) };
        let (context, target) = (Context::current(), event.metadata().target());
        let service = if context.service.is_empty() { process } else { context.service };
        let head = [
            ("time", crate::now().to_string()),
            ("level", event.metadata().level().as_str().to_lowercase()),
            ("service", service.to_owned()),
            ("target", target.to_owned()),
        ];
        let head = head.into_iter().chain(ids(&context));
        let mut line = Object(head.map(|(name, value)| (name.to_owned(), value.into())).collect());
        event.record(&mut line);
        writeln!(out, "{}", Value::Object(line.0))
    }
}

struct Object(Map<String, Value>);

impl Visit for Object {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

/// A bare level covers our crates alone: libraries log payloads and headers, so each speaks only when named.
fn filter(setting: &str) -> Option<Targets> {
    let mut targets = Targets::new().with_target(OURS, Level::INFO);
    for part in setting.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (target, level) = part.split_once('=').unwrap_or((OURS, part));
        let level: tracing::level_filters::LevelFilter = level.parse().ok().filter(|_| !target.is_empty())?;
        targets = targets.with_target(target, level);
    }
    Some(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_logs_only_when_it_is_named() {
        let default = filter("").unwrap();
        assert!(default.would_enable("countersign_executor::shard", &Level::INFO));
        assert!(!default.would_enable("countersign_executor::shard", &Level::DEBUG));
        let verbose = filter("trace, sqlx=warn").unwrap();
        assert!(verbose.would_enable("countersign_gateway", &Level::TRACE));
        assert!(verbose.would_enable("sqlx::query", &Level::WARN));
        assert!(!verbose.would_enable("rmcp::service", &Level::ERROR));
        assert!(!filter("error").unwrap().would_enable("countersign", &Level::WARN));
        assert!(filter("loud").is_none());
    }
}
