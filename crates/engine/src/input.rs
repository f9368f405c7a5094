//! What goes into a decision, and what comes out besides events.

use countersign_data::{CallError, Digest, Effect, Span, Timestamp, TraceParent};
use countersign_flow::Name;
use serde::{Deserialize, Serialize};

use crate::{event::*, payload::*};

/// All that a decision may know of the world.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    /// Spreads retries.
    pub random: u64,
    /// How long an approval stays open unless its node says otherwise.
    pub expires_in: Span,
    /// The fields that a tool's schema lists, for a node with no `args`.
    pub properties: &'a dyn Fn(&str) -> Vec<String>,
}

pub enum Input {
    Start {
        flows: Vec<Pin>,
        principal: Principal,
        input: Data,
        traceparent: Option<TraceParent>,
    },
    /// The journal has just been replayed, so whatever was in flight is lost.
    Recover,
    /// Time has passed, or the last decision had more to do.
    Continue,
    /// `args` are the arguments that were judged. A verdict on any others is ignored.
    Verdict {
        call: CallId,
        args: Data,
        verdict: Verdict,
    },
    Outcome {
        call: CallId,
        attempt: u32,
        outcome: Result<Data, CallError>,
    },
}

/// The answer to [`Order::Judge`].
#[derive(Debug, Clone)]
pub enum Verdict {
    /// The tool is unknown, or the arguments break its schema.
    Invalid(Failure),
    /// The tool cannot be called at present.
    Blocked(CallError),
    Deny {
        policy: Digest,
        reasons: Vec<String>,
    },
    /// `held` has the reasons if the call needs approval.
    Pass {
        policy: Digest,
        definition: Digest,
        effect: Effect,
        send_by: Timestamp,
        held: Option<Vec<String>>,
    },
}

/// What the engine asks its executor to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Order {
    /// Check the call and ask the guardian. This needs no commit.
    Judge(CallId),
    /// Send the call, only after the events so far are committed and not after `by`.
    Send { call: CallId, by: Timestamp },
}

/// What decisions have produced.
#[derive(Debug, Default)]
pub struct Output {
    pub events: Vec<Event>,
    pub orders: Vec<Order>,
}

/// Something asked of a run from outside. It waits in the inbox in this form.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub by: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Decide(Decision),
    Resolve {
        incident: Name,
        resolution: Resolution,
        data: WithResolution,
    },
    Signal {
        name: Name,
        data: WithSignal,
    },
    /// From an executor that lost the run while a call was in flight.
    LateOutcome {
        call: CallId,
        attempt: u32,
        outcome: Result<Data, CallError>,
    },
    Cancel,
    Pause,
    Resume,
    /// From someone who may undo only a pause of their own.
    ResumeOwn,
    Retry,
    Rollback,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub approval: Name,
    pub digest: String,
    pub approve: bool,
    pub strike: Vec<CallId>,
    pub data: WithDecision,
}

/// Who gave the command that stands, which for a repeat is whoever gave it first; or why it was refused.
pub type Reply = Result<String, Refusal>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NotFound {
        what: String,
        id: String,
    },
    /// The command makes no sense for what it names.
    Invalid {
        code: String,
        message: String,
    },
    /// The command is at odds with what has happened. The journal records these.
    Conflict {
        code: String,
        message: String,
    },
}

impl Refusal {
    pub fn invalid(code: &str, message: impl Into<String>) -> Self {
        Self::Invalid { code: code.to_owned(), message: message.into() }
    }

    pub fn conflict(code: &str, message: impl Into<String>) -> Self {
        Self::Conflict { code: code.to_owned(), message: message.into() }
    }
}

/// The code of an attempt that a crash or a hand-over cut short. It is no fault of the tool's, and uses up no try.
pub const INTERRUPTED: &str = "interrupted";
