//! Reads the values of a test file, each with its line.

use std::{fmt::Display, path::Path};

use countersign_data::{Document, did_you_mean};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{files, terminal::Text};

/// Why a test fails, and the line to look at.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl Fault {
    pub fn new(line: usize, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }

    pub fn show(&self, file: &Path) -> Text {
        files::problem(file, self.line, &self.message)
    }
}

pub type Read<T> = Result<T, Fault>;

/// A value, and where it stands.
#[derive(Clone)]
pub struct Place<'a> {
    pub value: &'a Value,
    /// The key that it, or the list that holds it, is under.
    pub key: &'a str,
    document: &'a Document,
    pointer: String,
}

impl<'a> Place<'a> {
    pub fn top(document: &'a Document) -> Self {
        Self { value: &document.value, key: "", document, pointer: String::new() }
    }

    pub fn line(&self) -> usize {
        self.document.line(&self.pointer)
    }

    pub fn fault(&self, message: impl Display) -> Fault {
        Fault::new(self.line(), message)
    }

    fn inner(&self, step: &str, key: &'a str, value: &'a Value) -> Self {
        let pointer = format!("{}/{}", self.pointer, step.replace('~', "~0").replace('/', "~1"));
        Self { value, key, document: self.document, pointer }
    }

    pub fn get(&self, key: &str) -> Option<Self> {
        self.value.as_object()?.get_key_value(key).map(|(key, value)| self.inner(key, key, value))
    }

    /// The values under its keys, or none if it has no keys.
    pub fn fields(&self) -> impl Iterator<Item = Self> {
        self.value.as_object().into_iter().flatten().map(|(key, value)| self.inner(key, key, value))
    }

    /// Its items, or itself if it is no list.
    pub fn items(&self) -> Vec<Self> {
        let Some(items) = self.value.as_array() else { return vec![self.clone()] };
        items.iter().enumerate().map(|(index, item)| self.inner(&index.to_string(), self.key, item)).collect()
    }

    /// Reads each item under `key`.
    pub fn each<T>(&self, key: &str, read: impl Fn(&Self) -> Read<T>) -> Read<Vec<T>> {
        self.get(key).iter().flat_map(Self::items).map(|item| read(&item)).collect()
    }

    /// The values under `key`, whose own keys are the names of tools.
    pub fn by_tool(&self, key: &str) -> Read<Vec<Self>> {
        match self.get(key) {
            Some(map) if !map.value.is_object() => Err(map.fault(format!("\"{key}\" needs a tool's name as each key"))),
            map => Ok(map.iter().flat_map(Self::fields).collect()),
        }
    }

    /// Refuses anything but a mapping of `known` keys. `what` names it in a sentence.
    pub fn only(&self, what: &str, known: &[&str]) -> Read<()> {
        if !self.value.is_object() {
            return Err(self.fault(format!("{what} must be a mapping with fields among {}", known.join(", "))));
        }
        self.fields().find(|field| !known.contains(&field.key)).map_or(Ok(()), |field| {
            Err(field.fault(format!("{what} has no field {:.60?}{}", field.key, mend(field.key, known))))
        })
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Read<T> {
        T::deserialize(self.value).map_err(|error| self.fault(format!("\"{}\": {error}", self.key)))
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Read<Option<T>> {
        self.get(key).map(|field| field.parse()).transpose()
    }

    /// The meaning of the word that it is.
    pub fn one_of<T: Clone>(&self, what: &str, words: &[(&str, T)]) -> Read<T> {
        let given = self.value.as_str().map_or_else(|| self.value.to_string(), str::to_owned);
        let meaning = words.iter().find(|(word, _)| *word == given).map(|(_, meaning)| meaning.clone());
        let known: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        meaning.ok_or_else(|| self.fault(format!("there is no {what} {given:.60?}{}", mend(&given, &known))))
    }
}

/// The end of a message about an unknown name.
pub fn mend(given: &str, known: &[&str]) -> String {
    match did_you_mean(given, known.iter().copied()) {
        mend if mend.is_empty() && !known.is_empty() => format!("; use one of {:.400}", known.join(", ")),
        mend => mend,
    }
}
