//! Counts decisions, and gives each a span. Reasons are left out, since policies write arguments into them.

use std::sync::LazyLock;

use countersign_host::telemetry::{
    Span, SpanKind,
    metrics::{Counter, counters},
};
use countersign_proto::{Decision, JudgeCallRequest, JudgeCallResponse};

const NAMES: [&str; 3] = ["allow", "deny", "needs_approval"];

/// Forced at the start, so that a scrape sees the zeros from which the first decisions rise.
pub(crate) static DECISIONS: LazyLock<[Counter; 3]> =
    LazyLock::new(|| counters("decisions", "Decisions on calls", "decision", NAMES));

pub(crate) struct Judging(Span);

impl Judging {
    pub fn begin(call: &JudgeCallRequest) -> Self {
        Self(Span::child(SpanKind::Internal, || format!("judge {}", call.tool)))
    }

    pub fn end(mut self, reply: JudgeCallResponse) -> JudgeCallResponse {
        let index = match reply.decision() {
            Decision::Allow => 0,
            Decision::Deny | Decision::Unspecified => 1,
            Decision::NeedsApproval => 2,
            Decision::NeedsHistory => return reply,
        };
        DECISIONS[index].inc();
        self.0.text("countersign.decision", NAMES[index]).text("countersign.policy", &reply.policy_digest);
        reply
    }
}
