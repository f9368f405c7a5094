//! `countersign runs`.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use countersign_gateway::wire::{Run, RunStatus, RunsQuery, StartQuery, Time};
use futures::StreamExt;
use reqwest::{Method, RequestBuilder, StatusCode};
use sse_stream::SseStream;

use super::{Api, named};
use crate::{
    files::json_or_file,
    progress::{Event, Progress},
    terminal::{DIM, PLAIN, Text, WARN, program},
    views,
};

const RECONNECT: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a run, follow it to its end and print its output
    Start {
        flow: String,
        /// JSON, a JSON or YAML file, or - for standard input
        #[arg(long, short, value_name = "JSON_OR_FILE", default_value = "{}")]
        input: String,
        /// Starting again with this key gives the same run
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
        /// Print the run's id, and do not follow it
        #[arg(long, short)]
        detach: bool,
    },
    /// List runs, newest first
    List {
        #[arg(long)]
        flow: Option<String>,
        /// running, waiting, paused, completed, failed or cancelled
        #[arg(long, value_parser = named::<RunStatus>)]
        status: Option<RunStatus>,
        #[arg(long, value_name = "SUBJECT")]
        started_by: Option<String>,
        /// Like 2030-01-31T09:00:00Z
        #[arg(long, value_name = "TIME", value_parser = named::<Time>)]
        since: Option<Time>,
        #[arg(long, value_name = "TIME", value_parser = named::<Time>)]
        until: Option<Time>,
        /// The most runs to list
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Show a run's status, and its output or error
    Show { run: String },
    /// Follow a run from its first event to its end; with --json, print each event on a line
    Watch { run: String },
    /// End a run once its calls in flight have ended
    Cancel { run: String },
    /// Stop a run from starting anything new
    Pause { run: String },
    /// Let a paused run go on
    Resume { run: String },
    /// Go on from the node at which a failed run stopped
    Retry { run: String },
    /// Undo the completed calls of a run that has ended
    Rollback { run: String },
    /// Send a signal to a run's WaitNode
    Signal {
        run: String,
        name: String,
        #[arg(long, value_name = "JSON_OR_FILE", default_value = "{}")]
        data: String,
        /// A repeat with this key is dropped
        #[arg(long, value_name = "KEY")]
        idempotency_key: Option<String>,
    },
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        let control = |run: &str, action| api.request(Method::POST, &["runs", run, action]);
        let request = match self {
            Self::Start { flow, input, idempotency_key, detach } => {
                let request = api.request(Method::POST, &["flows", &flow, "runs"])?;
                let request = request.query(&StartQuery { wait: None }).json(&json_or_file("--input", &input)?);
                let run: Run = api.read(keyed(request, idempotency_key)).await?;
                if detach {
                    return api.print(&run, Text::new().line(PLAIN, &run.id));
                }
                Text::new().line(DIM, format_args!("Run {}. Ctrl-C stops watching, not the run.", run.id)).err();
                let run = watch(&api, &run.id, false).await?;
                let output = run.output.iter().fold(Text::new(), Text::json);
                api.print(&run, output)?;
                return views::require_completed(&run);
            }
            Self::List { flow, status, started_by, since, until, limit } => {
                let filter = RunsQuery { flow, status, started_by, since, until, ..RunsQuery::default() };
                let runs = api.list(&["runs"], &filter, Some(limit)).await?;
                return api.table(
                    &runs,
                    "There are no runs.",
                    ["RUN", "FLOW", "STATUS", "STARTED", "BY"],
                    |it: &Run| {
                        let flow = format!("{} v{}", it.flow_id, it.version);
                        [it.id.clone(), flow, it.status.to_string(), it.started_at.to_string(), it.started_by.clone()]
                    },
                );
            }
            Self::Watch { run } => {
                let run = watch(&api, &run, api.json).await?;
                if !api.json {
                    run.output.iter().fold(Text::new(), Text::json).out()?;
                }
                return views::require_completed(&run);
            }
            Self::Show { run } => api.request(Method::GET, &["runs", &run])?,
            Self::Cancel { run } => control(&run, "cancel")?,
            Self::Pause { run } => control(&run, "pause")?,
            Self::Resume { run } => control(&run, "resume")?,
            Self::Retry { run } => control(&run, "retry")?,
            Self::Rollback { run } => control(&run, "rollback")?,
            Self::Signal { run, name, data, idempotency_key } => {
                let request = api.request(Method::POST, &["runs", &run, "signals", &name])?;
                keyed(request.json(&json_or_file("--data", &data)?), idempotency_key)
            }
        };
        let run = api.read(request).await?;
        api.print(&run, views::run(&run))
    }
}

fn keyed(request: RequestBuilder, key: Option<String>) -> RequestBuilder {
    key.into_iter().fold(request, |request, key| request.header("Idempotency-Key", key))
}

/// Shows a run's progress, or its raw events, and gives the run once it has ended.
async fn watch(api: &Api, run: &str, raw: bool) -> Result<Run> {
    let (mut progress, program) = (Progress::default(), program());
    follow(api, run, |event, json| {
        if raw {
            Text::new().line(PLAIN, json).out()?;
            return Ok(true);
        }
        let line = progress.line(event);
        match (event.kind.as_str(), event.approval.as_ref().or(event.incident.as_ref())) {
            ("human_input_requested", Some(id)) => line.command(format_args!("{:11}{program} approvals show {id}", "")),
            ("incident_opened", Some(id)) => line.command(format_args!("{:11}{program} incidents show {id}", "")),
            _ => line,
        }
        .err();
        Ok(true)
    })
    .await?;
    api.get(&["runs", run]).await
}

/// Gives each of a run's events to `take`, once and in order, until the run ends or `take` wants no more.
/// A stream that breaks is resumed for as long as that takes.
pub async fn follow(api: &Api, run: &str, mut take: impl FnMut(&Event, &str) -> Result<bool>) -> Result<()> {
    let (mut last, mut lost) = (0, false);
    loop {
        let before = last;
        match api.send(api.request(Method::GET, &["runs", run, "events"])?.header("Last-Event-ID", last)).await {
            Ok(response) if response.status() == StatusCode::NO_CONTENT => return Ok(()),
            Ok(response) => {
                lost = false;
                let mut messages = pin!(SseStream::from_bytes_stream(response.bytes_stream()));
                while let Some(Ok(message)) = messages.next().await {
                    let Some(json) = message.data else { continue };
                    let event: Event = serde_json::from_str(&json).context("cannot read the run's stream")?;
                    last = event.seq;
                    if !take(&event, &json)? {
                        return Ok(());
                    }
                }
            }
            Err(failure) if last == 0 || !failure.may_pass() => return Err(failure.into()),
            Err(_) if lost => {}
            Err(_) => {
                lost = true;
                Text::new().line(WARN, "The gateway is not answering. Reconnecting…").err();
            }
        }
        if last == before {
            tokio::time::sleep(RECONNECT).await;
        }
    }
}
