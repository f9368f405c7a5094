//! A tool of each effect, named after it. They fail in every way, but never say that they did nothing when they acted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use countersign_connectors::{Definition, Request, Tool, Toolbox, Transport};
use countersign_data::{CallError, Effect, Fate, Outcome, Span};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    faults::{Fault, Point},
    process::Process,
    seen::Attempt,
};

/// How tools fail with no fault planned, so that every trial takes some of its flow's ways round failure.
const MISHAPS: [Fault; 7] =
    [Fault::NotSent, Fault::Busy, Fault::Refused, Fault::Refused, Fault::Final, Fault::DropRequest, Fault::DropReply];

pub fn all(process: &Arc<Process>) -> Toolbox {
    let tool = |effect: Effect| {
        let definition = Definition { timeout: Span::seconds(2), ..Definition::new(effect.name(), effect) };
        Tool::new(definition, Scripted { process: process.clone(), effect })
    };
    Toolbox::of([Effect::Read, Effect::Idempotent, Effect::Once].map(tool).into())
}

struct Scripted {
    process: Arc<Process>,
    effect: Effect,
}

impl Scripted {
    /// Takes an attempt, and returns its place among all attempts, its answer, and how long that takes.
    fn receive(&self, request: Request) -> (usize, Outcome, Duration) {
        let (sim, process) = (&self.process.sim, self.process.number);
        let (run, call) = request.idempotency_key.split_once(':').expect("a key names its run and its call");
        let ((planned, mut dice), mut seen) = (sim.pass(Point::Call), sim.seen.lock());
        let fault = planned.or_else(|| (sim.scenario.unruly && dice.percent(15)).then(|| dice.pick(&MISHAPS)));
        let earlier = seen.effect(run, call).filter(|_| self.effect == Effect::Idempotent).cloned();
        let (place, failure) = (seen.attempts.len(), |fate, code| Err(CallError::new(fate, code, "as scripted")));
        let result = earlier.clone().unwrap_or_else(|| json!({"receipt": place}));
        let retry_after = dice.pick(&[None, None, Some(Span::seconds(3)), Some(Span::seconds(7200))]);
        let answer = match fault {
            Some(Fault::NotSent) => failure(Fate::NotSent, "not_sent"),
            Some(Fault::Busy) => failure(Fate::Busy, "busy").map_err(|error| CallError { retry_after, ..error }),
            Some(Fault::Refused) => failure(Fate::Refused, "refused"),
            Some(Fault::Final) if earlier.is_none() => failure(Fate::Final, "declined"),
            Some(Fault::DropRequest | Fault::DropReply) => failure(Fate::Unknown, "timeout"),
            _ => Ok(result.clone()),
        };
        let usual = request.args["takes_ms"].as_u64().unwrap_or_else(|| dice.pick(&[1, 1, 3, 8, 40, 700]));
        let takes = match fault {
            Some(Fault::Delay | Fault::DropRequest | Fault::DropReply) => request.timeout.0,
            _ => usual.min(request.timeout.0),
        };
        let beside = seen.attempts.iter().filter(|it| it.process == process && it.answer.is_none() && it.run == run);
        let attempt = Attempt {
            process,
            run: run.to_owned(),
            call: call.to_owned(),
            tool: self.effect.name(),
            args: request.args,
            time: sim.now(),
            durable: seen.durable(run),
            beside: beside.map(|it| it.call.clone()).collect(),
            effect: (earlier.is_none() && (answer.is_ok() || fault == Some(Fault::DropReply))).then_some(result),
            answer: None,
        };
        seen.attempts.push(attempt);
        drop(seen);
        fault.into_iter().for_each(|fault| self.process.suffer(fault));
        (place, answer, Duration::from_millis(takes))
    }
}

#[async_trait]
impl Transport for Scripted {
    async fn call(&self, request: Request) -> Outcome {
        // No freeze is put here: nothing can stop a request that has passed the executor's last look at the clock.
        if self.process.is_dead() {
            self.process.awake().await;
        }
        let (place, answer, takes) = self.receive(request);
        sleep(takes).await;
        self.process.awake().await;
        self.process.sim.seen.lock().attempts[place].answer = Some(answer.clone());
        answer
    }
}
