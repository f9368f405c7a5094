//! Starts and stops services in this process: the wiring that `up`, `run` and `serve` share.

use std::{fs::DirBuilder, net::SocketAddr, os::unix::fs::DirBuilderExt, path::PathBuf};

use anyhow::{Result, anyhow};
use countersign_bus::Bus;
use countersign_connectors::Toolbox;
use countersign_executor::Executor;
use countersign_gateway::Gateway;
use countersign_guardian::Guardian;
use countersign_host::{
    config::{Config, StoreConfig},
    link::Links,
};
use countersign_orchestrator::Orchestrator;
use countersign_store::{Store, Tables};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::terminal::{DIM, Text, WARN, quoted};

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

#[derive(Clone)]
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
        let orchestrator = start_orchestrator(&stores.orchestrator, &bus, links);
        // Last, because it recovers runs at once and they need the others.
        let executor = start_executor(config, &stores.executor, &bus, links).await?;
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

pub fn start_orchestrator(store: &Store, bus: &Bus, links: &Links) -> Orchestrator {
    let orchestrator = Orchestrator::new(store.clone(), links.clone()).with_bus(bus.clone());
    orchestrator.bind(links);
    orchestrator
}

pub async fn start_executor(config: &Config, store: &Store, bus: &Bus, links: &Links) -> Result<Executor> {
    let toolbox = Toolbox::connect(config).await?;
    let executor = Executor::start(config, store.clone(), bus.clone(), links.clone(), toolbox).await?;
    executor.bind(links);
    Ok(executor)
}

pub async fn listen(address: SocketAddr) -> Result<TcpListener> {
    (TcpListener::bind(address).await)
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another address with --listen"))
}

/// The lines that point the client commands at a gateway.
pub fn exports(url: &str, token: &str) -> Text {
    Text::new()
        .command(format_args!("export COUNTERSIGN_URL={}", quoted(url)))
        .command(format_args!("export COUNTERSIGN_TOKEN={token}"))
}

/// Makes and shows the first admin key, where there is no key yet.
pub async fn first_key(gateway: &Gateway, url: &str) -> Result<Text> {
    let Some(token) = gateway.first_key().await? else { return Ok(Text::new()) };
    let warning = "This is the first admin key. Keep it now: only its hash is stored, and it is not shown again.";
    Ok(Text::new().end().line(WARN, warning).then(exports(url, &token)))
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
            let notice = "Stopping once the calls in flight have ended. Ctrl-C again stops now.";
            if countersign_host::logs::are_json() {
                tracing::info!("{notice}");
            } else {
                Text::new().end().line(DIM, notice).err();
            }
        }
    });
    Ok(token)
}
