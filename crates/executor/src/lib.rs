//! The service that runs flows durably.
