//! Reads, compiles and evaluates Rego on regorus's virtual machine, so that it answers as OPA would or fails.

mod compile;
mod formats;
mod functions;
mod harden;
mod history;
mod machine;
mod numbers;
mod patterns;
mod source;
pub mod syntax;

pub use machine::{Answer, Budget, Failure, Machine};
pub use source::Policy;

/// The package whose rules decide.
pub const PACKAGE: &str = "countersign";
/// The package that the guardian adds to every program.
const OWN_PACKAGE: &str = "__guardian";
/// Stands for `input` wherever the history can be seen through it. See [`history`].
const WHOLE_INPUT: &str = "data.__guardian.whole_input";
/// Stands for `walk`, which the compiler refuses by name, and gives all its pairs as a list.
const WALK: &str = "data.__guardian.pairs";
pub const DENY: &str = "deny";
pub const NEEDS_APPROVAL: &str = "needs_approval";
pub const ALLOW: &str = "allow";
pub const DECISIONS: [&str; 3] = [DENY, NEEDS_APPROVAL, ALLOW];
