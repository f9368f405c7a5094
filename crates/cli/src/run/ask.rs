//! Asks about a run's approvals and incidents, one at a time, and reads a line for each. Only a clear yes approves.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, Result, bail, ensure};
use countersign_data::json;
use countersign_gateway::wire::{Approval, Incident};
use countersign_proto::{self as proto, Resolution};
use tokio::sync::mpsc;

use super::{Local, reply};
use crate::{
    client::approvals::{choices, read_answer},
    terminal::{BAD, BOLD, DIM, PLAIN, Text, WARN},
    views,
};

enum Question {
    Approval(Approval),
    Incident(Incident),
}

impl Question {
    fn id(&self) -> &str {
        match self {
            Self::Approval(Approval { id, .. }) | Self::Incident(Incident { id, .. }) => id,
        }
    }

    fn prompt(&self) -> Text {
        let (question, answers) = match self {
            Self::Incident(_) => ("What became of it?", "succeeded [RESULT JSON] / failed / retry"),
            Self::Approval(it) if it.tool.is_some() => ("Send this call?", "y / n [COMMENT] / edit ARGS JSON"),
            Self::Approval(it) if !it.calls.is_empty() => ("Send these calls?", "y / n [COMMENT] / strike CALL..."),
            Self::Approval(it) if it.choices.is_some() => ("Your answer?", "a choice / n [COMMENT]"),
            Self::Approval(it) if it.schema.is_some() => ("Your answer?", "JSON / n [COMMENT]"),
            Self::Approval(_) => ("Approve?", "y / n [COMMENT]"),
        };
        Text::new().add(BOLD, question).add(DIM, format_args!(" ({answers}) "))
    }
}

#[derive(Default)]
pub struct Asker {
    question: Option<Question>,
    /// Standard input is left alone until there is something to ask.
    lines: Option<mpsc::Receiver<String>>,
}

impl Asker {
    /// Keeps the question on the screen while it is open, and otherwise shows the next.
    pub async fn refresh(&mut self, local: &Local, run_id: &str) -> Result<()> {
        let (mut executor, run_id) = (local.links.executor(), run_id.to_owned());
        let request =
            proto::ListApprovalsRequest { caller: local.caller(), run_id: run_id.clone(), ..Default::default() };
        let approvals = reply(executor.list_approvals(request).await)?.items.into_iter();
        let request = proto::ListIncidentsRequest { caller: local.caller(), run_id, ..Default::default() };
        let incidents = reply(executor.list_incidents(request).await)?.items.into_iter();
        let open = approvals.map(|it| it.try_into().map(Question::Approval));
        let open = open.chain(incidents.map(|it| it.try_into().map(Question::Incident)));
        let open = open.collect::<Result<Vec<_>, _>>()?;
        if self.question.as_ref().is_some_and(|shown| open.iter().any(|it| it.id() == shown.id())) {
            return Ok(());
        }
        self.question = open.into_iter().next();
        let Some(question) = &self.question else { return Ok(()) };
        let shown = match question {
            Question::Approval(approval) => views::approval(approval),
            Question::Incident(incident) => views::incident(incident),
        };
        Text::new().end().then(shown).then(question.prompt()).err();
        Ok(())
    }

    /// Waits for a question and a line. Gives nothing at the end of input.
    pub async fn typed(&mut self) -> Option<String> {
        let Some(question) = &self.question else { return std::future::pending().await };
        let typed = self.lines.get_or_insert_with(read_lines).recv().await;
        match &typed {
            None => {
                let waiting = format_args!("The input ended, and {} is still waiting for a person.", question.id());
                Text::new().end().line(WARN, waiting).err();
            }
            Some(typed) if !stdin().is_terminal() => Text::new().line(PLAIN, typed).err(),
            Some(_) => {}
        }
        typed
    }

    /// Passes an answer on, or says why it will not do and asks again.
    pub async fn answer(&mut self, local: &Local, typed: &str) {
        let Some(question) = self.question.take() else { return };
        let answered = match &question {
            Question::Approval(approval) => decide(local, approval, typed.trim()).await,
            Question::Incident(incident) => resolve(local, incident, typed.trim()).await,
        };
        if let Err(error) = answered {
            Text::new().message(BAD, format_args!("{error:#}")).then(question.prompt()).err();
            self.question = Some(question);
        }
    }
}

/// On a thread of its own, because a read that never returns must not keep the process alive.
fn read_lines() -> mpsc::Receiver<String> {
    let (send, lines) = mpsc::channel(1);
    std::thread::spawn(move || stdin().lines().map_while(Result::ok).try_for_each(|line| send.blocking_send(line)));
    lines
}

fn first_word(typed: &str) -> (String, &str) {
    let (word, rest) = typed.split_once(' ').unwrap_or((typed, ""));
    (word.to_lowercase(), rest.trim())
}

/// The value of a gRPC `_json` field, which is empty where nothing was typed.
fn json_field(typed: &str) -> Result<Vec<u8>> {
    Ok(if typed.is_empty() { Vec::new() } else { json::to_vec(&json::parse(typed.as_bytes())?) })
}

async fn decide(local: &Local, approval: &Approval, typed: &str) -> Result<()> {
    let mut request = proto::DecideApprovalRequest {
        caller: local.caller(),
        approval_id: approval.id.clone(),
        digest: approval.digest.clone(),
        approve: true,
        ..Default::default()
    };
    let (choices, (word, rest)) = (choices(approval), first_word(typed));
    let answer = read_answer(typed, &choices);
    match (word.as_str(), rest) {
        _ if choices.contains(&answer) => request.answer_json = json::to_vec(&answer).into(),
        ("n" | "no", comment) => (request.approve, request.comment) = (false, comment.to_owned()),
        _ if approval.schema.is_some() && !typed.is_empty() => request.answer_json = json_field(typed)?.into(),
        ("y" | "yes", "") => {}
        ("edit", args) if !args.is_empty() => request.args_json = json_field(args).context("the arguments")?.into(),
        ("strike", calls) if !calls.is_empty() => request.strike = calls.split_whitespace().map(Into::into).collect(),
        _ => bail!("that is not one of the answers"),
    }
    Ok(reply(local.links.executor().decide_approval(request).await).map(drop)?)
}

async fn resolve(local: &Local, incident: &Incident, typed: &str) -> Result<()> {
    let (word, result) = first_word(typed);
    let resolution = Resolution::from_str_name(&format!("RESOLUTION_{}", word.to_uppercase())).unwrap_or_default();
    ensure!(resolution != Resolution::Unspecified, "that is not one of the answers");
    let request = proto::ResolveIncidentRequest {
        caller: local.caller(),
        incident_id: incident.id.clone(),
        resolution: resolution.into(),
        result_json: json_field(result).context("the result")?.into(),
        comment: String::new(),
    };
    Ok(reply(local.links.executor().resolve_incident(request).await).map(drop)?)
}
