//! The deterministic state machine of a run. It must not know I/O, tokio, clocks or randomness.
//!
//! [`Run::decide`] turns an input into events, and [`Run::apply`] turns events into state. Only `decide` evaluates
//! expressions, and it changes state only by applying what it emits, so a replayed run equals the live one.
//!
//! A journal that does not fit its flow makes `apply` panic. The caller sets that one run aside.

mod apply;
mod decide;
mod event;
mod input;
mod payload;
mod state;
mod view;

pub use event::*;
pub use input::*;
pub use payload::*;
pub use state::{Program, Run};
pub use view::*;

/// The most events in one run's journal before the run is failed.
pub const MAX_EVENTS: u64 = 5_000_000;
/// The most calls that one approval lists.
pub const MAX_BATCH: usize = 1000;
/// The most signals that one run keeps for nodes that are not waiting yet.
pub const MAX_KEPT_SIGNALS: usize = 1000;
