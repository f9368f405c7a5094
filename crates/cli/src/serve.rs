//! `countersign serve`: one service of a cluster.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use countersign_bus::Bus;
use countersign_executor::Executor;
use countersign_gateway::Gateway;
use countersign_guardian::{Guardian, KEY_FILE};
use countersign_host::{
    Service,
    config::Config,
    grpc::{Readiness, Security, Server},
    link::Links,
    logs,
    telemetry::Telemetry,
};
use countersign_orchestrator::Orchestrator;
use countersign_store::{Store, StoreError, Tables};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    services::{ConfigFile, first_key, listen, start_executor, start_orchestrator, stop_signal},
    terminal::{BOLD, PLAIN, Text},
};

const POSTGRES_PATIENCE: Duration = Duration::from_secs(60);
const POSTGRES_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Serve {
    #[arg(value_parser = PossibleValuesParser::new(Service::ALL.map(Service::name)).try_map(|name| name.parse::<Service>()))]
    service: Service,
    #[command(flatten)]
    config: ConfigFile,
    /// The IP address and port to serve on [default: cluster.listen, or for the gateway gateway.listen]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

/// A service that has started, and what it must let go of.
enum Running {
    Gateway(Box<Gateway>, Store),
    Orchestrator(Orchestrator, Store, Bus),
    Guardian,
    Executor(Executor, Store, Bus),
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let (service, config) = (self.service, self.config.load()?);
        let telemetry = Telemetry::start(&config.telemetry, &[service.name()]).await?;
        let (stop, security) = (stop_signal()?, Security::open(&config.cluster, service)?);
        let address = match service {
            Service::Gateway => self.listen.unwrap_or(config.gateway.listen),
            _ => {
                let unset =
                    || format!("set cluster.listen to the address at which the {service} answers, like 0.0.0.0:7471");
                let address = self.listen.or(config.cluster.listen).with_context(unset)?;
                security.allow(address)?;
                address
            }
        };
        let (links, listener) = (peers(service, &config, &security)?, listen(address).await?);
        let Some(running) = stop.run_until_cancelled(Running::start(service, &config, &links)).await.transpose()?
        else {
            return Ok(());
        };
        let (ready, store) = (running.readiness(&links, &stop), running.store().cloned());
        let probe = ready.clone();
        telemetry.ready_when(move || {
            let (ready, store) = (probe(), store.clone());
            async move { ready && if let Some(store) = store { store.ping().await.is_ok() } else { true } }
        });

        let address = listener.local_addr()?;
        let served = if let Running::Gateway(gateway, _) = &running {
            let url = format!("{}://{address}", gateway.scheme());
            let near = url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:");
            announce(service, &url, first_key(gateway, &near).await?);
            gateway.serve(listener, stop).await
        } else {
            announce(service, &address.to_string(), Text::new());
            let link = links.to(service).cloned().expect("every service but the gateway answers gRPC");
            let schedules = match &running {
                Running::Orchestrator(it, ..) => Some(tokio::spawn(it.clone().keep_schedules(stop.clone()))),
                _ => None,
            };
            Server { service, link, security, ready }.serve(listener, stop).await?;
            futures::future::try_join_all(schedules).await.map(drop).map_err(Into::into)
        };
        running.stop().await;
        telemetry.stop().await;
        Ok(served?)
    }
}

fn announce(service: Service, address: &str, more: Text) {
    let text = if logs::are_json() {
        tracing::info!("The {service} is listening on {address}");
        // A key must not reach the logs, which are on stderr.
        more
    } else {
        Text::new().add(PLAIN, format!("The {service} is listening on ")).line(BOLD, address).then(more)
    };
    // A server goes on serving when nobody reads what it prints.
    let _ = text.out();
}

/// Links to the services that this one calls.
fn peers(service: Service, config: &Config, security: &Security) -> Result<Links> {
    let links = Links::default();
    for (peer, link) in service.peers().filter_map(|peer| Some((peer, links.to(peer)?))) {
        let addresses = config.cluster.addresses(peer);
        ensure!(!addresses.is_empty(), "the {service} calls the {peer}; set cluster.{peer}, like [\"{peer}:7471\"]");
        link.bind_remote(peer, addresses, security)?;
    }
    Ok(links)
}

impl Running {
    async fn start(service: Service, config: &Config, links: &Links) -> Result<Self> {
        Ok(match service {
            Service::Gateway => {
                let store = postgres(config, Tables::Gateway).await?;
                Self::Gateway(Gateway::open(config, store.clone(), links.clone()).await?.into(), store)
            }
            Service::Orchestrator => {
                let (store, bus) = (postgres(config, Tables::Orchestrator).await?, Bus::open(&config.bus).await?);
                Self::Orchestrator(start_orchestrator(&store, &bus, links), store, bus)
            }
            Service::Guardian => {
                let key = config.store.data.join(KEY_FILE);
                ensure!(
                    key.try_exists().with_context(|| key.display().to_string())?,
                    "there is no {}, and every guardian must sign with the same key; set store.data to a folder that \
                     holds it, such as the guardian/ that `countersign certs init` makes",
                    key.display()
                );
                Guardian::open(config)?.bind(links);
                Self::Guardian
            }
            Service::Executor => {
                let (store, bus) = (postgres(config, Tables::Executor).await?, Bus::open(&config.bus).await?);
                Self::Executor(start_executor(config, &store, &bus, links).await?, store, bus)
            }
        })
    }

    fn store(&self) -> Option<&Store> {
        match self {
            Self::Gateway(_, store) | Self::Orchestrator(_, store, _) | Self::Executor(_, store, _) => Some(store),
            Self::Guardian => None,
        }
    }

    /// Only the gateway's depends on its peers': the others call each other, and would wait for each other.
    fn readiness(&self, links: &Links, stop: &CancellationToken) -> Readiness {
        let (links, stop) = (links.clone(), stop.clone());
        match self {
            Self::Gateway(..) => Arc::new(move || !stop.is_cancelled() && links.missing(Service::Gateway).is_none()),
            Self::Executor(executor, ..) => {
                let executor = executor.clone();
                Arc::new(move || !stop.is_cancelled() && executor.is_ready())
            }
            Self::Orchestrator(..) | Self::Guardian => Arc::new(move || !stop.is_cancelled()),
        }
    }

    async fn stop(self) {
        if let Self::Executor(executor, ..) = &self {
            executor.stop().await;
        }
        if let Self::Executor(.., bus) | Self::Orchestrator(.., bus) = &self {
            bus.close().await;
        }
        if let Some(store) = self.store() {
            store.close().await;
        }
    }
}

/// Opens a service's tables, and waits for a database that is still starting.
async fn postgres(config: &Config, tables: Tables) -> Result<Store> {
    let url = config.store.url.as_ref().context(
        "separate services share their state through Postgres; set store.url, or run them all with `countersign up`",
    )?;
    let (until, mut logged) = (Instant::now() + POSTGRES_PATIENCE, String::new());
    loop {
        let cause = match Store::postgres(url, tables).await {
            Err(cause @ StoreError::Unreachable(..)) => cause.to_string(),
            opened => return Ok(opened?),
        };
        if Instant::now() >= until {
            bail!("{cause}; gave up after {} s", POSTGRES_PATIENCE.as_secs());
        }
        if cause != logged {
            tracing::warn!(cause, "waiting for Postgres");
            logged = cause;
        }
        sleep(POSTGRES_PAUSE).await;
    }
}
