//! The tools that flows may call.

use countersign_host::Problem;
use countersign_proto as proto;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RawJson, raw};

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// `read`, `idempotent` or `once`.
    pub effect: String,
    #[schema(value_type = Value)]
    pub input_schema: Option<RawJson>,
    #[schema(value_type = Value)]
    pub output_schema: Option<RawJson>,
    pub digest: String,
    /// An MCP server's own annotations: shown, not trusted.
    #[schema(value_type = Value)]
    pub hints: Option<RawJson>,
    /// `healthy`, or `open` or `half_open` as the tool's circuit breaker stands.
    pub health: String,
}

impl TryFrom<proto::Tool> for Tool {
    type Error = Problem;

    fn try_from(tool: proto::Tool) -> Result<Self, Problem> {
        Ok(Self {
            name: tool.name,
            description: tool.description,
            effect: tool.effect,
            input_schema: raw(&tool.input_schema_json)?,
            output_schema: raw(&tool.output_schema_json)?,
            digest: tool.digest,
            hints: raw(&tool.hints_json)?,
            health: tool.health,
        })
    }
}
