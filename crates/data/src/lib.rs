//! Users' data: exact JSON and YAML, digests, schemas and times. It knows no flow, run or service, and does no I/O.

mod digest;
mod document;
pub mod json;
mod outcome;
mod schema;
mod suggest;
mod time;
mod trace;

pub use digest::Digest;
pub use document::Document;
pub use json::{DataError, MAX_BYTES, MAX_DEPTH};
pub use outcome::{CallError, Effect, Fate, Outcome};
pub use schema::Schema;
pub use suggest::{did_you_mean, nearest};
pub use time::{Span, Timestamp};
pub use trace::TraceParent;
