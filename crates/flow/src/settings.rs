//! Reads the settings that an expression may compute. `check` uses these on constants, and the engine on results.

use countersign_data::{Span, Timestamp};
use serde_json::Value;

const MAX_ID_CHARS: usize = 128;

/// Refuses an id that could not stand in a URL's path, a header or a call's id.
pub fn check_id(id: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    if (1..=MAX_ID_CHARS).contains(&id.len()) && id.chars().all(allowed) && !id.starts_with('.') {
        return Ok(());
    }
    Err(format!("{id:.80?} cannot be an id; use up to {MAX_ID_CHARS} letters, digits, \"_\", \"-\" and inner dots"))
}

pub fn duration(value: &Value) -> Result<Span, String> {
    value.as_str().ok_or("write a duration with its unit, like 30s or 4h")?.parse()
}

pub fn time(value: &Value) -> Result<Timestamp, String> {
    value.as_str().ok_or("write a time with its offset, like 2030-01-31T09:00:00Z")?.parse()
}

pub fn timeout_ms(value: &Value) -> Result<Span, String> {
    const DAY_MS: u64 = 24 * 3600 * 1000;
    let timeout = value.as_u64().filter(|ms| (1..=DAY_MS).contains(ms));
    timeout.map(Span).ok_or_else(|| format!("write a whole number of milliseconds from 1 to {DAY_MS}"))
}

pub fn object(value: &Value) -> Result<(), String> {
    if value.is_object() { Ok(()) } else { Err("it must be an object, with named fields".to_owned()) }
}

pub fn choices(value: &Value) -> Result<(), String> {
    value
        .as_array()
        .and_then(|list| list.first())
        .map(drop)
        .ok_or_else(|| "it must be a list of one or more".to_owned())
}

/// The most items of one `ForEachNode`.
pub const MAX_ITEMS: usize = 100_000;

pub fn items(value: &Value) -> Result<(), String> {
    match value.as_array().map(Vec::len) {
        None => Err("it must be a list".to_owned()),
        Some(count) if count > MAX_ITEMS => Err(format!("it has {count} items, and the limit is {MAX_ITEMS}")),
        Some(_) => Ok(()),
    }
}

pub fn condition(value: &Value) -> Result<(), String> {
    value.as_bool().map(drop).ok_or_else(|| "start an expression with \"=\", like =input.amount > 0".to_owned())
}

/// A `ResponseNode`'s `error`, as a code and a message.
pub fn error(value: &Value) -> Result<(String, String), String> {
    let shape = "write a message, or an object with \"code\" and \"message\"";
    let text = |key| value.get(key).map(|text: &Value| text.as_str().ok_or(shape)).transpose();
    let (code, message) = match value {
        Value::String(message) => (None, Some(message.as_str())),
        Value::Object(fields) if fields.keys().all(|key| key == "code" || key == "message") => {
            (text("code")?, text("message")?)
        }
        _ => return Err(shape.to_owned()),
    };
    let message = message.or(code).ok_or(shape)?;
    let code = code.unwrap_or("flow_error");
    check_id(code).map_err(|_| "its code must be one word, like \"declined\"")?;
    Ok((code.to_owned(), message.to_owned()))
}
