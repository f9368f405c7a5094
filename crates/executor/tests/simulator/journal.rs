//! A process's handle on the store. It is slow, fails, and on request lies.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use countersign_data::{Span, Timestamp};
use countersign_store::{Result, StoreError, executor::*};
use tokio::time::sleep;

use crate::{
    faults::{Fault, Point},
    process::Process,
    seen::Rows,
    sim::{Sim, TENANT},
};

/// Longer than a verdict is good for.
const STALL: Span = Span::seconds(6);

/// A fault that no executor could survive, to show that the checkers notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lie {
    AcknowledgesBeforeWriting,
    IgnoresFencing,
}

/// Changes a stored segment.
pub type Damage = fn(&mut StoredSegment);

#[derive(Default)]
pub struct Database {
    pub lie: Option<Lie>,
    /// By run.
    pub damage: BTreeMap<String, Damage>,
    pub failed_operations: usize,
    back_at: Timestamp,
    stalled_until: Timestamp,
    /// The latest of each shard.
    leases: BTreeMap<usize, Lease>,
}

impl Database {
    pub fn is_troubled(&self, now: Timestamp) -> bool {
        now <= self.back_at.max(self.stalled_until)
    }
}

impl Sim {
    /// A run's open approvals and incidents, straight from the store.
    pub async fn requests(&self, run_id: &str) -> Vec<(RequestKind, i64)> {
        let mut open = Vec::new();
        for kind in [RequestKind::Approval, RequestKind::Incident] {
            let filter = RequestFilter { tenant: TENANT, kind, run_id, after: ("", 0) };
            open.extend(
                self.store.list_requests(&filter, i64::MAX).await.unwrap().iter().map(|row| (kind, row.number)),
            );
        }
        open
    }

    /// Appends, and notes the rows that each run is left with.
    async fn append(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>> {
        let results = self.store.append(batch, repeat).await?;
        for (Append { run_id, segment, .. }, _) in batch.iter().zip(&results).filter(|it| *it.1 == Appended::Done) {
            let state = self.store.run(run_id).await?.map(|row| row.state).unwrap_or_default();
            let requests = self.requests(run_id).await;
            let mut seen = self.seen.lock();
            let durable = seen.durable(run_id).max(segment.as_ref().map_or(0, |segment| segment.last_seq as usize));
            seen.runs.entry(run_id.clone()).or_default().rows.push(Rows { durable, state, requests });
        }
        Ok(results)
    }
}

pub struct Handle(pub Arc<Process>);

impl Handle {
    /// The store, if the process can reach it.
    async fn store(&self) -> Result<&Memory> {
        self.0.awake().await;
        let mut database = self.0.sim.database.lock();
        if self.0.sim.now() < database.back_at {
            database.failed_operations += 1;
            return Err(StoreError::Folder("simulated".to_owned(), io::Error::other("the database is away")));
        }
        Ok(&self.0.sim.store)
    }

    /// For half of the seeds a query takes time, so that commits can fall between two of them.
    async fn query(&self) -> Result<&Memory> {
        if self.0.sim.scenario.seed % 2 == 1 {
            sleep(Duration::from_millis(1)).await;
        }
        self.store().await
    }

    async fn suffer(&self, fault: Fault, outage: Duration) {
        let (sim, now) = (&self.0.sim, self.0.sim.now());
        match fault {
            Fault::Outage | Fault::OutageUnheard => sim.database.lock().back_at = now + outage.into(),
            Fault::Delay => {
                sim.database.lock().stalled_until = now + STALL;
                sleep(STALL.duration()).await;
            }
            other => self.0.suffer(other),
        }
    }

    /// Does `operation`, with the fault that is planned for before or after it.
    async fn at<T>(&self, point: Point, operation: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.awake().await;
        let (fault, mut dice) = self.0.sim.pass(point);
        let unheard =
            matches!(fault, Some(Fault::CrashUnheard | Fault::FreezeUnheard | Fault::OutageUnheard | Fault::Delay));
        let outage = dice.millis(&[1, 300, 2000, STALL.0]);
        if point == Point::Write {
            sleep(dice.millis(&[1, 2, 5])).await;
        }
        if let Some(fault) = fault.filter(|_| !unheard) {
            self.suffer(fault, outage).await;
        }
        self.store().await?;
        let result = operation.await;
        if let Some(fault) = fault.filter(|_| unheard) {
            self.suffer(fault, outage).await;
            self.store().await?;
        }
        result
    }

    async fn write(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>> {
        let (process, sim) = (self.0.clone(), &self.0.sim);
        let lie = sim.database.lock().lie;
        match lie {
            None => sim.append(batch, repeat).await,
            Some(Lie::AcknowledgesBeforeWriting) => {
                let (batch, done) = (batch.to_vec(), vec![Appended::Done; batch.len()]);
                tokio::spawn(async move {
                    sleep(Duration::from_millis(1)).await;
                    process.awake().await;
                    process.sim.append(&batch, repeat).await
                });
                Ok(done)
            }
            Some(Lie::IgnoresFencing) => {
                let renew = |it: &Append| Append { lease: sim.database.lock().leases[&it.lease.shard], ..it.clone() };
                sim.append(&batch.iter().map(renew).collect::<Vec<_>>(), repeat).await
            }
        }
    }
}

#[async_trait]
impl Journal for Handle {
    async fn lease(&self, owner: &str) -> Result<Vec<Lease>> {
        let leases = self.store().await?.lease(owner).await?;
        self.0.sim.database.lock().leases.extend(leases.iter().map(|lease| (lease.shard, *lease)));
        Ok(leases)
    }

    async fn append(&self, batch: &[Append], repeat: bool) -> Result<Vec<Appended>> {
        self.at(Point::Write, self.write(batch, repeat)).await
    }

    async fn post(&self, message: &Message, shard: usize, now: Timestamp) -> Result<()> {
        self.at(Point::Write, self.0.sim.store.post(message, shard, now)).await
    }

    async fn read(&self, run_id: &str, after_seq: i64, most: i64) -> Result<Vec<StoredSegment>> {
        let mut segments = self.at(Point::Read, self.query().await?.read(run_id, after_seq, most)).await?;
        if let Some(damage) = self.0.sim.database.lock().damage.get(run_id) {
            segments.iter_mut().for_each(damage);
        }
        Ok(segments)
    }

    async fn run(&self, run_id: &str) -> Result<Option<RunRow>> {
        self.query().await?.run(run_id).await
    }

    async fn started(&self, key: &str) -> Result<Option<(String, String)>> {
        self.query().await?.started(key).await
    }

    async fn due(&self, shards: ShardSet, until: Timestamp, after: &(i64, String)) -> Result<Vec<(i64, String)>> {
        self.store().await?.due(shards, until, after).await
    }

    async fn oldest(&self, after_id: &str, before_id: &str) -> Result<Vec<RunRow>> {
        self.store().await?.oldest(after_id, before_id).await
    }

    async fn messages(&self, run_id: &str) -> Result<Vec<Message>> {
        self.query().await?.messages(run_id).await
    }

    async fn mailed(&self, shards: ShardSet) -> Result<Vec<String>> {
        self.store().await?.mailed(shards).await
    }

    async fn reply(&self, message_id: &str) -> Result<Option<Vec<u8>>> {
        self.store().await?.reply(message_id).await
    }

    async fn client_history(&self, call: &ClientCall, since: Timestamp) -> Result<Vec<ClientCall>> {
        self.query().await?.client_history(call, since).await
    }

    async fn sweep(&self, replies: Timestamp, calls: Timestamp) -> Result<()> {
        self.store().await?.sweep(replies, calls).await
    }

    async fn list_runs(&self, filter: &RunFilter<'_>, most: i64) -> Result<Vec<RunRow>> {
        self.query().await?.list_runs(filter, most).await
    }

    async fn list_requests(&self, filter: &RequestFilter<'_>, most: i64) -> Result<Vec<RequestRow>> {
        self.query().await?.list_requests(filter, most).await
    }
}
