//! Ed25519 keys, in the PEM forms that OpenSSL reads and writes.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use countersign_data::Digest;

/// What comes before the key in the SubjectPublicKeyInfo of every Ed25519 key (RFC 8410).
const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";
const PUBLIC: &str = "PUBLIC KEY";
const PRIVATE: &str = "PRIVATE KEY";

/// Why a text is not the key that was asked for. It quotes nothing of the text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not a key in PEM form: expected base64 between -----BEGIN {0}----- and -----END {0}-----")]
    NotPem(&'static str),
    #[error("not an Ed25519 key")]
    NotEd25519,
    #[error("this is a private key; give the public one, from GET /v1/evidence/key")]
    Private,
}

/// The key that an outsider verifies bundles with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl PublicKey {
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        let der =
            read_pem(text, PUBLIC).map_err(|error| if text.contains(PRIVATE) { KeyError::Private } else { error })?;
        der.strip_prefix(SPKI_PREFIX).and_then(|key| key.try_into().ok()).map(Self).ok_or(KeyError::NotEd25519)
    }

    pub fn to_pem(&self) -> String {
        write_pem(&[SPKI_PREFIX, &self.0].concat(), PUBLIC)
    }

    /// A short name for the key. It tells keys apart, and proves nothing.
    pub fn id(&self) -> String {
        hex::encode(&Digest::of(&[&self.0]).0[..8])
    }

    pub(crate) fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

/// The private key that seals bundles.
pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// A new key, as PKCS #8 in PEM form.
    pub fn generate_pem() -> String {
        let document = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        write_pem(document.expect("aws-lc aborts sooner than fail to give randomness").as_ref(), PRIVATE)
    }

    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        Ed25519KeyPair::from_pkcs8(&read_pem(text, PRIVATE)?).map(Self).map_err(|_| KeyError::NotEd25519)
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().try_into().expect("an Ed25519 public key has 32 bytes"))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> impl AsRef<[u8]> + use<> {
        self.0.sign(message)
    }
}

/// Both kinds of key fit on one line of PEM.
fn write_pem(der: &[u8], label: &str) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

fn read_pem(text: &str, label: &'static str) -> Result<Vec<u8>, KeyError> {
    (text.split_once(&format!("-----BEGIN {label}-----")))
        .and_then(|(_, rest)| rest.split_once(&format!("-----END {label}-----")))
        .and_then(|(body, _)| BASE64_STANDARD.decode(body.split_whitespace().collect::<String>()).ok())
        .ok_or(KeyError::NotPem(label))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_key_survives_a_windows_editor() {
        let key = SigningKey::from_pem(&SigningKey::generate_pem()).unwrap().public();
        assert_eq!(PublicKey::from_pem(&format!("\u{feff}{}", key.to_pem().replace('\n', "\r\n"))), Ok(key));
    }

    #[test]
    fn the_wrong_kind_of_key_is_named() {
        assert_eq!(PublicKey::from_pem(&SigningKey::generate_pem()), Err(KeyError::Private));
        assert_eq!(PublicKey::from_pem("{}"), Err(KeyError::NotPem(PUBLIC)));
        assert_eq!(PublicKey::from_pem(&write_pem(&[0; 44], PUBLIC)), Err(KeyError::NotEd25519));
    }
}
