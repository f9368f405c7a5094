//! `countersign flows`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use countersign_gateway::wire::{Flow, FlowQuery, FlowSummary, FlowVersion, Publish, SavedFlow};
use reqwest::Method;

use super::Api;
use crate::{
    files::FlowFile,
    terminal::{DIM, GOOD, PLAIN, Text, counted, optional, program},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the flows
    List,
    /// Print a flow's document
    Show {
        flow: String,
        /// [default: the latest]
        #[arg(long)]
        version: Option<u32>,
    },
    /// Save a file as a new draft of the flow that it names
    Save {
        file: PathBuf,
        /// Publish the draft too, if it has no problems
        #[arg(long)]
        publish: bool,
    },
    /// Make a version the one that new runs use; an older one rolls back
    Publish { flow: String, version: u32 },
    /// Stop new runs of a flow, and free its endpoint and schedule
    Unpublish { flow: String },
    /// List a flow's versions, newest first
    Versions { flow: String },
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        match self {
            Self::List => {
                let flows = api.list(&["flows"], &(), None).await?;
                api.table(
                    &flows,
                    "There are no flows.",
                    ["FLOW", "PUBLISHED", "LATEST", "UPDATED", "ENDPOINT", "NEXT RUN", "SCHEDULE ERROR"],
                    |it: &FlowSummary| {
                        let published = it.published_version.map_or("no".into(), |version| version.to_string());
                        let (latest, updated) = (it.latest_version.to_string(), it.updated_at.to_string());
                        let [endpoint, error] = [&it.endpoint, &it.schedule_error].map(|text| optional(text.as_ref()));
                        [it.id.clone(), published, latest, updated, endpoint, optional(it.next_run_at), error]
                    },
                )
            }
            Self::Show { flow, version } => {
                let request = api.request(Method::GET, &["flows", &flow])?.query(&FlowQuery { version });
                let flow: Flow = api.read(request).await?;
                let FlowVersion { version, saved_by, saved_at, .. } = &flow.version;
                let state =
                    if flow.summary.published_version == Some(*version) { "published" } else { "not published" };
                Text::new()
                    .line(DIM, format_args!("Version {version}, {state}, saved by {saved_by} at {saved_at}"))
                    .err();
                api.print(&flow, Text::new().json(&flow.document))
            }
            Self::Save { file, publish } => {
                let file = FlowFile::read(&file)?;
                let (id, saved) = (file.id()?, save(&api, &file).await?);
                let SavedFlow { version, problems } = &saved;
                if !problems.is_empty() {
                    api.print(&saved, file.show(problems))?;
                    bail!("version {version} is saved, but has {} to mend", counted(problems.len(), "problem"));
                }
                if publish {
                    return api.print(&saved, published(&self::publish(&api, id, *version).await?));
                }
                let text = Text::new().line(PLAIN, format_args!("Saved {id} as version {version}. To publish it:"));
                api.print(&saved, text.command(format_args!("{} flows publish {id} {version}", program())))
            }
            Self::Publish { flow, version } => {
                let flow = publish(&api, &flow, version).await?;
                api.print(&flow, published(&flow))
            }
            Self::Unpublish { flow } => {
                let flow: FlowSummary = api.read(api.request(Method::POST, &["flows", &flow, "unpublish"])?).await?;
                api.print(
                    &flow,
                    Text::new().line(GOOD, format_args!("Unpublished {}. Its runs so far go on.", flow.id)),
                )
            }
            Self::Versions { flow } => {
                let versions = api.list(&["flows", &flow, "versions"], &(), None).await?;
                let header = ["VERSION", "SAVED", "BY", "LAST PUBLISHED", "BY"];
                api.table(&versions, "There are no versions.", header, |it: &FlowVersion| {
                    let (at, by) = (optional(it.published_at), optional(it.published_by.as_ref()));
                    [it.version.to_string(), it.saved_at.to_string(), it.saved_by.clone(), at, by]
                })
            }
        }
    }
}

pub async fn save(api: &Api, file: &FlowFile) -> Result<SavedFlow> {
    api.read(api.request(Method::PUT, &["flows", file.id()?])?.body(file.source.clone())).await
}

pub async fn publish(api: &Api, flow: &str, version: u32) -> Result<FlowSummary> {
    api.post(&["flows", flow, "publish"], &Publish { version }).await
}

fn published(flow: &FlowSummary) -> Text {
    Text::new()
        .line(GOOD, format_args!("Published version {} of {}.", optional(flow.published_version), flow.id))
        .field("endpoint", optional(flow.endpoint.as_ref()))
        .field("next run", optional(flow.next_run_at))
}
