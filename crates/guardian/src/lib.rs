//! The service that decides each call and seals evidence.
