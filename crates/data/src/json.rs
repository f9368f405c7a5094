//! Reads JSON so that no number is rounded and no key is lost.

use std::fmt;

use jiter::{Jiter, JiterError, Peek};
use serde_json::{Map, Number, Value, map::Entry};

/// The most bytes in one run's input, one node's output, or one call's arguments or result.
pub const MAX_BYTES: usize = 4 << 20;
/// The most lists and objects that may sit inside one another.
pub const MAX_DEPTH: usize = 64;
/// Above this, a float no longer holds every integer.
const EXACT_FLOATS: f64 = 9_007_199_254_740_992.0;
/// Below this, a float keeps every whole digit and rounds only in the fraction.
const SAFE_DIGITS: f64 = 1e15;

/// Why a text is not acceptable data, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct DataError {
    /// The field, such as `items[2].amount`. Empty for the value as a whole.
    pub field: String,
    /// The line, counted from 1. Zero where the value did not come from text.
    pub line: usize,
    pub message: String,
}

impl DataError {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { field: String::new(), line, message: message.into() }
    }

    /// Says that the error lies under `key` of an object.
    pub fn in_key(self, key: &str) -> Self {
        self.under(key)
    }

    /// Says that the error lies under `index` of a list.
    pub fn in_item(self, index: usize) -> Self {
        self.under(&format!("[{index}]"))
    }

    fn under(mut self, step: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{step}{dot}{}", self.field);
        self
    }

    pub(crate) fn too_deep(line: usize) -> Self {
        Self::new(line, format!("nested deeper than the limit of {MAX_DEPTH} levels"))
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_empty() {
            write!(f, "field \"{}\": ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

/// Parses JSON. Refuses duplicate keys, integers past 64 bits and deep nesting, and reads `100.0` as `100`.
pub fn parse(text: &[u8]) -> Result<Value, DataError> {
    parse_within(text, MAX_DEPTH)
}

/// Parses JSON that we wrote ourselves, in which users' data may sit some levels down.
pub fn parse_stored(text: &[u8]) -> Result<Value, DataError> {
    parse_within(text, 8 * MAX_DEPTH)
}

fn parse_within(text: &[u8], levels: usize) -> Result<Value, DataError> {
    // RFC 8259 lets a parser ignore a byte-order mark, and Windows editors write one.
    let mut reader = Jiter::new(text.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(text));
    let first = reader.peek().map_err(|error| syntax(&error, &reader))?;
    let value = read(&mut reader, first, levels)?;
    reader.finish().map_err(|error| syntax(&error, &reader))?;
    Ok(value)
}

pub(crate) fn syntax(error: &JiterError, reader: &Jiter<'_>) -> DataError {
    DataError::new(error.get_position(reader).line, format!("not valid JSON: {}", error.description(reader)))
}

fn read(reader: &mut Jiter<'_>, first: Peek, levels: usize) -> Result<Value, DataError> {
    macro_rules! step {
        ($call:expr) => {
            match $call {
                Ok(value) => value,
                Err(error) => return Err(syntax(&error, reader)),
            }
        };
    }
    Ok(match first {
        Peek::Null => step!(reader.known_null().map(|()| Value::Null)),
        Peek::True | Peek::False => Value::Bool(step!(reader.known_bool(first))),
        Peek::String => Value::String(step!(reader.known_str().map(str::to_owned))),
        Peek::Array | Peek::Object if levels == 0 => {
            return Err(DataError::too_deep(reader.current_position().line));
        }
        Peek::Array => {
            let mut items = Vec::new();
            let mut next = step!(reader.known_array());
            while let Some(first) = next {
                items.push(read(reader, first, levels - 1).map_err(|error| error.in_item(items.len()))?);
                next = step!(reader.array_step());
            }
            Value::Array(items)
        }
        Peek::Object => {
            let mut fields = Map::new();
            let mut next = step!(reader.known_object().map(|key| key.map(str::to_owned)));
            while let Some(key) = next {
                check_key(&key).map_err(|error| DataError { line: reader.current_position().line, ..error })?;
                let slot = match fields.entry(key) {
                    Entry::Vacant(slot) => slot,
                    Entry::Occupied(seen) => {
                        let line = reader.current_position().line;
                        return Err(DataError::new(line, "given twice; remove one").in_key(seen.key()));
                    }
                };
                let first = step!(reader.peek());
                let value = read(reader, first, levels - 1).map_err(|error| error.in_key(slot.key()))?;
                slot.insert(value);
                next = step!(reader.next_key().map(|key| key.map(str::to_owned)));
            }
            Value::Object(fields)
        }
        _ => {
            let parsed = step!(reader.known_number_bytes(first).map(|text| number(&String::from_utf8_lossy(text))));
            Value::Number(parsed.map_err(|message| DataError::new(reader.current_position().line, message))?)
        }
    })
}

/// Refuses the keys to which serde_json gives a meaning of its own: data that held one could not be read back.
pub fn check_key(key: &str) -> Result<(), DataError> {
    if key.starts_with("$serde_json::private::") {
        return Err(DataError::new(0, "this name is reserved; choose another").in_key(key));
    }
    Ok(())
}

/// Reads a number in JSON's syntax. A whole number is exact or refused, with or without a trailing `.0`.
/// Any other becomes a float, and is refused if that would change its whole part.
pub fn number(text: &str) -> Result<Number, String> {
    let whole = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    if whole.contains(['.', 'e', 'E']) {
        let value: f64 = text.parse().unwrap_or(f64::NAN);
        let number = float(value).ok_or("the number is out of range")?;
        // Past 64 bits, an exponent marks a measurement, whose last digits are no count of anything.
        let is_measurement = value.abs() > u64::MAX as f64 && text.contains(['e', 'E']);
        if value.abs() >= SAFE_DIGITS && !is_measurement && whole_digits(text) != whole_digits(&number.to_string()) {
            return Err(
                "a 64-bit float cannot keep the digits of this number's whole part; write it as a string".to_owned()
            );
        }
        return Ok(number);
    }
    whole.parse().ok().and_then(Number::from_i128).ok_or_else(|| TOO_WIDE.to_owned())
}

/// The digits before the point of a number that is at least 1, once its exponent is applied.
fn whole_digits(text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let whole = whole.trim_start_matches(['-', '+']);
    let digits = whole.chars().chain(fraction.chars()).chain(std::iter::repeat('0'));
    let count = whole.len().checked_add_signed(exponent.parse().ok()?)?;
    Some(digits.take(count).skip_while(|digit| *digit == '0').collect())
}

const TOO_WIDE: &str = "the integer does not fit in 64 bits; write it as a string";

/// The one form of a float: an integer where it is exactly one. `None` for infinity and NaN.
pub fn float(value: f64) -> Option<Number> {
    if value.fract() == 0.0 && value.abs() <= EXACT_FLOATS {
        Some((value as i64).into())
    } else {
        Number::from_f64(value)
    }
}

/// Holds a value that another parser has read to the rules of [`parse`].
///
/// Such a parser turns an integer past 64 bits into a float, so every float of that size is refused.
pub fn adopt(value: &mut Value) -> Result<(), DataError> {
    fn walk(value: &mut Value, depth: usize) -> Result<(), DataError> {
        match value {
            Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => Err(DataError::too_deep(0)),
            Value::Array(items) => (items.iter_mut().enumerate())
                .try_for_each(|(index, item)| walk(item, depth + 1).map_err(|error| error.in_item(index))),
            Value::Object(fields) => {
                fields.keys().try_for_each(|key| check_key(key))?;
                fields.iter_mut().try_for_each(|(key, item)| walk(item, depth + 1).map_err(|error| error.in_key(key)))
            }
            Value::Number(number) if number.is_f64() => {
                let fits = |value: &f64| *value > i64::MIN as f64 && *value < u64::MAX as f64;
                *number = number.as_f64().filter(fits).and_then(float).ok_or_else(|| DataError::new(0, TOO_WIDE))?;
                Ok(())
            }
            _ => Ok(()),
        }
    }
    walk(value, 0)
}

/// A value as compact JSON.
pub fn to_vec(value: &impl serde::Serialize) -> Vec<u8> {
    let mut text = Vec::with_capacity(256);
    write(&mut text, value);
    text
}

/// Appends a value as compact JSON.
pub fn write(text: &mut Vec<u8>, value: &impl serde::Serialize) {
    serde_json::to_writer(text, value).expect("our types have string keys, and memory takes every write");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn integers_of_64_bits_stay_exact() {
        let value = parse(b"[18446744073709551615, -9223372036854775808, 9007199254740993.0]").unwrap();
        assert_eq!(value, json!([u64::MAX, i64::MIN, 9_007_199_254_740_993_u64]));
    }

    #[test]
    fn a_wider_integer_is_refused_by_field_name() {
        for number in ["18446744073709551616", "-9223372036854775809", "100000000000000000000.0"] {
            let error = parse(format!("{{\"a\":\n[{{\"iban\": {number}}}]}}").as_bytes()).unwrap_err();
            assert_eq!((error.field.as_str(), error.line), ("a[0].iban", 2));
            assert!(error.message.contains("64 bits"));
        }
        assert_eq!(parse(b"6.02e23").unwrap(), json!(6.02e23));
        assert!(parse(b"1e999").is_err());
    }

    #[test]
    fn a_fraction_that_would_lose_whole_digits_is_refused_by_field_name() {
        let lossy = "12345678901234567.89 -12345678901234567.89 1.234567890123456789e16 0.09007199254740993E+17 \
            9007199254740991.5 999999999999999.99 1152921504606846976.5 123456789012345678901234.5";
        for number in lossy.split(' ') {
            let error = parse(format!("{{\"amount\": {number}}}").as_bytes()).unwrap_err();
            assert!(error.field == "amount" && error.message.contains("whole part"), "{number}: {error}");
        }
    }

    #[test]
    fn ordinary_floats_and_all_that_we_write_are_read() {
        let ordinary = "0.1 0.30000000000000004 3.141592653589793238 6.02e23 6.0199999999999999e+23 1e18 -1.5e16 \
            1234567890123456.5 1e-300";
        let written = (0..2000).map(|step| json!(1e14 * 1.01_f64.powi(step)).to_string());
        for number in ordinary.split(' ').map(str::to_owned).chain(written) {
            assert_eq!(parse(number.as_bytes()).unwrap().as_f64(), number.parse().ok(), "{number}");
        }
    }

    #[test]
    fn a_whole_float_is_the_integer() {
        assert_eq!(parse(b"[100.0, 1e2, -0.0, 0.5]").unwrap().to_string(), "[100,100,0,0.5]");
    }

    #[test]
    fn duplicate_keys_reserved_keys_and_deep_nesting_are_refused() {
        assert_eq!(parse(br#"{"a":{"b":1,"b":2}}"#).unwrap_err().field, "a.b");
        assert!(parse(br#"{"$serde_json::private::RawValue":"1"}"#).unwrap_err().message.contains("reserved"));
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(parse(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err().message.contains("64 levels"));
    }

    #[test]
    fn a_byte_order_mark_is_ignored_and_trailing_text_is_not() {
        assert_eq!(parse(b"\xEF\xBB\xBF{}\r\n").unwrap(), json!({}));
        assert!(parse(b"{} x").is_err());
    }

    #[test]
    fn a_number_that_another_parser_rounded_is_refused() {
        let mut value: Value = serde_json::from_str(r#"{"ok": 2.0, "id": 123456789012345678901}"#).unwrap();
        assert_eq!(adopt(&mut value).unwrap_err().field, "id");
        assert_eq!(value["ok"].to_string(), "2");
    }
}
