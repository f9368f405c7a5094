//! What those around the executor saw during a trial. The checkers work from this and from the stored journal.
//!
//! `durable` is always how many events of the run the store held at that moment.

use std::{collections::BTreeMap, sync::Arc};

use countersign_data::{Outcome, Timestamp};
use countersign_engine::Run;
use countersign_host::Problem;
use countersign_proto as proto;
use countersign_store::executor::{RequestKind, RunState};
use serde_json::Value;

#[derive(Default)]
pub struct Seen {
    pub attempts: Vec<Attempt>,
    /// A verdict's place here is its policy digest, so that an intent names the very verdict that it rests on.
    pub verdicts: Vec<Verdict>,
    pub requests: Vec<Request>,
    /// The approvals that people were shown, by id.
    pub shown: BTreeMap<String, proto::Approval>,
    pub runs: BTreeMap<String, Commits>,
    /// The processes that were ended with no chance to pass on what they had heard.
    pub killed: Vec<usize>,
    pub engine_faults: Vec<String>,
}

impl Seen {
    pub fn durable(&self, run: &str) -> usize {
        self.runs.get(run).and_then(|commits| commits.rows.last()).map_or(0, |rows| rows.durable)
    }

    /// The result of the call with this key, if a tool has carried it out.
    pub fn effect(&self, run: &str, call: &str) -> Option<&Value> {
        self.attempts.iter().filter(|it| it.run == run && it.call == call).find_map(|it| it.effect.as_ref())
    }
}

/// One attempt, as its tool saw it.
#[derive(Debug)]
pub struct Attempt {
    pub process: usize,
    pub run: String,
    pub call: String,
    pub tool: &'static str,
    pub args: Arc<Value>,
    pub time: Timestamp,
    pub durable: usize,
    /// The calls of the run that this process was still waiting on.
    pub beside: Vec<String>,
    /// The result, if this attempt is one that the tool carried out.
    pub effect: Option<Value>,
    /// What the process was told, once it has been.
    pub answer: Option<Outcome>,
}

#[derive(Debug)]
pub struct Verdict {
    pub request: proto::JudgeCallRequest,
    pub decision: proto::Decision,
    pub time: Timestamp,
}

#[derive(Debug, Clone)]
pub enum Ask {
    Start(proto::StartRunRequest),
    Decide(proto::DecideApprovalRequest),
    Resolve(proto::ResolveIncidentRequest),
    Signal(proto::SignalRunRequest),
    Control(proto::ControlRunRequest),
}

#[derive(Debug, Clone, Default)]
pub struct Reply {
    /// Whose decision or resolution stands.
    pub by: String,
    pub run: Option<proto::Run>,
}

/// Something that a person asked of a run.
#[derive(Debug)]
pub struct Request {
    /// Empty for a start that got no answer.
    pub run: String,
    pub ask: Ask,
    pub durable_before: usize,
    pub reply: Option<Result<Reply, Problem>>,
    pub durable_after: usize,
}

#[derive(Default)]
pub struct Commits {
    pub rows: Vec<Rows>,
    /// The driver's own state, by the number of events that it believed to be durable.
    pub live: Vec<(usize, Run)>,
}

/// A run's rows just after a commit.
#[derive(Debug)]
pub struct Rows {
    pub durable: usize,
    pub state: RunState,
    pub requests: Vec<(RequestKind, i64)>,
}
