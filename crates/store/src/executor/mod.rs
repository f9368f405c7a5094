//! The executor's tables: shards, journal, runs, requests to people, inbox and clients' recent calls.

mod append;
mod feed;
mod journal;
mod leases;
mod lists;
mod memory;
mod rows;

use async_trait::async_trait;
use countersign_data::Timestamp;
pub use feed::{Feed, FeedRow};
pub use leases::{Claim, Holding, Leases};
pub use lists::{RequestFilter, RunFilter};
pub use memory::Memory;
pub use rows::*;

use crate::{Result, Store};

/// Runs belong to one of this many shards, for good.
pub const SHARDS: usize = 64;
/// A call that has been "judging" for longer than this was lost in a crash before it could leave.
const JUDGING_MS: i64 = 60_000;

/// All that running runs needs of a store. The simulator and flow tests put one in memory behind it.
#[async_trait]
pub trait Journal: Send + Sync {
    /// How to share the shards, where other executors may use the store too.
    fn shared(&self) -> Option<Leases> {
        None
    }

    /// The journal in the order of its commits, where the store keeps that.
    async fn feed(&self) -> Result<Option<Feed>> {
        Ok(None)
    }

    /// Takes every shard of a store that is not shared.
    async fn lease(&self, owner: &str) -> Result<Vec<Lease>>;

    /// Commits appends of different runs together. `repeat` says that an earlier try may have committed unheard.
    async fn append(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>>;

    /// The next few segments that end after `after_seq`, in order. None means that there are no more.
    async fn read(&self, run_id: &str, after_seq: i64, most: i64) -> Result<Vec<StoredSegment>>;

    async fn run(&self, run_id: &str) -> Result<Option<RunRow>>;

    /// The input digest and the run of an earlier start with this key.
    async fn started(&self, key: &str) -> Result<Option<(String, String)>>;

    /// The next few runs of `shards` that are to wake by `until`, as `(wake_at, id)` after `after`.
    async fn due(&self, shards: ShardSet, until: Timestamp, after: &(i64, String)) -> Result<Vec<(i64, String)>>;

    /// The next few runs, of any tenant, whose ids lie between these two. Oldest first.
    async fn oldest(&self, after_id: &str, before_id: &str) -> Result<Vec<RunRow>>;

    /// Puts a command in a run's inbox, unless its id is there already.
    async fn post(&self, message: &Message, shard: usize, now: Timestamp) -> Result<()>;

    /// A run's unanswered commands, oldest first.
    async fn messages(&self, run_id: &str) -> Result<Vec<Message>>;

    /// The runs of `shards` that have unanswered commands.
    async fn mailed(&self, shards: ShardSet) -> Result<Vec<String>>;

    async fn reply(&self, message_id: &str) -> Result<Option<Vec<u8>>>;

    /// Notes that `call` is being judged, and returns the calls of the client's other runs since `since`.
    ///
    /// Of two calls that are judged at once, on any replicas, the second sees the first.
    async fn client_history(&self, call: &ClientCall, since: Timestamp) -> Result<Vec<ClientCall>>;

    /// Deletes replies posted before `replies`, and clients' calls made before `calls`.
    async fn sweep(&self, replies: Timestamp, calls: Timestamp) -> Result<()>;

    /// Newest first.
    async fn list_runs(&self, filter: &RunFilter<'_>, most: i64) -> Result<Vec<RunRow>>;

    /// Those of the oldest run first.
    async fn list_requests(&self, filter: &RequestFilter<'_>, most: i64) -> Result<Vec<RequestRow>>;
}

/// The executor's tables in SQL.
#[derive(Clone)]
pub struct Runs {
    store: Store,
}

impl Runs {
    pub fn new(store: Store) -> Self {
        Self { store }
    }
}
