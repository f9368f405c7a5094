//! Incidents and their resolutions.

use countersign_host::Problem;
use countersign_proto as proto;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{RawJson, Time, present, raw, text};

/// An open incident.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Incident {
    pub id: String,
    pub run_id: String,
    pub flow_id: String,
    /// `outcome_unknown`, `undo_failed` or `engine_fault`.
    pub kind: String,
    pub node: Option<String>,
    pub tool: Option<String>,
    #[schema(value_type = Value)]
    pub args: Option<RawJson>,
    pub message: String,
    /// The `Idempotency-Key` that the call carried.
    pub call_id: Option<String>,
    pub opened_at: Time,
}

impl TryFrom<proto::Incident> for Incident {
    type Error = Problem;

    fn try_from(incident: proto::Incident) -> Result<Self, Problem> {
        Ok(Self {
            id: incident.id,
            run_id: incident.run_id,
            flow_id: incident.flow_id,
            kind: incident.kind,
            node: text(incident.node),
            tool: text(incident.tool),
            args: raw(&incident.args_json)?,
            message: incident.message,
            call_id: text(incident.call_id),
            opened_at: Time::at(incident.opened_at_ms),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Resolution {
    Succeeded,
    Failed,
    Retry,
}

impl From<Resolution> for proto::Resolution {
    fn from(resolution: Resolution) -> Self {
        match resolution {
            Resolution::Succeeded => Self::Succeeded,
            Resolution::Failed => Self::Failed,
            Resolution::Retry => Self::Retry,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resolve {
    pub resolution: Resolution,
    /// With `succeeded`: what the tool would have answered. Null is a result.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

/// The resolution that stands: this one, or an earlier one that said the same.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Resolved {
    pub id: String,
    pub run_id: String,
    pub resolution: Resolution,
    pub by: String,
}
