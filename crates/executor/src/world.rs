//! Time and randomness, behind a trait so that a simulation can repeat them.

use countersign_data::Timestamp;

pub(crate) trait World: Send + Sync {
    fn now(&self) -> Timestamp;
    fn random(&self) -> u128;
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
