//! Moves through a graph: nodes start and end, "skipped" flows down untaken branches, and loops go round.

use countersign_flow::{Graph, Kind};
use serde_json::json;

use crate::{payload::*, state::*};

impl Run {
    pub(super) fn start_step(&mut self, step: Step) {
        let scope = self.scope_mut(step.scope);
        scope.working += 1;
        let slot = &mut scope.slots[step.node];
        (slot.stage, slot.member, slot.starts) = (Stage::Started, 0, slot.starts + 1);
        slot.tried.clear();
    }

    /// Ends a node's work with an output.
    pub(super) fn finish_step(&mut self, step: Step, output: Data) {
        self.leave_stage(step, Stage::Finished(output));
        self.plan(Task::Step(step));
    }

    pub(super) fn complete_step(&mut self, step: Step, taken: &[usize], output: Option<&Data>) {
        let output = match (output, &self.slot(step).stage, self.kind(step)) {
            (Some(output), ..) | (None, Stage::Finished(output), _) => output.clone(),
            (None, _, Kind::Request) => self.scopes[&step.scope].input.clone(),
            _ => Data::default(),
        };
        self.settle_step(step, taken, Some(output), None);
    }

    pub(super) fn fail_step(&mut self, step: Step, taken: &[usize], failure: &Failure) {
        if taken.is_empty() {
            self.halt_step(step);
            self.stop_scope(step.scope, Stop::Failed(failure.clone()));
        } else {
            let error = json!({ "code": failure.code, "message": failure.message });
            self.settle_step(step, taken, None, Some(error.into()));
        }
    }

    pub(super) fn halt_step(&mut self, step: Step) {
        let resume = match &mut self.slot_mut(step).stage {
            stage @ (Stage::InSubflow(_) | Stage::Iterating(_) | Stage::Finished(_)) => std::mem::take(stage),
            _ => Stage::Ready,
        };
        self.leave_stage(step, Stage::Halted(Box::new(resume)));
        self.scope_mut(step.scope).working -= 1;
        self.plan(Task::Scope(step.scope));
    }

    /// Moves a node to another stage, and lets go of what the old one held.
    fn leave_stage(&mut self, step: Step, next: Stage) {
        match std::mem::replace(&mut self.slot_mut(step).stage, next) {
            Stage::Calling(call) if self.calls.contains_key(&call) => drop(self.close_call(&call, None)),
            Stage::Waiting { signal, until } => self.stop_waiting(step, signal.as_ref(), until),
            other => other.children().into_iter().for_each(|child| self.close_scope(child)),
        }
    }

    fn settle_step(&mut self, step: Step, taken: &[usize], output: Option<Data>, error: Option<Data>) {
        self.leave_stage(step, Stage::Settled);
        let scope = self.scopes.get_mut(&step.scope).expect("the scope is open");
        scope.working -= 1;
        (scope.slots[step.node].output, scope.slots[step.node].error) = (output, error);
        taken.iter().for_each(|edge| scope.taken[*edge] = true);
        let agenda = &mut self.agenda.0;
        scope.spread(step.node, &mut |node| agenda.push_back(Task::Step(Step { node, ..step })));
        if scope.working == 0 {
            agenda.push_back(Task::Scope(step.scope));
        }
    }
}

impl Scope {
    /// Passes on that a node has settled, and tells `ready` of each node that may now start.
    fn spread(&mut self, first: usize, ready: &mut impl FnMut(usize)) {
        let graph = self.graph.0.clone();
        let (mut next, mut skipped) = (Some(first), Vec::new());
        while let Some(node) = next {
            self.unsettled -= 1;
            graph.loops_around(node).for_each(|around| self.loops[around].unsettled -= 1);
            for &edge in &graph.nodes[node].outgoing {
                if graph.edges[edge].max_passes.is_none() && graph.edges[edge].leaves.is_none() {
                    self.deliver(&graph, edge, &mut skipped, ready);
                }
            }
            for around in graph.loops_around(node) {
                if self.loops[around].unsettled > 0 {
                    break;
                }
                let found = &graph.loops[around];
                if found.repeats.iter().any(|edge| self.taken[*edge]) {
                    self.repeat(&graph, around);
                    ready(found.head);
                } else {
                    found.exits.iter().for_each(|edge| self.deliver(&graph, *edge, &mut skipped, ready));
                }
            }
            next = skipped.pop();
        }
    }

    fn deliver(&mut self, graph: &Graph, edge: usize, skipped: &mut Vec<usize>, ready: &mut impl FnMut(usize)) {
        let target = graph.edges[edge].target.node;
        let slot = &mut self.slots[target];
        slot.waiting -= 1;
        if slot.waiting > 0 {
            return;
        }
        if graph.nodes[target].incoming.iter().any(|edge| self.taken[*edge]) {
            slot.stage = Stage::Ready;
            ready(target);
        } else {
            (slot.stage, slot.output, slot.error) = (Stage::Settled, None, None);
            skipped.push(target);
        }
    }

    /// Resets a loop's body for its next pass. Outputs stay until their nodes settle again.
    fn repeat(&mut self, graph: &Graph, index: usize) {
        let found = &graph.loops[index];
        self.unsettled += found.body.len();
        self.loops[index].pass += 1;
        for &node in &found.body {
            let inside = graph.nodes[node].incoming.iter().filter(|edge| found.holds(graph.edges[**edge].source.node));
            self.slots[node].waiting = inside.count();
            self.slots[node].stage = if node == found.head { Stage::Ready } else { Stage::Pending };
            graph.nodes[node].outgoing.iter().for_each(|edge| self.taken[*edge] = false);
            // A way into the middle of the loop is spent, or its target would run whatever this pass decides.
            if node != found.head {
                graph.nodes[node].incoming.iter().for_each(|edge| self.taken[*edge] = false);
            }
            graph.loops_around(node).for_each(|around| self.loops[around].unsettled += 1);
            graph.loops_around(node).take_while(|around| *around != index).for_each(|inner| self.loops[inner].pass = 1);
        }
    }
}
