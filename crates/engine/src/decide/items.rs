//! Runs a `ForEachNode`'s items within its concurrency, and asks for their approvals in batches.

use super::Decider;
use crate::{MAX_BATCH, event::*, state::*};

impl Decider<'_> {
    pub(super) fn advance_items(&mut self, step: Step) {
        let (each, at) = (self.run.each(step), self.run.at(step));
        let stopping = self.run.scopes[&step.scope].stop.is_some() || each.failure.is_some();
        let unstarted = each.results.len() < each.items.as_array().map_or(0, Vec::len);
        if let Some(batch) = each.batch.clone().filter(|_| stopping || each.parked.is_empty()) {
            return self.withdraw(&batch);
        }
        if stopping {
            return match each.failure.clone() {
                _ if !each.live.is_empty() => {}
                Some(failure) => self.fail_step(step, failure),
                None => self.interrupt(step),
            };
        }
        let active = each.live.len() - each.parked.len();
        let resumable = each.cleared.first().or(each.stopped.keys().next()).copied();
        let has_room = active < self.run.for_each(step).concurrency && !self.run.is_paused();
        // A batch waits until it is full or until nothing else can move, so that one decision covers the most.
        let idle = active == 0 && resumable.is_none() && !unstarted;
        if each.batch.is_none() && !each.gathered.is_empty() && (idle || each.gathered.len() >= MAX_BATCH) {
            let calls = each.gathered.iter().take(MAX_BATCH).map(|(_, call)| call.clone()).collect();
            self.request_calls(ApprovalKind::Batch, at, calls);
        } else if let Some(index) = resumable.filter(|_| has_room) {
            self.emit(Event::ItemResumed { at, index });
        } else if unstarted && has_room {
            self.emit(Event::ItemStarted { at, index: each.results.len() });
        } else if idle && each.live.is_empty() {
            return self.emit(Event::ItemsCompleted { at });
        } else {
            return;
        }
        self.run.plan(Task::Step(step));
    }
}
