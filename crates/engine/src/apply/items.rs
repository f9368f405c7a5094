//! Keeps the progress of a `ForEachNode`.

use std::sync::Arc;

use countersign_flow::{ForEach, Kind, OnFailure};
use serde_json::{Value, json};

use crate::{event::*, payload::*, state::*};

impl Run {
    pub(crate) fn for_each(&self, step: Step) -> &ForEach {
        let Kind::ForEach(each) = self.kind(step) else { panic!("the node is a ForEachNode") };
        each
    }

    /// The items around a node whose `ForEachNode`s batch approvals, innermost first: scope, node and index.
    pub(crate) fn batching_items(&self, step: Option<Step>) -> impl Iterator<Item = (ScopeId, Step, usize)> {
        std::iter::successors(step, |step| self.scopes[&step.scope].parent).filter_map(|Step { scope: id, .. }| {
            let scope = &self.scopes[&id];
            let (item, parent) = scope.item.as_ref().zip(scope.parent)?;
            self.for_each(parent).batch_approval.then_some((id, parent, item.index))
        })
    }

    /// Whether the call could leave now within the concurrency of those nodes.
    pub(crate) fn has_turn(&self, call: &Call) -> bool {
        self.batching_items(call.step).all(|(_, step, index)| {
            let calling = &self.each(step).calling;
            calling.contains_key(&index) || calling.len() < self.for_each(step).concurrency
        })
    }

    /// Follows a call from its `old` phase, and offers the turn that it may have left to the next in line.
    pub(super) fn pass_turn(&mut self, id: &CallId, old: &Phase) {
        let call = &self.calls[id];
        let (judging, in_flight) = (call.phase == Phase::Judging, call.phase == Phase::InFlight);
        for (_, step, index) in self.batching_items(call.step).collect::<Vec<_>>() {
            let each = self.each_mut(step);
            let out = each.calling.remove(&index).unwrap_or(0) + usize::from(in_flight);
            let out = out - usize::from(*old == Phase::InFlight);
            each.calling.extend((out > 0).then_some((index, out)));
            if judging {
                each.judging.insert(id.clone());
            } else if (each.judging.remove(id) || *old == Phase::InFlight)
                && let Some(next) = each.judging.first().cloned()
            {
                self.plan(Task::Call(next));
            }
        }
    }

    pub(super) fn list_items(&mut self, step: Step, items: &Data) {
        self.slot_mut(step).stage = Stage::Iterating(Box::new(Each { items: items.clone(), ..Each::default() }));
        self.plan(Task::Step(step));
    }

    pub(super) fn start_item(&mut self, at: &At, index: usize) {
        let (step, outer) = (self.step(at), &self.scopes[&at.scope]);
        let item = Item { items: self.each(step).items.clone(), index, index_value: index.into() };
        let (body, path) = (self.for_each(step).body.clone(), format!("{}[{index}]/", self.path(step, &at.node)));
        let child = self.open_scope(&body, outer.flow.clone(), Some(step), outer.input.clone(), Some(item), path);
        let each = self.each_mut(step);
        each.live.insert(index, child);
        each.results.push(None);
    }

    pub(super) fn resume_item(&mut self, step: Step, index: usize) {
        let each = self.each_mut(step);
        if let Some(child) = each.stopped.remove(&index) {
            each.live.insert(index, child);
            return self.reopen_scope(child);
        }
        each.cleared.remove(&index);
        for call in each.parked.get(&index).cloned().unwrap_or_default() {
            if self.calls[&call].phase == Phase::Cleared {
                self.unpark(&call);
                self.set_phase(&call, Phase::Judging);
            }
        }
    }

    pub(super) fn end_item(&mut self, step: Step, index: usize, end: ItemEnd) {
        let child = self.each(step).live[&index];
        let (output, stop) = (self.scopes[&child].output(), self.scopes[&child].stop.clone());
        let on_failure = self.for_each(step).on_failure;
        let each = self.each_mut(step);
        each.live.remove(&index);
        each.cleared.remove(&index);
        match (end, stop) {
            (ItemEnd::Completed, _) => each.results[index] = Some(output),
            (ItemEnd::Struck, _) => _ = each.struck.insert(index),
            (_, Some(Stop::Failed(failure))) if on_failure == OnFailure::Continue => {
                _ = each.failures.insert(index, failure)
            }
            (_, Some(Stop::Failed(failure))) if each.failure.is_none() => {
                let message =
                    if failure.declared { failure.message } else { format!("item {index}: {}", failure.message) };
                each.failure = Some(Failure { message, ..failure });
                each.stopped.insert(index, child);
                self.stop_children(step);
            }
            _ => _ = each.stopped.insert(index, child),
        }
        if !self.each(step).stopped.contains_key(&index) {
            self.close_scope(child);
        }
        self.plan(Task::Step(step));
    }

    pub(super) fn complete_items(&mut self, step: Step) {
        let each = std::mem::take(self.each_mut(step));
        let results = each.results.into_iter().map(|result| Arc::unwrap_or_clone(result.unwrap_or_default().0));
        let failure = |(index, it): (usize, Failure)| json!({ "index": index, "code": it.code, "message": it.message });
        let mut output = json!({ "results": [], "failures": [], "skipped": each.struck });
        output["results"] = results.collect::<Value>();
        output["failures"] = each.failures.into_iter().map(failure).collect();
        self.finish_step(step, output.into());
    }

    /// Sets a held call aside for its `ForEachNode`'s next batch.
    pub(super) fn park(&mut self, call: &CallId, item: ScopeId) {
        let scope = &self.scopes[&item];
        let (step, index) = scope.parent.zip(scope.item.as_ref().map(|item| item.index)).expect("the scope is an item");
        self.call_mut(call).batch = Some((step, index));
        let each = self.each_mut(step);
        each.parked.entry(index).or_default().insert(call.clone());
        each.gathered.insert((index, call.clone()));
        self.plan(Task::Step(step));
    }

    pub(super) fn unpark(&mut self, call: &CallId) {
        let Some((step, index)) = self.call_mut(call).batch.take() else { return };
        let each = self.each_mut(step);
        each.gathered.remove(&(index, call.clone()));
        if each.parked.get_mut(&index).is_some_and(|calls| calls.remove(call) && calls.is_empty()) {
            each.parked.remove(&index);
        }
        self.plan(Task::Step(step));
    }
}
