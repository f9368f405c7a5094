//! The last line of a bundle: a signed statement of where a run's chain stood.

use base64::{Engine, prelude::BASE64_STANDARD};
use countersign_data::{Digest, Timestamp, json};
use serde::{Deserialize, Serialize};

use crate::{Cause, PublicKey, SigningKey};

/// Signed before the seal, so that nothing else that this key signs can pass for one.
const DOMAIN: &[u8] = b"countersign.seal.v1\n";
pub(crate) const START: &[u8] = b"{\"seal\":";
const SIGNATURE: &str = ",\"signature\":\"";
const END: &str = "\"}";

/// What the key's holder vouches for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub tenant: String,
    pub run_id: String,
    pub events: u64,
    /// The chain's head after those events.
    pub head: Digest,
    /// The run's status after those events. A run that has not ended may have more.
    pub status: String,
    /// When it was signed.
    pub time: Timestamp,
    /// The [`PublicKey::id`] of the key that signs.
    pub key_id: String,
}

impl Seal {
    /// The signed line, without its line end.
    pub fn sign(&self, key: &SigningKey) -> Vec<u8> {
        let seal = json::to_vec(self);
        let signature = BASE64_STANDARD.encode(key.sign(&[DOMAIN, &seal].concat()));
        [START, &seal, SIGNATURE.as_bytes(), signature.as_bytes(), END.as_bytes()].concat()
    }

    /// Reads what follows [`START`] on a line, if `key` signed it.
    pub(crate) fn open(line: &[u8], key: &PublicKey) -> Result<Self, Cause> {
        let parts = str::from_utf8(line).ok().and_then(|line| line.strip_suffix(END)?.rsplit_once(SIGNATURE));
        let (text, signature) = parts.ok_or(Cause::Malformed)?;
        let seal: Self = serde_json::from_str(text).map_err(|_| Cause::Malformed)?;
        if seal.key_id != key.id() {
            return Err(Cause::OtherKey { sealed: seal.key_id, given: key.id() });
        }
        match BASE64_STANDARD.decode(signature) {
            Ok(signature) if key.signed(&[DOMAIN, text.as_bytes()].concat(), &signature) => Ok(seal),
            _ => Err(Cause::Signature),
        }
    }
}
