//! Reads, compiles and evaluates Rego on regorus's virtual machine, so that it answers as OPA would or fails.

mod compile;
mod functions;
mod harden;
mod machine;
mod numbers;
mod patterns;
mod source;
pub mod syntax;

pub use machine::{Answer, Budget, Failure, Machine};
pub use source::Policy;

/// The package whose rules decide.
pub const PACKAGE: &str = "countersign";
pub const DENY: &str = "deny";
pub const NEEDS_APPROVAL: &str = "needs_approval";
pub const ALLOW: &str = "allow";
pub const DECISIONS: [&str; 3] = [DENY, NEEDS_APPROVAL, ALLOW];
