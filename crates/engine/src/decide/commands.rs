//! Takes commands from outside, in the order in which they come: the first wins, and the others get a recorded refusal.

use countersign_data::did_you_mean;
use countersign_flow::{Kind, Name, Wait};

use super::Decider;
use crate::{MAX_KEPT_SIGNALS, event::*, input::*, payload::*, view::*};

impl Action {
    fn name(&self) -> &'static str {
        match self {
            Self::Decide(_) => "decide",
            Self::Resolve { .. } => "resolve",
            Self::Signal { .. } => "signal",
            Self::LateOutcome { .. } => "late_outcome",
            Self::Cancel => "cancel",
            Self::Pause => "pause",
            Self::Resume | Self::ResumeOwn => "resume",
            Self::Retry => "retry",
            Self::Rollback => "rollback",
        }
    }
}

impl Decider<'_> {
    pub(super) fn take_command(&mut self, Command { by, action }: Command) -> Reply {
        let command = action.name();
        let reply = match action {
            Action::Decide(decision) => self.take_decision(decision, by.clone()),
            Action::Resolve { incident, resolution, data } => {
                self.take_resolution(incident, resolution, data, by.clone())
            }
            Action::LateOutcome { call, attempt, outcome } => {
                self.take_outcome(&call, attempt, outcome);
                Ok(by.clone())
            }
            action => self.event_for(action, by.clone()).map(|event| {
                event.into_iter().for_each(|event| self.emit(event));
                by.clone()
            }),
        };
        if let Err(Refusal::Conflict { code, .. }) = &reply {
            self.emit(Event::CommandRefused { command: command.to_owned(), by, code: code.clone() });
        }
        reply
    }

    /// The event of a command to the run as a whole, or none where it is so already.
    fn event_for(&self, action: Action, by: String) -> Result<Option<Event>, Refusal> {
        let (run, status) = (&*self.run, self.run.status());
        let refuse = |code: &str, message: &str| Err(Refusal::conflict(code, message));
        Ok(Some(match action {
            Action::Cancel if status == Status::Cancelled => return Ok(None),
            Action::Signal { name, data } => return self.signal(name, data, by),
            Action::Cancel if status.has_ended() => return Err(self.ended()),
            Action::Pause | Action::Resume | Action::ResumeOwn
                if status.has_ended() && run.rollback != Some(Rollback::Running) =>
            {
                return Err(self.ended());
            }
            Action::Cancel if run.rollback.is_some() => {
                return refuse("rolling_back", "the run has failed and is undoing its calls; pause it to hold those");
            }
            Action::Cancel => Event::CancelRequested { by },
            Action::Pause if !run.paused_by.contains(&by) => Event::ExecutionPaused { by },
            Action::ResumeOwn if run.paused_by.iter().any(|other| *other != by) => {
                return refuse("paused_by_another", "someone else paused the run, so only an admin may resume it");
            }
            Action::Resume | Action::ResumeOwn if run.is_paused() => Event::ExecutionResumed { by },
            Action::Retry if status != Status::Failed => {
                return refuse("run_not_failed", "only a failed run can be retried");
            }
            Action::Retry if run.rollback.is_some() => {
                return refuse(
                    "run_compensated",
                    "the run's calls have been undone, so it cannot go on; start a new run",
                );
            }
            Action::Retry => Event::ExecutionRetried { by },
            Action::Rollback if run.rollback.is_some() => return Ok(None),
            Action::Rollback if !status.has_ended() => {
                return refuse("run_not_ended", "cancel the run before rolling it back");
            }
            Action::Rollback if !run.calls.is_empty() => {
                return refuse(
                    "outcome_unknown",
                    "a call has no known outcome yet; wait for it, or resolve its incident",
                );
            }
            Action::Rollback if run.undos.is_empty() => {
                return refuse("nothing_to_undo", "no completed call names an undo");
            }
            Action::Rollback => Event::RollbackStarted { by: Some(by) },
            _ => return Ok(None),
        }))
    }

    fn ended(&self) -> Refusal {
        Refusal::conflict("run_ended", format!("the run has ended as {}", self.run.status().name()))
    }

    fn signal(&self, name: Name, data: WithSignal, by: String) -> Result<Option<Event>, Refusal> {
        let mut awaited = Vec::new();
        for flow in &self.run.program.0.0 {
            flow.graph.each_node(&mut |node| {
                if let Kind::Wait(Wait::Signal { name, .. }) = &node.kind {
                    awaited.push(&**name);
                }
            });
        }
        if !awaited.contains(&&*name) {
            let message =
                format!("no node of this run waits for the signal {name:.130?}{}", did_you_mean(&name, awaited));
            return Err(Refusal::invalid("unknown_signal", message));
        }
        let mailbox = self.run.signals.get(&name);
        if mailbox.zip(data.key.as_ref()).is_some_and(|(mailbox, key)| mailbox.keys.contains(key)) {
            return Ok(None);
        }
        if self.run.end.is_some() {
            return Err(self.ended());
        }
        if mailbox.is_some_and(|mailbox| mailbox.kept.len() >= MAX_KEPT_SIGNALS) {
            return Err(Refusal::conflict(
                "too_many_signals",
                format!("the run already keeps {MAX_KEPT_SIGNALS} of these"),
            ));
        }
        Ok(Some(Event::SignalReceived { signal: name, by, data }))
    }
}
