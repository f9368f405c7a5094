//! Turns events into stored bytes and chains those bytes.
//!
//! An event is a header, which holds ids and figures, and perhaps a payload, which holds users' data. The chain covers
//! the headers, and a header covers its payload by a salted digest, so a payload can be erased and the chain still holds.

use countersign_data::{Digest, Timestamp, json};
use serde::Serialize;

pub const SALT_BYTES: usize = 16;
const GENESIS: &[u8] = b"countersign.journal.v1\n";

/// Where a run's chain stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Chain {
    pub events: u64,
    pub head: Digest,
}

/// Consecutive events of one run, as stored. Each part has one line for each event.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Segment {
    /// `{"seq":…,"time":…,"type":…,…}`, ending with `"digest":…` if the event has a payload.
    pub headers: Vec<u8>,
    /// The salt in hex and then the payload's JSON, or an empty line.
    pub payloads: Vec<u8>,
}

/// One stored event.
#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub header: &'a [u8],
    pub payload: Option<Payload<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Payload<'a> {
    /// In hex.
    pub salt: &'a [u8],
    pub json: &'a [u8],
}

impl Payload<'_> {
    pub fn digest(&self) -> Digest {
        Digest::of(&[self.salt, self.json])
    }
}

impl Record<'_> {
    /// Whether the payload, if there is one, is the one that the header covers.
    pub fn is_whole(&self) -> bool {
        let covered = self.header.strip_suffix(b"\"}").unwrap_or_default();
        self.payload.is_none_or(|payload| covered.ends_with(&payload.digest().hex()))
    }
}

impl Chain {
    /// An empty chain. It starts from the run's id, so that no run's events can pass for another's.
    pub fn new(run_id: &str) -> Self {
        Self { events: 0, head: Digest::of(&[GENESIS, run_id.as_bytes()]) }
    }

    /// Moves the chain past a stored header.
    pub fn link(&mut self, header: &[u8]) {
        *self = Self { events: self.events + 1, head: Digest::of(&[&self.head.0, header]) };
    }

    /// Adds an event to `segment` and moves the chain past it. `event` must serialise as an object with a field or more.
    pub fn append(
        &mut self,
        segment: &mut Segment,
        time: Timestamp,
        event: &impl Serialize,
        payload: Option<([u8; SALT_BYTES], &impl Serialize)>,
    ) {
        let Segment { headers, payloads } = segment;
        let start = headers.len();
        headers.extend_from_slice(b"{\"seq\":");
        json::write(headers, &(self.events + 1));
        headers.extend_from_slice(b",\"time\":");
        json::write(headers, &time);
        let brace = headers.len();
        json::write(headers, event);
        headers[brace] = b',';
        if let Some((salt, payload)) = payload {
            let line = payloads.len();
            payloads.extend_from_slice(hex::encode(salt).as_bytes());
            json::write(payloads, payload);
            let (salt, json) = payloads[line..].split_at(2 * SALT_BYTES);
            headers.pop();
            headers.extend_from_slice(b",\"digest\":\"");
            headers.extend_from_slice(&Payload { salt, json }.digest().hex());
            headers.extend_from_slice(b"\"}");
        }
        self.link(&headers[start..]);
        headers.push(b'\n');
        payloads.push(b'\n');
    }
}

impl Segment {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut payloads = self.payloads.split(|byte| *byte == b'\n');
        let headers = self.headers.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        headers.map(move |header| {
            let parts = payloads.next().and_then(|line| line.split_at_checked(2 * SALT_BYTES));
            Record { header, payload: parts.map(|(salt, json)| Payload { salt, json }) }
        })
    }
}
