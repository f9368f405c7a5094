//! How a run, an approval and an incident look to a person. What is to be decided is never cut short.

use anyhow::{Result, bail};
use countersign_gateway::wire::{Approval, Incident, Run, RunError, RunStatus};

use crate::terminal::{BAD, BOLD, GOOD, PLAIN, Text, WARN, optional};

pub fn run(run: &Run) -> Text {
    let style = match run.status {
        RunStatus::Completed => GOOD,
        RunStatus::Failed | RunStatus::Cancelled => BAD,
        RunStatus::Running => PLAIN,
        RunStatus::Waiting | RunStatus::Paused => WARN,
    };
    Text::new()
        .add(BOLD, format_args!("Run {} ", run.id))
        .line(style, run.status)
        .field("flow", format_args!("{}, version {}", run.flow_id, run.version))
        .field("started", format_args!("{} by {}", run.started_at, run.started_by))
        .field("updated", run.updated_at)
        .field("rollback", optional(run.rollback.as_ref()))
        .field("failed", optional(run.error.as_ref().map(failure)))
        .json_field("output", &run.output)
}

fn failure(error: &RunError) -> String {
    let node = optional(error.node.as_ref().map(|node| format!("at \"{node}\" ")));
    format!("{node}({}): {}", error.code, error.message)
}

/// Fails, with the reason, unless the run has completed.
pub fn require_completed(run: &Run) -> Result<()> {
    match &run.error {
        _ if run.status == RunStatus::Completed => Ok(()),
        Some(error) => bail!("the run failed {}", failure(error)),
        None => bail!("the run is {}", run.status),
    }
}

pub fn approval(approval: &Approval) -> Text {
    let reasons = |text, reasons: &[String]| reasons.iter().fold(text, |text: Text, why| text.field("because", why));
    let acting = if approval.azp == approval.sub { String::new() } else { format!(" for {}", approval.sub) };
    let mut text = Text::new()
        .line(BOLD, format_args!("Approval {}", approval.id))
        .field("from", format_args!("node {} of {}, run by {}{acting}", approval.node, approval.flow_id, approval.azp))
        .field("tool", optional(approval.tool.as_ref()))
        .json_field("args", &approval.args)
        .json_field("subject", &approval.subject)
        .json_field("choices", &approval.choices)
        .json_field("schema", &approval.schema);
    if approval.calls.is_empty() {
        text = reasons(text, &approval.reasons);
    }
    for call in &approval.calls {
        text = text.field("call", &call.call).field("tool", &call.tool).json_field("args", &call.args);
        text = reasons(text, &call.reasons);
    }
    text.field("expires", optional(approval.expires_at))
}

pub fn incident(incident: &Incident) -> Text {
    Text::new()
        .line(BOLD, format_args!("Incident {}: {}", incident.id, incident.kind))
        .field("flow", &incident.flow_id)
        .field("node", optional(incident.node.as_ref()))
        .field("tool", optional(incident.tool.as_ref()))
        .json_field("args", &incident.args)
        .field("call id", optional(incident.call_id.as_ref()))
        .field("cause", &incident.message)
        .field("opened", incident.opened_at)
}
