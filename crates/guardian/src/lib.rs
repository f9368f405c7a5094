//! The service that decides each call and seals evidence. It must not know how a run works, or call a tool.

mod files;
mod folder;
mod input;
mod key;
mod lint;
mod policies;
mod problem;
mod rego;
mod service;
mod telemetry;

pub use files::policy_files;
pub use folder::check_policies;
pub use key::{KEY_FILE, open as open_key};
pub use policies::Policies;
pub use problem::{GuardianError, PolicyProblem};
pub use service::Guardian;
