//! Hints between services, and messages to subscribers. It must not know what either means.
//!
//! A hint only says "look again". It may be lost, so whoever listens also polls.

mod connect;
mod messages;
mod relay;
mod stream;
mod topics;

use std::sync::Arc;

pub use connect::BusError;
use countersign_host::config::BusConfig;
pub use messages::{pack, subject};
use relay::Relay;
use serde::Serialize;
pub use stream::{Stream, StreamError};
pub use topics::Listener;
use topics::Topics;

/// A cheap handle on the bus. Only a [`Stream`] waits for NATS: all else is dropped while NATS is away.
#[derive(Clone, Default)]
pub struct Bus {
    topics: Topics,
    relay: Option<Arc<Relay>>,
}

impl Bus {
    /// A bus within this process.
    pub fn local() -> Self {
        Self::default()
    }

    /// The bus that the settings name. It fails if they are wrong, but not if NATS is away.
    pub async fn open(config: &BusConfig) -> Result<Self, BusError> {
        let mut bus = Self::local();
        if config.url.is_some() {
            bus.relay = Some(Relay::start(config.clone(), bus.topics.clone()).await?);
        }
        Ok(bus)
    }

    /// Hints the topic's listeners in every process.
    pub fn hint(&self, topic: &str) {
        self.hint_here(topic);
        self.relay.iter().for_each(|relay| relay.hint(topic));
    }

    pub fn hint_here(&self, topic: &str) {
        self.topics.hint(topic);
    }

    /// Hears every hint given from now on. Listen first and then look, so that nothing falls between the two.
    pub fn listen(&self, topic: &str) -> Listener {
        self.topics.listen(topic)
    }

    /// Publishes one message at once, on the [`subject`] of these tokens.
    pub fn announce(&self, tokens: &[&str], message: &impl Serialize) {
        self.relay.iter().for_each(|relay| relay.announce(subject(tokens), message));
    }

    /// Publishes a record within a second, in an array with the others of its kind.
    pub fn report(&self, kind: &'static str, record: &impl Serialize) {
        self.relay.iter().for_each(|relay| relay.report(kind, record));
    }

    pub fn is_local(&self) -> bool {
        self.relay.is_none()
    }

    /// The stream that keeps the subjects under `family`, or `None` while NATS is away.
    pub async fn stream(&self, family: &str) -> Result<Option<Stream>, StreamError> {
        let Some(connection) = self.relay.as_ref().and_then(|relay| relay.connection.lock().clone()) else {
            return Ok(None);
        };
        connection.lost.clone().run_until_cancelled(Stream::open(connection, family)).await.transpose()
    }

    /// Sends what is waiting, if that can be done quickly, and leaves NATS.
    pub async fn close(&self) {
        if let Some(relay) = &self.relay {
            relay.close().await;
        }
    }
}
