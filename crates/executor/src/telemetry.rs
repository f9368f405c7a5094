//! The executor's metrics, and the spans and log lines of a run. They take from events' headers alone.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Weak},
    time::{Duration, Instant},
};

use countersign_connectors::{Request, Tool};
use countersign_data::{Fate, Outcome, Timestamp, TraceParent};
use countersign_engine::Event;
use countersign_flow::Name;
use countersign_host::{
    Problem,
    telemetry::{
        Context, Span, SpanKind,
        metrics::{Counter, Histogram, Labels, SECONDS, Timings, counters, gauge, register},
        next_in,
    },
};
use countersign_store::executor::RunRow;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{runtime::Runtime, world::World};

const ENDS: [&str; 3] = ["completed", "failed", "cancelled"];

struct Metrics {
    started: Counter,
    ended: [Counter; 3],
    refused: [Counter; 2],
    approvals: Counter,
    incidents: Counter,
    calls: Timings,
    commit_runs: Histogram,
    commit_seconds: Histogram,
}

/// The executor whose gauges are read. A process that serves has only one.
static SHOWN: Mutex<Weak<Runtime>> = Mutex::new(Weak::new());

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    gauge("active_runs", "Runs that have a driver", || reading(|runtime| runtime.active_runs() as f64));
    gauge("executor_load", "The share of executor.max_active_runs in use", || reading(|it| it.capacity.load()));
    gauge("shards_held", "Shards in which work may begin", || reading(|it| it.shards.set().0.count_ones().into()));
    gauge("breaker_open", "1 while a tool's circuit breaker is open or half open", || {
        let Some(runtime) = SHOWN.lock().upgrade() else { return Vec::new() };
        let state = |tool: &String| {
            let open = runtime.gates.get(tool)?.health(runtime.world.now()) != "healthy";
            Some((vec![("tool", tool.clone())], open.into()))
        };
        runtime.tools.all().filter_map(|tool| state(&tool.definition.name)).collect()
    });
    let sizes = Histogram::new([1.0, 4.0, 16.0, 64.0, 256.0, 1024.0]);
    Metrics {
        started: register("runs_started", "Runs started", Counter::default()),
        ended: counters("runs_ended", "Runs ended", "status", ENDS),
        refused: counters(
            "starts_refused",
            "Starts refused for want of room or a shard",
            "reason",
            ["busy", "not_ready"],
        ),
        approvals: register("approvals_opened", "Approvals opened", Counter::default()),
        incidents: register("incidents_opened", "Incidents opened", Counter::default()),
        calls: Timings::new("call_duration_seconds", "Attempts to call a tool"),
        commit_runs: register("commit_runs", "Runs in one commit", sizes),
        commit_seconds: register("commit_duration_seconds", "Commits, with their repeats", Histogram::new(SECONDS)),
    }
});

fn reading(read: fn(&Runtime) -> f64) -> Vec<(Labels, f64)> {
    let runtime = SHOWN.lock().upgrade();
    runtime.iter().map(|runtime| (Vec::new(), read(runtime))).collect()
}

pub(crate) fn show(runtime: &Arc<Runtime>) {
    *SHOWN.lock() = Arc::downgrade(runtime);
    LazyLock::force(&METRICS);
}

pub(crate) fn start_refused(problem: &Problem) {
    METRICS.refused[usize::from(problem.code != "busy")].inc();
}

pub(crate) fn committed(runs: usize, took: Duration) {
    METRICS.commit_runs.observe(runs as f64);
    METRICS.commit_seconds.observe(took.as_secs_f64());
}

/// Makes one attempt at a call, as a span of its own.
pub(crate) async fn call(tool: &Tool, request: Request, id: &str, attempt: u32) -> Outcome {
    let (name, began) = (&tool.definition.name, Instant::now());
    let mut span = Span::child(SpanKind::Client, || format!("execute_tool {name}"));
    let outcome = span.scope(tool.call(request)).await;
    let (variant, result) = match outcome.as_ref().map_err(|error| error.fate) {
        Ok(_) => (0, "succeeded"),
        Err(Fate::NotSent) => (1, "not_sent"),
        Err(Fate::Busy) => (2, "busy"),
        Err(Fate::Refused) => (3, "refused"),
        Err(Fate::Final) => (4, "final"),
        Err(Fate::Unknown) => (5, "unknown"),
    };
    METRICS.calls.observe(name, variant, began.elapsed(), || vec![("tool", name.clone()), ("outcome", result.into())]);
    span.text("gen_ai.operation.name", "execute_tool").text("gen_ai.tool.name", name).text("gen_ai.tool.call.id", id);
    span.number("countersign.attempt", attempt).text("countersign.outcome", result);
    outcome.inspect_err(|error| span.fail(&error.code))
}

/// The id of a run's own span is the random half of the run's id, so every executor knows it.
fn span_of(run: &str) -> u64 {
    Uuid::try_parse(run).map_or(1, |id| id.as_u64_pair().1)
}

/// What a new run's first event keeps: the span that started it, or its own if it begins a trace.
pub(crate) fn origin(run: &str, world: &dyn World) -> Option<TraceParent> {
    Context::trace().or_else(|| Some(TraceParent { span_id: span_of(run), ..next_in(None, || world.random())? }))
}

/// Follows a run's events, and tells of them once they are committed.
#[derive(Default)]
pub(crate) struct Watch {
    origin: Option<TraceParent>,
    /// A run that is retried ends more than once.
    has_ended: bool,
    /// When each open approval was asked for. Kept only in a trace.
    asked: HashMap<Name, Timestamp>,
    news: News,
}

#[derive(Default)]
struct News {
    started: bool,
    /// An index into [`ENDS`], and a failure's code.
    ended: Option<(usize, Option<String>)>,
    approvals: u64,
    incidents: u64,
    /// Each approval's node, when it was asked for, and its answer.
    answered: Vec<(Name, Timestamp, &'static str)>,
}

impl Watch {
    pub fn see(&mut self, run: &str, time: Timestamp, event: &Event) {
        let news = &mut self.news;
        let mut answer = |approval, node: &Name, answer| {
            news.answered.extend(self.asked.remove(approval).map(|asked| (node.clone(), asked, answer)));
        };
        match event {
            Event::ExecutionStarted { traceparent, .. } => {
                (news.started, self.origin) = (true, *traceparent);
                Context::join(traceparent.and_then(|origin| next_in(Some(origin), || span_of(run).into())));
            }
            Event::ExecutionCompleted { .. } => news.ended = Some((0, None)),
            Event::ExecutionFailed { code, .. } => news.ended = Some((1, Some(code.clone()))),
            Event::ExecutionCancelled => news.ended = Some((2, None)),
            Event::HumanInputRequested { approval, .. } => {
                news.approvals += 1;
                self.asked.extend(self.origin.map(|_| (approval.clone(), time)));
            }
            Event::HumanInputReceived { approval, node, approved, .. } => {
                answer(approval, node, if *approved { "approved" } else { "rejected" });
            }
            Event::HumanInputWithdrawn { approval, node, expired } => {
                answer(approval, node, if *expired { "expired" } else { "withdrawn" });
            }
            Event::IncidentOpened { .. } => self.incident(),
            _ => {}
        }
    }

    /// Sees an event that has been told of already.
    pub fn recall(&mut self, run: &str, time: Timestamp, event: &Event) {
        self.see(run, time, event);
        self.has_ended |= std::mem::take(&mut self.news).ended.is_some();
    }

    pub fn incident(&mut self) {
        self.news.incidents += 1;
    }

    /// Call this after each commit.
    pub fn tell(&mut self, row: &RunRow) {
        let News { started, ended, approvals, incidents, answered } = std::mem::take(&mut self.news);
        if started {
            METRICS.started.inc();
            tracing::debug!(tenant = row.tenant, flow = row.flow_id, "a run has started");
        }
        if approvals + incidents > 0 {
            METRICS.approvals.inc_by(approvals);
            METRICS.incidents.inc_by(incidents);
        }
        for (node, asked, answer) in answered {
            let mut span = Span::child(SpanKind::Internal, || format!("approval {node}")).since(asked);
            span.text("countersign.outcome", answer);
        }
        let Some((end, code)) = ended else { return };
        METRICS.ended[end].inc();
        tracing::debug!(tenant = row.tenant, flow = row.flow_id, status = ENDS[end], code, "a run has ended");
        let Some(origin) = self.origin else { return };
        let name = || format!("run {}", row.flow_id);
        let mut span = if std::mem::replace(&mut self.has_ended, true) {
            Span::child(SpanKind::Internal, name)
        } else {
            let parent = Some(origin.span_id).filter(|parent| *parent != span_of(&row.id));
            Span::known(Context::current(), parent, SpanKind::Internal, name).since(Timestamp(row.started_at))
        };
        span.text("countersign.tenant", &row.tenant).text("countersign.flow", &row.flow_id);
        span.number("countersign.version", row.version).text("countersign.outcome", ENDS[end]);
        code.iter().for_each(|code| span.fail(code));
    }
}
