//! The `countersign` command. It wires the services together and talks to people, and holds no rule of its own.

mod backup;
mod certs;
mod check;
mod client;
mod demo;
mod files;
mod init;
mod migrate;
mod progress;
mod ready;
mod run;
mod serve;
mod services;
mod subflows;
mod terminal;
mod test;
mod up;
mod views;

use std::{io, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use client::{Remote, approvals, evidence, flows, incidents, keys, runs, tools};
use terminal::{BAD, PLAIN, Text};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a shell reports of a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

/// Governed, durable flows: policy judges every tool call, risky calls wait for a person, the record verifies offline.
#[derive(Parser)]
#[command(name = "countersign", version, after_help = "New here? Try `countersign demo`, then `countersign init`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run example payments down each path, and leave one for you to approve
    Demo(demo::Demo),
    /// Write a starter config, flow and policy
    Init(init::Init),
    /// Find every problem in flows and policies
    Check(check::Check),
    /// Print the JSON Schema of flow files, for editors
    Schema,
    /// Run flow tests, with stand-in tools and time skipped
    Test(test::Test),
    /// Run one flow with no server
    Run(run::Run),
    /// Serve everything from one process
    Up(up::Up),
    /// Serve one service of a cluster
    Serve(serve::Serve),
    /// Make, renew and revoke a cluster's certificates
    #[command(subcommand)]
    Certs(certs::Certs),
    /// Exit with 0 if a URL answers 200, for health checks
    Ready(ready::Ready),
    /// Copy the data folder, even while it is in use
    Backup(backup::Backup),
    /// Make a data folder from a backup
    Restore(backup::Backup),
    /// Move a data folder into Postgres
    Migrate(migrate::Migrate),
    /// Save, publish and read flows
    Flows(Remote<flows::Command>),
    /// Start, watch and control runs
    Runs(Remote<runs::Command>),
    /// See and decide what waits for a person
    Approvals(Remote<approvals::Command>),
    /// Settle calls whose outcome is unknown
    Incidents(Remote<incidents::Command>),
    /// Export a run's record, and verify it offline
    Evidence(Remote<evidence::Command>),
    /// Make and revoke API keys
    Keys(Remote<keys::Command>),
    /// See the tools that flows can call
    Tools(Remote<tools::Command>),
}

impl Command {
    async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Check(check) => return check.run().await,
            Self::Test(test) => return tokio::task::block_in_place(|| test.run()),
            Self::Run(run) => return run.run().await,
            Self::Demo(demo) => demo.run().await,
            Self::Init(init) => init.run(),
            Self::Schema => {
                Ok(Text::new().json(&serde_json::from_str::<serde_json::Value>(countersign_flow::SCHEMA)?).out()?)
            }
            Self::Up(up) => up.run().await,
            Self::Serve(serve) => serve.run().await,
            Self::Certs(certs) => certs.run(),
            Self::Ready(ready) => ready.run().await,
            Self::Backup(backup) => backup.take().await,
            Self::Restore(backup) => backup.restore().await,
            Self::Migrate(migrate) => migrate.run().await,
            Self::Flows(it) => it.command.run(it.options.api()?).await,
            Self::Runs(it) => it.command.run(it.options.api()?).await,
            Self::Approvals(it) => it.command.run(it.options.api()?).await,
            Self::Incidents(it) => it.command.run(it.options.api()?).await,
            Self::Evidence(it) => it.command.run(it.options).await,
            Self::Keys(it) => it.command.run(it.options.api()?).await,
            Self::Tools(it) => it.command.run(it.options.api()?).await,
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Cli { command } = Cli::parse();
    countersign_host::logs::init();
    command.run().await.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return CLOSED_PIPE.into();
        }
        // Many errors already quote their cause.
        let message =
            error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |all, cause| {
                if all.contains(&cause) { all } else { format!("{all}: {cause}") }
            });
        Text::new().add(BAD.bold(), "error: ").message(PLAIN, message).err();
        ExitCode::FAILURE
    })
}

#[test]
fn the_commands_and_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
