//! The orchestrator through its gRPC contract, on SQLite, beside a stand-in executor.

mod flows;
mod triggers;
