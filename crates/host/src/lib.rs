//! What every service shares: config, identity, errors, links and logs. It must not know any one service.

pub mod config;
mod identity;
pub mod link;
pub mod logs;
mod paging;
mod problem;
pub mod telemetry;

use std::time::SystemTime;

use countersign_data::{Span, Timestamp};
pub use identity::{Caller, Kind, Role};
pub use paging::Page;
pub use problem::Problem;

/// The time on this machine's clock.
pub fn now() -> Timestamp {
    Timestamp(0) + Span::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
