//! Keeps approvals and incidents, and what people said to them.

use countersign_data::Effect;
use countersign_flow::Name;
use serde_json::json;

use crate::{event::*, payload::*, state::*, view::CallStatus};

impl Run {
    pub(super) fn open_approval(&mut self, id: &Name, approval: Approval) {
        for call in &approval.calls {
            let call = self.call_mut(call);
            if let Phase::Held { approval, .. } = &mut call.phase {
                *approval = Some(id.clone());
            }
            if let (Some((step, index)), call) = (call.batch, call.of.call.clone()) {
                self.each_mut(step).gathered.remove(&(index, call));
            }
        }
        match approval.kind {
            ApprovalKind::Question => self.slot_mut(self.step(&approval.at)).stage = Stage::Asking(id.clone()),
            ApprovalKind::Batch => self.each_mut(self.step(&approval.at)).batch = Some(id.clone()),
            ApprovalKind::Call => {}
        }
        self.timers.insert((approval.expires_at, Timer::Expiry(id.clone())));
        self.tally.requests += 1;
        self.approvals.insert(id.clone(), approval);
    }

    pub(super) fn close_approval(&mut self, id: &Name, closed: Closed) {
        let approval = self.approvals.get_mut(id).expect("the approval was requested");
        approval.closed = Some(closed);
        self.timers.remove(&(approval.expires_at, Timer::Expiry(id.clone())));
        self.tally.requests -= 1;
        if approval.kind == ApprovalKind::Batch {
            let step = self.step(&self.approvals[id].at);
            self.each_mut(step).batch = None;
            self.plan(Task::Step(step));
        }
    }

    pub(super) fn grant_approval(&mut self, id: &Name, by: &str, struck: &[CallId], data: &WithDecision) {
        let approval = &self.approvals[id];
        if approval.kind == ApprovalKind::Question {
            let subject = &approval.request.subject;
            let mut output = json!({ "answer": null, "by": by, "comment": data.comment, "subject": null });
            output["answer"] = data.answer.as_deref().cloned().unwrap_or_default();
            output["subject"] = subject.as_deref().cloned().unwrap_or_default();
            return self.finish_step(self.step(&approval.at), output.into());
        }
        let expires_at = approval.expires_at;
        for held in self.calls_held_by(id).map(|call| call.of.call.clone()).collect::<Vec<_>>() {
            let call = self.call_mut(&held);
            let Phase::Held { definition, .. } = call.phase else { continue };
            match &data.args {
                // An edit is not an approval: nobody has yet been shown why the new arguments would be held.
                Some(edited) if *edited != call.args => call.args = edited.clone(),
                _ if struck.contains(&held) => {}
                _ => call.grant = Some(Grant { approval: id.clone(), by: by.to_owned(), definition, expires_at }),
            }
            match call.batch {
                None => self.set_phase(&held, Phase::Judging),
                Some((step, index)) if struck.contains(&held) => {
                    self.stop_scope(self.each(step).live[&index], Stop::Struck)
                }
                Some((step, index)) => {
                    self.set_phase(&held, Phase::Cleared);
                    self.each_mut(step).cleared.insert(index);
                }
            }
        }
    }

    pub(super) fn open_incident(&mut self, id: &Name, kind: IncidentKind, of: &Of, data: &WithMessage) {
        self.set_phase(&of.call, Phase::Stalled);
        self.unpark(&of.call);
        self.set_status(
            &of.call,
            if kind == IncidentKind::UndoFailed { CallStatus::Failed } else { CallStatus::Unknown },
            None,
        );
        self.tally.requests += 1;
        let incident = Incident {
            kind,
            call: of.call.clone(),
            message: data.message.clone(),
            opened_at: self.time,
            resolved: None,
        };
        self.incidents.insert(id.clone(), incident);
    }

    pub(super) fn close_incident(&mut self, id: &Name, resolution: Resolution, by: &str, data: &WithResolution) {
        let incident = self.incidents.get_mut(id).expect("the incident was opened");
        incident.resolved = Some((resolution, by.to_owned(), data.result.clone()));
        self.tally.requests -= 1;
        let id = incident.call.clone();
        let call = self.call_mut(&id);
        // Sending an idempotent call again leaves the lost attempt in doubt until one is answered.
        if resolution != Resolution::Retry || call.effect == Effect::Once {
            // The approval was spent on the attempt that was lost.
            (call.doubt, call.grant) = (None, None);
        }
        if resolution == Resolution::Retry {
            call.tries = 0;
            self.set_phase(&id, Phase::Judging);
        }
    }
}
