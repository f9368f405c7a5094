//! An executor process that can die or freeze, and the supervisor that replaces it.
//!
//! Its tasks share the trial's runtime. It dies or freezes by getting no further in any dealings with the outside.

use std::{sync::Arc, time::Duration};

use countersign_bus::Bus;
use countersign_data::{Span, Timestamp};
use countersign_engine::Run;
use countersign_executor::{Executor, Simulated, World};
use countersign_host::{config::Config, link::Links};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{faults::Fault, journal::Handle, services, sim::Sim, tools};

/// How long a silent owner keeps its shards.
pub const LEASE: Duration = Duration::from_secs(10);
/// A process that deals with the outside this often is spinning. It is stopped, so that the trial ends as a hang.
const MOST_DEALINGS: usize = 500_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Alive,
    Frozen,
    Dead,
}

pub struct Process {
    pub sim: Arc<Sim>,
    pub number: usize,
    /// Cancelled when it is to be replaced.
    pub down: CancellationToken,
    /// With how often it has dealt with the outside.
    life: Mutex<(Life, usize)>,
    thawed: Notify,
    world: Simulated,
}

impl Process {
    /// Returns at once, later or never, as the process is alive, frozen or dead.
    pub async fn awake(&self) {
        while !self.may_go_on() {
            self.thawed.notified().await;
        }
    }

    fn may_go_on(&self) -> bool {
        let (life, dealings) = &mut *self.life.lock();
        *dealings += 1;
        *life == Life::Alive && *dealings < MOST_DEALINGS
    }

    pub fn is_dead(&self) -> bool {
        self.life.lock().0 == Life::Dead
    }

    /// Suffers a fault, if it is one of a whole process.
    pub fn suffer(&self, fault: Fault) {
        match fault {
            Fault::Crash | Fault::CrashUnheard => self.kill(),
            Fault::Freeze | Fault::FreezeUnheard if !self.down.is_cancelled() => self.life.lock().0 = Life::Frozen,
            Fault::Shutdown => {}
            _ => return,
        }
        self.down.cancel();
    }

    fn kill(&self) {
        self.life.lock().0 = Life::Dead;
        self.sim.seen.lock().killed.push(self.number);
    }

    /// Wakes an old owner, and leaves it until its calls have been answered and it has had time to pass that on.
    async fn haunt(self: Arc<Self>, after: Duration) {
        sleep(after).await;
        if !self.is_dead() {
            self.life.lock().0 = Life::Alive;
            self.thawed.notify_waiters();
        }
        let mut quiet = 0;
        while quiet < 4 && !self.is_dead() {
            sleep(Duration::from_secs(1)).await;
            let waits = self.sim.seen.lock().attempts.iter().any(|it| it.process == self.number && it.answer.is_none());
            quiet = if waits || self.sim.database.lock().is_troubled(self.sim.now()) { 0 } else { quiet + 1 };
        }
        self.life.lock().0 = Life::Dead;
        *self.sim.old_owners.lock() -= 1;
    }
}

impl World for Process {
    fn now(&self) -> Timestamp {
        self.sim.now()
    }

    fn random(&self) -> u128 {
        self.world.random()
    }

    fn committed(&self, run_id: &str, events: u64, run: &Run) {
        self.sim.seen.lock().runs.entry(run_id.to_owned()).or_default().live.push((events as usize, run.clone()));
    }
}

/// Keeps one process serving.
pub async fn supervise(sim: Arc<Sim>) {
    let mut config = Config::default();
    (config.approvals.expires_in, config.executor.shutdown_grace) = (Span::seconds(8), Span::seconds(2));
    if sim.scenario.unruly && sim.dice("limits", 0).percent(25) {
        // Only the limits are read from here, as the tools themselves are scripted.
        let limits = json!({"url": "", "max_concurrency": 1, "breaker": {"errors": 2, "cooldown": "1s"}});
        config.tools = serde_json::from_value(json!({"once": limits, "idempotent": limits})).unwrap();
    }
    for number in 0.. {
        let mut dice = sim.dice("process", number);
        let process = Arc::new(Process {
            sim: sim.clone(),
            number,
            down: CancellationToken::new(),
            life: Mutex::new((Life::Alive, 0)),
            thawed: Notify::new(),
            world: Simulated::new(sim.now(), dice.below(usize::MAX) as u64),
        });
        let (journal, links, tools) =
            (Arc::new(Handle(process.clone())), services::links(&process), tools::all(&process));
        let Ok(executor) = Executor::start_on(&config, journal, Bus::local(), links, tools, process.clone()).await
        else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let front = Links::default();
        executor.bind(&front);
        *sim.serving.lock() = Some((process.clone(), front));
        process.down.cancelled().await;
        sim.serving.lock().take();
        let life = process.life.lock().0;
        if life == Life::Frozen {
            *sim.old_owners.lock() += 1;
            tokio::spawn(process.haunt(LEASE + dice.millis(&[1, 3, 20, 600, 4000])));
            sleep(LEASE).await;
            continue;
        }
        if life == Life::Alive {
            executor.stop().await;
        }
        process.kill();
        sleep(dice.millis(&[1, 50, 2500])).await;
    }
}
