//! Flows and their versions.

use countersign_host::Problem;
use countersign_proto as proto;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{RawJson, Time, raw, text};

/// The most bytes in a flow document.
pub const MAX_FLOW_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FlowProblem {
    /// Counted from 1 in the text as it was saved.
    pub line: u32,
    pub code: String,
    pub node: Option<String>,
    /// What is wrong, and how to mend it.
    pub message: String,
}

/// A new draft. It can be published if it has no problems.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SavedFlow {
    pub version: u32,
    pub problems: Vec<FlowProblem>,
}

impl From<proto::SaveFlowResponse> for SavedFlow {
    fn from(saved: proto::SaveFlowResponse) -> Self {
        let problem =
            |proto::FlowProblem { line, code, node, message }| FlowProblem { line, code, node: text(node), message };
        Self { version: saved.version, problems: saved.problems.into_iter().map(problem).collect() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Publish {
    /// The version that new runs will use. An older one rolls back.
    #[schema(minimum = 1)]
    pub version: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FlowSummary {
    pub id: String,
    pub latest_version: u32,
    pub published_version: Option<u32>,
    pub updated_at: Time,
    /// The published version's own path.
    pub endpoint: Option<String>,
    /// The next time of the published version's schedule.
    pub next_run_at: Option<Time>,
    /// Why the schedule's last time started no run.
    pub schedule_error: Option<String>,
}

impl From<proto::FlowSummary> for FlowSummary {
    fn from(flow: proto::FlowSummary) -> Self {
        Self {
            id: flow.id,
            latest_version: flow.latest_version,
            published_version: (flow.published_version != 0).then_some(flow.published_version),
            updated_at: Time::at(flow.updated_at_ms),
            endpoint: text(flow.endpoint),
            next_run_at: Time::unless_zero(flow.next_run_at_ms),
            schedule_error: text(flow.schedule_error),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct FlowVersion {
    pub version: u32,
    pub digest: String,
    pub saved_by: String,
    pub saved_at: Time,
    /// Who last published this version.
    pub published_by: Option<String>,
    pub published_at: Option<Time>,
}

impl From<proto::FlowVersion> for FlowVersion {
    fn from(version: proto::FlowVersion) -> Self {
        Self {
            version: version.version,
            digest: version.digest,
            saved_by: version.saved_by,
            saved_at: Time::at(version.saved_at_ms),
            published_by: text(version.published_by),
            published_at: Time::unless_zero(version.published_at_ms),
        }
    }
}

/// One version of a flow, with its document.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Flow {
    #[serde(flatten)]
    pub summary: FlowSummary,
    #[serde(flatten)]
    pub version: FlowVersion,
    #[schema(value_type = Object)]
    pub document: RawJson,
}

impl TryFrom<proto::GetFlowResponse> for Flow {
    type Error = Problem;

    fn try_from(reply: proto::GetFlowResponse) -> Result<Self, Problem> {
        Ok(Self {
            summary: reply.flow.unwrap_or_default().into(),
            version: reply.version.unwrap_or_default().into(),
            document: raw(&reply.document_json)?.unwrap_or_default(),
        })
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FlowQuery {
    /// The latest by default.
    pub version: Option<u32>,
}
