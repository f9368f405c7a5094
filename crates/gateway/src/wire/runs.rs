//! Runs and their streams.

use std::fmt;

use countersign_host::Problem;
use countersign_proto as proto;
use serde::{Deserialize, Serialize, de::value};
use utoipa::{IntoParams, ToSchema};

use super::{RawJson, Time, raw, text};

/// A longer `wait` is cut to this.
pub const MAX_WAIT_SECONDS: f64 = 300.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RunStatus {
    Running,
    Waiting,
    Paused,
    Completed,
    Failed,
    Cancelled,
}

impl RunStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A run. In a list, `output` and `error` are always null.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: String,
    pub flow_id: String,
    pub version: u32,
    pub status: RunStatus,
    #[schema(value_type = Value)]
    pub output: Option<RawJson>,
    pub error: Option<RunError>,
    pub started_by: String,
    pub started_at: Time,
    pub updated_at: Time,
    /// Where completed calls are undone: `running`, `paused`, `done`, or `partial` if an undo was given up.
    pub rollback: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct RunError {
    pub code: String,
    pub message: String,
    pub node: Option<String>,
}

/// All that a webhook's sender learns of the run that it started.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub id: String,
    pub status: RunStatus,
}

impl Run {
    pub(crate) fn from_reply(run: Option<proto::Run>) -> Result<Self, Problem> {
        run.ok_or_else(|| Problem::internal("the executor's reply holds no run"))?.try_into()
    }
}

impl TryFrom<proto::Run> for Run {
    type Error = Problem;

    fn try_from(run: proto::Run) -> Result<Self, Problem> {
        let status = RunStatus::deserialize(value::StrDeserializer::<value::Error>::new(&run.status));
        Ok(Self {
            id: run.id,
            flow_id: run.flow_id,
            version: run.version,
            status: status.map_err(Problem::internal)?,
            output: raw(&run.output_json)?,
            error: run.error.map(|proto::RunError { code, message, node }| RunError {
                code,
                message,
                node: text(node),
            }),
            started_by: run.started_by,
            started_at: Time::at(run.started_at_ms),
            updated_at: Time::at(run.updated_at_ms),
            rollback: text(run.rollback),
        })
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StartQuery {
    /// Seconds to wait for the run to end or to need a person, cut to 300.
    #[param(minimum = 0)]
    pub wait: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Seconds to wait for the run to end or to need a person, cut to 300.
    #[param(minimum = 0)]
    pub wait: Option<f64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunsQuery {
    pub flow: Option<String>,
    pub status: Option<RunStatus>,
    pub started_by: Option<String>,
    /// Only runs started since this time.
    pub since: Option<Time>,
    /// Only runs started until this time.
    pub until: Option<Time>,
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// The last event already seen. `Last-Event-ID` overrides it.
    pub after: Option<u64>,
    /// In place of a bearer token.
    #[param(ignore)]
    pub ticket: Option<String>,
}

/// Opens one run's stream, as `?ticket=`, until it expires.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Ticket {
    pub ticket: String,
    pub expires_at: Time,
}
