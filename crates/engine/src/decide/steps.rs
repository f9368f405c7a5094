//! Starts each kind of node, and moves it on or stops it.

use countersign_flow::{Kind, Subflow, Wait, settings};

use super::Decider;
use crate::{event::*, payload::*, state::*};

impl Decider<'_> {
    pub(super) fn advance_step(&mut self, step: Step) {
        let scope = &self.run.scopes[&step.scope];
        let stopping = scope.stop.is_some();
        match &scope.slots[step.node].stage {
            Stage::Finished(output) => self.complete_step(step, output.clone(), false),
            Stage::Iterating(_) => self.advance_items(step),
            Stage::InSubflow(child) => self.advance_subflow(step, *child),
            Stage::Calling(call) if stopping => self.stop_call(&call.clone()),
            Stage::Asking(approval) if stopping => {
                self.withdraw(&approval.clone());
                self.interrupt(step);
            }
            Stage::Started | Stage::Waiting { .. } if stopping => self.interrupt(step),
            Stage::Waiting { .. } if self.has_signal(step) => self.end_wait(step),
            _ if stopping || self.run.is_paused() => {}
            Stage::Ready => {
                self.emit(Event::StepStarted { at: self.run.at(step) });
                self.work(step);
            }
            Stage::Started => self.work(step),
            _ => {}
        }
    }

    pub(super) fn interrupt(&mut self, step: Step) {
        self.emit(Event::StepInterrupted { at: self.run.at(step) });
    }

    fn work(&mut self, step: Step) {
        if let Err(failure) = self.try_work(step) {
            self.fail_step(step, failure);
        }
    }

    fn try_work(&mut self, step: Step) -> Result<(), Failure> {
        let (graph, sight) = (self.run.graph(step.scope), self.sight(step));
        match &graph.nodes[step.node].kind {
            Kind::Request => self.complete_step(step, self.run.scopes[&step.scope].input.clone(), false),
            Kind::Switch => self.complete_step(step, Data::default(), false),
            Kind::Transform(value) | Kind::Respond(value) => self.complete_step(step, sight.evaluate(value)?, true),
            Kind::Fail(error) => {
                let (code, message) = sight.setting("error", error, settings::error)?;
                return Err(Failure { declared: true, ..Failure::new(&code, message) });
            }
            Kind::Call(members) => self.prepare_call(step, members)?,
            Kind::Question(question) => self.ask(step, question)?,
            Kind::Wait(wait) => self.start_wait(step, wait)?,
            Kind::Subflow(subflow) => self.start_subflow(step, subflow)?,
            Kind::ForEach(each) => {
                let (items, ()) = sight.checked("items", &each.items, settings::items)?;
                let count = items.as_array().map_or(0, Vec::len);
                self.emit(Event::ItemsListed { at: self.run.at(step), count, data: WithItems { items } });
            }
        }
        Ok(())
    }

    fn start_wait(&mut self, step: Step, wait: &Wait) -> Result<(), Failure> {
        let (sight, now) = (self.sight(step), self.context.now);
        let (signal, until) = match wait {
            Wait::For(duration) => (None, Some(now + sight.setting("duration", duration, settings::duration)?)),
            Wait::Until(time) => (None, Some(sight.setting("until", time, settings::time)?)),
            Wait::Signal { name, timeout } => (
                Some(name.clone()),
                sight.optional("timeout", timeout.as_ref(), settings::duration)?.map(|it| now + it),
            ),
        };
        self.emit(Event::WaitStarted { at: self.run.at(step), signal, until });
        Ok(())
    }

    fn has_signal(&self, step: Step) -> bool {
        matches!(&self.run.slot(step).stage, Stage::Waiting { signal: Some(name), .. } if !self.run.signals[name].kept.is_empty())
    }

    /// Ends a wait whose signal or time has come.
    pub(super) fn end_wait(&mut self, step: Step) {
        match &self.run.slot(step).stage {
            _ if self.run.scopes[&step.scope].stop.is_some() => self.interrupt(step),
            Stage::Waiting { signal: Some(name), .. } if !self.has_signal(step) => {
                self.fail_step(step, Failure::new("timeout", format!("the signal \"{name}\" did not come in time")));
            }
            _ => self.emit(Event::WaitEnded { at: self.run.at(step) }),
        }
    }

    fn start_subflow(&mut self, step: Step, subflow: &Subflow) -> Result<(), Failure> {
        let name = subflow.flow.clone();
        let unknown = || Failure::new("unknown_flow", format!("the subflow \"{name}\" is not published"));
        let flow = self.run.program.0.flow(&name).ok_or_else(unknown)?;
        let input = subflow.input.as_ref().map(|input| self.sight(step).evaluate(input)).transpose()?;
        if let Some(schema) = &flow.request.schema {
            let broken =
                |error| Failure::new("invalid_input", format!("the input breaks the schema of \"{name}\": {error}"));
            schema.check(input.as_ref().unwrap_or(&self.run.scopes[&step.scope].input)).map_err(broken)?;
        }
        self.emit(Event::SubflowStarted {
            at: self.run.at(step),
            flow: name,
            data: input.map(|input| WithInput { input }),
        });
        Ok(())
    }

    fn advance_subflow(&mut self, step: Step, child: ScopeId) {
        let child = &self.run.scopes[&child];
        match child.halted() {
            Some(Stop::Failed(failure)) => self.fail_step(step, failure.clone()),
            Some(_) => self.interrupt(step),
            None if child.is_complete() => self.emit(Event::SubflowCompleted { at: self.run.at(step) }),
            None => {}
        }
    }

    /// Tells the node that opened a scope when that scope is over.
    pub(super) fn advance_scope(&mut self, id: ScopeId) {
        let Some(scope @ Scope { parent: Some(parent), .. }) = self.run.scopes.get(&id) else { return };
        let Some(item) = &scope.item else { return self.advance_step(*parent) };
        let end = match scope.halted() {
            Some(Stop::Failed(_)) => ItemEnd::Failed,
            Some(Stop::Struck) => ItemEnd::Struck,
            Some(Stop::Interrupted) => ItemEnd::Interrupted,
            None if scope.is_complete() => ItemEnd::Completed,
            None => return,
        };
        if matches!(&self.run.slot(*parent).stage, Stage::Iterating(each) if each.live.contains_key(&item.index)) {
            self.emit(Event::ItemEnded { at: self.run.at(*parent), index: item.index, end });
        }
    }
}
