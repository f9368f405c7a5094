//! What a test says of a call, an approval, an incident or a run. A field is exact, and its `_has` twin is partial.

use std::fmt::Display;

use serde_json::Value;

use super::place::{Fault, Place};
use crate::terminal::brief;

const PARTIAL: &str = "_has";

pub const ARGS: [&str; 2] = ["args", "args_has"];
pub const APPROVAL: [&str; 10] =
    ["node", "tool", "args", "args_has", "subject", "subject_has", "reason", "reason_has", "calls", "calls_has"];
pub const INCIDENT: [&str; 7] = ["node", "tool", "kind", "args", "args_has", "message", "message_has"];

/// The fields that something must have.
#[derive(Clone)]
pub struct Pattern {
    pub line: usize,
    fields: Vec<Field>,
}

#[derive(Clone)]
struct Field {
    name: String,
    value: Value,
    partial: bool,
    line: usize,
}

impl Pattern {
    /// Takes those of `keys` that `place` has.
    pub fn of(place: &Place<'_>, keys: &[&str]) -> Self {
        let fields = place.fields().filter(|field| keys.contains(&field.key)).map(|field| Field {
            name: field.key.trim_end_matches(PARTIAL).to_owned(),
            value: field.value.clone(),
            partial: field.key.ends_with(PARTIAL),
            line: field.line(),
        });
        Self { line: place.line(), fields: fields.collect() }
    }

    /// Adds an exact field, unless the pattern speaks of it already.
    pub fn or(mut self, name: &str, value: impl Into<Value>) -> Self {
        if self.get(name).is_none() {
            self.fields
                .insert(0, Field { name: name.to_owned(), value: value.into(), partial: false, line: self.line });
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.iter().find(|field| field.name == name).map(|field| &field.value)
    }

    pub fn fits(&self, actual: &Value) -> bool {
        self.fields.iter().all(|field| field.compare(actual, &mut |_, _, _| false))
    }

    /// A fault for each value that differs. `lead` begins its message.
    pub fn differences(&self, lead: &str, actual: &Value) -> Vec<Fault> {
        let mut faults = Vec::new();
        for field in &self.fields {
            field.compare(actual, &mut |path, expected, actual| {
                let show = |value: Option<&Value>| value.map_or("nothing".to_owned(), |value| brief(value, 300));
                let (wanted, got) = (show(expected), show(actual));
                let message = match expected {
                    None => format!("not expected, but got {got}; add it, or write {}{PARTIAL}", field.name),
                    Some(Value::String(_)) if field.partial && path.to_string() == field.name => {
                        format!("expected a text that holds {wanted}, but got {got}")
                    }
                    Some(_) => format!("expected {wanted}, but got {got}"),
                };
                faults.push(Fault::new(field.line, format!("{lead}{path}: {message}")));
                true
            });
        }
        faults
    }
}

/// Takes a path with what was expected and found there, and says whether to go on comparing.
type Differ<'a> = dyn FnMut(&dyn Display, Option<&Value>, Option<&Value>) -> bool + 'a;

impl Field {
    fn compare(&self, actual: &Value, differ: &mut Differ<'_>) -> bool {
        match (&self.value, actual.get(&self.name)) {
            (Value::String(part), Some(Value::String(text))) if self.partial && text.contains(part) => true,
            (expected, actual) => self.descend(&self.name, expected, actual, differ),
        }
    }

    fn descend(&self, path: &dyn Display, expected: &Value, actual: Option<&Value>, differ: &mut Differ<'_>) -> bool {
        match (expected, actual) {
            (Value::Object(expected), Some(Value::Object(actual))) => {
                let mut extra = actual.iter().filter(|(key, _)| !self.partial && !expected.contains_key(*key));
                (expected.iter())
                    .all(|(key, value)| self.descend(&format_args!("{path}.{key}"), value, actual.get(key), differ))
                    && extra.all(|(key, value)| differ(&format_args!("{path}.{key}"), None, Some(value)))
            }
            (Value::Array(expected), Some(Value::Array(actual))) if expected.len() == actual.len() => {
                let mut items = expected.iter().zip(actual).enumerate();
                items.all(|(at, (value, actual))| {
                    self.descend(&format_args!("{path}[{at}]"), value, Some(actual), differ)
                })
            }
            _ => Some(expected) == actual || differ(path, Some(expected), actual),
        }
    }
}
