//! One trial: a store, a row of executor processes on it, and the faults that they meet.

use std::{sync::Arc, time::Duration};

use countersign_data::{Digest, Timestamp, json};
use countersign_executor::{Simulated, World};
use countersign_host::link::Links;
use countersign_store::executor::{Journal, Memory, StoredSegment};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::{
    checks::{self, Story, Violation},
    dice::Dice,
    faults::{Fault, Planned, Point},
    flows::Scenario,
    journal::Database,
    people::Person,
    process::{Process, supervise},
    seen::Seen,
};

pub const EPOCH: Timestamp = Timestamp(1_900_000_000_000);
pub const TENANT: &str = "default";
/// In simulated time. A run that has not ended by then hangs.
const PATIENCE: Duration = Duration::from_secs(3600);

pub struct Sim {
    pub scenario: Arc<Scenario>,
    /// Each flow's digest and text.
    pub documents: Vec<(Digest, bytes::Bytes)>,
    pub store: Memory,
    pub database: Mutex<Database>,
    pub guardian_back_at: Mutex<Timestamp>,
    pub seen: Mutex<Seen>,
    /// The process that takes requests, and the way to it.
    pub serving: Mutex<Option<(Arc<Process>, Links)>>,
    /// How many processes have lost their shards and are not gone yet.
    pub old_owners: Mutex<usize>,
    /// How many points of each kind have been passed.
    pub passed: Mutex<[usize; 4]>,
    faults: Vec<Planned>,
    clock: Simulated,
}

impl Sim {
    /// Runs `script` beside a supervised executor, on one thread whose clock jumps whenever all tasks wait.
    pub fn run<T>(scenario: &Arc<Scenario>, faults: &[Planned], script: impl AsyncFnOnce(&Arc<Self>) -> T) -> T {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let documents = scenario.flows.iter().map(|flow| (Digest::of_value(flow), json::to_vec(flow).into()));
            let sim = Arc::new(Self {
                scenario: scenario.clone(),
                documents: documents.collect(),
                store: Memory::default(),
                database: Mutex::default(),
                guardian_back_at: Mutex::default(),
                seen: Mutex::default(),
                serving: Mutex::default(),
                old_owners: Mutex::default(),
                passed: Mutex::default(),
                faults: faults.to_vec(),
                clock: Simulated::new(EPOCH, 0),
            });
            tokio::spawn(supervise(sim.clone()));
            let result = script(&sim).await;
            // The process holds the simulation in turn, so neither would be freed.
            sim.serving.lock().take();
            result
        })
    }

    /// Has a person see each run to its end, and then checks all that happened.
    pub async fn play(self: &Arc<Self>) -> Result<Vec<Story>, Violation> {
        let people = (0..self.scenario.inputs.len()).map(|number| Person::new(self, number).attend());
        let ended = timeout(PATIENCE, join_all(people)).await.is_ok();
        let mut journals = Vec::new();
        for run in self.run_ids().await {
            journals.push((self.segments(&run).await, run));
        }
        checks::all(&self.scenario, &self.seen.lock(), journals, ended)
    }

    pub async fn run_ids(&self) -> Vec<String> {
        self.store.oldest("", "~").await.unwrap().into_iter().map(|row| row.id).collect()
    }

    pub async fn segments(&self, run: &str) -> Vec<StoredSegment> {
        self.store.read(run, 0, i64::MAX).await.unwrap()
    }

    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    pub fn dice(&self, purpose: &str, number: usize) -> Dice {
        Dice::new(self.scenario.seed, purpose, number)
    }

    /// Counts a point, and returns the fault planned for it and dice for whatever else happens there.
    pub fn pass(&self, point: Point) -> (Option<Fault>, Dice) {
        let count = &mut self.passed.lock()[point as usize];
        let nth = std::mem::replace(count, *count + 1);
        let fault = self.faults.iter().find(|planned| (planned.0, planned.1) == (point, nth));
        (fault.map(|planned| planned.2), self.dice("point", nth * Point::ALL.len() + point as usize))
    }

    /// Waits until a process takes requests.
    pub async fn front(&self) -> (Arc<Process>, Links) {
        loop {
            if let Some(front) = self.serving.lock().clone() {
                return front;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }
}
