//! The gateway over real sockets, on SQLite, in front of stand-in services.

mod keys;
mod requests;
mod runs;
mod stage;
mod streams;
