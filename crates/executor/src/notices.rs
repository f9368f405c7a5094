//! Tells the bus's subscribers how calls and circuit breakers fare.

use std::time::Duration;

use countersign_data::{CallError, Fate, Timestamp};
use serde::Serialize;
use serde_json::json;

use crate::{gates::Pass, runtime::Runtime};

#[derive(Serialize)]
struct Attempt<'a> {
    time: Timestamp,
    tool: &'a str,
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<&'a str>,
    duration_us: u128,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Succeeded,
    #[serde(untagged)]
    Failed(Fate),
}

impl Runtime {
    /// Takes note of an attempt that has ended. An error's message may quote the tool, and so stays out.
    pub fn note_attempt(&self, tool: &str, pass: Option<Pass>, error: Option<&CallError>, took: Duration) {
        let (time, code) = (self.world.now(), error.map(|error| &*error.code));
        let outcome = error.map_or(Outcome::Succeeded, |error| Outcome::Failed(error.fate));
        self.bus.report("calls", &Attempt { time, tool, outcome, code, duration_us: took.as_micros() });
        if let Some(open) = pass.and_then(|pass| pass.report(error, time)) {
            let kind = if open { "breaker_opened" } else { "breaker_closed" };
            let change = json!({"type": kind, "time": time, "tool": tool, "executor": self.id});
            self.bus.announce(&["changes", "breakers", tool], &change);
        }
    }
}
