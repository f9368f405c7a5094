//! Builds a JSON value from YAML's events, leaving as text whatever JSON would not call a number, a boolean or null.

use std::collections::HashMap;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::{Document, Lines, quoting};
use crate::{DataError, MAX_DEPTH, json};

/// The most that anchors and aliases may copy in one file.
const MAX_COPIED_BYTES: usize = 8 << 20;
/// What a value counts toward that, besides its text.
const VALUE_BYTES: usize = 16;

pub fn parse(text: &str) -> Result<Document, DataError> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        chars: text.chars().collect(),
        anchors: HashMap::new(),
        copied_bytes: 0,
        last_expression: None,
    };
    let mut document = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return document.ok_or_else(|| DataError::new(1, "the file is empty")),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, _) if is_blank(&event) => {}
            (_, span) if document.is_some() => {
                return Err(error(span, "the file holds several YAML documents; give each its own file"));
            }
            (event, span) => document = Some(reader.value(event, span, 0)?),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// The parser's positions count characters.
    chars: Vec<char>,
    anchors: HashMap<usize, Document>,
    copied_bytes: usize,
    /// Where the latest event lies, if it was an unquoted expression.
    last_expression: Option<Span>,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), DataError> {
        let next = self.parser.next_event().unwrap_or(Ok((Event::StreamEnd, Span::default())));
        let (event, span) = next.map_err(|error| self.explain(&error))?;
        self.last_expression = None;
        if let Event::Scalar(text, ScalarStyle::Plain, ..) = &event
            && quoting::is_expression(text)
        {
            self.last_expression = Some(span);
            match self.after(span.end) {
                Some(':') => return Err(quoting::advice(span.start.line())),
                Some(',' | '#') if quoting::is_unfinished(text) => return Err(quoting::advice(span.start.line())),
                _ => {}
            }
        }
        Ok((event, span))
    }

    /// The next character that is not white space.
    fn after(&self, mark: Marker) -> Option<char> {
        self.chars.get(mark.index()..)?.iter().copied().find(|c| !c.is_ascii_whitespace())
    }

    fn explain(&self, error: &ScanError) -> DataError {
        let at = error.marker();
        let line = self.chars.get(at.index().saturating_sub(at.col())..at.index()).unwrap_or_default();
        let cause = format!("not valid YAML: {}", error.info());
        if error.info().contains("recursion limit") {
            DataError::too_deep(at.line())
        } else if self.chars.get(at.index()..).is_some_and(|rest| rest.starts_with(&['`'; 3])) {
            DataError::new(at.line(), "the file holds a Markdown code fence; remove the ``` lines")
        } else if let Some(index) = self.chars.windows(2).take(at.index()).position(|pair| pair == [':', '\u{A0}']) {
            let line = 1 + self.chars[..index].iter().filter(|c| **c == '\n').count();
            DataError::new(line, "a no-break space follows the colon; type a plain space")
        } else if quoting::starts_in(line) || self.last_expression.is_some_and(|span| span.end.line() == at.line()) {
            DataError::new(at.line(), format!("{cause}. {}", quoting::advice(at.line())))
        } else if error.info().split(|c: char| !c.is_alphabetic()).any(|word| matches!(word, "tab" | "tabs")) {
            DataError::new(at.line(), format!("{cause}; indent with spaces"))
        } else {
            DataError::new(at.line(), cause)
        }
    }

    fn value(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Document, DataError> {
        let (anchor, document) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let value = scalar(&text, style, tag.as_deref()).map_err(|message| error(span, message))?;
                (anchor, Document { value, lines: Lines::at(span.start.line()) })
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if depth == MAX_DEPTH => {
                return Err(DataError::too_deep(span.start.line()));
            }
            Event::SequenceStart(_, Some(tag)) if core_name(&tag) != Some("seq") => {
                return Err(error(span, unknown(&tag)));
            }
            Event::MappingStart(_, Some(tag)) if core_name(&tag) != Some("map") => {
                return Err(error(span, unknown(&tag)));
            }
            Event::SequenceStart(anchor, _) => (anchor, self.list(span, depth)?),
            Event::MappingStart(anchor, _) => (anchor, self.object(span, depth)?),
            Event::Alias(anchor) => {
                let original =
                    self.anchors.get(&anchor).ok_or_else(|| error(span, "the alias is inside its own anchor"))?;
                let mut copy = copy(original, &mut self.copied_bytes, span, depth)?;
                copy.lines.line = span.start.line();
                return Ok(copy);
            }
            _ => return Err(error(span, "not valid YAML: a value is missing")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, copy(&document, &mut self.copied_bytes, span, depth)?);
        }
        Ok(document)
    }

    fn list(&mut self, span: Span, depth: usize) -> Result<Document, DataError> {
        let (mut items, mut lines) = (Vec::new(), Lines::at(span.start.line()));
        loop {
            let (event, span) = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(Document { value: Value::Array(items), lines });
            }
            let item = self.value(event, span, depth + 1).map_err(|error| error.in_item(items.len()))?;
            lines.inner.insert(items.len().to_string(), item.lines);
            items.push(item.value);
        }
    }

    fn object(&mut self, span: Span, depth: usize) -> Result<Document, DataError> {
        let (mut fields, mut lines) = (Map::new(), Lines::at(span.start.line()));
        let mut merge = None;
        loop {
            let (event, at) = self.next()?;
            let merges = matches!(&event, Event::Scalar(key, ScalarStyle::Plain, ..) if key == "<<");
            let key = match event {
                Event::MappingEnd => break,
                event => self.key(event, at, depth)?,
            };
            crate::json::check_key(&key).map_err(|error| DataError { line: at.start.line(), ..error })?;
            if if merges { merge.is_some() } else { fields.contains_key(&key) } {
                return Err(error(at, "given twice; remove one").in_key(&key));
            }
            let (event, span) = self.next().map_err(|error| error.in_key(&key))?;
            // `{ note: yes, please }` would otherwise gain a key named "please".
            if is_blank(&event) && self.after(at.end) != Some(':') {
                let message = "has no value; put `: ` after a key, and quote text that holds a comma";
                return Err(error(at, message).in_key(&key));
            }
            let mut field = self.value(event, span, depth + 1).map_err(|error| error.in_key(&key))?;
            if merges {
                merge = Some((field, at));
            } else {
                field.lines.line = at.start.line();
                lines.inner.insert(key.clone(), field.lines);
                fields.insert(key, field.value);
            }
        }
        if let Some((sources, at)) = merge {
            for (key, field) in merged(sources).ok_or_else(|| error(at, "`<<` takes a mapping or a list of them"))? {
                lines.inner.entry(key.clone()).or_insert(field.lines);
                fields.entry(key).or_insert(field.value);
            }
        }
        Ok(Document { value: Value::Object(fields), lines })
    }

    fn key(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<String, DataError> {
        let as_text = match event {
            Event::Scalar(key, ScalarStyle::Plain, ..) if key.starts_with(char::is_whitespace) => {
                return Err(error(span, "the line is indented with a no-break space; indent with plain spaces"));
            }
            Event::Scalar(key, _, anchor, tag) => Event::Scalar(key, ScalarStyle::DoubleQuoted, anchor, tag),
            other => other,
        };
        match self.value(as_text, span, depth + 1)?.value {
            Value::String(key) => Ok(key),
            Value::Array(_) | Value::Object(_) => {
                Err(error(span, "a key must be text; quote a value that starts with {{, or write it as an =expression"))
            }
            other => Ok(other.to_string()),
        }
    }
}

fn error(span: Span, message: impl Into<String>) -> DataError {
    DataError::new(span.start.line(), message)
}

fn is_blank(event: &Event<'_>) -> bool {
    matches!(event, Event::Scalar(text, ScalarStyle::Plain, _, None) if text.is_empty())
}

/// The fields that a `<<` key brings in, those that win first.
fn merged(Document { value, mut lines }: Document) -> Option<Vec<(String, Document)>> {
    let mut take = |step: &str, value| Some(Document { value, lines: lines.inner.remove(step)? });
    match value {
        Value::Object(fields) => fields.into_iter().map(|(key, value)| take(&key, value).map(|v| (key, v))).collect(),
        Value::Array(sources) => sources.into_iter().enumerate().try_fold(Vec::new(), |mut all, (index, source)| {
            all.extend(merged(take(&index.to_string(), source)?)?);
            Some(all)
        }),
        _ => None,
    }
}

/// Copies an anchored value to `depth`, within the limits.
fn copy(original: &Document, copied_bytes: &mut usize, span: Span, depth: usize) -> Result<Document, DataError> {
    fn weigh(value: &Value, depth: usize) -> Option<usize> {
        let inside = match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => None,
            Value::Array(items) => items.iter().map(|item| weigh(item, depth + 1)).sum(),
            Value::Object(fields) => fields.iter().map(|(key, item)| Some(key.len() + weigh(item, depth + 1)?)).sum(),
            other => Some(other.as_str().map_or(0, str::len)),
        };
        Some(VALUE_BYTES + inside?)
    }
    *copied_bytes += weigh(&original.value, depth).ok_or_else(|| DataError::too_deep(span.start.line()))?;
    if *copied_bytes > MAX_COPIED_BYTES {
        return Err(error(span, format!("aliases expand past the limit of {} MiB", MAX_COPIED_BYTES >> 20)));
    }
    Ok(original.clone())
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else { return if style == ScalarStyle::Plain { plain(text) } else { Ok(text.into()) } };
    let fits: fn(&Value) -> bool = match core_name(tag) {
        Some("str") => return Ok(text.into()),
        Some("int") => |value| value.is_i64() || value.is_u64(),
        Some("float") => Value::is_number,
        Some("bool") => Value::is_boolean,
        Some("null") => Value::is_null,
        _ => return Err(unknown(tag)),
    };
    Some(plain(text)?).filter(fits).ok_or_else(|| format!("the value is not a !!{} as JSON writes one", tag.suffix))
}

fn plain(text: &str) -> Result<Value, String> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let padded = unsigned.starts_with('.').then(|| text.replacen('.', "0.", 1));
    let number = padded.as_deref().unwrap_or(text);
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if unsigned.starts_with(|c: char| c == '.' || c.is_ascii_digit())
            && serde_json::from_str::<IgnoredAny>(number).is_ok() =>
        {
            Value::Number(json::number(number)?)
        }
        _ => text.into(),
    })
}

fn core_name(tag: &Tag) -> Option<&str> {
    tag.is_yaml_core_schema().then_some(&tag.suffix)
}

fn unknown(tag: &Tag) -> String {
    let handle = if tag.is_yaml_core_schema() { "!!" } else { &tag.handle };
    format!("the YAML tag {handle}{} is not supported; remove it, or quote text that starts with !", tag.suffix)
}
