//! Hints between services.
