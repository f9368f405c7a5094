//! Hints between services. It must not know what a hint means.
//!
//! A hint only says "look again". It may be lost, so whoever listens also polls.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

/// A cheap handle on the bus.
#[derive(Clone, Default)]
pub struct Bus {
    topics: Arc<Mutex<HashMap<Arc<str>, watch::Sender<()>>>>,
}

/// Hears one topic until it is dropped.
pub struct Listener {
    bus: Bus,
    topic: Arc<str>,
    hints: watch::Receiver<()>,
}

impl Bus {
    /// A bus within this process.
    pub fn local() -> Self {
        Self::default()
    }

    pub fn hint(&self, topic: &str) {
        if let Some(listeners) = self.topics.lock().get(topic) {
            listeners.send_replace(());
        }
    }

    /// Hears every hint given from now on. Listen first and then look, so that nothing falls between the two.
    pub fn listen(&self, topic: &str) -> Listener {
        let topic: Arc<str> = topic.into();
        let hints = self.topics.lock().entry(topic.clone()).or_default().subscribe();
        Listener { bus: self.clone(), topic, hints }
    }
}

impl Listener {
    /// Waits for a hint. Several that came since the last call count as one.
    pub async fn hinted(&mut self) {
        // The sender stays in the map for as long as a listener exists.
        let _ = self.hints.changed().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut topics = self.bus.topics.lock();
        // Leave under the lock, or two listeners that go together would each count the other.
        self.hints = watch::channel(()).1;
        if topics.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            topics.remove(&self.topic);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_listener_hears_its_own_topic_and_leaves_nothing_behind() {
        let bus = Bus::local();
        let (mut ours, mut other) = (bus.listen("a"), bus.listen("b"));
        bus.hint("a");
        assert!(tokio::time::timeout(Duration::from_secs(1), ours.hinted()).await.is_ok());
        assert!(tokio::time::timeout(Duration::from_secs(1), other.hinted()).await.is_err());
        drop((ours, other));
        assert!(bus.topics.lock().is_empty());
    }
}
