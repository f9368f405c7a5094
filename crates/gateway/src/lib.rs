//! The service that authenticates callers and speaks HTTP.
