//! The parts of events that hold users' data. They are stored apart from the headers, so that they can be erased.

use std::{ops::Deref, sync::Arc};

use countersign_data::{Digest, json};
use countersign_flow::Name;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, value::RawValue};

/// Users' data, shared and never copied.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Data(pub Arc<Value>);

impl Deref for Data {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl From<Value> for Data {
    fn from(value: Value) -> Self {
        Self(Arc::new(value))
    }
}

impl<'de> Deserialize<'de> for Data {
    // Read by the rules that it came in by, and to a depth past serde_json's own limit.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(input)?;
        json::parse_stored(text.get().as_bytes()).map(Self::from).map_err(de::Error::custom)
    }
}

/// Reads a field that is there, null included, as `Some`.
pub(crate) fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Data>, D::Error> {
    Data::deserialize(input).map(Some)
}

/// Why a node or a run failed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub code: String,
    pub message: String,
    /// The node at which it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    /// Whether a `ResponseNode` wrote it. Any other message may quote inner data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub declared: bool,
}

impl Failure {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into(), node: None, declared: false }
    }
}

macro_rules! payloads {
    ($($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty),* })*) => {$(
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        pub struct $name { $($(#[$meta])* pub $field: $type),* }
    )*};
}

payloads! {
    WithInput { input: Data }
    WithOutput { output: Data }
    WithArgs { args: Data }
    WithResult { result: Data }
    WithItems { items: Data }
    WithSignal { data: Data, #[serde(default, skip_serializing_if = "Option::is_none")] key: Option<String> }
    WithReasons { reasons: Vec<String> }
    WithMessage { message: String }
    WithError { error: Failure }
    WithUndo { args: Data, #[serde(default, skip_serializing_if = "Option::is_none")] fault: Option<String> }
    WithRequest {
        digest: Digest,
        #[serde(default, skip_serializing_if = "Option::is_none")] subject: Option<Data>,
        #[serde(default, skip_serializing_if = "Option::is_none")] choices: Option<Data>
    }
    WithDecision {
        #[serde(default, skip_serializing_if = "Option::is_none")] args: Option<Data>,
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")] answer: Option<Data>,
        #[serde(default, skip_serializing_if = "Option::is_none")] comment: Option<String>
    }
    WithResolution {
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")] result: Option<Data>,
        #[serde(default, skip_serializing_if = "Option::is_none")] comment: Option<String>
    }
}
