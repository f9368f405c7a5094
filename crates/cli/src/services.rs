//! Starts and stops the services behind the gateway, in this process.

use std::{fs::DirBuilder, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::Result;
use countersign_bus::Bus;
use countersign_connectors::Toolbox;
use countersign_executor::Executor;
use countersign_guardian::Guardian;
use countersign_host::{
    config::{Config, StoreConfig},
    link::Links,
};
use countersign_orchestrator::Orchestrator;
use countersign_store::{Store, Tables};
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

/// A handle on each service's tables.
#[derive(Clone)]
pub struct Stores {
    pub gateway: Store,
    pub orchestrator: Store,
    pub executor: Store,
}

impl Stores {
    pub async fn open(config: &StoreConfig) -> Result<Self> {
        let Some(url) = &config.url else {
            let store = Store::embedded(&config.data).await?;
            return Ok(Self { gateway: store.clone(), orchestrator: store.clone(), executor: store });
        };
        // The folder still holds the evidence key.
        DirBuilder::new().recursive(true).mode(0o700).create(&config.data)?;
        Ok(Self {
            gateway: Store::postgres(url, Tables::Gateway).await?,
            orchestrator: Store::postgres(url, Tables::Orchestrator).await?,
            executor: Store::postgres(url, Tables::Executor).await?,
        })
    }
}

pub struct Services {
    stores: Stores,
    bus: Bus,
    executor: Executor,
    pub orchestrator: Orchestrator,
}

impl Services {
    /// On a bus of their own, whatever the settings say.
    pub async fn start(config: &Config, stores: Stores, links: &Links) -> Result<Self> {
        Self::start_on(config, stores, Bus::local(), links).await
    }

    pub async fn start_on(config: &Config, stores: Stores, bus: Bus, links: &Links) -> Result<Self> {
        Guardian::open(config)?.bind(links);
        let orchestrator = Orchestrator::new(stores.orchestrator.clone(), links.clone()).with_bus(bus.clone());
        orchestrator.bind(links);
        let toolbox = Toolbox::connect(config).await?;
        // Last, because it recovers runs at once and they need the others.
        let executor = Executor::start(config, stores.executor.clone(), bus.clone(), links.clone(), toolbox).await?;
        executor.bind(links);
        Ok(Self { stores, bus, executor, orchestrator })
    }

    pub async fn are_ready(&self) -> bool {
        self.executor.is_ready() && self.stores.executor.ping().await.is_ok()
    }

    pub async fn stop(self) {
        self.executor.stop().await;
        self.bus.close().await;
        for store in [self.stores.gateway, self.stores.orchestrator, self.stores.executor] {
            store.close().await;
        }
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
