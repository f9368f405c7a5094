//! The service that keeps flows and their versions.
