//! TLS: the certificates by which services know each other, and those of the gateway and of tools.

mod authority;
mod files;
mod identity;
mod mutual;
mod own;

use std::sync::Arc;

pub use authority::{Authority, Issued, Standing};
pub use files::{certificates, roots};
pub use identity::{Identity, server_name};
pub use mutual::Mutual;
pub use own::OwnCertificate;
use rustls::crypto::{CryptoProvider, aws_lc_rs};

/// Why TLS cannot be set up. It quotes nothing of a key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct TlsError(pub(crate) String);

impl TlsError {
    fn at(path: &std::path::Path, why: impl std::fmt::Display) -> Self {
        Self(format!("{}: {why}", path.display()))
    }
}

impl From<rustls::Error> for TlsError {
    fn from(error: rustls::Error) -> Self {
        Self(error.to_string())
    }
}

/// The files of one holder's folder.
const CA: &str = "ca.pem";
const CERT: &str = "cert.pem";
const KEY: &str = "key.pem";
const CRL: &str = "crl.pem";

fn provider() -> Arc<CryptoProvider> {
    aws_lc_rs::default_provider().into()
}
