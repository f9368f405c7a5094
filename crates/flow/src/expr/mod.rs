//! CEL expressions inside JSON values: compiled once, then evaluated over borrowed run data under a cost limit.
//!
//! Nothing here reads a clock or depends on hash order, so the same bindings always give the same result.

mod evaluate;
mod functions;
mod lower;
mod meter;
mod number;
mod operators;
mod output;
mod pattern;
mod syntax;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod value;

use countersign_data::Timestamp;
use serde_json::Value;
pub use template::Template;

/// Why a template does not compile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TemplateError {
    /// The JSON pointer of the expression within the template.
    pub pointer: String,
    pub message: String,
}

/// A variable that an expression reads and does not bind itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// The JSON pointer of the expression within the template.
    pub pointer: String,
    pub variable: String,
    /// The field read or tested, where the expression spells it out: `pay` in `nodes.pay` or `"pay" in nodes`.
    pub field: Option<String>,
}

/// Why an evaluation failed. It names the field and the expression, and quotes no value from the run.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ExprError {
    pub message: String,
}

/// The variables that hold an entry for each node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Nodes,
    Errors,
}

/// What expressions can see of a run.
pub trait Bindings {
    /// A variable such as `input` or `item`.
    fn variable(&self, name: &str) -> Option<&Value>;
    /// `nodes.<id>` or `errors.<id>`.
    fn entry(&self, table: Table, id: &str) -> Option<&Value>;
    /// The ids that have an entry, in any order.
    fn ids(&self, table: Table) -> Vec<&str>;
    /// What `now()` gives.
    fn now(&self) -> Timestamp;
}
