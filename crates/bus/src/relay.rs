//! Keeps the connection to NATS, sends what this process has to say in batches, and passes on the hints of others.

use std::{
    collections::{BTreeMap, HashSet},
    mem::take,
    sync::Arc,
    time::Duration,
};

use async_nats::Client;
use countersign_data::json;
use countersign_host::config::BusConfig;
use futures::StreamExt;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    connect::{BusError, Connection, connect},
    messages::{ROOT, pack, subject},
    topics::Topics,
};

/// The most hints, announcements, and records of one kind that wait to be sent.
const MOST_WAITING: usize = 1 << 16;
/// The first hint leaves at once. Those that follow within this time share a message.
const GATHER: Duration = Duration::from_millis(2);
const REPORT_EVERY: Duration = Duration::from_millis(500);
const RECONNECT: Duration = Duration::from_millis(500);
const CLOSE_WITHIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Relay {
    /// `None` while NATS is away.
    outbox: Mutex<Option<Outbox>>,
    bell: Notify,
    pub connection: Mutex<Option<Connection>>,
    closing: CancellationToken,
    task: TaskTracker,
}

#[derive(Default)]
struct Outbox {
    hints: HashSet<String>,
    announcements: Vec<(String, Vec<u8>)>,
    reports: BTreeMap<&'static str, Vec<Vec<u8>>>,
}

impl Relay {
    pub async fn start(config: BusConfig, topics: Topics) -> Result<Arc<Self>, BusError> {
        let first = match connect(&config).await {
            Err(error @ BusError::Settings(_)) => return Err(error),
            other => other,
        };
        let (outbox, connection) = (first.is_ok().then(Outbox::default).into(), first.as_ref().ok().cloned().into());
        let relay = Arc::new(Self { outbox, connection, ..Self::default() });
        relay.task.spawn(relay.clone().keep(config, topics, first));
        Ok(relay)
    }

    pub fn hint(&self, topic: &str) {
        if let Some(outbox) = self.outbox.lock().as_mut().filter(|outbox| outbox.hints.len() < MOST_WAITING) {
            outbox.hints.insert(topic.to_owned());
            self.bell.notify_one();
        }
    }

    pub fn announce(&self, subject: String, message: &impl Serialize) {
        if let Some(outbox) = self.outbox.lock().as_mut().filter(|outbox| outbox.announcements.len() < MOST_WAITING) {
            outbox.announcements.push((subject, json::to_vec(message)));
            self.bell.notify_one();
        }
    }

    pub fn report(&self, kind: &'static str, record: &impl Serialize) {
        let (record, mut outbox) = (json::to_vec(record), self.outbox.lock());
        let records = outbox.as_mut().map(|outbox| outbox.reports.entry(kind).or_default());
        if let Some(records) = records.filter(|records| records.len() < MOST_WAITING) {
            records.push(record);
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.task.close();
        let _ = timeout(CLOSE_WITHIN, self.task.wait()).await;
    }

    async fn keep(self: Arc<Self>, config: BusConfig, topics: Topics, mut attempt: Result<Connection, BusError>) {
        // What the log last said of this outage. Only a change from "away" to "refused", or back, is news.
        let mut told = None;
        loop {
            let trouble = match attempt {
                Ok(connection) => {
                    tracing::info!(url = config.url, "connected to NATS");
                    told = None;
                    self.outbox.lock().get_or_insert_default();
                    *self.connection.lock() = Some(connection.clone());
                    connection.lost.run_until_cancelled(self.serve(&connection.client, &topics)).await;
                    connection.lost.cancel();
                    *self.connection.lock() = None;
                    *self.outbox.lock() = None;
                    BusError::Away("the connection has broken".to_owned())
                }
                Err(error) => error,
            };
            let kind = std::mem::discriminant(&trouble);
            if told.replace(kind) != Some(kind) && !self.closing.is_cancelled() {
                tracing::warn!(error = %trouble, "NATS is away; runs go on, and their events follow when it is back");
            }
            let again = self.closing.run_until_cancelled(async {
                sleep(RECONNECT).await;
                connect(&config).await
            });
            let Some(next) = again.await else { return };
            attempt = next;
        }
    }

    /// Returns when the bus closes or the connection fails.
    async fn serve(&self, client: &Client, topics: &Topics) {
        let Ok(mut wakes) = client.subscribe(format!("{ROOT}.wake.*")).await else { return };
        // Whatever was said while we were away is lost, so everyone looks once.
        let _ = client.flush().await;
        topics.hint_all();
        let hear = async {
            while let Some(message) = wakes.next().await {
                let hinted: Vec<String> = serde_json::from_slice(&message.payload).unwrap_or_default();
                hinted.iter().for_each(|topic| topics.hint(topic));
            }
        };
        let speak = async {
            let mut reports = tokio::time::interval(REPORT_EVERY);
            loop {
                tokio::select! {
                    () = self.bell.notified() => self.send(client, false).await,
                    _ = reports.tick() => self.send(client, true).await,
                    () = self.closing.cancelled() => break,
                }
                sleep(GATHER).await;
            }
            self.send(client, true).await;
            let _ = client.flush().await;
        };
        tokio::select! { () = hear => {}, () = speak => {} }
    }

    async fn send(&self, client: &Client, with_reports: bool) {
        let waiting = self.outbox.lock().as_mut().map(|outbox| Outbox {
            hints: take(&mut outbox.hints),
            announcements: take(&mut outbox.announcements),
            reports: if with_reports { take(&mut outbox.reports) } else { BTreeMap::new() },
        });
        let Outbox { hints, announcements: mut messages, reports } = waiting.unwrap_or_default();
        let mut wakes: BTreeMap<&str, Vec<Vec<u8>>> = BTreeMap::new();
        for topic in &hints {
            wakes.entry(topic.split_once('.').map_or(topic, |(kind, _)| kind)).or_default().push(json::to_vec(topic));
        }
        for (family, batches) in [("wake", wakes), ("telemetry", reports)] {
            for (kind, values) in batches {
                let arrays = pack(values, client.max_payload()).into_iter();
                messages.extend(arrays.map(|(array, _)| (subject(&[family, kind]), array)));
            }
        }
        for (subject, body) in messages {
            let _ = client.publish(subject, body.into()).await;
        }
    }
}
