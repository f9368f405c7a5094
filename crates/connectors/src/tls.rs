//! Whom one tool's connections trust, and which certificate they show.

use std::{
    error::Error,
    io,
    sync::{Arc, LazyLock},
};

use countersign_host::{
    config::ToolTlsConfig,
    tls::{OwnCertificate, roots},
};
use http::Uri;
use rustls::{
    AlertDescription::{CertificateRequired, UnknownCA},
    ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    client::{Resumption, WantsClientCert},
    crypto::aws_lc_rs,
};
use rustls_platform_verifier::BuilderVerifierExt;

fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, rustls::Error> {
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into()).with_safe_default_protocol_versions()
}

/// Only `https` reads the system's certificates, which is slow and fails on a machine that has none.
pub(crate) fn config(url: &Uri, files: Option<&ToolTlsConfig>) -> Result<ClientConfig, Box<dyn Error>> {
    static SYSTEM: LazyLock<Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error>> =
        LazyLock::new(|| builder()?.with_platform_verifier());
    if url.scheme_str() != Some("https") {
        return match files {
            Some(_) => Err("it has no effect unless the url starts with https://".into()),
            None => Ok(builder()?.with_root_certificates(RootCertStore::empty()).with_no_client_auth()),
        };
    }
    let ToolTlsConfig { ca, cert, key } = files.cloned().unwrap_or_default();
    let trusting = match ca {
        Some(ca) => builder()?.with_root_certificates(roots(&ca)?),
        None => SYSTEM.clone().map_err(|error| format!("install CA certificates, or give ca: {error}"))?,
    };
    match (cert, key) {
        (Some(cert), Some(key)) => {
            let mut config = trusting.with_client_cert_resolver(Arc::new(OwnCertificate::open(&cert, &key)?));
            // A resumed session would go on under the certificate that a renewal has replaced.
            config.resumption = Resumption::disabled();
            Ok(config)
        }
        (None, None) => Ok(trusting.with_no_client_auth()),
        _ => Err("give both cert and key, or neither".into()),
    }
}

/// In TLS 1.3 a server judges our certificate after we have begun to write. These alerts can only end a handshake, so
/// it read none of the request.
pub(crate) fn refused_our_certificate(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source())
        .filter_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
        .any(|error| matches!(error, rustls::Error::AlertReceived(CertificateRequired | UnknownCA)))
}
