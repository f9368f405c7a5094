//! Plays one case: starts its run, answers for the people, and moves the clock on whenever the run only waits.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use countersign_bus::Bus;
use countersign_data::{Span, Timestamp, json};
use countersign_executor::{Executor, Simulated, World};
use countersign_guardian::Policies;
use countersign_host::{Caller, Problem, config::Config, link::Links};
use countersign_proto::{self as proto, WatchRunResponse};
use countersign_store::executor::{Journal, Memory};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::time::{advance, sleep};
use tonic::Streaming;

use super::{
    case::{Act, Answer, Case, Command, person},
    place::Fault,
    stage,
    stand_in::StandIns,
    suite::Suite,
    verdict::{Record, Seen, second},
};
use crate::{
    progress::Progress,
    run::reply,
    terminal::{Text, brief},
};

/// A jump stops this far short of a timer, so that the executor finds the run and wakes it on the millisecond.
const APPROACH: Duration = Duration::from_secs(1);
/// A run that would wait longer than this, a hundred years, counts as waiting for good.
const MAX_TIME: Span = Span::seconds(36_525 * 24 * 3600);

/// The case's faults, and the run's progress.
pub fn play(
    config: &Config,
    policies: &Arc<Policies>,
    suite: &Suite<'_>,
    mut case: Case,
) -> Result<(Vec<Fault>, Vec<Text>)> {
    // With no I/O driver, nothing in it can reach the network.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let (journal, world) = (Arc::new(Memory::default()), Arc::new(Simulated::new(case.now, 0)));
        let links = stage::links(policies.clone(), suite.flows.clone());
        let stand_ins = StandIns::new(std::mem::take(&mut case.stand_ins), case.line);
        let tools = stand_ins.toolbox(suite);
        Executor::start_on(config, journal.clone(), Bus::local(), links.clone(), tools, world.clone())
            .await?
            .bind(&links);
        let watcher = Caller { tenant: case.caller.tenant.clone(), ..person("watcher") }.to_wire();
        let mut player = Player { case, links, journal, world, stand_ins, watcher, run: Played::default() };
        let faults = match player.run(suite.flows.id()).await {
            Ok(()) => player.faults(),
            Err(error) => vec![error.downcast().unwrap_or_else(|error| Fault::new(player.case.line, error))],
        };
        Ok((faults, player.run.lines))
    })
}

struct Player {
    case: Case,
    links: Links,
    journal: Arc<Memory>,
    world: Arc<Simulated>,
    stand_ins: Arc<StandIns>,
    watcher: Option<proto::Caller>,
    run: Played,
}

/// The run so far.
#[derive(Default)]
struct Played {
    id: String,
    record: Record,
    /// The commands to send, by time and then in the order in which they were planned.
    agenda: BTreeMap<(Timestamp, usize), Act>,
    planned: usize,
    last_approval: String,
    last_incident: String,
    progress: Progress,
    lines: Vec<Text>,
}

/// The value of a gRPC `_json` field, or null where it is absent.
fn value(text: &[u8]) -> Value {
    json::parse_stored(text).unwrap_or_default()
}

/// Leaves out the fields that something of this kind does not have.
fn present(mut fields: Value) -> Value {
    let absent = [Value::Null, json!(""), json!([])];
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !absent.contains(value)));
    fields
}

impl Player {
    async fn run(&mut self, flow_id: String) -> Result<()> {
        let (mut executor, input_json) = (self.links.executor(), json::to_vec(&self.case.input).into());
        let start =
            proto::StartRunRequest { caller: self.case.caller.to_wire(), flow_id, input_json, ..Default::default() };
        std::mem::take(&mut self.case.signals).into_iter().for_each(|signal| self.plan(signal));
        self.run.id = match reply(executor.start_run(start).await) {
            Err(Problem { code, message, .. }) if code == "invalid_input" => {
                self.run.record.run = json!({"status": "failed", "error": code, "message": message});
                return Ok(());
            }
            started => started?.run.unwrap_or_default().id,
        };
        let (caller, run_id) = (self.watcher.clone(), self.run.id.clone());
        let watch = proto::WatchRunRequest { caller: caller.clone(), run_id: run_id.clone(), after_seq: 0 };
        let mut events = reply(executor.watch_run(watch).await)?;
        let played = async {
            while self.step(&mut events).await? {}
            anyhow::Ok(())
        };
        let played = played.await;
        while let Some(Ok(Some(event))) = tokio::task::unconstrained(events.message()).now_or_never() {
            self.note(&event)?;
        }
        played?;

        let run = reply(executor.get_run(proto::GetRunRequest { caller, run_id, wait_ms: 0 }).await)?.run;
        let proto::Run { status, output_json, error, .. } = run.unwrap_or_default();
        self.run.record.run = match error {
            Some(error) => json!({"status": status, "error": error.code, "node": error.node, "message": error.message}),
            None if output_json.is_empty() => json!({"status": status}),
            None => json!({"status": status, "output": value(&output_json)}),
        };
        Ok(())
    }

    /// Does the next thing. False means that nothing more will ever happen.
    async fn step(&mut self, events: &mut Streaming<WatchRunResponse>) -> Result<bool> {
        self.stand_ins.sufficed()?;
        // The row first: if it says that the run only waits, the lists that follow hold all that it waits for.
        let wake_at = self.journal.run(&self.run.id).await?.and_then(|row| row.state.wake_at).map(Timestamp);
        if self.meet_approvals().await? | self.meet_incidents().await? {
            return Ok(true);
        }
        let now = self.world.now();
        if let Some(due) = self.run.agenda.first_entry().filter(|first| first.key().0 <= now) {
            let act = due.remove();
            self.send(act).await?;
            return Ok(true);
        }
        let next_act = self.run.agenda.keys().next().map(|(time, _)| *time);
        let next = wake_at.into_iter().chain(next_act).min();
        let Some(next) = next.filter(|next| *next <= self.case.now + MAX_TIME) else { return Ok(false) };
        if next.since(now).duration() > APPROACH {
            advance(next.since(now).duration() - APPROACH).await;
            return Ok(true);
        }
        tokio::select! {
            biased;
            event = events.message() => match event.map_err(Problem::from)? {
                Some(event) => self.note(&event)?,
                None => return Ok(false),
            },
            () = self.stand_ins.stuck.cancelled() => {}
            () = sleep(next_act.map_or(APPROACH, |time| time.since(now).duration().min(APPROACH))) => {}
        }
        Ok(true)
    }

    fn note(&mut self, event: &WatchRunResponse) -> Result<()> {
        let line = self.run.progress.line(&serde_json::from_slice(&event.event_json)?);
        self.run.lines.extend((!line.is_empty()).then_some(line));
        Ok(())
    }

    fn plan(&mut self, act: Act) {
        self.run.planned += 1;
        self.run.agenda.insert((self.world.now() + act.after, self.run.planned), act);
    }

    fn seen(&self, mut fields: Value) -> Seen {
        let at = self.world.now().since(self.case.now);
        fields["at"] = second(at).into();
        Seen { at, fields: present(fields) }
    }

    /// Plans the answers to the approvals that are new, and says whether there were any.
    async fn meet_approvals(&mut self) -> Result<bool> {
        let (caller, cursor) = (self.watcher.clone(), self.run.last_approval.clone());
        let request = proto::ListApprovalsRequest { caller, cursor, ..Default::default() };
        let approvals = reply(self.links.executor().list_approvals(request).await)?.items;
        for it in &approvals {
            let calls = it.calls.iter().map(|it| json!({"tool": it.tool, "args": value(&it.args_json)}));
            let seen = self.seen(json!({
                "node": it.node,
                "tool": it.tool,
                "args": value(&it.args_json),
                "subject": value(&it.subject_json),
                "calls": calls.collect::<Value>(),
                "reason": it.reasons.join("; "),
            }));
            let mend = "add approve, reject or expire under \"approvals\"";
            if let Some(mut act) = choose(&mut self.case.approvals, &seen, self.case.line, "approval", mend)? {
                if let Command::Decide(request) = &mut act.command {
                    (request.approval_id, request.digest) = (it.id.clone(), it.digest.clone());
                }
                self.plan(act);
            }
            self.run.record.approvals.push(seen);
            self.run.last_approval.clone_from(&it.id);
        }
        Ok(!approvals.is_empty())
    }

    async fn meet_incidents(&mut self) -> Result<bool> {
        let (caller, cursor) = (self.watcher.clone(), self.run.last_incident.clone());
        let request = proto::ListIncidentsRequest { caller, cursor, ..Default::default() };
        let incidents = reply(self.links.executor().list_incidents(request).await)?.items;
        for it in &incidents {
            let proto::Incident { node, tool, kind, message, .. } = it;
            let args = value(&it.args_json);
            let seen = self.seen(json!({"node": node, "tool": tool, "kind": kind, "args": args, "message": message}));
            let mend = "add succeeded, failed, retry or leave under \"incidents\"";
            if let Some(mut act) = choose(&mut self.case.incidents, &seen, self.case.line, "incident", mend)? {
                if let Command::Resolve(request) = &mut act.command {
                    request.incident_id.clone_from(&it.id);
                }
                self.plan(act);
            }
            self.run.record.incidents.push(seen);
            self.run.last_incident.clone_from(&it.id);
        }
        Ok(!incidents.is_empty())
    }

    async fn send(&self, Act { line, command, .. }: Act) -> Result<(), Fault> {
        let (mut executor, tenant) = (self.links.executor(), self.case.caller.tenant.clone());
        let ours = |caller: Option<proto::Caller>| caller.map(|caller| proto::Caller { tenant, ..caller });
        let sent = match command {
            Command::Decide(it) => {
                executor.decide_approval(proto::DecideApprovalRequest { caller: ours(it.caller), ..it }).await.map(drop)
            }
            Command::Resolve(it) => {
                let request = proto::ResolveIncidentRequest { caller: ours(it.caller), ..it };
                executor.resolve_incident(request).await.map(drop)
            }
            Command::Signal(it) => {
                let request = proto::SignalRunRequest { caller: ours(it.caller), run_id: self.run.id.clone(), ..it };
                executor.signal_run(request).await.map(drop)
            }
        };
        sent.map_err(Problem::from).map_err(|Problem { code, message, .. }| {
            let late = matches!(&*code, "approval_expired" | "approval_void");
            let mend = if late { "; answer sooner, or write `expire`" } else { "" };
            Fault::new(line, format!("the run refused this: {message}{mend}"))
        })
    }

    fn faults(&mut self) -> Vec<Fault> {
        let (calls, unused) = self.stand_ins.finish();
        self.run.record.calls = calls;
        let mut faults = self.case.expect.faults(&self.run.record);
        faults.extend(unused);
        for (answers, noun) in [(&self.case.approvals, "approval"), (&self.case.incidents, "incident")] {
            let message = format!("no {noun} took this answer; remove it, or see why none was opened");
            faults.extend(answers.iter().map(|answer| Fault::new(answer.about.line, &message)));
        }
        let message = "the run was over before this was due; send it sooner, or leave it out";
        faults.extend(self.run.agenda.values().map(|act| Fault::new(act.line, message)));
        faults.dedup();
        faults
    }
}

/// Takes the first answer that fits out of those left.
fn choose(answers: &mut Vec<Answer>, seen: &Seen, line: usize, noun: &str, mend: &str) -> Result<Option<Act>, Fault> {
    if let Some(place) = answers.iter().position(|answer| answer.about.fits(&seen.fields)) {
        return Ok(answers.remove(place).act);
    }
    let unanswered = format!("the {noun} {} has no answer", brief(&seen.fields, 400));
    let unfit = answers.first().and_then(|next| next.about.differences("", &seen.fields).into_iter().next());
    Err(match unfit {
        Some(Fault { line, message }) => Fault::new(line, format!("{unanswered}; this one differs in {message}")),
        None => Fault::new(line, format!("{unanswered}; {mend}")),
    })
}
