//! A place in a distributed trace, written as W3C Trace Context's `traceparent`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// One span of one trace. Neither id is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    /// Whether the trace's spans are exported.
    pub sampled: bool,
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-{:02x}", self.trace_id, self.span_id, u8::from(self.sampled))
    }
}

impl FromStr for TraceParent {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.split('-');
        let mut number = |digits: usize| {
            let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            let part = parts.next().filter(|part| part.len() == digits).filter(is_hex);
            part.and_then(|part| u128::from_str_radix(part, 16).ok())
        };
        match (number(2), number(32), number(16), number(2)) {
            // A later version may add fields.
            (Some(version @ ..0xff), Some(trace_id @ 1..), Some(span_id @ 1..), Some(flags))
                if version > 0 || parts.next().is_none() =>
            {
                Ok(Self { trace_id, span_id: span_id as u64, sampled: flags & 1 == 1 })
            }
            _ => Err("not a traceparent"),
        }
    }
}

impl Serialize for TraceParent {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TraceParent {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }
}

#[test]
fn only_a_well_formed_traceparent_is_read() {
    let (trace, span) = ("0123456789abcdef0123456789abcdef", "00000000000000a1");
    let read = |text: String| text.parse::<TraceParent>().map(|parent| parent.to_string());
    assert_eq!(read(format!("00-{trace}-{span}-03")), Ok(format!("00-{trace}-{span}-01")));
    assert_eq!(read(format!("01-{trace}-{span}-02-more")), Ok(format!("00-{trace}-{span}-00")));
    for bad in [
        format!("00-{trace}-{span}-01-more"),
        format!("ff-{trace}-{span}-01"),
        format!("00-{:032}-{span}-01", 0),
        format!("00-{trace}-{:016}-01", 0),
        format!("00-{}-{span}-01", trace.to_uppercase()),
        format!("00-{trace}-{span}-+1"),
        format!("00-{trace}-{span}"),
    ] {
        assert!(read(bad.clone()).is_err(), "{bad}");
    }
}
