//! Turns a run's events into lines of progress.

use anstyle::Style;
use countersign_data::Timestamp;
use countersign_gateway::wire::RunError;
use serde::Deserialize;

use crate::terminal::{BAD, BOLD, DIM, GOOD, PLAIN, Text, WARN, brief, counted, optional};

/// The fields of a stream event that progress shows. A runner's stream leaves most of them out.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub approval: Option<String>,
    pub incident: Option<String>,
    time: Timestamp,
    node: Option<String>,
    scope: u32,
    tool: Option<String>,
    attempt: u32,
    by: Option<String>,
    code: String,
    message: Option<String>,
    error: Option<RunError>,
    retry_at: Option<Timestamp>,
    approved: Option<bool>,
    expired: bool,
    resolution: Option<String>,
    signal: Option<String>,
    until: Option<Timestamp>,
    flow: Option<String>,
    count: usize,
}

impl Event {
    /// Whether it opens or closes an approval or an incident.
    pub fn concerns_a_person(&self) -> bool {
        self.approval.is_some() && self.kind != "tool_called" || self.incident.is_some()
    }
}

#[derive(Default)]
pub struct Progress {
    started: Option<Timestamp>,
    /// A call's failure is usually its node's too, and is told once.
    last_failure: String,
}

impl Progress {
    /// The event's line, which is empty for bookkeeping.
    pub fn line(&mut self, event: &Event) -> Text {
        let elapsed = event.time.since(*self.started.get_or_insert(event.time));
        let Some((style, mark, what)) = self.describe(event) else { return Text::new() };
        let inset = if event.scope == 0 { "" } else { "  " };
        let text = Text::new().add(DIM, format_args!("{:>9.3}s ", elapsed.duration().as_secs_f64()));
        let text = text.add(style, format_args!("{inset}{mark} ")).add(BOLD, event.node.as_deref().unwrap_or("run"));
        if what.is_empty() { text.end() } else { text.line(PLAIN, format_args!(" {}", brief(what, 300))) }
    }

    fn describe(&mut self, event: &Event) -> Option<(Style, char, String)> {
        let tool = event.tool.as_deref().unwrap_or("its tool");
        let by = optional(event.by.as_ref().map(|by| format!(" by {by}")));
        let mut cause = |message: Option<&String>| match message.filter(|message| **message != self.last_failure) {
            Some(message) => {
                self.last_failure.clone_from(message);
                format!("({}): {message}", event.code)
            }
            None => format!("({})", event.code),
        };
        Some(match event.kind.as_str() {
            "step_completed" => (GOOD, '✓', String::new()),
            "step_failed" => (BAD, '✗', format!("failed {}", cause(event.error.as_ref().map(|it| &it.message)))),
            "step_interrupted" => (DIM, '·', "was interrupted".into()),
            "tool_called" if event.attempt > 1 => (DIM, '→', format!("calls {tool}, attempt {}", event.attempt)),
            "tool_called" => (DIM, '→', format!("calls {tool}")),
            "tool_failed" => {
                let again = if event.retry_at.is_some() { "; will try again" } else { "" };
                (WARN, '!', format!("got no result from {tool} {}{again}", cause(event.message.as_ref())))
            }
            "human_input_requested" => (WARN, '?', "waits for a person".into()),
            "human_input_received" => match event.approved {
                Some(true) => (GOOD, '·', format!("was approved{by}")),
                Some(false) => (BAD, '·', format!("was rejected{by}")),
                None => (DIM, '·', "was decided".into()),
            },
            "human_input_withdrawn" if event.expired => (WARN, '!', "was not decided in time".into()),
            "incident_opened" => (WARN, '?', "has an incident, which a person must resolve".into()),
            "incident_resolved" => {
                let how = optional(event.resolution.as_ref().map(|how| format!(" as \"{how}\"")));
                (DIM, '·', format!("had its incident resolved{how}{by}"))
            }
            "wait_started" => {
                let signal = optional(event.signal.as_ref().map(|signal| format!(" for the signal {signal}")));
                (WARN, '…', format!("waits{signal}{}", optional(event.until.map(|time| format!(" until {time}")))))
            }
            "subflow_started" => (DIM, '→', format!("runs {}", event.flow.as_deref().unwrap_or("its subflow"))),
            "items_listed" => (DIM, '→', format!("goes through {}", counted(event.count, "item"))),
            "undo_started" => (WARN, '←', format!("is being undone with {tool}")),
            "execution_paused" => (WARN, '·', format!("paused{by}")),
            "execution_resumed" => (DIM, '·', format!("resumed{by}")),
            "execution_retried" => (DIM, '·', format!("retried{by}")),
            "cancel_requested" => (WARN, '·', format!("cancelled{by}")),
            "rollback_started" => (WARN, '←', format!("is being rolled back{by}")),
            "rollback_completed" => (WARN, '←', "has nothing left to undo".into()),
            _ => return None,
        })
    }
}
