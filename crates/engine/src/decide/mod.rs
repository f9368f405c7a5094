//! Turns one input into events.
//!
//! The events of one decision are committed together. So a rule that takes several events, such as "a denial fails its
//! call and then its node", emits them all before it returns.

mod bindings;
mod calls;
mod commands;
mod items;
mod people;
mod routes;
mod steps;

use countersign_data::{CallError, Fate};

use crate::{MAX_EVENTS, event::*, input::*, payload::*, state::*, view::Rollback};

/// After this many events a decision stops with more to do, so that one run cannot hold a thread or fill one commit.
const EVENTS_AT_ONCE: usize = 256;

struct Decider<'a> {
    run: &'a mut Run,
    context: Context<'a>,
    out: &'a mut Output,
}

impl Run {
    /// Takes one input, and adds what follows from it to `out`.
    pub fn decide(&mut self, context: Context<'_>, input: Input, out: &mut Output) {
        let mut decider = Decider { run: self, context, out };
        match input {
            Input::Start { flows, principal, input, traceparent } => {
                decider.emit(Event::ExecutionStarted { flows, principal, traceparent, data: WithInput { input } });
            }
            Input::Recover => decider.recover(),
            Input::Continue => {}
            Input::Verdict { call, args, verdict } => {
                // No call may leave after the run's deadline, whichever of the two reached us first.
                decider.fire_timers();
                decider.take_verdict(&call, &args, verdict);
            }
            Input::Outcome { call, attempt, outcome } => decider.take_outcome(&call, attempt, outcome),
        }
        decider.advance();
    }

    /// Takes a command. The reply holds only once the events in `out` are committed.
    pub fn command(&mut self, context: Context<'_>, command: Command, out: &mut Output) -> Reply {
        let mut decider = Decider { run: self, context, out };
        decider.fire_timers();
        let reply = decider.take_command(command);
        decider.advance();
        reply
    }
}

impl Decider<'_> {
    fn emit(&mut self, event: Event) {
        self.run.apply(self.context.now, &event);
        self.out.events.push(event);
    }

    fn recover(&mut self) {
        self.run.plan_everything();
        self.run.changed_calls.0.clear();
        let lost: Vec<_> =
            self.run.calls.values().filter(|call| call.phase == Phase::InFlight).map(|call| call.of.clone()).collect();
        for of in lost {
            let message = format!("the executor stopped while its call to \"{}\" was in flight", of.tool);
            self.fail_attempt(&of.call, CallError::new(Fate::Unknown, INTERRUPTED, message));
        }
    }

    /// Moves everything that can move.
    fn advance(&mut self) {
        let most = self.out.events.len() + EVENTS_AT_ONCE;
        loop {
            self.fire_timers();
            // A cancel is acknowledged with its approvals void, however many there are.
            if self.run.has_more() && self.out.events.len() >= most && !self.run.cancelling {
                return;
            }
            match self.run.agenda.0.pop_front() {
                Some(Task::Step(step)) if self.run.scopes.contains_key(&step.scope) => self.advance_step(step),
                Some(Task::Scope(scope)) => self.advance_scope(scope),
                Some(Task::Call(call)) => self.advance_call(&call),
                Some(Task::Step(_)) => {}
                None if self.advance_run() => {}
                None => return,
            }
        }
    }

    fn fire_timers(&mut self) {
        while let Some((_, timer)) = self.run.timers.first().filter(|(time, _)| *time <= self.context.now).cloned() {
            match timer {
                Timer::Deadline(scope) => {
                    let message =
                        format!("the flow \"{}\" took longer than its \"timeout\"", self.run.scopes[&scope].flow);
                    self.abort(scope, "run_timeout", message);
                }
                Timer::Expiry(approval) => self.expire(&approval),
                Timer::Wait(step) => self.end_wait(step),
                Timer::Retry(call) => self.emit(Event::RetryDue { of: self.run.calls[&call].of.clone() }),
            }
        }
        if self.run.events >= MAX_EVENTS && self.run.end.is_none() && self.run.scopes[&0].stop.is_none() {
            self.abort(0, "too_many_events", format!("the run's journal reached the limit of {MAX_EVENTS} events"));
        }
    }

    fn abort(&mut self, scope: ScopeId, code: &str, message: String) {
        self.emit(Event::LimitReached {
            scope,
            code: code.to_owned(),
            data: WithError { error: Failure::new(code, message) },
        });
    }

    /// Takes the next step of the run as a whole, if there is one: an undo, or its end.
    fn advance_run(&mut self) -> bool {
        let (run, root) = (&*self.run, &self.run.scopes[&0]);
        let event = match (run.rollback, root.halted()) {
            _ if run.cancelling => Event::ExecutionCancelled,
            _ if run.is_paused() || !run.calls.is_empty() => return false,
            (Some(Rollback::Running), _) => {
                run.undos.last().map_or(Event::RollbackCompleted, |undo| Event::UndoStarted { of: undo.of.clone() })
            }
            _ if run.end.is_some() => return false,
            (None, Some(Stop::Failed(_))) if !run.undos.is_empty() => Event::RollbackStarted { by: None },
            (_, Some(Stop::Failed(failure))) => {
                Event::ExecutionFailed { code: failure.code.clone(), data: WithError { error: failure.clone() } }
            }
            _ if root.is_complete() => Event::ExecutionCompleted { data: WithOutput { output: root.output() } },
            _ => return false,
        };
        self.emit(event);
        true
    }
}
