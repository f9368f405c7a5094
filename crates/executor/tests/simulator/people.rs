//! Starts a run and sees it to its end, as fickle people would, through the executor's gRPC surface.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use countersign_data::{Digest, json};
use countersign_host::{Problem, link::Links};
use countersign_proto::*;
use countersign_store::executor::{Journal, RequestKind, RunState};
use futures::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    dice::Dice,
    flows::SIGNAL,
    seen::{Ask, Reply, Request},
    sim::{Sim, TENANT},
};

pub fn admin(sub: &str) -> Option<Caller> {
    let (tenant, sub, azp) = (TENANT.to_owned(), sub.to_owned(), sub.to_owned());
    Some(Caller {
        tenant,
        sub,
        azp,
        kind: CallerKind::Human.into(),
        roles: vec![Role::Admin.into()],
        scopes: Vec::new(),
    })
}

async fn deliver(links: Links, ask: Ask) -> Result<Reply, Problem> {
    let mut executor = links.executor();
    let (run, by) = (|run| Reply { run, ..Reply::default() }, |by| Reply { by, ..Reply::default() });
    Ok(match ask {
        Ask::Start(request) => run(executor.start_run(request).await?.into_inner().run),
        Ask::Decide(request) => by(executor.decide_approval(request).await?.into_inner().by),
        Ask::Resolve(request) => by(executor.resolve_incident(request).await?.into_inner().by),
        Ask::Signal(request) => run(executor.signal_run(request).await?.into_inner().run),
        Ask::Control(request) => run(executor.control_run(request).await?.into_inner().run),
    })
}

pub struct Person {
    sim: Arc<Sim>,
    number: usize,
    dice: Dice,
    pub run: String,
    /// The approvals that are being left to expire.
    ignored: BTreeSet<String>,
    signals: usize,
}

impl Person {
    pub fn new(sim: &Arc<Sim>, number: usize) -> Self {
        let (run, ignored, signals) = Default::default();
        Self { sim: sim.clone(), number, dice: sim.dice("person", number), run, ignored, signals }
    }

    pub async fn attend(mut self) {
        self.start().await;
        let unruly = self.sim.scenario.unruly;
        let (mut whims, mut afterthoughts) = (self.dice.pick(&[0, 0, 1, 3]), self.dice.pick(&[0, 1, 3]));
        loop {
            sleep(self.dice.millis(&[2, 20, 200, 900])).await;
            let Some(row) = self.sim.store.run(&self.run).await.unwrap() else { continue };
            let (state, requests) = (row.state, self.sim.requests(&self.run).await);
            if unruly && whims > 0 && self.dice.percent(40) {
                use RunAction::*;
                whims -= 1;
                let action = self.dice.pick(&[Cancel, Cancel, Pause, Pause, Pause, Resume, Retry, Rollback]);
                self.steer(action).await;
            } else if state.set_aside {
                let incidents = self.incidents().await.into_iter().filter(|it| it.kind == "engine_fault");
                return self.sim.seen.lock().engine_faults.extend(incidents.map(|incident| incident.message));
            } else if [&state.status, &state.rollback].iter().any(|it| *it == "paused") && self.dice.percent(40) {
                self.steer(RunAction::Resume).await;
            } else if !requests.is_empty() {
                self.answer(&requests).await;
            } else if self.sim.scenario.awaits_signal
                && self.dice.percent(if state.status == "waiting" { 50 } else { 5 })
            {
                self.signal().await;
            } else if self.is_over(&state).await {
                if !unruly || afterthoughts == 0 || matches!(&*state.rollback, "done" | "partial") {
                    return;
                }
                let retry = state.status == "failed" && self.dice.percent(80);
                afterthoughts = if retry { afterthoughts - 1 } else { 0 };
                self.steer(if retry { RunAction::Retry } else { RunAction::Rollback }).await;
            }
        }
    }

    /// Whether the run has ended, and nothing that could change it is still on its way.
    async fn is_over(&self, state: &RunState) -> bool {
        let ended = matches!(&*state.status, "completed" | "failed" | "cancelled")
            && matches!(&*state.rollback, "" | "done" | "partial");
        let settled = self.sim.serving.lock().is_some() && *self.sim.old_owners.lock() == 0;
        ended && settled && state.wake_at.is_none() && self.sim.store.messages(&self.run).await.unwrap().is_empty()
    }

    /// Gives up when the process goes down, though one that is only frozen will still act on the request.
    pub async fn ask(&self, ask: Ask) -> Option<Result<Reply, Problem>> {
        let ((process, links), run) = (self.sim.front().await, self.run.clone());
        let place = {
            let mut seen = self.sim.seen.lock();
            let durable_before = seen.durable(&run);
            seen.requests.push(Request { run, ask: ask.clone(), durable_before, reply: None, durable_after: 0 });
            seen.requests.len() - 1
        };
        let down = process.down.clone();
        let exchange = tokio::spawn(async move {
            let reply = deliver(links, ask).await;
            process.awake().await;
            let mut seen = process.sim.seen.lock();
            if let Ok(Reply { run: Some(run), .. }) = &reply {
                seen.requests[place].run.clone_from(&run.id);
            }
            seen.requests[place].durable_after = seen.durable(&seen.requests[place].run);
            seen.requests[place].reply = Some(reply.clone());
            reply
        });
        down.run_until_cancelled(exchange).await.map(Result::unwrap)
    }

    /// Repeats its request under one key until it is acknowledged, and sometimes sends it twice at once.
    pub async fn start(&mut self) {
        let kind = self.dice.pick(&[CallerKind::Human, CallerKind::Agent]).into();
        let ask = Ask::Start(StartRunRequest {
            caller: admin(&format!("starter-{}", self.number)).map(|caller| Caller { kind, ..caller }),
            flow_id: "main".to_owned(),
            input_json: json::to_vec(&self.sim.scenario.inputs[self.number]).into(),
            idempotency_key: "key".to_owned(),
            wait_ms: self.dice.pick(&[0, 0, 100]),
            version: 0,
        });
        sleep(self.dice.millis(&[1, 1, 5, 1200])).await;
        loop {
            let copies = self.dice.pick(&[1, 1, 1, 2]);
            let replies = join_all((0..copies).map(|_| self.ask(ask.clone()))).await;
            for reply in replies.into_iter().flatten() {
                match reply {
                    Ok(reply) => return self.run = reply.run.expect("a start is answered with its run").id,
                    Err(problem) => assert_eq!(problem.class, tonic::Code::Unavailable, "{problem}"),
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn steer(&mut self, action: RunAction) {
        let caller = admin(self.dice.pick(&["first", "second"]));
        self.ask(Ask::Control(ControlRunRequest { caller, run_id: self.run.clone(), action: action.into() })).await;
    }

    async fn signal(&mut self) {
        let ask = Ask::Signal(SignalRunRequest {
            caller: admin("first"),
            run_id: self.run.clone(),
            name: SIGNAL.to_owned(),
            data_json: json::to_vec(&self.signals).into(),
            idempotency_key: self.signals.to_string(),
        });
        let heard = matches!(self.ask(ask).await, Some(Ok(_)));
        self.signals += usize::from(heard && self.dice.percent(80));
    }

    pub async fn approvals(&self) -> Vec<Approval> {
        let (process, links) = self.sim.front().await;
        let request = ListApprovalsRequest { caller: admin("first"), run_id: self.run.clone(), ..Default::default() };
        let reply = process.down.run_until_cancelled(links.executor().list_approvals(request)).await;
        let approvals = reply.and_then(Result::ok).map(|reply| reply.into_inner().items).unwrap_or_default();
        self.sim.seen.lock().shown.extend(approvals.iter().map(|approval| (approval.id.clone(), approval.clone())));
        approvals
    }

    pub async fn incidents(&self) -> Vec<Incident> {
        let (process, links) = self.sim.front().await;
        let request = ListIncidentsRequest { caller: admin("first"), run_id: self.run.clone(), ..Default::default() };
        let reply = process.down.run_until_cancelled(links.executor().list_incidents(request)).await;
        reply.and_then(Result::ok).map(|reply| reply.into_inner().items).unwrap_or_default()
    }

    async fn answer(&mut self, requests: &[(RequestKind, i64)]) {
        let ignores = |number: i64| self.ignored.contains(&format!("{}-a{number}", self.run));
        let mut asks = Vec::new();
        if requests.iter().any(|(kind, number)| *kind == RequestKind::Approval && !ignores(*number)) {
            for approval in self.approvals().await {
                if self.ignored.contains(&approval.id) || (self.sim.scenario.unruly && self.dice.percent(8)) {
                    self.ignored.insert(approval.id);
                } else {
                    asks.extend(self.voices().iter().map(|by| self.decision(&approval, by)));
                }
            }
        }
        if requests.iter().any(|(kind, _)| *kind == RequestKind::Incident) {
            for incident in self.incidents().await {
                asks.extend(self.voices().iter().map(|by| self.resolution(&incident, by)));
            }
        }
        // Someone may steer the run while the answers are on their way.
        if self.sim.scenario.unruly && !asks.is_empty() && self.dice.percent(6) {
            let action = self.dice.pick(&[RunAction::Cancel, RunAction::Pause]).into();
            let request = ControlRunRequest { caller: admin("second"), run_id: self.run.clone(), action };
            asks.insert(self.dice.below(asks.len() + 1), Ask::Control(request));
        }
        join_all(asks.iter().map(|ask| self.ask(ask.clone()))).await;
        if !asks.is_empty() && self.dice.percent(15) {
            let again = self.dice.pick(&asks);
            self.ask(again).await;
        }
    }

    /// Those who answer one request at once.
    fn voices(&mut self) -> &'static [&'static str] {
        if self.dice.percent(20) { &["first", "second"] } else { &["first"] }
    }

    fn decision(&mut self, approval: &Approval, by: &str) -> Ask {
        let mut request = approving(approval, by);
        match (self.dice.below(100), &*approval.kind) {
            (0..14, _) => (request.approve, request.answer_json) = Default::default(),
            (14..18, _) => request.digest = Digest::default().to_string(),
            (18..36, "call") => {
                let mut args = json::parse(&approval.args_json).unwrap();
                args["amount"] = self.dice.pick(&[1, 1, 15, 16, 19]).into();
                request.args_json = json::to_vec(&args).into();
            }
            (18..50, "batch") => request.strike = vec![self.dice.pick(&approval.calls).call],
            (50..60, "batch") => request.approve = false,
            (18..24, "question") => request.answer_json = json::to_vec(&0).into(),
            _ => {}
        }
        Ask::Decide(request)
    }

    /// Asks the tool what happened, and says nothing that is untrue or would repeat an effect.
    fn resolution(&mut self, incident: &Incident, by: &str) -> Ask {
        let call = incident.call_id.split_once(':').unwrap_or_default().1;
        let (resolution, result) = match self.sim.seen.lock().effect(&self.run, call) {
            Some(_) if incident.tool == "idempotent" && self.dice.percent(30) => (Resolution::Retry, None),
            Some(result) => (Resolution::Succeeded, Some(json::to_vec(result))),
            None => (self.dice.pick(&[Resolution::Retry, Resolution::Failed]), None),
        };
        Ask::Resolve(ResolveIncidentRequest {
            result_json: result.unwrap_or_default().into(),
            ..resolving(incident, resolution, by)
        })
    }
}

pub fn approving(approval: &Approval, by: &str) -> DecideApprovalRequest {
    let answer = (approval.kind == "question").then(|| json::to_vec(&json!("yes")));
    DecideApprovalRequest {
        caller: admin(by),
        approval_id: approval.id.clone(),
        approve: true,
        digest: approval.digest.clone(),
        answer_json: answer.unwrap_or_default().into(),
        ..Default::default()
    }
}

pub fn resolving(incident: &Incident, resolution: Resolution, by: &str) -> ResolveIncidentRequest {
    let (incident_id, resolution) = (incident.id.clone(), resolution.into());
    ResolveIncidentRequest { caller: admin(by), incident_id, resolution, ..Default::default() }
}
