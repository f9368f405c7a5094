//! The real binary, over real HTTP, calling tools that the tests serve.

mod harness;

// These hold for any shape of the stack, and `.ci/test` runs them in each.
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

/// These need a particular shape, or no server.
#[path = "."]
mod own_shape {
    mod backup;
    mod check;
    mod cluster;
    mod cluster_faults;
    mod demo;
    mod embedded;
    mod events;
    mod flow_tests;
    mod local_run;
    mod transport;
}
