//! `countersign run`: one flow through the same services as `up`, with no gateway and no port.

mod ask;
mod save;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use ask::Asker;
use countersign_data::json;
use countersign_gateway::wire;
use countersign_host::{Caller, Kind, Problem, Role, config::DEFAULT_TENANT, link::Links};
use countersign_proto as proto;
use serde_json::Value;

use crate::{
    files::{FlowFile, json_or_file},
    progress::{Event, Progress},
    services::{ConfigFile, Services, Stores, stop_signal},
    terminal::{PLAIN, Text, WARN},
    views,
};

/// The exit status when the run has neither completed nor failed.
const UNFINISHED: u8 = 3;

#[derive(clap::Args)]
pub struct Run {
    /// The flow, as JSON or YAML; its subflows are looked for in the files beside it
    #[arg(value_name = "FLOW_FILE")]
    flow: PathBuf,
    /// JSON, a JSON or YAML file, or - for standard input
    #[arg(long, short, value_name = "JSON_OR_FILE", default_value = "{}")]
    input: String,
    #[command(flatten)]
    config: ConfigFile,
    /// Keep the run's record in this data folder [default: keep nothing]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Run {
    pub async fn run(self) -> Result<ExitCode> {
        let mut config = self.config.load()?;
        let (file, input) = (FlowFile::read(&self.flow)?, json_or_file("--input", &self.input)?);
        let (stop, scratch) = (stop_signal()?, tempfile::tempdir()?);
        config.executor.runs_drafts = true;
        config.store.data = self.data.clone().unwrap_or_else(|| scratch.path().join("data"));
        config.store.url = None;
        let (stores, local) = (Stores::open(&config.store).await?, Local::new());
        let Some(services) = stop.run_until_cancelled(Services::start(&config, stores, &local.links)).await else {
            return Ok(UNFINISHED.into());
        };
        let services = services?;
        let ended = stop.run_until_cancelled(local.run(&file, &input)).await;
        services.stop().await;

        let Some(run) = ended.transpose()?.flatten() else {
            let fate = match self.data {
                Some(_) => "`countersign up` on the same data folder carries it on.",
                None => "Nothing is kept of it; --data would keep it.",
            };
            Text::new().add(WARN, "The run has not ended. ").line(PLAIN, fate).err();
            return Ok(UNFINISHED.into());
        };
        views::require_completed(&run)?;
        Text::new().json(&run.output).out()?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The services as the person at this terminal reaches them. Whoever holds the config and the data is an admin.
struct Local {
    links: Links,
    caller: Option<proto::Caller>,
}

/// A service's reply, or its refusal as a sentence.
pub fn reply<T>(reply: Result<tonic::Response<T>, tonic::Status>) -> Result<T, Problem> {
    Ok(reply?.into_inner())
}

impl Local {
    fn new() -> Self {
        let user = std::env::var("USER").ok().filter(|user| !user.is_empty());
        let sub = user.map_or("local".to_owned(), |user| format!("local:{user}"));
        let (tenant, azp) = (DEFAULT_TENANT.to_owned(), sub.clone());
        let caller = Caller { tenant, sub, azp, kind: Kind::Human, roles: vec![Role::Admin], scopes: Vec::new() };
        Self { links: Links::default(), caller: caller.to_wire() }
    }

    fn caller(&self) -> Option<proto::Caller> {
        self.caller.clone()
    }

    /// The run once it has ended, or nothing where a question found no answer.
    async fn run(&self, file: &FlowFile, input: &Value) -> Result<Option<wire::Run>> {
        let start = proto::StartRunRequest {
            caller: self.caller(),
            flow_id: file.id()?.to_owned(),
            version: self.save(file).await?,
            input_json: json::to_vec(input).into(),
            ..Default::default()
        };
        let mut executor = self.links.executor();
        let run_id = reply(executor.start_run(start).await)?.run.unwrap_or_default().id;
        let watch = proto::WatchRunRequest { caller: self.caller(), run_id: run_id.clone(), after_seq: 0 };
        let mut events = reply(executor.watch_run(watch).await)?;

        let (mut progress, mut asker) = (Progress::default(), Asker::default());
        loop {
            tokio::select! {
                // Events first, so that an answer is read only when its question is known to stand.
                biased;
                event = events.message() => {
                    let Some(event) = event.map_err(Problem::from)? else { break };
                    let event: Event = serde_json::from_slice(&event.event_json)?;
                    progress.line(&event).err();
                    if event.concerns_a_person() {
                        asker.refresh(self, &run_id).await?;
                    }
                }
                typed = asker.typed() => match typed {
                    Some(typed) => asker.answer(self, &typed).await,
                    None => return Ok(None),
                },
            }
        }
        let request = proto::GetRunRequest { caller: self.caller(), run_id, wait_ms: 0 };
        Ok(Some(reply(executor.get_run(request).await)?.run.unwrap_or_default().try_into()?))
    }
}
