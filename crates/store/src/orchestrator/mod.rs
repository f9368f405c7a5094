//! The orchestrator's tables.
