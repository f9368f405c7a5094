//! What a run's executor may ask of it.

use countersign_data::{Digest, Span, Timestamp};
use countersign_flow::{Kind, Name};
use serde::{Deserialize, Serialize};

use crate::{event::*, payload::*, state::*};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Running,
    /// For a person, a signal or a time.
    Waiting,
    Paused,
    Completed,
    Failed,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Running, Self::Waiting, Self::Paused, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn name(self) -> &'static str {
        ["running", "waiting", "paused", "completed", "failed", "cancelled"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|status| status.name() == name)
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rollback {
    Running,
    Done,
    /// Over, but a person gave up on an undo, so its call still stands.
    Partial,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CallStatus {
    InFlight,
    Succeeded,
    Failed,
    Unknown,
}

impl CallStatus {
    pub fn name(self) -> &'static str {
        ["in_flight", "succeeded", "failed", "unknown"][self as usize]
    }
}

/// A call that has been sent.
#[derive(Debug, Clone, PartialEq)]
pub struct PastCall {
    pub call: CallId,
    pub tool: Name,
    pub args: Data,
    pub status: CallStatus,
    pub result: Option<Data>,
    pub time: Timestamp,
}

/// A call to judge or to send.
#[derive(Debug, Clone)]
pub struct OpenCall {
    pub id: CallId,
    pub tool: Name,
    /// The flow that its node is in, which may be a subflow.
    pub flow: Name,
    pub args: Data,
    pub attempt: u32,
    pub timeout: Option<Span>,
}

/// A pending approval, as a person must see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ApprovalView {
    pub kind: ApprovalKind,
    pub node: Name,
    pub digest: Digest,
    pub calls: Vec<HeldCall>,
    pub subject: Option<Data>,
    pub choices: Option<Data>,
    pub schema: Option<Data>,
    pub sub: String,
    pub azp: String,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeldCall {
    pub call: CallId,
    pub tool: Name,
    pub args: Data,
    pub reasons: Vec<String>,
}

/// An open incident, as a person must see it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct IncidentView {
    pub kind: IncidentKind,
    pub of: Option<Of>,
    pub args: Option<Data>,
    pub message: String,
    pub opened_at: Timestamp,
}

impl Run {
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn status(&self) -> Status {
        match self.end {
            Some(End::Completed(_)) => Status::Completed,
            Some(End::Failed(_)) => Status::Failed,
            Some(End::Cancelled) => Status::Cancelled,
            None if self.is_paused() => Status::Paused,
            None if self.is_busy() || self.tally.backing_off > 0 => Status::Running,
            None => Status::Waiting,
        }
    }

    /// The output or the failure of a run that has ended with one.
    pub fn result(&self) -> Option<Result<&Data, &Failure>> {
        match self.end.as_ref()? {
            End::Completed(output) => Some(Ok(output)),
            End::Failed(failure) => Some(Err(failure)),
            End::Cancelled => None,
        }
    }

    pub fn rollback(&self) -> Option<Rollback> {
        self.rollback
    }

    /// Whether an approval or an incident is open.
    pub fn needs_person(&self) -> bool {
        self.tally.requests > 0
    }

    /// Whether [`Input::Continue`](crate::Input::Continue) has work to do at once.
    pub fn has_more(&self) -> bool {
        !self.agenda.0.is_empty()
    }

    /// Whether a crash now would leave something to recover.
    pub fn is_busy(&self) -> bool {
        self.has_more() || self.tally.in_flight > 0 || (self.tally.judging > 0 && !self.is_paused())
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(time, _)| *time)
    }

    /// Every call that has been sent, oldest first.
    pub fn history(&self) -> &[PastCall] {
        &self.history
    }

    pub fn past_call(&self, id: &CallId) -> Option<&PastCall> {
        self.records.get(id).map(|record| &self.history[*record])
    }

    /// The calls whose place in the history has changed since this was last asked.
    pub fn take_changed_calls(&mut self) -> impl Iterator<Item = CallId> + use<> {
        std::mem::take(&mut self.changed_calls.0).into_iter()
    }

    /// Every call that waits for a verdict.
    pub fn calls_to_judge(&self) -> impl Iterator<Item = CallId> {
        self.calls.iter().filter(|(_, call)| call.phase == Phase::Judging).map(|(id, _)| id.clone())
    }

    /// The call, if it still waits for a verdict that could let it go.
    pub fn call_to_judge(&self, id: &CallId) -> Option<OpenCall> {
        let may_go = |call| !self.is_paused() && !self.is_stopping(call) && self.has_turn(call);
        self.open_call_in(id, &Phase::Judging).filter(|_| may_go(&self.calls[id]))
    }

    /// The call, if its intent is recorded and its outcome is not.
    pub fn call_to_send(&self, id: &CallId) -> Option<OpenCall> {
        self.open_call_in(id, &Phase::InFlight)
    }

    fn open_call_in(&self, id: &CallId, phase: &Phase) -> Option<OpenCall> {
        let call = self.calls.get(id).filter(|call| call.phase == *phase)?;
        Some(OpenCall {
            id: id.clone(),
            tool: call.of.tool.clone(),
            flow: call.flow.clone(),
            args: call.args.clone(),
            attempt: call.attempts,
            timeout: call.terms.timeout,
        })
    }

    pub fn pending_approval(&self, id: &Name) -> Option<ApprovalView> {
        let approval = self.approvals.get(id).filter(|approval| approval.closed.is_none())?;
        let calls = self.calls_held_by(id).filter_map(|call| match &call.phase {
            Phase::Held { reasons, .. } => {
                let Of { call: id, tool, .. } = call.of.clone();
                Some(HeldCall { call: id, tool, args: call.args.clone(), reasons: reasons.clone() })
            }
            _ => None,
        });
        Some(ApprovalView {
            kind: approval.kind,
            node: approval.at.node.clone(),
            digest: approval.request.digest,
            calls: calls.collect(),
            subject: approval.request.subject.clone(),
            choices: approval.request.choices.clone(),
            schema: self.answer_schema(approval).map(|schema| schema.document().clone().into()),
            sub: self.principal.sub.clone(),
            azp: self.principal.azp.clone(),
            requested_at: approval.requested_at,
            expires_at: approval.expires_at,
        })
    }

    pub(crate) fn answer_schema(&self, approval: &Approval) -> Option<&countersign_data::Schema> {
        match (approval.kind == ApprovalKind::Question).then(|| self.kind(self.step(&approval.at)))? {
            Kind::Question(question) => question.schema.as_ref(),
            _ => None,
        }
    }

    pub fn pending_incident(&self, id: &Name) -> Option<IncidentView> {
        let incident = self.incidents.get(id).filter(|incident| incident.resolved.is_none())?;
        let call = &self.calls[&incident.call];
        Some(IncidentView {
            kind: incident.kind,
            of: Some(call.of.clone()),
            args: Some(call.args.clone()),
            message: incident.message.clone(),
            opened_at: incident.opened_at,
        })
    }
}
