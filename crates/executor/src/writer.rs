//! The one writer: commits whatever has queued up while the last commit was on its way to disk.

use std::{sync::Arc, time::Duration};

use countersign_store::executor::{Append, Appended, Journal};
use tokio::sync::{Notify, mpsc, oneshot};

const MOST_AT_ONCE: usize = 1024;
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A connection to a server that has gone can stay silent for ever.
const PATIENCE: Duration = Duration::from_secs(60);

type Entry = (Append, oneshot::Sender<Appended>);

/// The queue holds at most one entry for each active run, which bounds it.
pub(crate) struct Writer {
    queue: mpsc::UnboundedSender<Entry>,
    bell: Arc<Notify>,
}

impl Writer {
    /// The handle, and the loop to run behind it.
    pub fn new(journal: Arc<dyn Journal>) -> (Self, impl Future<Output = ()>) {
        let (queue, mut entries) = mpsc::unbounded_channel::<Entry>();
        let bell = Arc::new(Notify::new());
        let writer = Self { queue, bell: bell.clone() };
        let work = async move {
            let mut group = Vec::new();
            while entries.recv_many(&mut group, MOST_AT_ONCE).await > 0 {
                let (batch, waiting): (Vec<_>, Vec<_>) = group.drain(..).unzip();
                let mut results = commit(&*journal, &batch).await;
                if results.is_none() {
                    // The database refuses something in the group. One run's fault must not stop the others.
                    let mut singly = Vec::new();
                    for append in batch.chunks(1) {
                        singly.push(commit(&*journal, append).await.map_or(Appended::Fenced, |result| result[0]));
                    }
                    results = Some(singly);
                }
                bell.notify_one();
                waiting
                    .into_iter()
                    .zip(results.into_iter().flatten())
                    .for_each(|(driver, result)| _ = driver.send(result));
            }
        };
        (writer, work)
    }

    /// Resolves once there has been a commit since it last did. It serves one listener.
    pub async fn committed(&self) {
        self.bell.notified().await;
    }

    /// Resolves once the append is durable, or is known never to be.
    pub fn append(&self, append: Append) -> impl Future<Output = Appended> + use<> {
        let (done, result) = oneshot::channel();
        let _ = self.queue.send((append, done));
        async { result.await.unwrap_or(Appended::Fenced) }
    }
}

/// Tries for as long as the database is away: the batch may hold results that can never be had again.
async fn commit(journal: &dyn Journal, batch: &[Append]) -> Option<Vec<Appended>> {
    let (mut pause, mut repeat, began) = (Duration::from_millis(20), false, std::time::Instant::now());
    loop {
        match tokio::time::timeout(PATIENCE, journal.append(batch, repeat)).await {
            Ok(Ok(results)) => {
                crate::telemetry::committed(batch.len(), began.elapsed());
                return Some(results);
            }
            Ok(Err(error)) if error.is_refusal() => {
                tracing::error!(%error, "the database refused a commit");
                return None;
            }
            Ok(Err(error)) => tracing::warn!(%error, "a commit failed and will be tried again"),
            Err(_) => tracing::warn!("a commit got no answer and will be tried again"),
        }
        tokio::time::sleep(pause).await;
        (pause, repeat) = (MAX_PAUSE.min(pause * 2), true);
    }
}
