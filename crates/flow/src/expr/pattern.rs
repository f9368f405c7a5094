//! Regular expressions, with a price that grows with their compiled size.

use regex::{Regex, RegexBuilder};

use super::meter::{Meter, Result};

const MAX_PATTERN_BYTES: usize = 8 << 10;
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// A pattern that compiles to this size costs a step for each byte searched.
const STEP_COMPILED_BYTES: usize = 8 << 10;

#[derive(Debug)]
pub struct Pattern {
    regex: Regex,
    pub compiled_bytes: usize,
}

impl Pattern {
    /// The error quotes no part of the pattern, which may be run data.
    pub fn new(source: &str) -> Result<Self, String> {
        let too_large =
            |limit: usize, state| format!("the regular expression is over the limit of {} KiB {state}", limit >> 10);
        if source.len() > MAX_PATTERN_BYTES {
            return Err(too_large(MAX_PATTERN_BYTES, "as written"));
        }
        let mut builder = RegexBuilder::new(&with_ascii_classes(source));
        // The library reveals a pattern's size only by refusing it.
        let mut compiled_bytes = 2 << 10;
        while compiled_bytes <= MAX_COMPILED_BYTES {
            match builder.size_limit(compiled_bytes).build() {
                Ok(regex) => return Ok(Self { regex, compiled_bytes }),
                Err(regex::Error::CompiledTooBig(_)) => compiled_bytes *= 2,
                Err(error) => {
                    let report = error.to_string();
                    let cause = report.rsplit_once("error: ").map_or("", |(_, cause)| cause);
                    return Err(format!("not a valid regular expression: {cause}"));
                }
            }
        }
        Err(too_large(MAX_COMPILED_BYTES, "once compiled"))
    }

    /// The expression, once one search of `text` is paid for.
    pub fn for_search(&self, meter: &Meter, text: &str) -> Result<&Regex> {
        meter.step(text.len().saturating_mul(self.compiled_bytes) / STEP_COMPILED_BYTES)?;
        Ok(&self.regex)
    }
}

/// CEL's patterns are RE2's, where `\d` is 0 to 9. The library's would let any script's digits through a check.
fn with_ascii_classes(source: &str) -> String {
    let mut pattern = String::with_capacity(source.len());
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        let Some(escaped) = (c == '\\').then(|| chars.next()).flatten() else {
            pattern.push(c);
            continue;
        };
        let not = if escaped.is_uppercase() { "^" } else { "" };
        pattern += &match escaped.to_ascii_lowercase() {
            'd' => format!("[[:{not}digit:]]"),
            's' => format!("[[:{not}space:]]"),
            'w' => format!("[[:{not}word:]]"),
            'b' => format!("(?-u:\\{escaped})"),
            '<' | '>' => escaped.to_string(),
            _ => format!("\\{escaped}"),
        };
    }
    pattern
}
