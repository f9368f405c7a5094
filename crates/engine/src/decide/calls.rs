//! Takes a call from its arguments to its result: verdicts, attempts, retries, failover and what would undo it.

use countersign_data::{CallError, Effect, Fate, Span, Timestamp};
use countersign_flow::{Adapter, CallSpec, Kind, Retry, expr::Table, settings};
use serde_json::{Value, json};

use super::{Decider, bindings::Sight};
use crate::{event::*, input::*, payload::*, state::*};

/// The most attempts that crashes may cut short before they count like any other failure.
const MAX_INTERRUPTIONS: u32 = 20;
/// A tool that asks us to wait longer than this gets no retry.
const MAX_RETRY_AFTER: Span = Span::seconds(3600);

fn terms(sight: &Sight<'_>, spec: &CallSpec) -> Result<Terms, Failure> {
    Ok(Terms {
        timeout: sight.optional("timeout_ms", spec.timeout_ms.as_ref(), settings::timeout_ms)?,
        retry: spec.retry,
        expires_in: sight.optional("expires_in", spec.expires_in.as_ref(), settings::duration)?,
    })
}

impl Decider<'_> {
    /// The first member of a failover group, from `from` on, whose own connection was taken.
    fn next_member(&self, step: Step, from: usize) -> Option<usize> {
        let scope = &self.run.scopes[&step.scope];
        let (graph, node) = (&scope.graph.0, &scope.graph.0.nodes[step.node]);
        let mut reached = node
            .incoming
            .iter()
            .filter(|edge| scope.taken[**edge])
            .map(|edge| graph.edges[*edge].target.member)
            .peekable();
        match (&node.kind, reached.peek()) {
            // It starts a body or a pass, so no connection chose among its members.
            (Kind::Call(members), None) => (from < members.len()).then_some(from),
            _ => reached.filter(|member| *member >= from).min(),
        }
    }

    pub(super) fn prepare_call(&mut self, step: Step, members: &[Adapter]) -> Result<(), Failure> {
        let slot = self.run.slot(step);
        let Some(Adapter { id, call: spec, .. }) = self.next_member(step, slot.member).map(|member| &members[member])
        else {
            let causes: Vec<_> = slot.tried.iter().map(|failure| failure.message.as_str()).collect();
            return Err(Failure::new("all_failed", format!("every member of the group failed: {}", causes.join("; "))));
        };
        let sight = self.sight(step);
        let args = match &spec.args {
            Some(args) => sight.checked("args", args, settings::object)?.0,
            None => {
                let input = &self.run.scopes[&step.scope].input;
                let fields = (self.context.properties)(&spec.tool).into_iter();
                fields
                    .filter_map(|name| Some((input.get(&name)?.clone(), name)))
                    .map(|(value, name)| (name, value))
                    .collect::<Value>()
                    .into()
            }
        };
        let of = Of { call: self.run.path(step, id).into(), node: id.clone(), tool: spec.tool.clone() };
        self.emit(Event::CallPrepared { of, scope: step.scope, terms: terms(&sight, spec)?, data: WithArgs { args } });
        Ok(())
    }

    pub(super) fn advance_call(&mut self, id: &CallId) {
        if self.run.call_to_judge(id).is_none() {
            return;
        }
        match &self.run.calls[id].fault {
            Some(fault) => self.fail_call(id, Failure::new("expression_error", fault.clone()), false),
            None => self.out.orders.push(Order::Judge(id.clone())),
        }
    }

    pub(super) fn take_verdict(&mut self, id: &CallId, args: &Data, verdict: Verdict) {
        let judged = |call: &Data| std::sync::Arc::ptr_eq(&call.0, &args.0) || call == args;
        if !self.run.call_to_judge(id).is_some_and(|call| judged(&call.args)) {
            return;
        }
        let call = &self.run.calls[id];
        let of = call.of.clone();
        match verdict {
            Verdict::Invalid(failure) => self.fail_call(id, failure, false),
            Verdict::Blocked(error) => self.fail_attempt(id, error),
            Verdict::Deny { policy, reasons } => {
                let failure = Failure::new(
                    "denied",
                    format!("policy denied the call to \"{}\": {}", of.tool, reasons.join("; ")),
                );
                self.emit(Event::CallDenied { of, policy, data: WithReasons { reasons } });
                self.fail_call(id, failure, false);
            }
            // The lost attempt was sent as idempotent, and the operator has since said that the tool is not.
            Verdict::Pass { effect: Effect::Once, .. } if call.doubt.is_some() => {
                self.fail_call(id, Failure::new("not_sent", "the tool may no longer be called twice"), false);
            }
            Verdict::Pass { policy, definition, effect, send_by, held } => {
                let grant =
                    call.grant.as_ref().filter(|it| it.definition == definition && self.context.now < it.expires_at);
                let clearance = match (grant, held) {
                    (Some(grant), _) => {
                        Clearance::Approved { approval: grant.approval.clone(), approver: grant.by.clone() }
                    }
                    (None, None) => Clearance::Allow,
                    (None, Some(reasons)) => {
                        let (scope, item) = (
                            call.step.map_or(0, |step| step.scope),
                            self.run.batching_items(call.step).next().map(|(item, ..)| item),
                        );
                        let at = At { node: of.node.clone(), scope };
                        self.emit(Event::CallHeld { of, policy, definition, item, data: WithReasons { reasons } });
                        if item.is_none() {
                            self.request_calls(ApprovalKind::Call, at, vec![id.clone()]);
                        }
                        return;
                    }
                };
                self.emit(Event::ToolCalled {
                    of,
                    attempt: call.attempts + 1,
                    effect,
                    clearance,
                    policy,
                    definition,
                    send_by,
                });
                self.out.orders.push(Order::Send { call: id.clone(), by: send_by });
            }
        }
    }

    pub(super) fn take_outcome(&mut self, id: &CallId, attempt: u32, outcome: Result<Data, CallError>) {
        match outcome {
            _ if self.run.call_to_send(id).is_none_or(|call| call.attempt != attempt) => {
                let succeeded = outcome.is_ok();
                let result = outcome.unwrap_or_else(|error| json!(error).into());
                self.emit(Event::LateOutcome { call: id.clone(), attempt, succeeded, data: WithResult { result } });
            }
            Ok(result) => self.complete_call(id, result),
            Err(error) => self.fail_attempt(id, error),
        }
    }

    pub(super) fn complete_call(&mut self, id: &CallId, result: Data) {
        let call = &self.run.calls[id];
        let (of, undo) = (call.of.clone(), self.undo(call, &result));
        self.emit(Event::ToolSucceeded { of, data: WithResult { result } });
        undo.into_iter().for_each(|undo| self.emit(undo));
    }

    /// Works out now what would undo a call, as what that needs may be gone by the time of a rollback.
    fn undo(&self, call: &Call, result: &Data) -> Option<Event> {
        let step = call.step?;
        let Kind::Call(members) = self.run.kind(step) else { return None };
        let spec = members[self.run.slot(step).member].compensate.as_ref()?;
        let mut sight = self.sight(step);
        (sight.own, sight.args) = (Some((Table::Nodes, &**result)), Some(&*call.args));
        let args = sight.checked("args", spec.args.as_ref()?, settings::object);
        let (terms, data) = match args.and_then(|(args, ())| Ok((terms(&sight, spec)?, args))) {
            Ok((terms, args)) => (terms, WithUndo { args, fault: None }),
            Err(failure) => (Terms::default(), WithUndo { args: Data::default(), fault: Some(failure.message) }),
        };
        let of =
            Of { call: format!("{}~undo", call.of.call).into(), node: call.of.node.clone(), tool: spec.tool.clone() };
        Some(Event::UndoRecorded { of, flow: call.flow.clone(), terms, data })
    }

    pub(super) fn fail_attempt(&mut self, id: &CallId, error: CallError) {
        let call = &self.run.calls[id];
        let (of, retry_at) = (call.of.clone(), self.retry_at(call, &error));
        let CallError { fate, code, message, .. } = error;
        let failure = Failure::new(&code, message.clone());
        self.emit(Event::ToolFailed { of, fate, code, retry_at, data: WithMessage { message } });
        if retry_at.is_none() {
            self.fail_call(id, failure, fate != Fate::Final);
        }
    }

    /// When to try again, if that is safe and worth it.
    fn retry_at(&self, call: &Call, error: &CallError) -> Option<Timestamp> {
        let safe = match (error.fate, call.effect) {
            (Fate::NotSent, _) | (Fate::Busy | Fate::Unknown, Effect::Read | Effect::Idempotent) => true,
            (Fate::Busy, Effect::Once) => call.terms.retry.is_some(),
            _ => false,
        };
        if !safe || self.run.is_stopping(call) {
            return None;
        }
        if error.code == INTERRUPTED {
            return (call.attempts <= call.tries + MAX_INTERRUPTIONS).then_some(self.context.now);
        }
        let in_doubt = call.doubt.is_some() || (error.fate == Fate::Unknown && call.effect != Effect::Read);
        let has_fallback =
            call.step.is_some_and(|step| self.next_member(step, self.run.slot(step).member + 1).is_some());
        let retry = call.terms.retry.or_else(|| (in_doubt || !has_fallback).then(Retry::default))?;
        let asked = error.retry_after.unwrap_or_default();
        if call.tries + 1 >= retry.max_attempts || asked > MAX_RETRY_AFTER {
            return None;
        }
        let full = retry.backoff.0.saturating_mul(1 << call.tries.min(40)).min(retry.max_backoff.0);
        Some(self.context.now + asked.max(Span(full - self.context.random % (full / 2 + 1))))
    }

    /// Ends a call that has no result. Every such end passes here, so none can take a connection while in doubt.
    pub(super) fn fail_call(&mut self, id: &CallId, failure: Failure, may_fail_over: bool) {
        let call = &self.run.calls[id];
        match (call.doubt.clone(), call.step) {
            (Some(doubt), _) if doubt == failure.message => self.open_incident(id, IncidentKind::OutcomeUnknown, doubt),
            (Some(doubt), _) => {
                self.open_incident(id, IncidentKind::OutcomeUnknown, format!("{doubt}; then {}", failure.message))
            }
            (None, None) => self.open_incident(id, IncidentKind::UndoFailed, failure.message),
            (None, Some(_)) => self.end_call(id, failure, may_fail_over),
        }
    }

    /// Ends a call that is known to have done nothing.
    pub(super) fn end_call(&mut self, id: &CallId, failure: Failure, may_fail_over: bool) {
        let Call { of, step, .. } = self.run.calls[id].clone();
        self.emit(Event::CallFailed { of, code: failure.code.clone(), data: WithError { error: failure.clone() } });
        let Some(step) = step else { return };
        if !may_fail_over || matches!(self.run.kind(step), Kind::Call(members) if members.len() == 1) {
            self.fail_step(step, failure);
        }
    }

    /// Gives up a call whose scope is stopping, unless it is out or a person must still say how it ended.
    pub(super) fn stop_call(&mut self, id: &CallId) {
        let call = &self.run.calls[id];
        let (step, doubt) = (call.step, call.doubt.clone());
        match &call.phase {
            Phase::InFlight | Phase::Stalled => return,
            Phase::Held { approval: Some(approval), .. } if call.batch.is_none() => self.withdraw(&approval.clone()),
            _ => {}
        }
        match doubt {
            Some(doubt) => self.open_incident(id, IncidentKind::OutcomeUnknown, doubt),
            None => step.into_iter().for_each(|step| self.interrupt(step)),
        }
    }
}
