//! Starts the runs that schedules name, once each, however many replicas do so.
//!
//! A time is taken, then started under an `Idempotency-Key` made of it, and only then passed. Whoever finds it taken but
//! not passed starts it again, and the executor gives the run that the key already has.

use std::time::Duration;

use countersign_data::{Span, Timestamp, json};
use countersign_flow::Schedule;
use countersign_host::{
    Caller, Kind, Problem, Role,
    telemetry::{self, Context, SpanKind},
};
use countersign_proto::StartRunRequest;
use countersign_store::orchestrator::Due;
use tokio::{task::JoinSet, time};
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::Orchestrator;

/// The longest sleep. It bounds how late we notice another replica's work, or a change of the clock.
const POLL: Span = Span::seconds(5);
const RETRY: Span = Span::seconds(5);
const START_TIMEOUT: Duration = Duration::from_secs(30);
const AT_ONCE: u32 = 64;

impl Orchestrator {
    /// Fires schedules until `stop`. A start that this cuts short is tried again, like one that a crash did.
    pub async fn keep_schedules(self, stop: CancellationToken) {
        let mut starts = JoinSet::new();
        let keep = async {
            loop {
                // An error has been logged.
                let sleep = self.pass(&mut starts).await.unwrap_or(POLL);
                tokio::select! {
                    () = time::sleep(sleep.duration()) => {}
                    () = self.published.notified() => {}
                    Some(_) = starts.join_next() => while starts.try_join_next().is_some() {},
                }
            }
        };
        stop.run_until_cancelled(keep).await;
    }

    /// Makes one attempt at each schedule that is due, and waits for the outcomes.
    pub async fn fire_schedules(&self) -> Result<(), Problem> {
        let mut starts = JoinSet::new();
        while self.pass(&mut starts).await? == Span(0) {}
        starts.join_all().await;
        Ok(())
    }

    /// Takes schedules that are due, and gives how long there is then nothing to do.
    async fn pass(&self, starts: &mut JoinSet<()>) -> Result<Span, Problem> {
        let (next, now) = (self.flows.next_attempt().await?, (self.clock)());
        let idle = next.map_or(POLL, |next| next.since(now).min(POLL));
        if idle > Span(0) {
            return Ok(idle);
        }
        for due in self.flows.due(now, AT_ONCE).await? {
            let read = read(&due);
            let latest = read.as_ref().ok().and_then(|(schedule, _)| schedule.latest_by(now));
            let time = latest.unwrap_or_default().max(due.next_run_at);
            // Taking puts a schedule last in line, so one that keeps failing holds up no other.
            if self.flows.take(&due, time, (self.clock)() + RETRY).await?
                && let Ok((schedule, caller)) = read
            {
                starts.spawn(self.clone().fire(due, schedule, caller, time));
            }
        }
        Ok(idle)
    }

    async fn fire(self, due: Due, schedule: Schedule, caller: Caller, time: Timestamp) {
        let (tenant, flow) = (&due.tenant, &due.flow_id);
        let error = if schedule.skips(time, (self.clock)()) || (due.restored && time < self.started_at) {
            Some(format!("the time {time} was missed, and skipped"))
        } else {
            let context = Context::new("orchestrator", None);
            let span = telemetry::Span::open(context, SpanKind::Internal, || format!("schedule {flow}"));
            match span.scope(self.start(flow, &schedule, &caller, time)).await {
                Ok(()) => None,
                // The run started before a publication changed the input.
                Err(problem) if problem.code == "idempotency_key_reused" => None,
                Err(problem)
                    if matches!(problem.class, Code::ResourceExhausted | Code::Unavailable | Code::Internal) =>
                {
                    return tracing::warn!(tenant, flow, %time, %problem, "a scheduled start will be tried again");
                }
                Err(problem) => Some(format!("the run for {time} was refused: {problem}")),
            }
        };
        if error.is_some() {
            // A refusal may quote the input.
            tracing::warn!(tenant, flow, %time, "a schedule started no run; the flow's schedule has the cause");
        }
        if let Err(error) = self.flows.advance(&due, time, schedule.next_after(time), error.as_deref()).await {
            tracing::warn!(tenant, flow, %time, %error, "a schedule could not advance, and will be tried again");
        }
    }

    async fn start(&self, flow: &str, schedule: &Schedule, caller: &Caller, time: Timestamp) -> Result<(), Problem> {
        let request = StartRunRequest {
            caller: caller.to_wire(),
            flow_id: flow.to_owned(),
            input_json: json::to_vec(&schedule.input).into(),
            idempotency_key: time.to_string(),
            ..StartRunRequest::default()
        };
        let reply = time::timeout(START_TIMEOUT, self.links.executor().start_run(request)).await;
        Ok(reply.map_err(|error| Problem::unavailable("the executor", error))?.map(drop)?)
    }
}

/// The schedule, and the caller that its runs act as: software, on the authority of the person who published it.
fn read(due: &Due) -> Result<(Schedule, Caller), Problem> {
    let corrupt = |error: String| Problem::internal(format!("the schedule of {}/{}: {error}", due.tenant, due.flow_id));
    let written = json::parse_stored(due.schedule_json.as_bytes()).map_err(|error| corrupt(error.to_string()))?;
    let caller = Caller {
        tenant: due.tenant.clone(),
        sub: due.published_by.clone(),
        azp: "schedule".to_owned(),
        kind: Kind::Service,
        roles: vec![Role::Runner],
        scopes: serde_json::from_str(&due.scopes_json).map_err(|error| corrupt(error.to_string()))?,
    };
    Ok((Schedule::parse(written).map_err(corrupt)?, caller))
}
