//! Keeps each call's phase, the history that policies read, and the undos that a rollback would make.

use countersign_data::{Digest, Effect, Fate, Timestamp};
use countersign_flow::Name;

use crate::{
    event::*,
    input::INTERRUPTED,
    payload::*,
    state::*,
    view::{CallStatus, PastCall},
};

impl Call {
    fn new(of: &Of, step: Option<Step>, flow: Name, terms: Terms, args: &Data) -> Self {
        Self {
            of: of.clone(),
            step,
            flow,
            args: args.clone(),
            terms,
            phase: Phase::Stalled,
            attempts: 0,
            tries: 0,
            effect: Effect::default(),
            doubt: None,
            grant: None,
            batch: None,
            fault: None,
        }
    }
}

impl Tally {
    fn of(&mut self, phase: &Phase) -> Option<&mut usize> {
        match phase {
            Phase::Judging => Some(&mut self.judging),
            Phase::InFlight => Some(&mut self.in_flight),
            Phase::BackingOff(_) => Some(&mut self.backing_off),
            _ => None,
        }
    }
}

impl Run {
    /// The one way in which a call's phase changes, so that counts and timers follow it.
    pub(super) fn set_phase(&mut self, id: &CallId, phase: Phase) {
        self.tally.of(&phase).into_iter().for_each(|count| *count += 1);
        match phase {
            Phase::BackingOff(until) => _ = self.timers.insert((until, Timer::Retry(id.clone()))),
            Phase::Judging => self.plan(Task::Call(id.clone())),
            _ => {}
        }
        let old = std::mem::replace(&mut self.call_mut(id).phase, phase);
        self.tally.of(&old).into_iter().for_each(|count| *count -= 1);
        self.pass_turn(id, &old);
        if let Phase::BackingOff(until) = old {
            self.timers.remove(&(until, Timer::Retry(id.clone())));
        }
    }

    fn open_call(&mut self, call: Call) {
        let id = call.of.call.clone();
        self.calls.insert(id.clone(), call);
        self.set_phase(&id, Phase::Judging);
    }

    /// Forgets a call, which has succeeded if there is a result.
    pub(super) fn close_call(&mut self, id: &CallId, result: Option<&Data>) -> Call {
        self.set_phase(id, Phase::Stalled);
        self.unpark(id);
        self.set_status(id, if result.is_some() { CallStatus::Succeeded } else { CallStatus::Failed }, result);
        self.calls.remove(id).expect("the call is open")
    }

    pub(super) fn set_status(&mut self, id: &CallId, status: CallStatus, result: Option<&Data>) {
        if let Some(&record) = self.records.get(id) {
            self.changed_calls.0.push(id.clone());
            (self.history[record].status, self.history[record].result) = (status, result.cloned());
        }
    }

    pub(super) fn prepare_call(&mut self, of: &Of, scope: ScopeId, terms: Terms, args: &Data) {
        let port = self.scopes[&scope].graph.0.names[&of.node];
        let step = Step { scope, node: port.node };
        let slot = self.slot_mut(step);
        (slot.stage, slot.member) = (Stage::Calling(of.call.clone()), port.member);
        self.open_call(Call::new(of, Some(step), self.scopes[&scope].flow.clone(), terms, args));
    }

    pub(super) fn hold_call(&mut self, of: &Of, definition: Digest, item: Option<ScopeId>, reasons: &[String]) {
        self.call_mut(&of.call).grant = None;
        self.set_phase(&of.call, Phase::Held { definition, reasons: reasons.to_vec(), approval: None });
        if let Some(item) = item {
            self.park(&of.call, item);
        }
    }

    pub(super) fn send_call(&mut self, id: &CallId, effect: Effect) {
        self.set_phase(id, Phase::InFlight);
        let call = self.calls.get_mut(id).expect("the call is open");
        (call.attempts, call.effect) = (call.attempts + 1, effect);
        if call.attempts == 1 {
            self.records.insert(id.clone(), self.history.len());
            let (tool, args, time) = (call.of.tool.clone(), call.args.clone(), self.time);
            self.history.push(PastCall {
                call: id.clone(),
                tool,
                args,
                status: CallStatus::InFlight,
                result: None,
                time,
            });
        }
        self.set_status(id, CallStatus::InFlight, None);
    }

    pub(super) fn complete_call(&mut self, id: &CallId, result: &Data) {
        if let Some(step) = self.close_call(id, Some(result)).step {
            self.finish_step(step, result.clone());
        }
    }

    pub(super) fn fail_attempt(
        &mut self,
        id: &CallId,
        fate: Fate,
        code: &str,
        retry_at: Option<Timestamp>,
        message: &str,
    ) {
        let call = self.call_mut(id);
        call.tries += u32::from(code != INTERRUPTED);
        match fate {
            Fate::Unknown if call.effect != Effect::Read => call.doubt = Some(message.to_owned()),
            // Under the same key, the tool's last word is also its answer to the attempt that was lost.
            Fate::Final => call.doubt = None,
            _ => {}
        }
        self.set_phase(id, retry_at.map_or(Phase::Stalled, Phase::BackingOff));
    }

    pub(super) fn fail_call(&mut self, id: &CallId, failure: &Failure) {
        if let Some(step) = self.close_call(id, None).step {
            let slot = self.slot_mut(step);
            (slot.stage, slot.member) = (Stage::Started, slot.member + 1);
            slot.tried.push(failure.clone());
            self.plan(Task::Step(step));
        } else {
            self.undo_given_up = true;
        }
    }

    pub(super) fn record_undo(&mut self, of: &Of, flow: &Name, terms: Terms, data: &WithUndo) {
        self.undos.push(Call { fault: data.fault.clone(), ..Call::new(of, None, flow.clone(), terms, &data.args) });
    }

    pub(super) fn start_undo(&mut self) {
        let undo = self.undos.pop().expect("a call is left to undo");
        self.open_call(undo);
    }
}
