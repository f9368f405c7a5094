//! The one table of methods: who may call each, whether it may be sent twice, and how long it may take.

use std::time::Duration;

use Who::*;

use crate::Service;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Who {
    /// A service, whose word on the request's `caller` is taken.
    Peer(Service),
    /// The holder of a client certificate, which becomes the request's `caller`.
    Client,
}

const GATEWAY: Who = Peer(Service::Gateway);
const ORCHESTRATOR: Who = Peer(Service::Orchestrator);
const EXECUTOR: Who = Peer(Service::Executor);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Only reads or judges.
    Read,
    /// Reads, after waiting up to its `wait_ms`.
    Poll,
    /// Reads, and answers with a stream that has an end.
    Download,
    /// Reads, and answers with a stream that may never end.
    Watch,
    Write,
    /// Starts a run, and waits up to its `wait_ms`.
    Start,
}

impl Kind {
    /// Whether a request that may have arrived can be sent again.
    pub fn repeats(self) -> bool {
        !matches!(self, Self::Write | Self::Start)
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Download | Self::Watch)
    }

    /// How long the reply, or the start of a stream, may take beyond the request's own wait.
    pub fn deadline(self) -> Duration {
        // A command waits 20 s for its run's owner, and a start as long for a shard and a commit.
        Duration::from_secs(if self.repeats() { 15 } else { 30 })
    }
}

pub(crate) struct Method {
    /// Without the package.
    pub name: &'static str,
    pub kind: Kind,
    pub callers: &'static [Who],
}

pub(crate) const PACKAGE: &str = "/countersign.v1.";

macro_rules! methods {
    ($($name:literal $kind:ident [$($who:expr),*];)*) => {
        &[$(Method { name: $name, kind: Kind::$kind, callers: &[$($who),*] }),*]
    };
}

// What only a person may do is not open to clients, since no certificate is a person.
pub(crate) const METHODS: &[Method] = methods! {
    "GuardianService/JudgeCall"           Read     [EXECUTOR];
    "GuardianService/SealRun"             Read     [EXECUTOR];
    "GuardianService/GetEvidenceKey"      Read     [GATEWAY, Client];

    "ExecutorService/StartRun"            Start    [GATEWAY, Client, ORCHESTRATOR];
    "ExecutorService/GetRun"              Poll     [GATEWAY, Client];
    "ExecutorService/ListRuns"            Read     [GATEWAY, Client];
    "ExecutorService/WatchRun"            Watch    [GATEWAY, Client];
    "ExecutorService/ControlRun"          Write    [GATEWAY, Client];
    "ExecutorService/SignalRun"           Write    [GATEWAY, Client];
    "ExecutorService/ExportEvidence"      Download [GATEWAY, Client];
    "ExecutorService/ListApprovals"       Read     [GATEWAY, Client];
    "ExecutorService/DecideApproval"      Write    [GATEWAY];
    "ExecutorService/ListIncidents"       Read     [GATEWAY, Client];
    "ExecutorService/ResolveIncident"     Write    [GATEWAY];
    "ExecutorService/ListTools"           Read     [GATEWAY, Client, ORCHESTRATOR];

    "OrchestratorService/ResolveFlow"     Read     [EXECUTOR];
    "OrchestratorService/GetDocument"     Read     [EXECUTOR];
    "OrchestratorService/ResolveEndpoint" Read     [GATEWAY];
    "OrchestratorService/SaveFlow"        Write    [GATEWAY, Client];
    "OrchestratorService/PublishFlow"     Write    [GATEWAY];
    "OrchestratorService/UnpublishFlow"   Write    [GATEWAY];
    "OrchestratorService/GetFlow"         Read     [GATEWAY, Client];
    "OrchestratorService/ListFlows"       Read     [GATEWAY, Client];
    "OrchestratorService/ListVersions"    Read     [GATEWAY, Client];
};

impl Method {
    pub fn at(path: &str) -> Option<&'static Self> {
        let name = path.strip_prefix(PACKAGE)?;
        METHODS.iter().find(|method| method.name == name)
    }
}
