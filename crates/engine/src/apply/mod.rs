//! Turns one event into state. Nothing here evaluates an expression, so an upgrade cannot rewrite history.

mod calls;
mod graph;
mod items;
mod people;
mod scopes;
mod waits;

use countersign_data::Timestamp;

use crate::{event::*, state::*, view::Rollback};

impl Run {
    /// Applies the run's next event, which was recorded at `time`.
    pub fn apply(&mut self, time: Timestamp, event: &Event) {
        (self.events, self.time) = (self.events + 1, time);
        match event {
            Event::ExecutionStarted { principal, data, .. } => {
                self.principal = principal.clone();
                let flow = self.program.0.root().clone();
                self.open_scope(&flow.graph, flow.id.clone(), None, data.input.clone(), None, String::new());
            }
            Event::ExecutionPaused { by } => _ = self.paused_by.insert(by.clone()),
            Event::ExecutionResumed { .. } => {
                self.paused_by.clear();
                self.plan_everything();
            }
            Event::ExecutionRetried { .. } => {
                self.end = None;
                self.reopen_scope(0);
            }
            Event::LimitReached { scope, data, .. } => self.stop_scope(*scope, Stop::Failed(data.error.clone())),
            Event::CancelRequested { .. } => {
                self.cancelling = true;
                self.paused_by.clear();
                self.stop_scope(0, Stop::Interrupted);
                self.plan_everything();
            }
            Event::ExecutionCancelled => self.finish(End::Cancelled),
            Event::ExecutionCompleted { data } => self.finish(End::Completed(data.output.clone())),
            Event::ExecutionFailed { data, .. } => self.finish(End::Failed(data.error.clone())),
            Event::RollbackStarted { .. } => self.rollback = Some(Rollback::Running),
            Event::RollbackCompleted if self.undo_given_up => self.rollback = Some(Rollback::Partial),
            Event::RollbackCompleted => self.rollback = Some(Rollback::Done),
            Event::CommandRefused { .. } | Event::LateOutcome { .. } => {}

            Event::StepStarted { at } => self.start_step(self.step(at)),
            Event::StepCompleted { at, taken, data } => {
                self.complete_step(self.step(at), taken, data.as_ref().map(|data| &data.output));
            }
            Event::StepFailed { at, taken, data, .. } => self.fail_step(self.step(at), taken, &data.error),
            Event::StepInterrupted { at } => self.halt_step(self.step(at)),

            Event::CallPrepared { of, scope, terms, data } => self.prepare_call(of, *scope, *terms, &data.args),
            Event::CallDenied { of, .. } => self.set_phase(&of.call, Phase::Stalled),
            Event::CallHeld { of, definition, item, data, .. } => self.hold_call(of, *definition, *item, &data.reasons),
            Event::ToolCalled { of, effect, .. } => self.send_call(&of.call, *effect),
            Event::ToolSucceeded { of, data } => self.complete_call(&of.call, &data.result),
            Event::ToolFailed { of, fate, code, retry_at, data } => {
                self.fail_attempt(&of.call, *fate, code, *retry_at, &data.message);
            }
            Event::RetryDue { of } => self.set_phase(&of.call, Phase::Judging),
            Event::CallFailed { of, data, .. } => self.fail_call(&of.call, &data.error),
            Event::UndoRecorded { of, flow, terms, data } => self.record_undo(of, flow, *terms, data),
            Event::UndoStarted { .. } => self.start_undo(),

            Event::HumanInputRequested { approval, kind, at, calls, expires_at, data } => {
                let (kind, expires_at, calls, request) = (*kind, *expires_at, calls.clone(), data.clone());
                let opened =
                    Approval { kind, at: at.clone(), calls, request, requested_at: time, expires_at, closed: None };
                self.open_approval(approval, opened);
            }
            Event::HumanInputReceived { approval, approved, by, struck, data, .. } => {
                let closed =
                    Closed::Decided { approved: *approved, by: by.clone(), struck: struck.clone(), data: data.clone() };
                self.close_approval(approval, closed);
                if *approved {
                    self.grant_approval(approval, by, struck, data);
                }
            }
            Event::HumanInputWithdrawn { approval, expired, .. } => {
                self.close_approval(approval, Closed::Withdrawn { expired: *expired });
            }
            Event::IncidentOpened { incident, kind, of, data } => self.open_incident(incident, *kind, of, data),
            Event::IncidentResolved { incident, resolution, by, data } => {
                self.close_incident(incident, *resolution, by, data)
            }

            Event::WaitStarted { at, signal, until } => self.start_wait(self.step(at), signal.as_ref(), *until),
            Event::WaitEnded { at } => self.end_wait(self.step(at)),
            Event::SignalReceived { signal, data, .. } => self.keep_signal(signal, data),

            Event::SubflowStarted { at, flow, data } => {
                self.start_subflow(at, flow, data.as_ref().map(|data| &data.input))
            }
            Event::SubflowCompleted { at } => self.complete_subflow(self.step(at)),
            Event::ItemsListed { at, data, .. } => self.list_items(self.step(at), &data.items),
            Event::ItemStarted { at, index } => self.start_item(at, *index),
            Event::ItemResumed { at, index } => self.resume_item(self.step(at), *index),
            Event::ItemEnded { at, index, end } => self.end_item(self.step(at), *index, *end),
            Event::ItemsCompleted { at } => self.complete_items(self.step(at)),
        }
    }

    fn finish(&mut self, end: End) {
        (self.end, self.cancelling) = (Some(end), false);
        self.stop_clock(0);
    }

    /// Replaces the agenda with all that could move, for when what was on it has been lost or set aside.
    pub(crate) fn plan_everything(&mut self) {
        let agenda = &mut self.agenda.0;
        agenda.clear();
        for (&scope, state) in &self.scopes {
            let live = state
                .slots
                .iter()
                .enumerate()
                .filter(|(_, slot)| !matches!(slot.stage, Stage::Pending | Stage::Settled));
            agenda.extend(live.map(|(node, _)| Task::Step(Step { scope, node })));
            agenda.push_back(Task::Scope(scope));
        }
        agenda.extend(self.calls.keys().cloned().map(Task::Call));
    }
}
