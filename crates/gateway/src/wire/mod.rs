//! The bodies and queries of the HTTP API, for the gateway and its clients.

mod approvals;
mod flows;
mod incidents;
mod keys;
mod runs;
mod tools;

use std::fmt;

pub use approvals::*;
use bytes::Bytes;
use countersign_data::{Timestamp, json};
use countersign_host as host;
pub use flows::*;
pub use incidents::*;
pub use keys::*;
pub use runs::*;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value, value::RawValue};
pub use tools::*;
use utoipa::{IntoParams, ToSchema};

/// A user's JSON, kept as text so that nothing in it is rounded or reordered.
pub type RawJson = Box<RawValue>;

/// An RFC 9457 problem document.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub r#type: String,
    pub title: String,
    pub status: u16,
    /// What is wrong, and what to do.
    pub detail: String,
    /// Stable, for programs.
    pub code: String,
    /// With `flow_has_problems`: the first of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<FlowProblem>,
}

/// One page of a list.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page. Null after the last.
    pub next: Option<String>,
}

impl<T> List<T> {
    pub(crate) fn new<M: TryInto<T, Error: fmt::Display>>(items: Vec<M>, next: String) -> Result<Self, host::Problem> {
        let items = items.into_iter().map(|item| item.try_into().map_err(host::Problem::internal));
        Ok(Self { items: items.collect::<Result<_, _>>()?, next: text(next) })
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// 100 by default, and at most 1000.
    pub limit: Option<u32>,
}

/// Asks for a page of approvals or incidents.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct InboxQuery {
    /// Only this run's.
    pub run: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// Always `ok`.
    pub status: String,
}

/// A time in RFC 3339.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

impl Time {
    fn at(ms: i64) -> Self {
        Self(Timestamp(ms))
    }

    fn unless_zero(ms: i64) -> Option<Self> {
        (ms != 0).then(|| Self::at(ms))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// Reads `null` as a value, where serde would read it as an absent field.
fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(input).map(Some)
}

/// A gRPC text, in which empty means absent.
fn text(text: String) -> Option<String> {
    (!text.is_empty()).then_some(text)
}

/// A gRPC `_json` field, in which empty means absent.
fn raw(json: &[u8]) -> Result<Option<RawJson>, host::Problem> {
    (!json.is_empty()).then(|| serde_json::from_slice(json)).transpose().map_err(host::Problem::internal)
}

/// The value for a gRPC `_json` field.
pub(crate) fn json_field(value: Option<Value>) -> Bytes {
    value.map(|value| json::to_vec(&value).into()).unwrap_or_default()
}
