//! Keeps waiting nodes, and the signals that they wait for.

use countersign_data::Timestamp;
use countersign_flow::Name;

use crate::{payload::*, state::*};

impl Run {
    pub(super) fn start_wait(&mut self, step: Step, signal: Option<&Name>, until: Option<Timestamp>) {
        self.slot_mut(step).stage = Stage::Waiting { signal: signal.cloned(), until };
        self.timers.extend(until.map(|until| (until, Timer::Wait(step))));
        if let Some(signal) = signal {
            self.signals.entry(signal.clone()).or_default().listeners.insert(step);
            self.plan(Task::Step(step));
        }
    }

    pub(super) fn end_wait(&mut self, step: Step) {
        let output = match self.slot(step).stage.clone() {
            Stage::Waiting { signal: Some(signal), .. } => {
                self.signals.get_mut(&signal).and_then(|it| it.kept.pop_front())
            }
            _ => None,
        };
        self.finish_step(step, output.unwrap_or_default());
    }

    pub(super) fn stop_waiting(&mut self, step: Step, signal: Option<&Name>, until: Option<Timestamp>) {
        if let Some(until) = until {
            self.timers.remove(&(until, Timer::Wait(step)));
        }
        if let Some(mailbox) = signal.and_then(|signal| self.signals.get_mut(signal)) {
            mailbox.listeners.remove(&step);
            self.agenda.0.extend(mailbox.listeners.first().copied().map(Task::Step));
        }
    }

    pub(super) fn keep_signal(&mut self, signal: &Name, data: &WithSignal) {
        let mailbox = self.signals.entry(signal.clone()).or_default();
        mailbox.kept.push_back(data.data.clone());
        mailbox.keys.extend(data.key.clone());
        self.agenda.0.extend(mailbox.listeners.first().copied().map(Task::Step));
    }
}
