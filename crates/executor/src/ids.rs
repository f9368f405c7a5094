//! The ids of runs, and of the approvals, incidents and calls that belong to them.

use std::sync::Arc;

use countersign_data::{Digest, Timestamp};
use countersign_host::Problem;
use countersign_store::executor::{RequestKind, SHARDS};
use uuid::{Builder, Uuid};

/// Stripe and others take keys of up to 255 characters.
const MAX_KEY_CHARS: usize = 200;

/// A version 7 UUID, so ids sort by time, whose last six bits are the run's shard.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RunId {
    pub text: Arc<str>,
    pub shard: usize,
}

impl RunId {
    pub fn new(now: Timestamp, random: u128, shard: usize) -> Self {
        let [.., a, b, c, d, e, f, g, h, i, j] =
            (random / SHARDS as u128 * SHARDS as u128 + shard as u128).to_be_bytes();
        let uuid = Builder::from_unix_timestamp_millis(now.0.max(0).unsigned_abs(), &[a, b, c, d, e, f, g, h, i, j]);
        Self::of(uuid.into_uuid())
    }

    fn of(uuid: Uuid) -> Self {
        let text = Arc::from(&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()));
        Self { text, shard: usize::from(uuid.as_bytes()[15]) % SHARDS }
    }

    pub fn parse(text: &str) -> Result<Self, Problem> {
        Uuid::try_parse(text).map(Self::of).map_err(|_| Problem::not_found("run", text))
    }

    /// An id that sorts after those of runs started before `time`, and before all others.
    pub fn first_at(time: Timestamp) -> Self {
        Self::new(Timestamp(time.0.min((1 << 48) - 1)), 0, 0)
    }

    /// When the run started. Lists filter by id, so this is the only time that they agree with.
    pub fn time(&self) -> Timestamp {
        Timestamp(Uuid::try_parse(&self.text).map_or(0, |uuid| (uuid.as_u128() >> 80) as i64))
    }

    pub fn request(&self, kind: RequestKind, number: i64) -> String {
        format!("{}{}{number}", self.text, mark(kind))
    }

    /// The run and number in an approval's or an incident's id.
    pub fn parse_request(text: &str, kind: RequestKind) -> Result<(Self, i64), Problem> {
        let parts =
            text.rsplit_once(mark(kind)).and_then(|(run, number)| Self::parse(run).ok().zip(number.parse().ok()));
        parts
            .filter(|(run, number)| run.request(kind, *number) == text)
            .ok_or_else(|| Problem::not_found(kind.name(), text))
    }

    /// The `Idempotency-Key` of one of the run's calls.
    pub fn key(&self, call: &str) -> String {
        if self.text.len() + call.len() < MAX_KEY_CHARS {
            [&self.text, ":", call].concat()
        } else {
            format!("{}:{}", self.text, Digest::of(&[call.as_bytes()]))
        }
    }
}

fn mark(kind: RequestKind) -> &'static str {
    match kind {
        RequestKind::Approval => "-a",
        RequestKind::Incident => "-i",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_carries_its_shard_and_sorts_by_time() {
        let id = RunId::new(Timestamp(1000), u128::MAX, 37);
        assert_eq!(RunId::parse(&id.text).unwrap().shard, 37);
        assert!(RunId::first_at(Timestamp(1000)).text <= id.text && id.text < RunId::first_at(Timestamp(1001)).text);
        assert_eq!(id.time(), Timestamp(1000));
        let approval = id.request(RequestKind::Approval, 12);
        assert_eq!(RunId::parse_request(&approval, RequestKind::Approval).unwrap(), (id, 12));
        assert!(RunId::parse_request(&approval, RequestKind::Incident).is_err());
    }
}
