//! The listeners of this process.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub(crate) struct Topics(Arc<Mutex<HashMap<Arc<str>, watch::Sender<()>>>>);

/// Hears one topic until it is dropped.
pub struct Listener {
    topics: Topics,
    topic: Arc<str>,
    hints: watch::Receiver<()>,
}

impl Topics {
    pub fn hint(&self, topic: &str) {
        if let Some(listeners) = self.0.lock().get(topic) {
            listeners.send_replace(());
        }
    }

    pub fn hint_all(&self) {
        self.0.lock().values().for_each(|listeners| listeners.send_replace(()));
    }

    pub fn listen(&self, topic: &str) -> Listener {
        let topic: Arc<str> = topic.into();
        let hints = self.0.lock().entry(topic.clone()).or_default().subscribe();
        Listener { topics: self.clone(), topic, hints }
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
        let mut topics = self.topics.0.lock();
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
        let topics = Topics::default();
        let (mut ours, mut other) = (topics.listen("a"), topics.listen("b"));
        topics.hint("a");
        assert!(tokio::time::timeout(Duration::from_secs(1), ours.hinted()).await.is_ok());
        assert!(tokio::time::timeout(Duration::from_secs(1), other.hinted()).await.is_err());
        drop((ours, other));
        assert!(topics.0.lock().is_empty());
    }
}
