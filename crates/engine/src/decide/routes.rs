//! Ends a node, and chooses which of its connections are taken.

use countersign_flow::{Kind, expr::Table};
use serde_json::{Value, json};

use super::Decider;
use crate::{event::*, payload::*, state::*};

const MAX_PASSES: &str = "max_passes";

impl Decider<'_> {
    /// Completes a node. `record` says that no earlier event holds its output.
    pub(super) fn complete_step(&mut self, step: Step, output: Data, record: bool) {
        match self.route(step, Table::Nodes, &output) {
            Ok(taken) => {
                self.emit(Event::StepCompleted {
                    at: self.run.at(step),
                    taken,
                    data: record.then_some(WithOutput { output }),
                });
            }
            // The work has been done, so a broken condition must not lead to the branch for when it has not.
            Err(failure) if failure.code != MAX_PASSES && matches!(self.run.slot(step).stage, Stage::Finished(_)) => {
                self.record_failure(step, failure, Vec::new());
            }
            Err(failure) => self.fail_step(step, failure),
        }
    }

    pub(super) fn fail_step(&mut self, step: Step, failure: Failure) {
        let error = json!({ "code": failure.code, "message": failure.message });
        match self.route(step, Table::Errors, &error) {
            Ok(taken) => self.record_failure(step, failure, taken),
            Err(second) => {
                let message = format!("{}; it was handling {}: {}", second.message, failure.code, failure.message);
                self.record_failure(step, Failure { message, ..second }, Vec::new());
            }
        }
    }

    fn record_failure(&mut self, step: Step, mut error: Failure, taken: Vec<usize>) {
        let at = self.run.at(step);
        error.node.get_or_insert_with(|| at.node.clone());
        self.emit(Event::StepFailed { at, code: error.code.clone(), taken, data: WithError { error } });
    }

    fn route(&self, step: Step, table: Table, own: &Value) -> Result<Vec<usize>, Failure> {
        let scope = &self.run.scopes[&step.scope];
        let (graph, slot, failed) = (&scope.graph.0, &scope.slots[step.node], table == Table::Errors);
        let node = &graph.nodes[step.node];
        let first_only = matches!(node.kind, Kind::Switch) && !failed;
        let mut sight = self.sight(step);
        sight.own = Some((table, own));
        let edges = node.outgoing.iter().map(|index| (*index, &graph.edges[*index])).filter(|(_, edge)| {
            let member = edge.source.member;
            edge.on_error == failed
                && (member == 0 || if failed { member < slot.member } else { member == slot.member })
        });
        let (mut taken, mut matched) = (Vec::<usize>::new(), false);
        for otherwise in [false, true] {
            for (index, edge) in edges.clone().filter(|(_, edge)| edge.otherwise == otherwise) {
                // A failover group is one target, so a switch takes the connections to all of its members.
                let elsewhere = taken.first().is_some_and(|first| graph.edges[*first].target.node != edge.target.node);
                if (first_only && elsewhere) || (otherwise && matched) {
                    continue;
                }
                if edge.when.as_ref().map_or(Ok(true), |when| sight.holds(when))? {
                    matched |= edge.when.is_some();
                    taken.push(index);
                }
            }
        }
        for edge in taken.iter().map(|index| &graph.edges[*index]) {
            let Some(most) = edge.max_passes else { continue };
            let mut around = graph.loops_around(step.node);
            if around.any(|found| graph.loops[found].head == edge.target.node && scope.loops[found].pass >= most) {
                let head = &graph.nodes[edge.target.node].id;
                return Err(Failure::new(
                    MAX_PASSES,
                    format!("the loop back to \"{head}\" has made its {most} passes"),
                ));
            }
        }
        Ok(taken)
    }
}
