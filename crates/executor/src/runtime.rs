//! What the drivers of one executor share, and the rule that a run has at most one driver.

use std::{collections::HashMap, sync::Arc};

use countersign_bus::Bus;
use countersign_connectors::Toolbox;
use countersign_data::Span;
use countersign_engine::{Data, Pin, Principal, Program};
use countersign_host::{Problem, config::Config, link::Links};
use countersign_store::{
    StoreError,
    executor::{Holding, Journal, Lease, RunRow, SHARDS, ShardSet, StartKey},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::Code;

use crate::{
    capacity::{Capacity, Room},
    driver,
    gates::Gates,
    ids::RunId,
    judge::Judge,
    leasing,
    programs::Programs,
    scheduler,
    shards::Shards,
    world::World,
    writer::Writer,
};

pub(crate) struct Runtime {
    /// Names this process as the owner of shards.
    pub id: String,
    pub journal: Arc<dyn Journal>,
    pub writer: Writer,
    pub shards: Shards,
    pub programs: Programs,
    pub judge: Judge,
    pub tools: Toolbox,
    pub gates: Gates,
    pub links: Links,
    pub bus: Bus,
    pub world: Arc<dyn World>,
    pub config: Config,
    pub stopping: CancellationToken,
    pub capacity: Arc<Capacity>,
    active: Mutex<HashMap<Arc<str>, Arc<Seat>>>,
    drivers: TaskTracker,
    /// Ends the writer and whatever is still running when the grace is over.
    pub halted: CancellationToken,
    /// What a shutdown waits for once it has halted.
    pub last: TaskTracker,
}

/// A driver's place among the active runs.
pub(crate) struct Seat {
    /// Set when the inbox may hold something that the driver has not seen.
    pub mail: std::sync::atomic::AtomicBool,
    pub bell: Notify,
    lease: Lease,
    _room: Room,
}

impl Seat {
    fn new(lease: Lease, room: Room) -> Arc<Self> {
        Arc::new(Self { mail: false.into(), bell: Notify::new(), lease, _room: room })
    }
}

/// A run to begin.
pub(crate) struct Start {
    pub flows: Vec<Pin>,
    pub program: Program,
    pub principal: Principal,
    pub input: Data,
    pub key: Option<StartKey>,
    /// How long the starter would wait for the run to settle.
    pub wait: Span,
}

/// A run as of one commit.
#[derive(Debug, Clone)]
pub(crate) struct Summary {
    pub row: RunRow,
    pub result: Option<Result<Data, countersign_engine::Failure>>,
}

/// What a starter hears, always after a commit: the run, or `None` if another run has its key.
pub(crate) type Started = Option<Summary>;

impl Runtime {
    pub async fn start(
        config: &Config,
        journal: Arc<dyn Journal>,
        bus: Bus,
        links: Links,
        tools: Toolbox,
        world: Arc<dyn World>,
    ) -> Result<Arc<Self>, StoreError> {
        let shards = Shards::default();
        let (owner, shared) = (format!("{:032x}", world.random()), journal.shared());
        if shared.is_none() {
            shards.replace(Holding { leases: journal.lease(&owner).await?, share: SHARDS }, ShardSet::default(), None);
        }
        let feed = if bus.is_local() { None } else { journal.feed().await? };
        let (writer, writing) = Writer::new(journal.clone());
        let runtime = Arc::new(Self {
            id: owner.clone(),
            journal,
            writer,
            shards,
            programs: Programs::new(links.clone()),
            judge: Judge::default(),
            gates: Gates::new(config, &tools),
            tools,
            links,
            bus,
            world,
            config: config.clone(),
            stopping: CancellationToken::new(),
            capacity: Capacity::new(config.executor.max_active_runs),
            active: Mutex::default(),
            drivers: TaskTracker::new(),
            halted: CancellationToken::new(),
            last: TaskTracker::new(),
        });
        tokio::spawn(runtime.halted.clone().run_until_cancelled_owned(writing));
        runtime.last.spawn(runtime.stopping.clone().run_until_cancelled_owned(scheduler::run(runtime.clone())));
        if let Some(feed) = feed {
            runtime.last.spawn(crate::feed::run(runtime.clone(), feed));
        }
        if let Some(leases) = shared {
            runtime.last.spawn(leasing::keep(runtime.clone(), leases, owner));
        }
        crate::telemetry::show(&runtime);
        Ok(runtime)
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.active.lock().values().for_each(|seat| seat.bell.notify_one());
        self.drivers.close();
        if tokio::time::timeout(self.config.executor.shutdown_grace.duration(), self.drivers.wait()).await.is_err() {
            tracing::warn!(runs = self.drivers.len(), "calls were still in flight at the end of the shutdown grace");
        }
        self.halted.cancel();
        self.last.close();
        futures::join!(self.last.wait(), self.tools.close());
    }

    /// Takes note of what we hold, and returns those of the `surplus` shards that have no driver and can be given up.
    pub fn hold(&self, holding: Holding, surplus: ShardSet, drain: bool, until: Option<Instant>) -> ShardSet {
        // Under this lock no driver begins, so a shard that is idle now stays so.
        let active = self.active.lock();
        let busy: ShardSet = active.values().map(|seat| seat.lease.shard).collect();
        let idle = ShardSet(surplus.0 & !busy.0);
        let before = self.shards.set();
        self.shards.replace(holding, if drain { surplus } else { idle }, until);
        // Drivers look again where work must stop, or may go on.
        let steady = ShardSet(before.0 & self.shards.set().0);
        active.values().filter(|seat| !steady.holds(seat.lease.shard)).for_each(|seat| seat.bell.notify_one());
        idle
    }

    pub fn lease_for_new_run(&self) -> Option<Lease> {
        self.shards.for_new_run(self.world.now()).filter(|_| !self.stopping.is_cancelled())
    }

    pub fn active_runs(&self) -> usize {
        self.active.lock().len()
    }

    /// Begins a run in a shard of our own.
    pub fn begin(self: &Arc<Self>, start: Start, room: Room) -> Result<oneshot::Receiver<Started>, Problem> {
        let mut active = self.active.lock();
        let none =
            || Problem::new(Code::Unavailable, "not_ready", "the executor is stopping, or holds no shard; try again");
        let lease = self.lease_for_new_run().ok_or_else(none)?;
        let id = RunId::new(self.world.now(), self.world.random(), lease.shard);
        let seat = Seat::new(lease, room);
        active.insert(id.text.clone(), seat.clone());
        drop(active);
        let (starter, started) = oneshot::channel();
        self.drivers.spawn(driver::drive(self.clone(), id, lease, seat, Some((start, starter))));
        Ok(started)
    }

    /// Gives a run of ours a driver unless it has one. `mail` tells the driver to read the inbox.
    pub fn wake(self: &Arc<Self>, id: RunId, mail: bool) {
        let mut active = self.active.lock();
        let Some(lease) = self.shards.lease(id.shard).filter(|_| !self.stopping.is_cancelled()) else { return };
        match active.get(&id.text) {
            Some(seat) if mail => {
                seat.mail.store(true, std::sync::atomic::Ordering::SeqCst);
                seat.bell.notify_one();
            }
            Some(_) => {}
            None => {
                let seat = Seat::new(lease, self.capacity.resume());
                active.insert(id.text.clone(), seat.clone());
                drop(active);
                self.drivers.spawn(driver::drive(self.clone(), id, lease, seat, None));
            }
        }
    }

    /// Gives up a run's seat. Mail that came since the driver last looked gets a new driver, if `hand_on`.
    pub fn leave(self: &Arc<Self>, id: RunId, seat: &Seat, hand_on: bool) {
        self.active.lock().remove(&id.text);
        if hand_on && seat.mail.load(std::sync::atomic::Ordering::SeqCst) {
            self.wake(id, true);
        }
    }
}

/// The bus topic on which a run's commits are hinted.
pub(crate) fn topic(run_id: &str) -> String {
    ["run.", run_id].concat()
}
