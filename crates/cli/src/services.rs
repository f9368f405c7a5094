//! Starts and stops the services behind the gateway, in this process.

use std::path::PathBuf;

use anyhow::Result;
use countersign_bus::Bus;
use countersign_connectors::Toolbox;
use countersign_executor::Executor;
use countersign_guardian::Guardian;
use countersign_host::{config::Config, link::Links};
use countersign_orchestrator::Orchestrator;
use countersign_store::Store;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::terminal::{DIM, Text};

/// What a shell reports of a program that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The config file [default: countersign.toml, if there is one]
    #[arg(long = "config", short = 'c', value_name = "FILE")]
    pub path: Option<PathBuf>,
}

impl ConfigFile {
    pub fn load(&self) -> Result<Config> {
        Ok(Config::load(self.path.as_deref())?)
    }
}

pub struct Services {
    store: Store,
    executor: Executor,
    pub orchestrator: Orchestrator,
}

impl Services {
    pub async fn start(config: &Config, store: Store, links: &Links) -> Result<Self> {
        Guardian::open(config)?.bind(links);
        let orchestrator = Orchestrator::new(store.clone(), links.clone());
        orchestrator.bind(links);
        let toolbox = Toolbox::connect(config).await?;
        // Last, because it recovers runs at once and they need the others.
        let executor = Executor::start(config, store.clone(), Bus::local(), links.clone(), toolbox).await?;
        executor.bind(links);
        Ok(Self { store, executor, orchestrator })
    }

    pub async fn stop(self) {
        self.executor.stop().await;
        self.store.close().await;
    }
}

/// A token that Ctrl-C or SIGTERM cancels. A second signal ends the process, which is as safe as any crash.
pub fn stop_signal() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let stop = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stop.is_cancelled() {
                std::process::exit(INTERRUPTED);
            }
            stop.cancel();
            Text::new().end().line(DIM, "Stopping once the calls in flight have ended. Ctrl-C again stops now.").err();
        }
    });
    Ok(token)
}
