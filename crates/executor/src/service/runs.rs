//! Shows, lists and steers runs.

use std::time::Duration;

use countersign_data::{Timestamp, did_you_mean};
use countersign_engine::{Action, Command, Event, Status, WithSignal};
use countersign_evidence::Segment;
use countersign_host::{Caller, Kind, Page, Problem, Role};
use countersign_proto::*;
use countersign_store::executor::{RunFilter, RunRow, StoredSegment};
use tokio::time::{Instant, timeout_at};

use super::{INSIDERS, json_field, user_data};
use crate::{
    Executor,
    ids::RunId,
    runtime::{Summary, topic},
};

/// How often a waiting caller looks, in case a hint was lost.
pub(super) const POLL: Duration = Duration::from_secs(2);

pub(super) fn has_ended(row: &RunRow) -> bool {
    Status::named(&row.state.status).is_some_and(Status::has_ended)
}

/// Whether someone who waits for the run should be answered now.
pub(super) fn is_settled(row: &RunRow) -> bool {
    row.state.needs_person
        || row.state.status == Status::Paused.name()
        || (has_ended(row) && row.state.rollback != "running")
}

/// An agent that shares a person's subject does not share their runs, whose calls are not judged as an agent's.
fn started(caller: &Caller, row: &RunRow) -> bool {
    row.sub == caller.sub && (row.by_agent || caller.kind != Kind::Agent)
}

fn may_see(caller: &Caller, row: &RunRow) -> bool {
    started(caller, row) || caller.holds(&INSIDERS)
}

pub(super) fn to_wire(caller: &Caller, Summary { row, result }: Summary) -> Run {
    let error = result.as_ref().and_then(|result| result.as_ref().err()).map(|failure| {
        let node = failure.node.as_deref().unwrap_or_default();
        let message = match node {
            _ if failure.declared || caller.holds(&INSIDERS) => failure.message.clone(),
            "" => failure.message.clone(),
            _ => format!("node \"{node}\" failed with {}; an author or an auditor can see why", failure.code),
        };
        RunError { code: failure.code.clone(), message, node: node.to_owned() }
    });
    Run {
        id: row.id,
        flow_id: row.flow_id,
        version: row.version as u32,
        status: row.state.status,
        output_json: json_field(result.and_then(Result::ok).as_ref()),
        error,
        started_by: row.sub,
        started_at_ms: row.started_at,
        updated_at_ms: row.updated_at,
        rollback: row.state.rollback,
    }
}

impl Executor {
    /// A run of the caller's tenant.
    pub(super) async fn row(&self, caller: &Caller, id: &RunId) -> Result<RunRow, Problem> {
        let row = self.runtime.journal.run(&id.text).await?.filter(|row| row.tenant == caller.tenant);
        row.ok_or_else(|| Problem::not_found("run", &id.text))
    }

    /// A run that the caller started, or may see by its role.
    pub(super) async fn visible_row(&self, caller: &Caller, id: &RunId) -> Result<RunRow, Problem> {
        caller.require(&[Role::Runner, Role::Author, Role::Auditor], "see a run")?;
        let row = self.row(caller, id).await?;
        if may_see(caller, &row) { Ok(row) } else { Err(Problem::not_found("run", &id.text)) }
    }

    /// The run once it has settled, or as it is at `until`.
    pub(super) async fn settled(&self, caller: &Caller, id: &RunId, until: Instant) -> Result<Summary, Problem> {
        let mut commits = self.runtime.bus.listen(&topic(&id.text));
        loop {
            let row = self.visible_row(caller, id).await?;
            if is_settled(&row) || Instant::now() >= until {
                return self.summary(row).await;
            }
            let _ = timeout_at(until.min(Instant::now() + POLL), commits.hinted()).await;
        }
    }

    async fn summary(&self, row: RunRow) -> Result<Summary, Problem> {
        let seq = row.state.result_seq;
        let stored = if seq > 0 { self.runtime.journal.read(&row.id, seq - 1, 1).await?.pop() } else { None };
        let Some(StoredSegment { last_seq, headers, payloads, .. }) = stored else {
            return Ok(Summary { row, result: None });
        };
        let segment = Segment { headers, payloads };
        let record = segment.records().collect::<Vec<_>>().into_iter().nth_back((last_seq - seq) as usize);
        let event = record.map(|record| Event::decode(record.header, record.payload.map(|payload| payload.json)));
        let result = match event.transpose().map_err(|error| Problem::internal(format!("{:?}", error.classify())))? {
            Some((_, Event::ExecutionCompleted { data })) => Some(Ok(data.output)),
            Some((_, Event::ExecutionFailed { data, .. })) => Some(Err(data.error)),
            _ => None,
        };
        Ok(Summary { row, result })
    }

    pub(super) async fn get(&self, caller: Caller, request: GetRunRequest) -> Result<GetRunResponse, Problem> {
        let until = Instant::now() + Duration::from_millis(request.wait_ms.into());
        let summary = self.settled(&caller, &RunId::parse(&request.run_id)?, until).await?;
        Ok(GetRunResponse { run: Some(to_wire(&caller, summary)) })
    }

    pub(super) async fn list(&self, caller: Caller, request: ListRunsRequest) -> Result<ListRunsResponse, Problem> {
        caller.require(&[Role::Runner, Role::Author, Role::Auditor], "list runs")?;
        let ListRunsRequest { flow_id, status, started_by, cursor, .. } = &request;
        if !status.is_empty() && Status::named(status).is_none() {
            let mend = did_you_mean(status, Status::ALL.map(Status::name));
            return Err(Problem::invalid("invalid_query", format!("there is no status {status:.40?}{mend}")));
        }
        let sub = if caller.holds(&INSIDERS) { started_by } else { &caller.sub };
        if (!started_by.is_empty() && started_by != sub) || flow_id.contains('\0') || sub.contains('\0') {
            return Ok(ListRunsResponse::default());
        }
        let at = |ms: i64| (ms != 0).then(|| RunId::first_at(Timestamp(ms)).text);
        let cursor = (!cursor.is_empty())
            .then(|| RunId::parse(cursor).map(|id| id.text).map_err(|_| bad_cursor()))
            .transpose()?;
        let (from, before) = (at(request.since_at_ms), cursor.into_iter().chain(at(request.until_at_ms)).min());
        let (from_id, before_id) = (from.as_deref().unwrap_or_default(), before.as_deref().unwrap_or_default());
        let (page, only_by_agents) = (Page::new(request.limit), caller.kind == Kind::Agent && !caller.holds(&INSIDERS));
        let filter = RunFilter { tenant: &caller.tenant, flow_id, status, sub, only_by_agents, from_id, before_id };
        let mut rows = self.runtime.journal.list_runs(&filter, page.rows()).await?;
        let next = page.cut(&mut rows, |row| row.id.clone());
        Ok(ListRunsResponse {
            items: rows.into_iter().map(|row| to_wire(&caller, Summary { row, result: None })).collect(),
            next,
        })
    }

    pub(super) async fn control(
        &self,
        caller: Caller,
        request: ControlRunRequest,
    ) -> Result<ControlRunResponse, Problem> {
        let action = match request.action() {
            RunAction::Cancel => Action::Cancel,
            RunAction::Pause => Action::Pause,
            RunAction::Resume => Action::Resume,
            RunAction::Retry => Action::Retry,
            RunAction::Rollback => Action::Rollback,
            RunAction::Unspecified => return Err(Problem::invalid("invalid_request", "the request names no action")),
        };
        match action {
            Action::Retry | Action::Rollback => caller.require_person(&[Role::Admin], "retry or roll back a run")?,
            _ => caller.require(&[Role::Runner], "cancel, pause or resume a run")?,
        }
        let id = RunId::parse(&request.run_id)?;
        let operator = caller.holds(&[]);
        if !started(&caller, &self.visible_row(&caller, &id).await?) && !operator {
            return Err(Problem::forbidden("not_your_run", "only whoever started a run, or an admin, may steer it"));
        }
        // An agent cannot undo a person's pause, whatever its role.
        let action = if action == Action::Resume && (!operator || caller.kind == Kind::Agent) {
            Action::ResumeOwn
        } else {
            action
        };
        self.runtime.command(&id, &Command { by: caller.sub.clone(), action }).await?;
        Ok(ControlRunResponse { run: Some(to_wire(&caller, self.settled(&caller, &id, Instant::now()).await?)) })
    }

    pub(super) async fn signal(&self, caller: Caller, request: SignalRunRequest) -> Result<SignalRunResponse, Problem> {
        caller.require(&[Role::Runner], "signal a run")?;
        let id = RunId::parse(&request.run_id)?;
        let row = self.row(&caller, &id).await?;
        // A signal's data flows into calls. An agent may add it only to its own runs, whose calls are judged as a client's.
        if caller.kind == Kind::Agent && !started(&caller, &row) {
            return Err(Problem::not_found("run", &id.text));
        }
        let data = user_data("the signal", &request.data_json)?.unwrap_or_default();
        let data = WithSignal { data, key: Some(request.idempotency_key).filter(|key| !key.is_empty()) };
        let action = Action::Signal { name: request.name.into(), data };
        self.runtime.command(&id, &Command { by: caller.sub.clone(), action }).await?;
        let row = self.row(&caller, &id).await?;
        let run = match may_see(&caller, &row) {
            true => to_wire(&caller, self.summary(row).await?),
            false => Run { id: row.id, status: row.state.status, ..Run::default() },
        };
        Ok(SignalRunResponse { run: Some(run) })
    }
}

pub(super) fn bad_cursor() -> Problem {
    Problem::invalid("invalid_cursor", "the cursor is not the \"next\" of an earlier page")
}
