//! Copies the headers of committed events to the bus's stream, so that subscribers get each run's events in order.
//!
//! A run's next message leaves only once the stream holds the one before, and a cursor passes only what the stream
//! holds. So any executor may go on from any cursor at any time, even beside another: the worst outcome is a repeat.

use std::{
    collections::{BTreeMap, HashSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use countersign_bus::{Stream, StreamError, pack, subject};
use countersign_data::json;
use countersign_store::{
    StoreError,
    executor::{Feed, FeedRow},
};
use futures::{StreamExt, future::join_all};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{runtime::Runtime, scheduler::DUE};

const FAMILY: &str = "runs";
/// Commits that come within this time of a round share the next one.
const GATHER: Duration = Duration::from_millis(20);
/// Saving the cursors is a commit, so not every round does it.
const SAVE_EVERY: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
const MAX_RETRY: Duration = Duration::from_secs(30);
const COMPLAIN_EVERY: Duration = Duration::from_secs(60);
const FLUSH_WITHIN: Duration = Duration::from_secs(2);
/// Fewer than the store has connections for reading.
const SHARDS_AT_ONCE: usize = 3;

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Stream(#[from] StreamError),
    #[error("NATS did not store the events of run {0}, and the rest of its shard waits for them: {1}")]
    Run(String, StreamError),
}

struct Feeder {
    runtime: Arc<Runtime>,
    feed: Feed,
    stream: Option<Stream>,
    /// Cursors that are ahead of the table's.
    unsaved: BTreeMap<usize, i64>,
    saved_at: Instant,
    stalls: BTreeMap<usize, Stall>,
    complained_at: Option<Instant>,
}

/// A shard with a row that the stream did not take.
struct Stall {
    /// Rows past the cursor that it did take, and that are not sent again.
    stored: HashSet<i64>,
    pause: Duration,
    since: Instant,
}

/// Runs until the runtime halts, and then a little longer for the last commits.
pub(crate) async fn run(runtime: Arc<Runtime>, feed: Feed) {
    let (halted, (stream, unsaved, stalls, complained_at)) = (runtime.halted.clone(), Default::default());
    let mut feeder = Feeder { runtime, feed, stream, unsaved, saved_at: Instant::now(), stalls, complained_at };
    let deadline = async {
        halted.cancelled().await;
        sleep(FLUSH_WITHIN).await;
    };
    tokio::select! { () = feeder.follow() => {}, () = deadline => {} }
    let _ = timeout(RETRY, feeder.save()).await;
}

impl Feeder {
    async fn follow(&mut self) {
        let runtime = self.runtime.clone();
        let mut gained = runtime.bus.listen(DUE);
        loop {
            let last = runtime.halted.is_cancelled();
            let more = self.round().await.unwrap_or_else(|trouble| {
                self.complain(&trouble);
                None
            });
            match more {
                Some(true) => continue,
                _ if last => return,
                Some(false) => sleep(GATHER).await,
                None => _ = timeout(RETRY, runtime.halted.cancelled()).await,
            }
            let idle = more.is_some() && self.unsaved.is_empty() && self.stalls.is_empty();
            tokio::select! {
                () = runtime.writer.committed() => {}
                () = gained.hinted() => {}
                () = runtime.halted.cancelled() => {}
                () = sleep(if idle { POLL } else { SAVE_EVERY }) => {}
            }
        }
    }

    /// Feeds a batch of each shard that is behind. Says whether more is ready, or `None` if NATS is away.
    async fn round(&mut self) -> Result<Option<bool>, Trouble> {
        let leaving = self.runtime.stopping.is_cancelled();
        if leaving || self.saved_at.elapsed() >= SAVE_EVERY {
            self.save().await?;
        }
        let stream = match self.stream.take() {
            Some(stream) if !stream.is_lost() => Some(stream),
            _ => self.runtime.bus.stream(FAMILY).await?,
        };
        let Some(stream) = stream else { return Ok(None) };
        let mut work = Vec::new();
        for (shard, behind) in self.feed.behind(&self.runtime.id, leaving).await? {
            let from = behind.start.max(self.unsaved.get(&shard).copied().unwrap_or_default());
            work.extend((from < behind.end).then_some((shard, from..behind.end)));
        }
        self.stalls.retain(|stalled, _| work.iter().any(|(shard, _)| shard == stalled));
        work.retain(|(shard, _)| self.stalls.get(shard).is_none_or(|stall| stall.since.elapsed() >= stall.pause));
        let mut batches = Vec::new();
        for (shard, positions) in work {
            let stall = self.stalls.remove(&shard);
            let (mut stored, pause) = stall.map_or_else(Default::default, |it| (it.stored, it.pause));
            let (feed, stream) = (&self.feed, &stream);
            batches.push(async move {
                let next = send_batch(feed, stream, shard, positions.clone(), &mut stored).await;
                (shard, positions.end, next, Stall { stored, pause, since: Instant::now() })
            });
        }
        let results: Vec<_> = futures::stream::iter(batches).buffer_unordered(SHARDS_AT_ONCE).collect().await;
        let (mut more, mut sound) = (false, true);
        for (shard, end, next, stall) in results {
            match next {
                Ok(next) => {
                    self.unsaved.insert(shard, next);
                    more |= next < end;
                }
                Err(_) if stream.is_lost() => _ = self.stalls.insert(shard, Stall { pause: Duration::ZERO, ..stall }),
                Err(trouble) => {
                    self.complain(&trouble);
                    self.stalls.insert(shard, Stall { pause: (stall.pause * 2).clamp(RETRY, MAX_RETRY), ..stall });
                    sound = false;
                }
            }
        }
        // The stream may have been deleted, or its limits changed, so after a refusal it is looked up again.
        self.stream = sound.then_some(stream);
        Ok(Some(more))
    }

    async fn save(&mut self) -> Result<(), StoreError> {
        if !self.unsaved.is_empty() {
            self.feed.advance(&self.unsaved).await?;
            self.unsaved.clear();
        }
        self.saved_at = Instant::now();
        Ok(())
    }

    fn complain(&mut self, error: &Trouble) {
        if self.complained_at.is_none_or(|time| time.elapsed() >= COMPLAIN_EVERY) {
            tracing::error!(%error, "run events are held up on their way to NATS, and will be tried again");
            self.complained_at = Some(Instant::now());
        }
    }
}

/// Sends the first few rows at `positions`, the runs side by side, and returns the position to go on from.
async fn send_batch(
    feed: &Feed,
    stream: &Stream,
    shard: usize,
    positions: Range<i64>,
    stored: &mut HashSet<i64>,
) -> Result<i64, Trouble> {
    let (rows, next) = feed.read(shard, positions).await?;
    let mut runs: BTreeMap<&str, Vec<&FeedRow>> = BTreeMap::new();
    let unsent = rows.iter().filter(|row| !stored.contains(&row.position));
    unsent.for_each(|row| runs.entry(&row.run_id).or_default().push(row));
    let stored = &parking_lot::Mutex::new(stored);
    let sent = join_all(runs.into_values().map(|rows| async move {
        for row in rows {
            for (last_seq, body) in messages(row, stream.room()) {
                let subject = subject(&[FAMILY, &row.tenant, &row.flow_id, &row.run_id]);
                let sent = stream.append(subject, &format!("{}:{last_seq}", row.run_id), body).await;
                sent.map_err(|error| Trouble::Run(row.run_id.clone(), error))?;
            }
            stored.lock().insert(row.position);
        }
        Ok(())
    }));
    sent.await.into_iter().collect::<Result<(), _>>().map(|()| next)
}

/// A row as bodies of at most `room` bytes, each with the number of its last event.
fn messages(row: &FeedRow, room: usize) -> Vec<(i64, Vec<u8>)> {
    let [run_id, tenant, flow_id] = [&row.run_id, &row.tenant, &row.flow_id].map(json::to_vec);
    let opening =
        [&b"{\"run_id\":"[..], &run_id, b",\"tenant\":", &tenant, b",\"flow_id\":", &flow_id, b",\"events\":"].concat();
    let room = room.saturating_sub(opening.len() + "}".len());
    let headers: Vec<_> = row.headers.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).collect();
    let mut seq = row.last_seq - headers.len() as i64;
    let events = (seq + 1..).zip(headers).map(|(seq, header)| {
        if header.len() + "[]".len() <= room && serde_json::from_slice::<IgnoredAny>(header).is_ok() {
            return std::borrow::Cow::Borrowed(header);
        }
        // Waiting would not mend it, and would hold up the whole shard.
        tracing::warn!(run = row.run_id, seq, "an event's header is too large for NATS or damaged, and is cut short");
        let header: Value = serde_json::from_slice(header).unwrap_or_default();
        json::to_vec(&json!({"seq": seq, "time": header.get("time"), "type": header.get("type"), "cut": true})).into()
    });
    let bodies = pack(events, room).into_iter().map(|(events, count)| {
        seq += count as i64;
        (seq, [&opening, &events, &b"}"[..]].concat())
    });
    bodies.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_split_to_fit_and_a_header_that_cannot_go_keeps_its_place() {
        let header = |seq: i64, node: &str| json!({"seq": seq, "time": "t", "type": "step_started", "node": node});
        let mut lines: Vec<_> = (11..=30).map(|seq| header(seq, "pay").to_string()).collect();
        (lines[4], lines[9]) = (header(15, &"n".repeat(300)).to_string(), "{\"seq\":2".to_owned());
        let (run_id, tenant, flow_id, headers) = ("r".into(), "t".into(), "f".into(), (lines.join("\n") + "\n").into());
        let row = FeedRow { position: 0, run_id, tenant, flow_id, last_seq: 30, headers };
        assert_eq!(messages(&row, 1 << 20).len(), 1);
        let mut events = Vec::new();
        for (last_seq, body) in messages(&row, 256) {
            assert!(body.len() <= 256);
            let body: Value = serde_json::from_slice(&body).unwrap();
            events.extend(body["events"].as_array().unwrap().clone());
            assert_eq!((&body["run_id"], &events.last().unwrap()["seq"]), (&json!("r"), &json!(last_seq)));
        }
        let mut expected: Vec<_> = (11..=30).map(|seq| header(seq, "pay")).collect();
        expected[4] = json!({"seq": 15, "time": "t", "type": "step_started", "cut": true});
        expected[9] = json!({"seq": 20, "time": null, "type": null, "cut": true});
        assert_eq!(events, expected);
    }
}
