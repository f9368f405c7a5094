//! `countersign up`: every service in one process.

use std::{io, net::SocketAddr, path::PathBuf};

use anyhow::Result;
use countersign_bus::Bus;
use countersign_gateway::Gateway;
use countersign_host::{Service, config::Config, link::Links, telemetry::Telemetry};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    services::{ConfigFile, Services, Stores, exports, first_key, listen, stop_signal},
    terminal::{BOLD, PLAIN, Text},
};

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    config: ConfigFile,
    /// The folder of the database and the evidence key [default: .countersign]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The IP address and port to serve on; port 0 takes a free one [default: 127.0.0.1:7470]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

impl Up {
    pub async fn run(self) -> Result<()> {
        let mut config = self.config.load()?;
        config.store.data = self.data.unwrap_or(config.store.data);
        config.gateway.listen = self.listen.unwrap_or(config.gateway.listen);
        let telemetry = Telemetry::start(&config.telemetry, &Service::ALL.map(Service::name)).await?;
        let stop = stop_signal()?;
        let Some(server) = stop.run_until_cancelled(Server::start(&config, &stop)).await.transpose()? else {
            return Ok(());
        };
        let (services, stopping) = (server.services.clone(), stop.clone());
        telemetry.ready_when(move || {
            let (services, stopping) = (services.clone(), stopping.is_cancelled());
            async move { !stopping && services.are_ready().await }
        });
        let policies = config.policies.dir.as_ref().map(|dir| dir.display().to_string());
        let text = Text::new()
            .add(PLAIN, "Countersign is listening on ")
            .line(BOLD, &server.url)
            .field("data", config.store.data.display())
            .field("policies", policies.as_deref().unwrap_or("none: only the defaults judge calls"))
            .then(first_key(&server.gateway, &server.url).await?);
        // A server goes on serving when nobody reads what it prints.
        let _ = text.out();
        let stopped = server.stopped().await;
        telemetry.stop().await;
        stopped
    }
}

/// The services, with the gateway answering on a port.
pub struct Server {
    pub url: String,
    pub gateway: Gateway,
    services: Services,
    serving: JoinHandle<io::Result<()>>,
    schedules: JoinHandle<()>,
}

impl Server {
    /// Whatever can refuse the start does so before any run is recovered.
    pub async fn start(config: &Config, stop: &CancellationToken) -> Result<Self> {
        let (stores, links) = (Stores::open(&config.store).await?, Links::default());
        let listener = listen(config.gateway.listen).await?;
        let gateway = Gateway::open(config, stores.gateway.clone(), links.clone()).await?;
        let services = Services::start_on(config, stores, Bus::open(&config.bus).await?, &links).await?;
        let url = format!("{}://{}", gateway.scheme(), listener.local_addr()?);
        let serving = tokio::spawn(gateway.serve(listener, stop.clone()));
        // Only a server fires schedules: `countersign run` on the same data must start nothing but its own flow.
        let schedules = tokio::spawn(services.orchestrator.clone().keep_schedules(stop.clone()));
        Ok(Self { url, gateway, services, serving, schedules })
    }

    /// The lines that point the client commands here.
    pub fn exports(&self, token: &str) -> Text {
        exports(&self.url, token)
    }

    /// Serves until the token is cancelled, then lets requests and calls finish.
    pub async fn stopped(self) -> Result<()> {
        let served = self.serving.await;
        let kept = self.schedules.await;
        self.services.stop().await;
        kept?;
        Ok(served??)
    }
}
