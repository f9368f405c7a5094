//! The journal's hash chain, and bundles that verify offline. It must not know the store, or what an event means.

pub mod bundle;
mod chain;
mod key;
mod seal;

pub use bundle::{Cause, Verified, VerifyError};
pub use chain::{Chain, Payload, Record, SALT_BYTES, Segment};
pub use key::{KeyError, PublicKey, SigningKey};
pub use seal::Seal;
