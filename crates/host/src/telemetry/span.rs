//! Spans. Outside a sampled trace they cost a branch, and no text is formatted for them.

use std::{
    borrow::Cow,
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use countersign_data::{Timestamp, TraceParent};
use opentelemetry::{
    InstrumentationScope, KeyValue, Value,
    trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::trace::SpanData;
use tokio::task::futures::TaskLocalFuture;

use super::{Context, export};

/// The share of new traces that is sampled. While it is unset, only a caller begins a trace.
static RATIO: OnceLock<f64> = OnceLock::new();

pub(super) fn begin_traces(ratio: f64) {
    RATIO.get_or_init(|| ratio);
}

/// The ids of a span below `parent`, or of the first span of a new trace if this process begins traces.
pub fn next_in(parent: Option<TraceParent>, random: impl Fn() -> u128) -> Option<TraceParent> {
    let span_id = || (random() as u64).max(1);
    match parent {
        // A span that nobody exports must not come between the caller's span and the tool's.
        Some(parent) if !(parent.sampled && export::is_on()) => Some(parent),
        Some(parent) => Some(TraceParent { span_id: span_id(), ..parent }),
        None => RATIO.get().map(|ratio| {
            let trace_id = random().max(1);
            TraceParent { trace_id, span_id: span_id(), sampled: f64::from(trace_id as u32) < ratio * 2f64.powi(32) }
        }),
    }
}

/// A span, which ends when it is dropped.
pub struct Span {
    context: Context,
    /// `None` unless it will be exported.
    data: Option<Box<SpanData>>,
}

impl Span {
    /// A span below the current one. It does nothing outside a trace.
    pub fn child(kind: SpanKind, name: impl FnOnce() -> String) -> Self {
        match Context::trace() {
            Some(_) => Self::open(Context::current(), kind, name),
            None => Self { context: Context::current(), data: None },
        }
    }

    /// A span below that of `context`, or else the first of a new trace.
    pub fn open(context: Context, kind: SpanKind, name: impl FnOnce() -> String) -> Self {
        let parent = context.trace.get();
        context.trace.set(next_in(parent, rand::random));
        Self::known(context, parent.map(|parent| parent.span_id), kind, name)
    }

    /// The span that `context` itself names, whose id was chosen earlier, perhaps by another process.
    pub fn known(context: Context, parent: Option<u64>, kind: SpanKind, name: impl FnOnce() -> String) -> Self {
        let data = context.trace.get().filter(|trace| trace.sampled && export::is_on()).map(|trace| {
            let (trace_id, span_id, now) = (trace.trace_id.into(), trace.span_id.into(), SystemTime::now());
            let run = context.run.iter().map(|run| KeyValue::new("countersign.run_id", run.clone()));
            Box::new(SpanData {
                span_context: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
                parent_span_id: parent.unwrap_or(0).into(),
                parent_span_is_remote: parent.is_some() && kind == SpanKind::Server,
                span_kind: kind,
                name: Cow::Owned(name()),
                start_time: now,
                end_time: now,
                attributes: run.collect(),
                dropped_attributes_count: 0,
                events: Default::default(),
                links: Default::default(),
                status: Status::Unset,
                instrumentation_scope: InstrumentationScope::builder("countersign").build(),
            })
        });
        Self { context, data }
    }

    /// Moves its start back, to cover a wait that no process sat through.
    pub fn since(mut self, start: Timestamp) -> Self {
        if let Some(data) = &mut self.data {
            let start = SystemTime::UNIX_EPOCH + Duration::from_millis(start.0.unsigned_abs());
            data.start_time = data.start_time.min(start);
        }
        self
    }

    pub fn text(&mut self, key: &'static str, value: &str) -> &mut Self {
        self.set(key, || value.to_owned().into())
    }

    pub fn number(&mut self, key: &'static str, value: impl Into<i64>) -> &mut Self {
        self.set(key, || value.into().into())
    }

    fn set(&mut self, key: &'static str, value: impl FnOnce() -> Value) -> &mut Self {
        if let Some(data) = &mut self.data {
            data.attributes.push(KeyValue::new(key, value()));
        }
        self
    }

    /// Marks it as failed. It takes a code and no message, since messages quote users' data.
    pub fn fail(&mut self, code: &str) {
        if let Some(data) = &mut self.text("error.type", code).data {
            data.status = Status::error(code.to_owned());
        }
    }

    /// Does `work` with this span as the current one.
    pub fn scope<F: Future>(&self, work: F) -> TaskLocalFuture<Context, F> {
        self.context.clone().scope(work)
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(mut data) = self.data.take() {
            data.end_time = data.start_time.max(SystemTime::now());
            export::send(self.context.service, *data);
        }
    }
}
