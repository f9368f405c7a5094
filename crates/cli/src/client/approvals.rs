//! `countersign approvals`.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use countersign_data::json;
use countersign_gateway::wire::{Approval, Decide, Decided, Decision, InboxQuery};
use serde_json::Value;

use super::Api;
use crate::{
    files::optional_json,
    terminal::{BOLD, GOOD, PLAIN, Text, brief, compact, counted, optional, program},
    views,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pending approvals
    List {
        /// Only this run's
        #[arg(long)]
        run: Option<String>,
    },
    /// Show all that an approval would allow
    Show { approval: String },
    /// Show an approval and give it
    Approve {
        #[command(flatten)]
        target: Target,
        /// Call the tool with these arguments instead; they are judged afresh
        #[arg(long, value_name = "JSON_OR_FILE")]
        args: Option<String>,
        /// The answer to a question: one of its choices, or JSON
        #[arg(long)]
        answer: Option<String>,
        /// Skip this call of a batch; may be repeated
        #[arg(long, value_name = "CALL")]
        strike: Vec<String>,
    },
    /// Show an approval and refuse it
    Reject(Target),
}

#[derive(clap::Args)]
pub struct Target {
    approval: String,
    /// The digest of the approval as you read it; it is then not shown, and nothing is asked
    #[arg(long)]
    digest: Option<String>,
    /// Kept in the run's record
    #[arg(long, short = 'm')]
    comment: Option<String>,
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        match self {
            Self::List { run } => {
                let approvals = api.list(&["approvals"], &InboxQuery { run, ..InboxQuery::default() }, None).await?;
                api.table(
                    &approvals,
                    "Nothing waits for approval.",
                    ["APPROVAL", "FLOW", "NODE", "FOR"],
                    |it: &Approval| {
                        let what = match &it.tool {
                            Some(tool) => format!("{tool} {}", compact(&it.args)),
                            None if it.calls.is_empty() => format!("question {}", optional(it.subject.as_ref())),
                            None => counted(it.calls.len(), "call"),
                        };
                        [it.id.clone(), it.flow_id.clone(), it.node.clone(), brief(what, 70)]
                    },
                )
            }
            Self::Show { approval } => {
                let approval: Approval = api.get(&["approvals", &approval]).await?;
                let command = |verb| format!("{} approvals {verb} {}", program(), approval.id);
                let text = views::approval(&approval).field("digest", &approval.digest).end();
                api.print(&approval, text.command(command("approve")).command(command("reject")))
            }
            Self::Approve { target, args, answer, strike } => {
                target.decide(&api, Decision::Approve, optional_json("--args", args)?, answer, strike).await
            }
            Self::Reject(target) => target.decide(&api, Decision::Reject, None, None, Vec::new()).await,
        }
    }
}

impl Target {
    async fn decide(
        self,
        api: &Api,
        decision: Decision,
        args: Option<Value>,
        answer: Option<String>,
        strike: Vec<String>,
    ) -> Result<()> {
        let path = ["approvals", &self.approval];
        let (verb, done) = if decision == Decision::Approve { ("Approve", "Approved") } else { ("Reject", "Rejected") };
        let (digest, answer) = match self.digest {
            Some(digest) => (digest, answer.map(|typed| read_answer(&typed, &[]))),
            None => {
                let approval: Approval = api.get(&path).await?;
                let answer = answer.map(|typed| read_answer(&typed, &choices(&approval)));
                let text = views::approval(&approval).json_field("new args", &args).json_field("answer", &answer);
                text.field("struck", strike.join(", ")).err();
                confirm(verb)?;
                (approval.digest, answer)
            }
        };
        let edited = args.is_some();
        let decided: Decided =
            api.post(&path, &Decide { decision, digest, args, answer, comment: self.comment, strike }).await?;
        let note = if edited { " The new arguments are judged afresh, and may need another approval." } else { "" };
        api.print(&decided, Text::new().add(GOOD, format_args!("{done} by {}.", decided.by)).line(PLAIN, note))
    }
}

/// Asks a person at a terminal. A script has said what it wants by its command.
fn confirm(verb: &str) -> Result<()> {
    if stdin().is_terminal() {
        Text::new().add(BOLD, format_args!("{verb} this? [y/N] ")).err();
        let mut typed = String::new();
        stdin().read_line(&mut typed)?;
        ensure!(["y", "yes"].contains(&typed.trim().to_lowercase().as_str()), "nothing was decided");
    }
    Ok(())
}

pub fn choices(approval: &Approval) -> Vec<Value> {
    approval.choices.as_ref().and_then(|choices| serde_json::from_str(choices.get()).ok()).unwrap_or_default()
}

/// An answer as it is typed: the text of a choice, or else JSON, or else plain text.
pub fn read_answer(typed: &str, choices: &[Value]) -> Value {
    let is_choice = choices.iter().any(|choice| choice == typed);
    json::parse(typed.as_bytes()).ok().filter(|_| !is_choice).unwrap_or_else(|| typed.into())
}
