//! What the journal holds. This is a stored format: add to it, but change nothing that a release has written.
//!
//! An event serialises as its header, which holds ids and figures only. Its `data` is the payload.

use countersign_data::{Digest, Effect, Fate, Span, Timestamp, TraceParent};
use countersign_flow::{Name, Retry};
use serde::{Deserialize, Serialize, Serializer, de::IgnoredAny};

use crate::payload::*;

/// One running copy of a graph: the flow itself (0), an item of a `ForEachNode`, or a subflow. Numbered as opened.
pub type ScopeId = u32;
/// Names a call within its run by node, pass, item and undo, but never by attempt: `each[3]/pay@2~undo`.
pub type CallId = Name;

fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A node in a scope.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct At {
    pub node: Name,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub scope: ScopeId,
}

/// A call, with its node and tool for whoever reads the event alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Of {
    pub call: CallId,
    pub node: Name,
    pub tool: Name,
}

/// One version of one flow.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pin {
    pub flow_id: String,
    pub version: u32,
    pub digest: Digest,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Flow,
    Client,
    Model,
}

impl Origin {
    pub fn name(self) -> &'static str {
        ["flow", "client", "model"][self as usize]
    }
}

/// For whom a run acts.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub tenant: String,
    pub sub: String,
    pub azp: String,
    pub scopes: Vec<String>,
    pub origin: Origin,
}

/// What a node says about its call, beyond tool and arguments.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_in: Option<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalKind {
    Call,
    Batch,
    /// An `ApprovalNode`, which authorises no call.
    Question,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    OutcomeUnknown,
    UndoFailed,
    /// The engine could not run the journal. The executor opens these, as the engine cannot.
    EngineFault,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Succeeded,
    Failed,
    Retry,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemEnd {
    Completed,
    Failed,
    /// A person struck it out of a batch.
    Struck,
    /// Something else failed, or the run was cancelled.
    Interrupted,
}

/// What let a call leave.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub enum Clearance {
    Allow,
    Approved { approval: Name, approver: String },
}

#[rustfmt::skip]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// `flows` holds the run's own flow, then every subflow that it can reach.
    ExecutionStarted {
        flows: Vec<Pin>,
        #[serde(flatten)] principal: Principal,
        #[serde(default, skip_serializing_if = "Option::is_none")] traceparent: Option<TraceParent>,
        #[serde(skip)] data: WithInput,
    },
    ExecutionPaused { by: String },
    ExecutionResumed { by: String },
    ExecutionRetried { by: String },
    /// The run or a subflow is past a limit, and will fail once its calls in flight have ended.
    LimitReached { scope: ScopeId, code: String, #[serde(skip)] data: WithError },
    CancelRequested { by: String },
    ExecutionCancelled,
    ExecutionCompleted { #[serde(skip)] data: WithOutput },
    ExecutionFailed { code: String, #[serde(skip)] data: WithError },
    /// `by` is absent where the run's own failure began it.
    RollbackStarted { #[serde(default, skip_serializing_if = "Option::is_none")] by: Option<String> },
    RollbackCompleted,
    CommandRefused { command: String, by: String, code: String },

    StepStarted { #[serde(flatten)] at: At },
    /// `taken` counts from 0 in the graph's `connections`. The output is left out where an earlier event holds it.
    StepCompleted { #[serde(flatten)] at: At, taken: Vec<usize>, #[serde(skip)] data: Option<WithOutput> },
    /// With nothing taken, the failure stops the node's scope.
    StepFailed { #[serde(flatten)] at: At, code: String, taken: Vec<usize>, #[serde(skip)] data: WithError },
    StepInterrupted { #[serde(flatten)] at: At },

    CallPrepared {
        #[serde(flatten)] of: Of,
        #[serde(default, skip_serializing_if = "is_zero")] scope: ScopeId,
        #[serde(flatten)] terms: Terms,
        #[serde(skip)] data: WithArgs,
    },
    CallDenied { #[serde(flatten)] of: Of, policy: Digest, #[serde(skip)] data: WithReasons },
    /// `item` is the scope whose `ForEachNode` gathers the call into a batch.
    CallHeld {
        #[serde(flatten)] of: Of,
        policy: Digest,
        definition: Digest,
        #[serde(default, skip_serializing_if = "Option::is_none")] item: Option<ScopeId>,
        #[serde(skip)] data: WithReasons,
    },
    /// The intent: durable before the call leaves. The call does not leave after `send_by`.
    ToolCalled {
        #[serde(flatten)] of: Of,
        attempt: u32,
        effect: Effect,
        #[serde(flatten)] clearance: Clearance,
        policy: Digest,
        definition: Digest,
        send_by: Timestamp,
    },
    ToolSucceeded { #[serde(flatten)] of: Of, #[serde(skip)] data: WithResult },
    /// One attempt gave no result.
    ToolFailed {
        #[serde(flatten)] of: Of,
        fate: Fate,
        code: String,
        #[serde(default, skip_serializing_if = "Option::is_none")] retry_at: Option<Timestamp>,
        #[serde(skip)] data: WithMessage,
    },
    RetryDue { #[serde(flatten)] of: Of },
    /// The answer to an attempt that had been given up for lost. It is evidence, and changes nothing.
    LateOutcome { call: CallId, attempt: u32, succeeded: bool, #[serde(skip)] data: WithResult },
    /// The call is over, and did nothing.
    CallFailed { #[serde(flatten)] of: Of, code: String, #[serde(skip)] data: WithError },
    /// `of` names the undo that would reverse the call that has just succeeded.
    UndoRecorded { #[serde(flatten)] of: Of, flow: Name, #[serde(flatten)] terms: Terms, #[serde(skip)] data: WithUndo },
    UndoStarted { #[serde(flatten)] of: Of },

    HumanInputRequested {
        approval: Name,
        kind: ApprovalKind,
        #[serde(flatten)] at: At,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] calls: Vec<CallId>,
        expires_at: Timestamp,
        #[serde(skip)] data: WithRequest,
    },
    HumanInputReceived {
        approval: Name,
        node: Name,
        approved: bool,
        by: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")] struck: Vec<CallId>,
        #[serde(skip)] data: WithDecision,
    },
    HumanInputWithdrawn { approval: Name, node: Name, expired: bool },
    IncidentOpened { incident: Name, kind: IncidentKind, #[serde(flatten)] of: Of, #[serde(skip)] data: WithMessage },
    IncidentResolved { incident: Name, resolution: Resolution, by: String, #[serde(skip)] data: WithResolution },

    WaitStarted {
        #[serde(flatten)] at: At,
        #[serde(default, skip_serializing_if = "Option::is_none")] signal: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")] until: Option<Timestamp>,
    },
    WaitEnded { #[serde(flatten)] at: At },
    SignalReceived { signal: Name, by: String, #[serde(skip)] data: WithSignal },

    /// Opens the next scope. The input is left out where it is the calling flow's own.
    SubflowStarted { #[serde(flatten)] at: At, flow: Name, #[serde(skip)] data: Option<WithInput> },
    SubflowCompleted { #[serde(flatten)] at: At },
    ItemsListed { #[serde(flatten)] at: At, count: usize, #[serde(skip)] data: WithItems },
    /// Opens the next scope.
    ItemStarted { #[serde(flatten)] at: At, index: usize },
    /// An item goes on, after its batch was approved or its run was retried.
    ItemResumed { #[serde(flatten)] at: At, index: usize },
    ItemEnded { #[serde(flatten)] at: At, index: usize, end: ItemEnd },
    ItemsCompleted { #[serde(flatten)] at: At },
}

/// An event's payload, ready to serialise.
pub struct PayloadOf<'a>(&'a Event);

macro_rules! with_payloads {
    (always: $($always:ident),*; sometimes: $($sometimes:ident),*) => {
        impl Event {
            pub fn payload(&self) -> Option<PayloadOf<'_>> {
                matches!(self, $(Self::$always { .. })|* | $(Self::$sometimes { data: Some(_), .. })|*).then_some(PayloadOf(self))
            }

            /// Reads an event from its stored parts.
            pub fn decode(header: &[u8], payload: Option<&[u8]>) -> serde_json::Result<(Timestamp, Self)> {
                #[derive(Deserialize)]
                struct Header {
                    time: Timestamp,
                    digest: Option<IgnoredAny>,
                    #[serde(flatten)]
                    event: Event,
                }
                let Header { time, digest, mut event } = serde_json::from_slice(header)?;
                // A payload that was erased must not pass for one that was never there.
                let payload = payload.or(digest.map(|_| &[][..]));
                match &mut event {
                    $(Self::$always { data, .. } => *data = serde_json::from_slice(payload.unwrap_or_default())?,)*
                    $(Self::$sometimes { data, .. } => *data = payload.map(serde_json::from_slice).transpose()?,)*
                    _ => {}
                }
                Ok((time, event))
            }
        }

        impl Serialize for PayloadOf<'_> {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                match self.0 {
                    $(Event::$always { data, .. } => data.serialize(out),)*
                    $(Event::$sometimes { data, .. } => data.serialize(out),)*
                    _ => out.serialize_none(),
                }
            }
        }
    };
}

with_payloads! {
    always: ExecutionStarted, LimitReached, ExecutionCompleted, ExecutionFailed, StepFailed, CallPrepared, CallDenied,
        CallHeld, ToolSucceeded, ToolFailed, LateOutcome, CallFailed, UndoRecorded, HumanInputRequested, HumanInputReceived,
        IncidentOpened, IncidentResolved, SignalReceived, ItemsListed;
    sometimes: StepCompleted, SubflowStarted
}
