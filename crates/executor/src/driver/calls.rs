//! The driver's side of a call: having it judged, sending it, and taking its answer.

use std::time::Duration;

use countersign_connectors::Request;
use countersign_data::{CallError, Fate};
use countersign_engine::{Action, CallId, Command, Data, INTERRUPTED, Input};
use futures::{FutureExt, StreamExt};

use super::turns::Driver;
use crate::judge::Judged;

/// How long an executor that has lost a run tries to tell the next owner how a call ended, in seconds.
const HAND_OVER_TRIES: u32 = 60;

#[derive(Clone)]
pub(super) struct Answer {
    call: CallId,
    attempt: u32,
    outcome: Result<Data, CallError>,
}

impl Driver<'_> {
    pub fn judge_next(&mut self) {
        if self.to_judge.is_empty() && self.judging.is_none() {
            return;
        }
        if self.is_stopping() {
            self.judging = None;
            return;
        }
        while self.judging.is_none()
            && let Some(call) = self.to_judge.pop_front()
        {
            self.judging =
                self.run.call_to_judge(&call).map(|call| self.runtime.judge(self.id, &self.run, call).boxed());
        }
    }

    pub fn take_verdict(&mut self, Judged { call, verdict, announced }: Judged) {
        self.judging = None;
        let Some(verdict) = verdict else { return self.to_judge.push_front(call.id) };
        self.feed(Input::Verdict { call: call.id.clone(), args: call.args, verdict });
        if announced && self.run.past_call(&call.id).is_none() {
            self.ledger.next.unsent.push(call.id.to_string());
        }
    }

    /// Sends the calls whose intents have just been committed.
    pub fn send_calls(&mut self) {
        for (id, send_by) in self.to_send.drain(..) {
            let call = self.run.call_to_send(&id).expect("only an answer ends a call in flight");
            let tool =
                self.runtime.tools.get(&self.ledger.row.tenant, &call.tool).expect("the tool was judged").clone();
            let timeout = call.timeout.unwrap_or(tool.definition.timeout);
            let request = Request { args: call.args.0, idempotency_key: self.id.key(&id), timeout };
            let (runtime, lease) = (self.runtime.clone(), self.lease);
            self.in_flight.push(Box::pin(async move {
                // A process that was paused here may have lost the run, and a person may since have settled the call.
                let outcome = if runtime.world.now() <= send_by && runtime.shards.lease(lease.shard) == Some(lease) {
                    tool.call(request).await.map(Data::from)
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
