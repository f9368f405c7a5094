//! `countersign incidents`.

use anyhow::{Context, Result};
use countersign_gateway::wire::{InboxQuery, Incident, Resolution, Resolve, Resolved};

use super::{Api, named};
use crate::{
    files::optional_json,
    terminal::{GOOD, PLAIN, Text, brief, optional, program},
    views,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the open incidents
    List {
        /// Only this run's
        #[arg(long)]
        run: Option<String>,
    },
    /// Show an incident's call in full
    Show { incident: String },
    /// Say what became of the call, once you have asked the tool's own system
    Resolve {
        incident: String,
        /// succeeded, failed, or retry to send the call again
        #[arg(value_parser = named::<Resolution>)]
        resolution: Resolution,
        /// With succeeded: what the tool would have answered
        #[arg(long, value_name = "JSON_OR_FILE")]
        result: Option<String>,
        /// Kept in the run's record
        #[arg(long, short = 'm')]
        comment: Option<String>,
    },
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        let list = async |run| api.list(&["incidents"], &InboxQuery { run, ..InboxQuery::default() }, None).await;
        match self {
            Self::List { run } => {
                let header = ["INCIDENT", "KIND", "FLOW", "TOOL", "CAUSE"];
                api.table(&list(run).await?, "There are no open incidents.", header, |it: &Incident| {
                    [
                        it.id.clone(),
                        it.kind.clone(),
                        it.flow_id.clone(),
                        optional(it.tool.as_ref()),
                        brief(&it.message, 60),
                    ]
                })
            }
            Self::Show { incident: id } => {
                let incident = list(None).await?.items.into_iter().find(|incident| incident.id == id);
                let incident = incident.with_context(|| format!("there is no open incident {id:?}"))?;
                let text = views::incident(&incident).end().line(PLAIN, "Find out what became of it, then run one of:");
                let resolve = format!("{} incidents resolve {id}", program());
                let ways = ["succeeded --result '{}'", "failed", "retry"].iter();
                api.print(&incident, ways.fold(text, |text, way| text.command(format_args!("{resolve} {way}"))))
            }
            Self::Resolve { incident, resolution, result, comment } => {
                let body = Resolve { resolution, result: optional_json("--result", result)?, comment };
                let resolved: Resolved = api.post(&["incidents", &incident], &body).await?;
                api.print(&resolved, Text::new().line(GOOD, format_args!("Resolved by {}.", resolved.by)))
            }
        }
    }
}
