//! The service that authenticates callers and speaks HTTP. It must not know what a role allows in another service.

mod cors;
mod error;
mod extract;
mod keyring;
mod openapi;
mod routes;
mod server;
mod telemetry;
mod webhooks;
pub mod wire;

use std::{io, sync::Arc};

use countersign_host::{
    Caller, Kind, Role,
    config::{Config, DEFAULT_TENANT},
    link::Links,
};
use countersign_store::{Store, StoreError, gateway::TicketStore};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower_http::cors::CorsLayer;

use crate::{keyring::Keyring, routes::App, webhooks::Webhooks};

#[derive(Debug, thiserror::Error)]
pub enum GatewayError {
    #[error("{0}")]
    Config(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// A cheap handle on the gateway.
#[derive(Clone)]
pub struct Gateway {
    store: Store,
    links: Links,
    keyring: Arc<Keyring>,
    webhooks: Arc<Webhooks>,
    cors: Option<CorsLayer>,
    tls: Option<TlsAcceptor>,
}

impl Gateway {
    /// Checks the config's origins, keys and webhooks, and reads their secrets from their variables.
    pub async fn open(config: &Config, store: Store, links: Links) -> Result<Self, GatewayError> {
        let cors = cors::layer(&config.gateway.cors_origins).map_err(GatewayError::Config)?;
        let variable = |name: &str| std::env::var(name).ok();
        let configured = keyring::configured(&config.keys, variable);
        let keyring = Arc::new(Keyring::new(configured.map_err(GatewayError::Config)?, store.clone()));
        let webhooks = Arc::new(Webhooks::new(&config.webhooks, variable).map_err(GatewayError::Config)?);
        let tls = server::tls(&config.gateway).map_err(GatewayError::Config)?;
        Ok(Self { store, links, keyring, webhooks, cors, tls })
    }

    /// `https` or `http`.
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Where neither the config nor the store has a key, makes one for a human admin. Its token cannot be read again.
    pub async fn first_key(&self) -> Result<Option<String>, GatewayError> {
        if self.keyring.configured().next().is_some() {
            return Ok(None);
        }
        let admin = keyring::caller(DEFAULT_TENANT, "admin", Kind::Human, &[Role::Admin], &[]);
        let (key, token) = keyring::mint(admin, None);
        Ok(self.keyring.stored.add_first(&key).await?.then_some(token))
    }

    /// Makes a key, and gives its token.
    pub async fn create_key(&self, caller: Caller) -> Result<String, GatewayError> {
        keyring::check(&caller).map_err(GatewayError::Config)?;
        let (key, token) = keyring::mint(caller, None);
        self.keyring.stored.add(&key).await?;
        Ok(token)
    }

    /// Answers requests until `shutdown`, then ends streams and waits, and lets other requests finish.
    pub fn serve(
        &self,
        listener: TcpListener,
        shutdown: CancellationToken,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let Self { store, links, keyring, webhooks, cors, tls } = self.clone();
        let tickets = TicketStore::new(store.clone());
        let mut router = routes::router(App { store, links, keyring, webhooks, tickets, shutdown: shutdown.clone() });
        if let Some(cors) = cors {
            router = router.layer(cors);
        }
        server::serve(listener, tls, router, shutdown)
    }
}
