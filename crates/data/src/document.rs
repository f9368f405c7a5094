//! A JSON or YAML file as people save it, with the line that each value came from.

mod quoting;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::HashMap;

use jiter::{Jiter, JiterError, Peek};
use serde_json::Value;

use crate::{DataError, json};

/// A parsed file.
#[derive(Debug, Clone)]
pub struct Document {
    pub value: Value,
    lines: Lines,
}

/// The line of one value, and of those inside it by key or index.
#[derive(Debug, Clone)]
struct Lines {
    line: usize,
    inner: HashMap<String, Lines>,
}

impl Lines {
    fn at(line: usize) -> Self {
        Self { line, inner: HashMap::new() }
    }
}

impl Document {
    /// Reads JSON or YAML under the rules of [`json::parse`].
    pub fn parse(bytes: &[u8]) -> Result<Self, DataError> {
        let text = decode(bytes)?;
        match json::parse(text.as_bytes()) {
            Ok(value) => {
                let mut walk = JsonLines { reader: Jiter::new(text.as_bytes()), counted: 0, line: 1 };
                let lines = walk.value().map_err(|error| json::syntax(&error, &walk.reader))?;
                Ok(Self { value, lines })
            }
            Err(error) if meant_as_json(text) => Err(error),
            Err(_) => yaml::parse(text),
        }
    }

    /// The line, counted from 1, of the key or item at a JSON pointer, or of its nearest ancestor that exists.
    pub fn line(&self, pointer: &str) -> usize {
        let mut place = &self.lines;
        for step in pointer.split('/').skip(1) {
            let Some(inner) = place.inner.get(&step.replace("~1", "/").replace("~0", "~")) else { break };
            place = inner;
        }
        place.line
    }
}

fn decode(bytes: &[u8]) -> Result<&str, DataError> {
    let line = |offset: usize| 1 + line_breaks(&bytes[..offset]);
    // The YAML parser takes a zero byte for the end of the file, and would drop the rest.
    if let Some(offset) = bytes.iter().position(|byte| *byte == 0) {
        let message = "the file has zero bytes, so it is UTF-16 or not text; save it as UTF-8";
        return Err(DataError::new(line(offset), message));
    }
    let text = str::from_utf8(bytes)
        .map_err(|error| DataError::new(line(error.valid_up_to()), "the file is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{FEFF}'))
}

fn line_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

/// YAML would accept much broken JSON with another meaning, so brackets are YAML only before an unquoted word.
fn meant_as_json(text: &str) -> bool {
    let text = text.trim_start();
    let inside = text.trim_start_matches(|c: char| matches!(c, '{' | '[') || c.is_whitespace());
    let unquoted = inside.starts_with(|c: char| c.is_alphabetic() || matches!(c, '_' | '#' | '&' | '='));
    text.starts_with("//") || text.starts_with("/*") || (text.starts_with(['{', '[']) && !unquoted)
}

/// A second pass over valid JSON, which keeps line counting out of the parser that every run's input goes through.
struct JsonLines<'a> {
    reader: Jiter<'a>,
    counted: usize,
    line: usize,
}

impl JsonLines<'_> {
    fn line(&mut self) -> usize {
        self.line += line_breaks(self.reader.slice_to_current(self.counted));
        self.counted = self.reader.current_index();
        self.line
    }

    fn value(&mut self) -> Result<Lines, JiterError> {
        let first = self.reader.peek()?;
        let mut lines = Lines::at(self.line());
        match first {
            Peek::Array => {
                let mut next = self.reader.known_array()?;
                while next.is_some() {
                    lines.inner.insert(lines.inner.len().to_string(), self.value()?);
                    next = self.reader.array_step()?;
                }
            }
            Peek::Object => {
                let mut next = self.reader.known_object()?.map(str::to_owned);
                while let Some(key) = next {
                    lines.inner.insert(key, Lines { line: self.line(), ..self.value()? });
                    next = self.reader.next_key()?.map(str::to_owned);
                }
            }
            _ => self.reader.known_skip(first)?,
        }
        Ok(lines)
    }
}
