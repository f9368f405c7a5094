//! The executor's rows.

use countersign_data::{Digest, Timestamp};

/// One bit for each shard.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ShardSet(pub u64);

impl ShardSet {
    pub fn holds(self, shard: usize) -> bool {
        self.0 >> shard & 1 == 1
    }
}

impl FromIterator<usize> for ShardSet {
    fn from_iter<I: IntoIterator<Item = usize>>(shards: I) -> Self {
        Self(shards.into_iter().fold(0, |set, shard| set | 1 << shard))
    }
}

/// The right to append to a shard's runs, until someone else takes the shard with a higher epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lease {
    pub shard: usize,
    pub epoch: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunRow {
    pub id: String,
    pub tenant: String,
    pub flow_id: String,
    pub version: i64,
    pub sub: String,
    /// Whether a model chose to start it.
    pub by_agent: bool,
    pub started_at: i64,
    pub updated_at: i64,
    pub state: RunState,
}

/// The part of a run's row that changes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RunState {
    pub status: String,
    /// Empty, `running`, `paused`, `done` or `partial`.
    pub rollback: String,
    /// Nothing more will happen soon unless a person acts.
    pub needs_person: bool,
    /// The engine could not run the journal, and does not try until a person says so.
    pub set_aside: bool,
    /// The event that holds the output or the error, or zero.
    pub result_seq: i64,
    pub wake_at: Option<i64>,
}

impl RunRow {
    /// Whether the run has ended, has nothing left to do or to ask, and was last changed before `before`.
    pub fn is_spent(&self, before: Timestamp) -> bool {
        let RunState { status, rollback, needs_person, wake_at, .. } = &self.state;
        matches!(&**status, "completed" | "failed" | "cancelled")
            && rollback != "paused"
            && !needs_person
            && wake_at.is_none()
            && self.updated_at < before.0
    }
}

/// The events that one run added in one commit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredSegment {
    pub last_seq: i64,
    /// The hash chain after the last of them.
    pub head: Digest,
    pub headers: Vec<u8>,
    pub payloads: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RequestKind {
    Approval,
    Incident,
}

impl RequestKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Incident => "incident",
        }
    }
}

/// A pending approval or an open incident.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestRow {
    pub run_id: String,
    pub kind: RequestKind,
    pub number: i64,
    pub tenant: String,
    pub flow_id: String,
    pub body: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Message {
    pub id: String,
    pub run_id: String,
    pub command: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StartKey {
    pub key: String,
    pub input_digest: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ClientCall {
    pub client: String,
    pub run_id: String,
    pub call: String,
    pub time: i64,
    /// As policies read it, or [`JUDGING`].
    pub status: String,
    pub tool: String,
    pub args: Vec<u8>,
    pub result: Option<Vec<u8>>,
}

/// The status of a client's call that may be about to leave.
pub const JUDGING: &str = "judging";

/// Everything that one run changes in one commit. All of it happens, or none.
#[derive(Debug, Clone, Default)]
pub struct Append {
    pub run_id: String,
    pub lease: Lease,
    pub segment: Option<StoredSegment>,
    pub row: Option<RunRow>,
    /// With a run's first append: it happens only if no other run has this key.
    pub key: Option<StartKey>,
    pub opened: Vec<RequestRow>,
    /// With no number, all of that kind.
    pub closed: Vec<(RequestKind, Option<i64>)>,
    /// Message ids and their replies.
    pub replies: Vec<(String, Vec<u8>)>,
    pub calls: Vec<ClientCall>,
    /// Calls that were judged and did not leave.
    pub unsent: Vec<String>,
    /// Deletes the run and its journal. Its start's key stays, with no digest, so that a replayed request starts nothing.
    pub delete: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Appended {
    Done,
    /// The run is no longer this writer's to append to.
    Fenced,
    /// Another run has the start's key.
    Duplicate,
}
