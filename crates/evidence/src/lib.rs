//! The journal's hash chain, and bundles that verify offline. It must not know the store, or what an event means.

mod chain;

pub use chain::{Chain, Payload, Record, SALT_BYTES, Segment};
