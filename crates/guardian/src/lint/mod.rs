//! Finds rules that are valid Rego but would decide nothing, or not what they seem to.

mod fields;
mod names;
mod reads;
mod shapes;
mod unsupported;

pub use fields::{data, input, tools};
pub use names::near_misses;
pub use reads::Reads;
pub use shapes::shapes;
pub use unsupported::unsupported;
