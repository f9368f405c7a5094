//! Asks people, and takes their answers: approvals and incidents.

use countersign_data::{Digest, Span, json};
use countersign_flow::{Name, Question, settings};
use serde_json::{Value, json};

use super::Decider;
use crate::{event::*, input::*, payload::*, state::*};

impl Decider<'_> {
    /// Opens an approval. Its digest covers all that the person is asked to accept.
    fn request(
        &mut self,
        kind: ApprovalKind,
        at: At,
        calls: Vec<CallId>,
        expires_in: Option<Span>,
        mut data: WithRequest,
    ) {
        let approval: Name = format!("{}-a{}", self.run.id, self.run.approvals.len() + 1).into();
        let expires_at = self.context.now + expires_in.unwrap_or(self.context.expires_in);
        let digest = |data: &Option<Data>| data.as_deref().map(Digest::of_value);
        let bound = calls.iter().map(|call| &self.run.calls[call]).map(|call| {
            let definition = if let Phase::Held { definition, .. } = &call.phase { Some(definition) } else { None };
            json!([call.of.call, call.of.tool, definition, Digest::of_value(&call.args)])
        });
        let Principal { sub, azp, .. } = &self.run.principal;
        let terms = json!([
            approval,
            sub,
            azp,
            expires_at,
            bound.collect::<Value>(),
            digest(&data.subject),
            digest(&data.choices)
        ]);
        data.digest = Digest::of(&[&json::to_vec(&terms)]);
        self.emit(Event::HumanInputRequested { approval, kind, at, calls, expires_at, data });
    }

    pub(super) fn request_calls(&mut self, kind: ApprovalKind, at: At, calls: Vec<CallId>) {
        let expires_in = calls.iter().filter_map(|call| self.run.calls[call].terms.expires_in).min();
        self.request(kind, at, calls, expires_in, WithRequest::default());
    }

    pub(super) fn ask(&mut self, step: Step, question: &Question) -> Result<(), Failure> {
        let sight = self.sight(step);
        let subject =
            question.subject.as_ref().map(|subject| sight.evaluate(subject)).transpose()?.filter(|it| !it.is_null());
        let choices =
            question.choices.as_ref().map(|it| sight.checked("choices", it, settings::choices)).transpose()?;
        let expires_in = sight.optional("expires_in", question.expires_in.as_ref(), settings::duration)?;
        let data = WithRequest { digest: Digest::default(), subject, choices: choices.map(|(choices, ())| choices) };
        self.request(ApprovalKind::Question, self.run.at(step), Vec::new(), expires_in, data);
        Ok(())
    }

    fn close(&mut self, id: &Name, expired: bool) {
        let approval = &self.run.approvals[id];
        if approval.closed.is_none() {
            self.emit(Event::HumanInputWithdrawn { approval: id.clone(), node: approval.at.node.clone(), expired });
        }
    }

    pub(super) fn withdraw(&mut self, id: &Name) {
        self.close(id, false);
    }

    pub(super) fn expire(&mut self, id: &Name) {
        self.close(id, true);
        self.fail_waiting(id, &Failure::new("expired", "nobody decided the approval before it expired"));
    }

    /// Fails whatever waited on an approval that was not given.
    fn fail_waiting(&mut self, id: &Name, failure: &Failure) {
        let approval = &self.run.approvals[id];
        if approval.kind == ApprovalKind::Question {
            return self.fail_step(self.run.step(&approval.at), failure.clone());
        }
        for call in self.run.calls_held_by(id).map(|call| call.of.call.clone()).collect::<Vec<_>>() {
            self.fail_call(&call, failure.clone(), false);
        }
    }

    pub(super) fn take_decision(&mut self, decision: Decision, by: String) -> Reply {
        let Decision { approval: id, digest, approve, strike: mut struck, data } = decision;
        let missing = || Refusal::NotFound { what: "approval".to_owned(), id: id.to_string() };
        let approval = self.run.approvals.get(&id).ok_or_else(missing)?;
        if digest.parse() != Ok(approval.request.digest) {
            return Err(Refusal::conflict(
                "digest_mismatch",
                "the digest is not this approval's; read the approval again",
            ));
        }
        struck.sort();
        struck.dedup();
        match &approval.closed {
            Some(Closed::Decided { approved, by, struck: first, data: said }) => {
                if (*approved, first, &said.args, &said.answer) == (approve, &struck, &data.args, &data.answer) {
                    return Ok(by.clone());
                }
                let did = if *approved { "approved" } else { "rejected" };
                return Err(Refusal::conflict(
                    "already_decided",
                    format!("{by} has already {did} this, on other terms"),
                ));
            }
            Some(Closed::Withdrawn { expired: true }) => {
                return Err(Refusal::conflict("approval_expired", "the approval has expired"));
            }
            Some(_) => {
                return Err(Refusal::conflict("approval_void", "the approval is void: its run no longer waits for it"));
            }
            None => self.check_decision(approval, approve, &struck, &data)?,
        }
        let comment = data.comment.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
        let node = approval.at.node.clone();
        self.emit(Event::HumanInputReceived {
            approval: id.clone(),
            node,
            approved: approve,
            by: by.clone(),
            struck,
            data,
        });
        if !approve {
            self.fail_waiting(&id, &Failure::new("rejected", format!("rejected by {by}{comment}")));
        }
        Ok(by)
    }

    fn check_decision(
        &self,
        approval: &Approval,
        approve: bool,
        struck: &[CallId],
        data: &WithDecision,
    ) -> Result<(), Refusal> {
        let given = [
            ("args", data.args.is_some(), ApprovalKind::Call, "one call"),
            ("strike", !struck.is_empty(), ApprovalKind::Batch, "a batch"),
            ("answer", data.answer.is_some(), ApprovalKind::Question, "a question"),
        ];
        if let Some((field, _, _, what)) =
            given.iter().find(|(_, given, kind, _)| *given && !(approve && *kind == approval.kind))
        {
            return Err(Refusal::invalid("invalid_decision", format!("\"{field}\" goes only with approving {what}")));
        }
        if let Some(stray) = struck.iter().find(|call| !approval.calls.contains(call)) {
            return Err(Refusal::invalid("invalid_decision", format!("the batch lists no call {stray:.200?}")));
        }
        let sent_otherwise =
            |call: &Call| call.attempts > 0 && data.args.as_ref().is_some_and(|args| *args != call.args);
        if approval.calls.iter().filter_map(|call| self.run.calls.get(call)).any(sent_otherwise) {
            return Err(Refusal::invalid(
                "invalid_decision",
                "the call has been sent before, so its arguments cannot change",
            ));
        }
        if !approve {
            return Ok(());
        }
        let answer = data.answer.as_deref().unwrap_or(&Value::Null);
        if let Some(choices) =
            approval.request.choices.as_ref().filter(|it| it.as_array().is_some_and(|it| !it.contains(answer)))
        {
            return Err(Refusal::invalid("invalid_answer", format!("\"answer\" must be one of {}", **choices)));
        }
        let checked = self.run.answer_schema(approval).map_or(Ok(()), |schema| schema.check(answer));
        checked.map_err(|error| {
            Refusal::invalid("invalid_answer", format!("\"answer\" breaks the node's schema: {error}"))
        })
    }

    pub(super) fn open_incident(&mut self, call: &CallId, kind: IncidentKind, message: String) {
        let incident = format!("{}-i{}", self.run.id, self.run.incidents.len() + 1).into();
        self.emit(Event::IncidentOpened {
            incident,
            kind,
            of: self.run.calls[call].of.clone(),
            data: WithMessage { message },
        });
    }

    pub(super) fn take_resolution(
        &mut self,
        id: Name,
        resolution: Resolution,
        data: WithResolution,
        by: String,
    ) -> Reply {
        let missing = || Refusal::NotFound { what: "incident".to_owned(), id: id.to_string() };
        let incident = self.run.incidents.get(&id).ok_or_else(missing)?;
        match &incident.resolved {
            Some((first, by, result)) if (*first, result) == (resolution, &data.result) => return Ok(by.clone()),
            Some((_, by, _)) => {
                return Err(Refusal::conflict("already_resolved", format!("{by} has already resolved this otherwise")));
            }
            None if data.result.is_some() && resolution != Resolution::Succeeded => {
                return Err(Refusal::invalid("invalid_resolution", "\"result\" goes only with \"succeeded\""));
            }
            None if resolution == Resolution::Retry && self.run.is_stopping(&self.run.calls[&incident.call]) => {
                return Err(Refusal::conflict(
                    "run_stopping",
                    "no new call may start here; say whether this one succeeded or failed",
                ));
            }
            None => {}
        }
        let (call, result, cause) = (incident.call.clone(), data.result.clone(), incident.message.clone());
        self.emit(Event::IncidentResolved { incident: id, resolution, by: by.clone(), data });
        match resolution {
            Resolution::Succeeded => self.complete_call(&call, result.unwrap_or_default()),
            Resolution::Failed => self.end_call(
                &call,
                Failure::new("resolved_failed", format!("{cause}; {by} found that it failed")),
                true,
            ),
            Resolution::Retry => {}
        }
        Ok(by)
    }
}
