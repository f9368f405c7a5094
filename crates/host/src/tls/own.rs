//! A certificate and key of ours that outsiders see: the gateway's, or the one that we show a tool.

use std::{path::Path, sync::Arc};

use rustls::{
    ServerConfig, SignatureScheme,
    client::ResolvesClientCert,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{TlsError, files::watched, provider};

/// Each handshake shows what the files last held.
#[derive(Debug)]
pub struct OwnCertificate(watch::Receiver<Arc<CertifiedKey>>);

impl OwnCertificate {
    pub fn open(cert: &Path, key: &Path) -> Result<Self, TlsError> {
        watched([cert.to_owned(), key.to_owned()], |[cert, key]| cert.with_key(key)).map(Self)
    }

    /// For a server of HTTP/1.1 that asks its clients for no certificate.
    pub fn acceptor(self) -> Result<TlsAcceptor, TlsError> {
        let config = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = config.with_no_client_auth().with_cert_resolver(Arc::new(self));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }
}

impl ResolvesServerCert for OwnCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }
}

impl ResolvesClientCert for OwnCertificate {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        Some(self.0.borrow().clone())
    }

    fn has_certs(&self) -> bool {
        true
    }
}
