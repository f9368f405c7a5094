//! SHA-256 digests of bytes and of JSON values.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// A SHA-256 digest, written as 64 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    /// The digest of the parts, one after another.
    pub fn of(parts: &[&[u8]]) -> Self {
        Self(parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize().into())
    }

    /// The digest of a value as compact JSON with sorted keys.
    ///
    /// This is not RFC 8785, which rounds above 2^53 and would give two account numbers one digest.
    pub fn of_value(value: &Value) -> Self {
        Self::of(&[&crate::json::to_vec(&Sorted(value))])
    }

    /// The digest as lower-case ASCII hex.
    pub fn hex(&self) -> [u8; 64] {
        let mut text = [0; 64];
        hex::encode_to_slice(self.0, &mut text).expect("32 bytes fill 64 digits");
        text
    }
}

struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => out.collect_seq(items.iter().map(Sorted)),
            Value::Object(fields) => {
                let mut fields: Vec<_> = fields.iter().collect();
                fields.sort_unstable_by_key(|(key, _)| *key);
                out.collect_map(fields.into_iter().map(|(key, value)| (key, Sorted(value))))
            }
            other => other.serialize(out),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.hex()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| "a digest is 64 hex digits")?;
        Ok(Self(bytes))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn key_order_changes_nothing_and_neighbouring_large_integers_differ() {
        let digest = Digest::of_value(&json!({"b": {"y": 1, "x": 2}, "a": 9_007_199_254_740_993_u64}));
        assert_eq!(digest, Digest::of(&[br#"{"a":9007199254740993,"b":{"x":2,"y":1}}"#]));
        assert_ne!(digest, Digest::of_value(&json!({"b": {"y": 1, "x": 2}, "a": 9_007_199_254_740_992_u64})));
        assert_eq!(digest.to_string().parse(), Ok(digest));
    }
}
