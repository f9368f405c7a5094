//! A flow as the engine runs it: checked, indexed, and with its expressions compiled.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use countersign_data::{Schema, Span};
use serde::{Deserialize, Serialize};

use crate::{Schedule, expr::Template};

/// A node's id, a tool's name or a flow's id. Events repeat these often, so they are shared.
pub type Name = Arc<str>;

#[derive(Debug)]
pub struct Flow {
    pub id: Name,
    pub request: Request,
    pub graph: Arc<Graph>,
    /// The flows that its `SubflowNode`s name.
    pub subflows: BTreeSet<String>,
}

/// The settings of the `RequestNode`.
#[derive(Debug, Default)]
pub struct Request {
    pub schema: Option<Schema>,
    /// An extra path at which a POST starts a run.
    pub endpoint: Option<String>,
    pub schedule: Option<Schedule>,
    /// How long the whole run may take.
    pub timeout: Option<Span>,
}

/// The nodes and connections of a flow, or of a `ForEachNode`'s body.
#[derive(Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// In the order of `connections`.
    pub edges: Vec<Edge>,
    /// Inner loops come before the loops around them.
    pub loops: Vec<Loop>,
    pub names: BTreeMap<Name, Port>,
    /// The nodes that start at once.
    pub roots: Vec<usize>,
    /// The graph's output is that of the first of these nodes to have completed.
    pub results: Vec<usize>,
    /// Every node, each after all that lead to it.
    pub(crate) order: Vec<usize>,
}

/// A node as the document names it. A failover group is one node with several members.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Port {
    pub node: usize,
    pub member: usize,
}

#[derive(Debug)]
pub struct Node {
    pub id: Name,
    pub kind: Kind,
    /// Without `max_passes` connections.
    pub incoming: Vec<usize>,
    pub outgoing: Vec<usize>,
    /// The innermost loop that holds it.
    pub in_loop: Option<usize>,
    pub(crate) pointer: String,
}

#[derive(Debug)]
pub enum Kind {
    Request,
    Transform(Template),
    Switch,
    /// One adapter, or the members of a failover group in order of priority.
    Call(Vec<Adapter>),
    Question(Question),
    ForEach(ForEach),
    Subflow(Subflow),
    Wait(Wait),
    Respond(Template),
    /// A `ResponseNode` with `error`.
    Fail(Template),
}

#[derive(Debug)]
pub struct Adapter {
    pub id: Name,
    pub call: CallSpec,
    pub compensate: Option<CallSpec>,
    pub priority: Option<i64>,
}

#[derive(Debug)]
pub struct CallSpec {
    pub tool: Name,
    /// `None` takes the input's fields that the tool's schema lists.
    pub args: Option<Template>,
    pub timeout_ms: Option<Template>,
    pub retry: Option<Retry>,
    /// How long an approval of this call stays open.
    pub expires_in: Option<Template>,
    pub(crate) pointer: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// Counts the first attempt too.
    pub max_attempts: u32,
    /// The wait before the second attempt. It doubles each time.
    pub backoff: Span,
    pub max_backoff: Span,
}

impl Default for Retry {
    fn default() -> Self {
        Self { max_attempts: 3, backoff: Span(200), max_backoff: Span::seconds(30) }
    }
}

/// An `ApprovalNode`.
#[derive(Debug)]
pub struct Question {
    pub subject: Option<Template>,
    pub choices: Option<Template>,
    pub schema: Option<Schema>,
    pub expires_in: Option<Template>,
}

#[derive(Debug)]
pub struct ForEach {
    pub items: Template,
    pub body: Arc<Graph>,
    pub concurrency: usize,
    pub on_failure: OnFailure,
    /// Whether the calls that need approval are gathered into one decision.
    pub batch_approval: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    /// Start no more items, and fail the node.
    #[default]
    Fail,
    /// Note the failure in the output and go on.
    Continue,
}

#[derive(Debug)]
pub struct Subflow {
    pub flow: Name,
    /// `None` passes the input on.
    pub input: Option<Template>,
}

#[derive(Debug)]
pub enum Wait {
    For(Template),
    Until(Template),
    Signal { name: Name, timeout: Option<Template> },
}

#[derive(Debug)]
pub struct Edge {
    pub source: Port,
    pub target: Port,
    pub when: Option<Template>,
    pub otherwise: bool,
    pub on_error: bool,
    pub max_passes: Option<u32>,
    /// The outermost loop that it leaves. It counts only when that loop has made its last pass.
    pub leaves: Option<usize>,
    pub(crate) pointer: String,
}

#[derive(Debug)]
pub struct Loop {
    pub head: usize,
    /// Sorted.
    pub body: Vec<usize>,
    /// The `max_passes` connections that lead to the head.
    pub repeats: Vec<usize>,
    pub exits: Vec<usize>,
    pub parent: Option<usize>,
}

impl Loop {
    pub fn holds(&self, node: usize) -> bool {
        self.body.binary_search(&node).is_ok()
    }
}

impl Graph {
    /// The loops that hold a node, innermost first.
    pub fn loops_around(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.nodes[node].in_loop, |inner| self.loops[*inner].parent)
    }

    /// Visits every node, those in `ForEachNode` bodies too.
    pub fn each_node<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        for node in &self.nodes {
            visit(node);
            if let Kind::ForEach(each) = &node.kind {
                each.body.each_node(visit);
            }
        }
    }
}
