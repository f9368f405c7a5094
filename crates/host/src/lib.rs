//! What every service shares: config, identity, errors, links, TLS and telemetry. It must not know how any one service
//! works.

pub mod config;
pub mod grpc;
mod identity;
pub mod link;
pub mod logs;
mod paging;
mod problem;
mod service;
pub mod telemetry;
pub mod tls;

use std::time::SystemTime;

use countersign_data::{Span, Timestamp};
pub use identity::{Caller, Kind, Role};
pub use paging::Page;
pub use problem::Problem;
pub use service::Service;

/// The time on this machine's clock.
pub fn now() -> Timestamp {
    Timestamp(0) + Span::from(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}
