//! Time and randomness, behind a trait so that a simulation can repeat them.

use countersign_data::{Span, Timestamp};
use countersign_engine::Run;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::Instant;

pub trait World: Send + Sync {
    fn now(&self) -> Timestamp;
    fn random(&self) -> u128;

    /// Sees a run's live state after each commit, so that a simulation can hold replay to it.
    fn committed(&self, _run_id: &str, _events: u64, _run: &Run) {}
}

pub(crate) struct Real;

impl World for Real {
    fn now(&self) -> Timestamp {
        countersign_host::now()
    }

    fn random(&self) -> u128 {
        rand::random()
    }
}

/// Follows tokio's clock, which can be paused and moved on, and draws from a seed.
pub struct Simulated {
    began: (Timestamp, Instant),
    numbers: Mutex<StdRng>,
}

impl Simulated {
    pub fn new(now: Timestamp, seed: u64) -> Self {
        Self { began: (now, Instant::now()), numbers: Mutex::new(StdRng::seed_from_u64(seed)) }
    }
}

impl World for Simulated {
    fn now(&self) -> Timestamp {
        self.began.0 + Span::from(self.began.1.elapsed())
    }

    fn random(&self) -> u128 {
        self.numbers.lock().random()
    }
}
