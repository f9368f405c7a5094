//! The words for what a tool does and how a call to it ended, shared by those who send calls and those who record them.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Span;

/// What repeating a tool's call would do. The operator says which.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// It changes nothing.
    Read,
    /// It honours `Idempotency-Key`.
    Idempotent,
    /// Anything else.
    #[default]
    Once,
}

impl Effect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Idempotent => "idempotent",
            Self::Once => "once",
        }
    }
}

/// What is known of an attempt that gave no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// No byte of the request can have reached the tool.
    NotSent,
    /// The tool did nothing, and may answer differently later.
    Busy,
    /// The tool did nothing, and would answer the same again.
    Refused,
    /// The tool's last word: no retry and no fallback.
    Final,
    /// The tool may or may not have acted.
    Unknown,
}

/// An attempt that gave no result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallError {
    pub fate: Fate,
    /// What flows read as `errors.<id>.code`, such as `timeout`.
    pub code: String,
    pub message: String,
    /// The tool's `Retry-After`.
    pub retry_after: Option<Span>,
}

impl CallError {
    pub fn new(fate: Fate, code: &str, message: impl Into<String>) -> Self {
        Self { fate, code: code.to_owned(), message: message.into(), retry_after: None }
    }
}

/// How one attempt ended.
pub type Outcome = Result<Value, CallError>;
