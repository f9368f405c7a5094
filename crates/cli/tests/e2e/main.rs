//! The real binary, over real HTTP, calling tools that the tests serve.

mod harness;

// These hold for any shape of the stack.
mod access;
mod approvals;
mod clients;
mod crashes;
mod effects;
mod evidence;
mod history;
mod language;
mod load;
mod runs;
mod telemetry;
mod triggers;

// These concern one process, or commands that need no server.
mod backup;
mod check;
mod demo;
mod embedded;
mod events;
mod flow_tests;
mod local_run;
