//! The driver's side of a call: having it judged, sending it, and taking its answer.

use std::time::Duration;

use countersign_connectors::Request;
use countersign_data::{CallError, Fate, Timestamp};
use countersign_engine::{Action, CallId, Command, Data, INTERRUPTED, Input, Verdict};
use futures::{FutureExt, StreamExt};

use super::turns::Driver;
use crate::{gates::Pass, judge::Judged};

/// How long an executor that has lost a run tries to tell the next owner how a call ended, in seconds.
const HAND_OVER_TRIES: u32 = 60;

#[derive(Clone)]
pub(super) struct Answer {
    call: CallId,
    attempt: u32,
    outcome: Result<Data, CallError>,
}

/// A call whose intent waits for a commit.
pub(super) struct Intent {
    pub call: CallId,
    pub send_by: Timestamp,
    pub pass: Option<Pass>,
}

impl Driver<'_> {
    /// Begins to judge the next call that has a place at its tool. A verdict comes last, so that it is fresh.
    pub fn judge_next(&mut self) {
        if self.to_judge.is_empty() && self.judging.is_none() && self.queued.is_empty() && !self.set_down {
            return;
        }
        if self.is_stopping() {
            (self.judging, self.pass, self.queued, self.to_judge) = Default::default();
            self.set_down = true;
            return;
        }
        // The shard has stayed ours after all.
        if std::mem::take(&mut self.set_down) {
            self.to_judge = self.run.calls_to_judge().map(|call| (call, None)).collect();
        }
        while self.judging.is_none()
            && let Some((call, pass)) = self.to_judge.pop_front()
        {
            let Some(call) = self.run.call_to_judge(&call) else { continue };
            let gate = self.runtime.gates.get(&call.tool);
            self.pass = pass.or_else(|| gate?.try_enter());
            match gate.filter(|_| self.pass.is_none()).cloned() {
                Some(gate) => self.queued.push(Box::pin(gate.enter().map(|pass| (call.id, Some(pass))))),
                None => self.judging = Some(self.runtime.judge(self.id, &self.run, call).boxed()),
            }
        }
    }

    pub fn take_verdict(&mut self, Judged { call, verdict, announced }: Judged) {
        let mut pass = self.pass.take();
        self.judging = None;
        let Some(mut verdict) = verdict else { return self.to_judge.push_front((call.id, pass)) };
        // The breaker speaks after the guardian, so that a denial cannot turn into a fallback.
        if let (Verdict::Pass { .. }, Some(pass)) = (&verdict, &mut pass)
            && let Err(error) = pass.admit(self.runtime.world.now())
        {
            verdict = Verdict::Blocked(error);
        }
        let intents = self.to_send.len();
        self.feed(Input::Verdict { call: call.id.clone(), args: call.args, verdict });
        if let Some(intent) = self.to_send.get_mut(intents) {
            intent.pass = pass;
        } else if announced {
            self.ledger.next.unsent.push(call.id.to_string());
        }
    }

    /// Sends the calls whose intents have just been committed.
    pub fn send_calls(&mut self) {
        for Intent { call: id, send_by, pass } in self.to_send.drain(..) {
            let call = self.run.call_to_send(&id).expect("only an answer ends a call in flight");
            let tool =
                self.runtime.tools.get(&self.ledger.row.tenant, &call.tool).expect("the tool was judged").clone();
            let timeout = call.timeout.unwrap_or(tool.definition.timeout);
            let request = Request { args: call.args.0, idempotency_key: self.id.key(&id), timeout };
            let (runtime, lease) = (self.runtime.clone(), self.lease);
            self.in_flight.push(Box::pin(async move {
                // A process that was paused here may have lost the run, and a person may since have settled the call.
                let outcome = if runtime.world.now() <= send_by && runtime.shards.lease(lease.shard) == Some(lease) {
                    let began = tokio::time::Instant::now();
                    let outcome = crate::telemetry::call(&tool, request, &id, call.attempt).await.map(Data::from);
                    runtime.note_attempt(&tool.definition.name, pass, outcome.as_ref().err(), began.elapsed());
                    outcome
                } else {
                    Err(CallError::new(Fate::NotSent, INTERRUPTED, "the call was held up past its send deadline"))
                };
                Answer { call: id, attempt: call.attempt, outcome }
            }));
        }
    }

    pub fn take_answer(&mut self, answer: Answer) {
        self.unsaved.push(answer.clone());
        let Answer { call, attempt, outcome } = answer;
        self.feed(Input::Outcome { call, attempt, outcome });
    }

    /// Passes the answers that we could not record, and those still to come, to the run's next owner.
    pub async fn hand_over(&mut self) {
        (self.judging, self.pass, self.queued, self.to_judge, self.to_send) = Default::default();
        let mut answers = futures::stream::iter(std::mem::take(&mut self.unsaved)).chain(&mut self.in_flight);
        while let Some(Answer { call, attempt, outcome }) = answers.next().await {
            let command = Command { by: "executor".to_owned(), action: Action::LateOutcome { call, attempt, outcome } };
            for _ in 0..HAND_OVER_TRIES {
                if self.runtime.post(self.id, &command).await.is_ok() {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
