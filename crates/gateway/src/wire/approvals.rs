//! Approvals and the decisions on them.

use countersign_host::Problem;
use countersign_proto as proto;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{RawJson, Time, present, raw, text};

/// A pending approval.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Approval {
    pub id: String,
    pub run_id: String,
    pub flow_id: String,
    pub node: String,
    /// `call` (with `tool` and `args`), `batch` (with `calls`) or `question` (with `subject`, and `choices` or `schema`).
    pub kind: String,
    /// A decision must quote this.
    pub digest: String,
    pub reasons: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub args: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub subject: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub choices: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Value)]
    pub schema: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<BatchCall>,
    /// On whose authority the run acts.
    pub sub: String,
    /// Who started it.
    pub azp: String,
    pub requested_at: Time,
    pub expires_at: Option<Time>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct BatchCall {
    /// The name by which a decision strikes this call out.
    pub call: String,
    pub tool: String,
    #[schema(value_type = Value)]
    pub args: RawJson,
    pub reasons: Vec<String>,
}

impl TryFrom<proto::Approval> for Approval {
    type Error = Problem;

    fn try_from(approval: proto::Approval) -> Result<Self, Problem> {
        let call = |proto::BatchCall { call, tool, args_json, reasons }| {
            raw(&args_json).map(|args| BatchCall { call, tool, args: args.unwrap_or_default(), reasons })
        };
        Ok(Self {
            id: approval.id,
            run_id: approval.run_id,
            flow_id: approval.flow_id,
            node: approval.node,
            kind: approval.kind,
            digest: approval.digest,
            reasons: approval.reasons,
            tool: text(approval.tool),
            args: raw(&approval.args_json)?,
            subject: raw(&approval.subject_json)?,
            choices: raw(&approval.choices_json)?,
            schema: raw(&approval.schema_json)?,
            calls: approval.calls.into_iter().map(call).collect::<Result<_, _>>()?,
            sub: approval.sub,
            azp: approval.azp,
            requested_at: Time::at(approval.requested_at_ms),
            expires_at: Time::unless_zero(approval.expires_at_ms),
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Reject,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Decide {
    pub decision: Decision,
    /// The approval's digest, which ties the decision to what was shown.
    pub digest: String,
    /// Edited arguments, never null. They are judged afresh, and may need a new approval.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub args: Option<Value>,
    /// The answer to a question. Null is an answer.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub answer: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Calls of a batch to skip.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub strike: Vec<String>,
}

/// The decision that stands: this one, or an earlier one that said the same.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Decided {
    pub id: String,
    pub run_id: String,
    pub decision: Decision,
    pub by: String,
}
