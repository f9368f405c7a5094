//! Opens, stops, reopens and closes scopes. A subflow is a scope of its caller's run, so that one journal orders both.

use std::sync::Arc;

use countersign_flow::{Graph, Name};

use crate::{event::*, payload::*, state::*};

impl Run {
    pub(super) fn open_scope(
        &mut self,
        graph: &Arc<Graph>,
        flow: Name,
        parent: Option<Step>,
        input: Data,
        item: Option<Item>,
        path: String,
    ) -> ScopeId {
        let id = self.next_scope;
        self.next_scope += 1;
        let mut slots: Vec<_> =
            graph.nodes.iter().map(|node| Slot { waiting: node.incoming.len(), ..Slot::default() }).collect();
        for &node in &graph.roots {
            slots[node].stage = Stage::Ready;
            self.plan(Task::Step(Step { scope: id, node }));
        }
        let scope = Scope {
            graph: Aside(graph.clone()),
            flow,
            parent,
            input,
            item,
            path,
            unsettled: slots.len(),
            slots,
            taken: vec![false; graph.edges.len()],
            loops: graph.loops.iter().map(|found| Passes { pass: 1, unsettled: found.body.len() }).collect(),
            working: 0,
            stop: None,
            deadline: None,
        };
        self.scopes.insert(id, scope);
        self.start_clock(id);
        id
    }

    /// Gives a flow or a subflow the time that its `RequestNode` allows, from now.
    fn start_clock(&mut self, id: ScopeId) {
        let scope = &self.scopes[&id];
        let timeout =
            self.program.0.flow(&scope.flow).filter(|_| scope.item.is_none()).and_then(|it| it.request.timeout);
        let deadline = timeout.map(|timeout| self.time + timeout);
        self.timers.extend(deadline.map(|deadline| (deadline, Timer::Deadline(id))));
        self.scope_mut(id).deadline = deadline;
    }

    pub(super) fn stop_clock(&mut self, id: ScopeId) {
        if let Some(deadline) = self.scope_mut(id).deadline.take() {
            self.timers.remove(&(deadline, Timer::Deadline(id)));
        }
    }

    /// Stops a scope and all inside it from starting anything. The first reason stands.
    pub(super) fn stop_scope(&mut self, id: ScopeId, stop: Stop) {
        let scope = self.scope_mut(id);
        if scope.stop.is_some() {
            return;
        }
        scope.stop = Some(stop);
        for node in 0..scope.slots.len() {
            let step = Step { scope: id, node };
            if !matches!(self.slot(step).stage, Stage::Pending | Stage::Settled | Stage::Halted(_)) {
                self.stop_children(step);
                self.plan(Task::Step(step));
            }
        }
        self.plan(Task::Scope(id));
        self.stop_clock(id);
    }

    pub(super) fn stop_children(&mut self, step: Step) {
        for child in self.slot(step).stage.children() {
            self.stop_scope(child, Stop::Interrupted);
        }
    }

    /// Lets a stopped scope go on. A `ForEachNode` reopens its own items, within its concurrency.
    pub(super) fn reopen_scope(&mut self, id: ScopeId) {
        self.start_clock(id);
        let scope = self.scope_mut(id);
        scope.stop = None;
        for node in 0..scope.slots.len() {
            let (step, scope) = (Step { scope: id, node }, self.scope_mut(id));
            let stage = &mut scope.slots[node].stage;
            if let Stage::Halted(resume) = stage {
                *stage = std::mem::take(resume);
                scope.working += usize::from(*stage != Stage::Ready);
            }
            match stage {
                Stage::Pending | Stage::Settled => continue,
                Stage::Iterating(each) => each.failure = None,
                &mut Stage::InSubflow(child) => self.reopen_scope(child),
                _ => {}
            }
            self.plan(Task::Step(step));
        }
        self.plan(Task::Scope(id));
    }

    /// Forgets a scope in which nothing is working.
    pub(super) fn close_scope(&mut self, id: ScopeId) {
        self.stop_clock(id);
        let scope = self.scopes.remove(&id).expect("the scope is open");
        scope.slots.iter().flat_map(|slot| slot.stage.children()).for_each(|child| self.close_scope(child));
    }

    pub(super) fn start_subflow(&mut self, at: &At, flow: &Name, input: Option<&Data>) {
        let step = self.step(at);
        let graph = self.program.0.flow(flow).expect("the subflow is pinned").graph.clone();
        let input = input.unwrap_or(&self.scopes[&at.scope].input).clone();
        let child = self.open_scope(&graph, flow.clone(), Some(step), input, None, self.path(step, &at.node) + "/");
        self.slot_mut(step).stage = Stage::InSubflow(child);
    }

    pub(super) fn complete_subflow(&mut self, step: Step) {
        let child = self.slot(step).stage.children()[0];
        self.finish_step(step, self.scopes[&child].output());
    }
}
