//! What a run's events add up to.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    sync::Arc,
};

use countersign_data::{Digest, Effect, Timestamp};
use countersign_flow::{Flow, Graph, Kind, Name};
use serde_json::Value;

use crate::{
    event::*,
    payload::*,
    view::{PastCall, Rollback},
};

/// A run's own flow, then every subflow that it can reach.
#[derive(Debug, Clone)]
pub struct Program(pub Vec<Arc<Flow>>);

impl Program {
    pub fn root(&self) -> &Arc<Flow> {
        &self.0[0]
    }

    pub(crate) fn flow(&self, id: &str) -> Option<&Arc<Flow>> {
        self.0.iter().find(|flow| &*flow.id == id)
    }
}

/// A part of the state that the journal does not determine, and that comparing two states leaves out.
#[derive(Clone, Default)]
pub(crate) struct Aside<T>(pub T);

impl<T> PartialEq for Aside<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> fmt::Debug for Aside<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Run {
    pub(crate) id: Name,
    pub(crate) program: Aside<Program>,
    /// What may be able to move. `apply` adds to it and `decide` works through it; looking twice does no harm.
    pub(crate) agenda: Aside<VecDeque<Task>>,
    pub(crate) events: u64,
    pub(crate) principal: Principal,
    pub(crate) end: Option<End>,
    pub(crate) paused_by: BTreeSet<String>,
    pub(crate) cancelling: bool,
    pub(crate) rollback: Option<Rollback>,
    pub(crate) undo_given_up: bool,
    /// When the latest event was recorded.
    pub(crate) time: Timestamp,
    pub(crate) scopes: BTreeMap<ScopeId, Scope>,
    pub(crate) next_scope: ScopeId,
    pub(crate) calls: BTreeMap<CallId, Call>,
    pub(crate) tally: Tally,
    pub(crate) history: Vec<PastCall>,
    /// Each sent call's place in the history.
    pub(crate) records: BTreeMap<CallId, usize>,
    /// The calls whose history has changed since the executor last asked.
    pub(crate) changed_calls: Aside<Vec<CallId>>,
    /// In the order in which their calls completed.
    pub(crate) undos: Vec<Call>,
    pub(crate) approvals: BTreeMap<Name, Approval>,
    pub(crate) incidents: BTreeMap<Name, Incident>,
    pub(crate) signals: BTreeMap<Name, Mailbox>,
    pub(crate) timers: BTreeSet<(Timestamp, Timer)>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum End {
    Completed(Data),
    Failed(Failure),
    Cancelled,
}

/// Counts that would otherwise take a pass over every call.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tally {
    pub judging: usize,
    pub in_flight: usize,
    pub backing_off: usize,
    /// Open approvals and incidents.
    pub requests: usize,
}

/// A node in a scope, by number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Step {
    pub scope: ScopeId,
    pub node: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Task {
    Step(Step),
    Scope(ScopeId),
    Call(CallId),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    Deadline(ScopeId),
    Expiry(Name),
    Wait(Step),
    Retry(CallId),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Scope {
    pub graph: Aside<Arc<Graph>>,
    pub flow: Name,
    pub parent: Option<Step>,
    pub input: Data,
    pub item: Option<Item>,
    /// What the ids of its calls start with.
    pub path: String,
    pub slots: Vec<Slot>,
    /// For each connection, whether it has been taken.
    pub taken: Vec<bool>,
    pub loops: Vec<Passes>,
    /// Nodes that have neither ended nor been skipped.
    pub unsettled: usize,
    /// Nodes that have started and not ended.
    pub working: usize,
    pub stop: Option<Stop>,
    pub deadline: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Item {
    pub items: Data,
    pub index: usize,
    pub index_value: Value,
}

/// Why a scope starts nothing more. It is over when its calls in flight have ended.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Stop {
    Failed(Failure),
    Struck,
    Interrupted,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Passes {
    pub pass: u32,
    pub unsettled: usize,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Slot {
    pub stage: Stage,
    /// Incoming connections that are neither taken nor skipped yet.
    pub waiting: usize,
    /// How often the node has started in this scope.
    pub starts: u32,
    /// The member of a failover group that is being tried, or that won.
    pub member: usize,
    /// The members that have failed.
    pub tried: Vec<Failure>,
    pub output: Option<Data>,
    pub error: Option<Data>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Stage {
    #[default]
    Pending,
    Ready,
    Started,
    Calling(CallId),
    Asking(Name),
    Waiting {
        signal: Option<Name>,
        until: Option<Timestamp>,
    },
    InSubflow(ScopeId),
    Iterating(Box<Each>),
    /// The work is done, and the connections are still to choose.
    Finished(Data),
    /// Ended or skipped.
    Settled,
    /// Stopped with its scope. A retry goes on from the stage inside, so nothing that completed runs again.
    Halted(Box<Stage>),
}

/// The progress of a `ForEachNode`. Items are known by their index.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Each {
    pub items: Data,
    /// One for each item that has started.
    pub results: Vec<Option<Data>>,
    pub failures: BTreeMap<usize, Failure>,
    pub struck: BTreeSet<usize>,
    pub live: BTreeMap<usize, ScopeId>,
    /// Items that a failure stopped, kept for a retry.
    pub stopped: BTreeMap<usize, ScopeId>,
    /// The failure that stops the node.
    pub failure: Option<Failure>,
    /// Live items with calls that wait for a batch. They do not count against the concurrency.
    pub parked: BTreeMap<usize, BTreeSet<CallId>>,
    /// Those calls that no approval lists yet.
    pub gathered: BTreeSet<(usize, CallId)>,
    /// Parked items whose calls have been approved.
    pub cleared: BTreeSet<usize>,
    pub batch: Option<Name>,
    /// Parked items can still make calls, on other branches or after a rejection. So with batches, the concurrency also
    /// bounds these items, which have so many calls in flight.
    pub calling: BTreeMap<usize, usize>,
    /// The calls that may be waiting to join those.
    pub judging: BTreeSet<CallId>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Call {
    pub of: Of,
    /// `None` for an undo, which belongs to the run.
    pub step: Option<Step>,
    pub flow: Name,
    pub args: Data,
    pub terms: Terms,
    pub phase: Phase,
    /// Intents recorded.
    pub attempts: u32,
    /// Failures that count against `max_attempts`.
    pub tries: u32,
    pub effect: Effect,
    /// Set while an attempt that may have changed something has no known outcome: what went wrong with it.
    pub doubt: Option<String>,
    pub grant: Option<Grant>,
    /// The `ForEachNode` that batches its approval, and its item there.
    pub batch: Option<(Step, usize)>,
    /// Why an undo's arguments could not be worked out.
    pub fault: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Phase {
    Judging,
    Held {
        definition: Digest,
        reasons: Vec<String>,
        approval: Option<Name>,
    },
    /// Approved in a batch, and waiting for its item's turn.
    Cleared,
    InFlight,
    BackingOff(Timestamp),
    /// Between two events of one decision, or waiting on an incident.
    Stalled,
}

/// A person's approval of one call as it was shown.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Grant {
    pub approval: Name,
    pub by: String,
    pub definition: Digest,
    pub expires_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Approval {
    pub kind: ApprovalKind,
    pub at: At,
    pub calls: Vec<CallId>,
    pub request: WithRequest,
    pub requested_at: Timestamp,
    pub expires_at: Timestamp,
    pub closed: Option<Closed>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Closed {
    Decided { approved: bool, by: String, struck: Vec<CallId>, data: WithDecision },
    Withdrawn { expired: bool },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Incident {
    pub kind: IncidentKind,
    pub call: CallId,
    pub message: String,
    pub opened_at: Timestamp,
    pub resolved: Option<(Resolution, String, Option<Data>)>,
}

/// The signals of one name.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Mailbox {
    pub kept: VecDeque<Data>,
    pub keys: BTreeSet<String>,
    pub listeners: BTreeSet<Step>,
}

impl Run {
    /// A run with no events yet.
    pub fn new(id: Name, program: Program) -> Self {
        Self {
            id,
            program: Aside(program),
            agenda: Aside::default(),
            events: 0,
            principal: Principal::default(),
            end: None,
            paused_by: BTreeSet::new(),
            cancelling: false,
            rollback: None,
            undo_given_up: false,
            time: Timestamp::default(),
            scopes: BTreeMap::new(),
            next_scope: 0,
            calls: BTreeMap::new(),
            tally: Tally::default(),
            history: Vec::new(),
            records: BTreeMap::new(),
            changed_calls: Aside::default(),
            undos: Vec::new(),
            approvals: BTreeMap::new(),
            incidents: BTreeMap::new(),
            signals: BTreeMap::new(),
            timers: BTreeSet::new(),
        }
    }

    pub fn is_paused(&self) -> bool {
        !self.paused_by.is_empty()
    }

    pub(crate) fn plan(&mut self, task: Task) {
        self.agenda.0.push_back(task);
    }

    pub(crate) fn scope_mut(&mut self, scope: ScopeId) -> &mut Scope {
        self.scopes.get_mut(&scope).expect("the scope is open")
    }

    pub(crate) fn graph(&self, scope: ScopeId) -> Arc<Graph> {
        self.scopes[&scope].graph.0.clone()
    }

    pub(crate) fn step(&self, at: &At) -> Step {
        Step { scope: at.scope, node: self.scopes[&at.scope].graph.0.names[&at.node].node }
    }

    pub(crate) fn at(&self, step: Step) -> At {
        At { scope: step.scope, node: self.scopes[&step.scope].graph.0.nodes[step.node].id.clone() }
    }

    pub(crate) fn kind(&self, step: Step) -> &Kind {
        &self.scopes[&step.scope].graph.0.nodes[step.node].kind
    }

    pub(crate) fn slot(&self, step: Step) -> &Slot {
        &self.scopes[&step.scope].slots[step.node]
    }

    pub(crate) fn slot_mut(&mut self, step: Step) -> &mut Slot {
        &mut self.scope_mut(step.scope).slots[step.node]
    }

    pub(crate) fn each(&self, step: Step) -> &Each {
        let Stage::Iterating(each) = &self.slot(step).stage else { panic!("the node is iterating") };
        each
    }

    pub(crate) fn each_mut(&mut self, step: Step) -> &mut Each {
        let Stage::Iterating(each) = &mut self.slot_mut(step).stage else { panic!("the node is iterating") };
        each
    }

    pub(crate) fn call_mut(&mut self, call: &CallId) -> &mut Call {
        self.calls.get_mut(call).expect("the call is open")
    }

    /// Whether the call's scope starts nothing more.
    pub(crate) fn is_stopping(&self, call: &Call) -> bool {
        call.step.is_some_and(|step| self.scopes[&step.scope].stop.is_some())
    }

    /// The calls that still wait on an approval.
    pub(crate) fn calls_held_by(&self, id: &Name) -> impl Iterator<Item = &Call> {
        let calls = self.approvals[id].calls.iter().filter_map(|call| self.calls.get(call));
        calls.filter(move |call| matches!(&call.phase, Phase::Held { approval: Some(approval), .. } if approval == id))
    }

    /// The name of a node's present start: the last part of a call's id, or of a scope's path.
    pub(crate) fn path(&self, step: Step, node: &str) -> String {
        let scope = &self.scopes[&step.scope];
        match scope.slots[step.node].starts {
            1 => [&scope.path, node].concat(),
            starts => format!("{}{node}@{starts}", scope.path),
        }
    }
}

impl Scope {
    pub fn is_complete(&self) -> bool {
        self.stop.is_none() && self.unsettled == 0
    }

    /// Why it stopped, once nothing in it is working.
    pub fn halted(&self) -> Option<&Stop> {
        self.stop.as_ref().filter(|_| self.working == 0)
    }

    pub fn output(&self) -> Data {
        self.graph.0.results.iter().find_map(|node| self.slots[*node].output.clone()).unwrap_or_default()
    }
}

impl Stage {
    /// The scopes that the node has opened and still holds.
    pub fn children(&self) -> Vec<ScopeId> {
        match self {
            Self::InSubflow(child) => vec![*child],
            Self::Iterating(each) => each.live.values().chain(each.stopped.values()).copied().collect(),
            Self::Halted(stage) => stage.children(),
            _ => Vec::new(),
        }
    }
}
