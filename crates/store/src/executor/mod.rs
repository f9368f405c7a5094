//! The executor's tables.
