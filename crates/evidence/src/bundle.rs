//! Writes and verifies a run's evidence as JSON Lines: an opening, a record for each event, and a seal.
//!
//! Every byte of a line is either fixed by the format or covered by the seal, so lines are matched as bytes and never
//! read loosely as JSON: no second `payload` or extra field can ride along for some other reader to believe.

use std::io::{self, BufRead, Read};

use countersign_data::{Digest, json};
use serde::Deserialize;

use crate::{Chain, Payload, PublicKey, Record, SALT_BYTES, Seal, Segment, seal};

const VERSION: u64 = 1;
/// Far above any event, and low enough that a file with no line ends cannot fill memory.
const MAX_LINE_BYTES: u64 = 256 << 20;
const CHECK_DIGITS: usize = 16;

const CHECK: &[u8] = b"{\"check\":\"";
const EVENT: &[u8] = b"\",\"event\":";
const SALT: &[u8] = b",\"salt\":\"";
const PAYLOAD: &[u8] = b"\",\"payload\":";
const DIGEST: &[u8] = b",\"digest\":\"";

/// The seal of a bundle that is whole.
pub type Verified = Seal;

/// Where a bundle stopped verifying, and why.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct VerifyError {
    /// Counted from 1.
    pub line: u64,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("longer than the limit of {} MiB", MAX_LINE_BYTES >> 20)]
    TooLong,
    #[error("not the opening of an evidence bundle; give the file as it was exported, in UTF-8 and not reformatted")]
    NotABundle,
    #[error("the bundle has format version {0}, and this program reads version {VERSION}")]
    Version(u64),
    #[error("neither a record nor a seal; the line was edited, reformatted or cut short")]
    Malformed,
    #[error("the event was edited")]
    EventEdited,
    #[error("event {found} stands where event {expected} belongs; a record was dropped, added or moved")]
    OutOfOrder { expected: u64, found: u64 },
    #[error("the payload or its salt was edited or added")]
    PayloadEdited,
    #[error("the event's payload is missing")]
    PayloadMissing,
    #[error("the file ends with no seal; it was cut short")]
    NoSeal,
    #[error("the seal names key {sealed:.32?}, and the key given is {given:?}")]
    OtherKey { sealed: String, given: String },
    #[error("the seal's signature is wrong; the seal was edited")]
    Signature,
    #[error("the opening names run {opened:.80?}, and the seal is for run {sealed:.80?}")]
    OtherRun { opened: String, sealed: String },
    #[error("the seal covers {sealed} events, and the bundle holds {found}; a record was dropped or added")]
    Count { sealed: u64, found: u64 },
    #[error("the events above are not the ones that were sealed; at least one was replaced along with its check")]
    Head,
    #[error("nothing may follow the seal")]
    AfterSeal,
}

/// The first line of a run's bundle, with its line end.
pub fn opening(run_id: &str) -> Vec<u8> {
    let mut line = format!("{{\"countersign_evidence\":{VERSION},\"run_id\":").into_bytes();
    json::write(&mut line, &run_id);
    line.extend_from_slice(b"}\n");
    line
}

/// Appends a line for each of the segment's events.
pub fn write_segment(out: &mut Vec<u8>, segment: &Segment) {
    let mut write = |parts: &[&[u8]]| parts.iter().for_each(|part| out.extend_from_slice(part));
    for Record { header, payload } in segment.records() {
        write(&[CHECK, &check(header), EVENT, header]);
        if let Some(Payload { salt, json }) = payload {
            write(&[SALT, salt, PAYLOAD, json]);
        }
        write(&[b"}\n"]);
    }
}

/// The chain shows only at the seal that some header was edited. This shows which, and proves nothing by itself.
fn check(header: &[u8]) -> [u8; CHECK_DIGITS] {
    *Digest::of(&[header]).hex().first_chunk().expect("a digest is longer than a check")
}

/// Reads a bundle to its end, a line at a time, and gives its seal if it is whole and `key` sealed it.
pub fn verify(reader: impl BufRead, key: &PublicKey) -> Result<Verified, VerifyError> {
    let mut lines = Lines { reader, text: Vec::new(), number: 0 };
    verify_lines(&mut lines, key).map_err(|cause| VerifyError { line: lines.number, cause })
}

fn verify_lines(lines: &mut Lines<impl BufRead>, key: &PublicKey) -> Result<Seal, Cause> {
    let run_id = read_opening(lines.next()?.ok_or(Cause::NotABundle)?)?;
    let mut chain = Chain::new(&run_id);
    let seal = loop {
        let line = lines.next()?.ok_or(Cause::NoSeal)?;
        match line.strip_prefix(seal::START) {
            Some(rest) => break Seal::open(rest, key)?,
            None => follow(&mut chain, line)?,
        }
    };
    if seal.run_id != run_id {
        lines.number = 1;
        Err(Cause::OtherRun { opened: run_id, sealed: seal.run_id })
    } else if seal.events != chain.events {
        Err(Cause::Count { sealed: seal.events, found: chain.events })
    } else if seal.head != chain.head {
        Err(Cause::Head)
    } else if lines.next()?.is_some() {
        Err(Cause::AfterSeal)
    } else {
        Ok(seal)
    }
}

fn read_opening(line: &[u8]) -> Result<String, Cause> {
    #[derive(Deserialize)]
    struct Opening {
        countersign_evidence: u64,
        #[serde(default)]
        run_id: String,
    }
    let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
    let Opening { countersign_evidence: version, run_id } =
        serde_json::from_slice(line).map_err(|_| Cause::NotABundle)?;
    if version != VERSION {
        return Err(Cause::Version(version));
    }
    if opening(&run_id).trim_ascii_end() == line { Ok(run_id) } else { Err(Cause::NotABundle) }
}

/// Moves the chain past a record's line.
fn follow(chain: &mut Chain, line: &[u8]) -> Result<(), Cause> {
    let (written_check, seq, Record { header, payload }) = read_record(line).ok_or(Cause::Malformed)?;
    if written_check != check(header) {
        return Err(Cause::EventEdited);
    }
    chain.link(header);
    if seq != chain.events {
        return Err(Cause::OutOfOrder { expected: chain.events, found: seq });
    }
    match (payload_digest(header), payload) {
        (None, None) => Ok(()),
        (Some(digest), Some(payload)) if *digest == payload.digest().hex() => Ok(()),
        (Some(_), None) => Err(Cause::PayloadMissing),
        (_, Some(_)) => Err(Cause::PayloadEdited),
    }
}

fn read_record(line: &[u8]) -> Option<(&[u8], u64, Record<'_>)> {
    #[derive(Deserialize)]
    struct Header {
        seq: u64,
    }
    let (check, rest) = line.strip_prefix(CHECK)?.strip_suffix(b"}")?.split_at_checked(CHECK_DIGITS)?;
    let rest = rest.strip_prefix(EVENT)?;
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let Header { seq } = values.next()?.ok()?;
    let (header, rest) = rest.split_at(values.byte_offset());
    let payload = if rest.is_empty() {
        None
    } else {
        let (salt, rest) = rest.strip_prefix(SALT)?.split_at_checked(2 * SALT_BYTES)?;
        Some(Payload { salt, json: rest.strip_prefix(PAYLOAD)? })
    };
    Some((check, seq, Record { header, payload }))
}

fn payload_digest(header: &[u8]) -> Option<&[u8; 64]> {
    let (before, digest) = header.strip_suffix(b"\"}")?.split_last_chunk()?;
    before.ends_with(DIGEST).then_some(digest)
}

struct Lines<R> {
    reader: R,
    text: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    fn next(&mut self) -> Result<Option<&[u8]>, Cause> {
        self.text.clear();
        self.number += 1;
        let length = self.reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.text)?;
        if length as u64 > MAX_LINE_BYTES {
            return Err(Cause::TooLong);
        }
        let text = &self.text;
        Ok((length > 0).then(|| text.strip_suffix(b"\r\n").or(text.strip_suffix(b"\n")).unwrap_or(text)))
    }
}
