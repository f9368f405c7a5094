//! Logs, written to stderr.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// What the names of all our crates start with.
const OURS: &str = "countersign";

/// Sends logs to stderr, filtered by `COUNTERSIGN_LOG`. A second call changes nothing.
pub fn init() {
    let chosen = filter(&std::env::var("COUNTERSIGN_LOG").unwrap_or_default());
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_ansi(stderr().is_terminal());
    let targets = chosen.clone().unwrap_or_else(|| Targets::new().with_target(OURS, Level::INFO));
    if tracing_subscriber::registry().with(targets).with(lines).try_init().is_ok() && chosen.is_none() {
        tracing::warn!("COUNTERSIGN_LOG is ignored; write it like debug or info,countersign_executor=debug");
    }
}

/// A bare level covers our crates alone: libraries log payloads and headers, so each speaks only when named.
fn filter(setting: &str) -> Option<Targets> {
    let mut targets = Targets::new().with_target(OURS, Level::INFO);
    for part in setting.split(',').map(str::trim).filter(|part| !part.is_empty()) {
        let (target, level) = part.split_once('=').unwrap_or((OURS, part));
        let level: tracing::level_filters::LevelFilter = level.parse().ok().filter(|_| !target.is_empty())?;
        targets = targets.with_target(target, level);
    }
    Some(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_logs_only_when_it_is_named() {
        let default = filter("").unwrap();
        assert!(default.would_enable("countersign_executor::shard", &Level::INFO));
        assert!(!default.would_enable("countersign_executor::shard", &Level::DEBUG));
        let verbose = filter("trace, sqlx=warn").unwrap();
        assert!(verbose.would_enable("countersign_gateway", &Level::TRACE));
        assert!(verbose.would_enable("sqlx::query", &Level::WARN));
        assert!(!verbose.would_enable("rmcp::service", &Level::ERROR));
        assert!(!filter("error").unwrap().would_enable("countersign", &Level::WARN));
        assert!(filter("loud").is_none());
    }
}
