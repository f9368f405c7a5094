//! Tools behind a private authority, which ask for a client certificate.

use std::path::Path;

use countersign_host::tls::{Authority, OwnCertificate, certificates, roots};
use parking_lot::Mutex;
use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::CertificateDer, server::WebPkiClientVerifier};
use serde_json::json;
use tempfile::TempDir;
use tokio::{io, net::TcpStream};
use tokio_rustls::TlsAcceptor;

use super::*;

const DAY: Span = Span::seconds(24 * 3600);

fn authority() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    Authority::init(folder.path(), &[], DAY).unwrap();
    folder
}

fn files(trusted: &Path, holder: &Path) -> Value {
    json!({"ca": trusted.join("ca.pem"), "cert": holder.join("executor/cert.pem"), "key": holder.join("executor/key.pem")})
}

/// An HTTPS tool, and the certificate that its latest caller showed.
async fn guarded(certs: &Path) -> (String, Arc<Mutex<Vec<CertificateDer<'static>>>>) {
    let inner = serve(axum::Router::new().fallback(async || ([("connection", "close")], "{\"paid\": true}"))).await;
    let (roots, provider) = (roots(&certs.join("ca.pem")).unwrap(), Arc::new(aws_lc_rs::default_provider()));
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let own = OwnCertificate::open(&certs.join("gateway/cert.pem"), &certs.join("gateway/key.pem")).unwrap();
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients).with_cert_resolver(Arc::new(own));
    let (acceptor, (listener, url)) = (TlsAcceptor::from(Arc::new(config)), listen().await);
    let shown = Arc::<Mutex<_>>::default();
    let seen = shown.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let _ = match acceptor.accept(socket).into_fallible().await {
                Ok(mut outer) => {
                    *seen.lock() = outer.get_ref().1.peer_certificates().unwrap().to_vec();
                    let mut inner = TcpStream::connect(&inner["http://".len()..]).await.unwrap();
                    io::copy_bidirectional(&mut outer, &mut inner).await.map(drop)
                }
                // Closing with the request unread would reset the connection before the alert is read.
                Err((_, mut socket)) => io::copy(&mut socket, &mut io::sink()).await.map(drop),
            };
        }
    });
    (url.replace("http:", "https:"), shown)
}

async fn tool(url: &str, tls: Value) -> Toolbox {
    Toolbox::connect(&config(json!({"tools": {"t": {"url": url, "tls": tls}}}))).await.unwrap()
}

#[tokio::test]
async fn a_tool_is_shown_our_certificate_and_then_its_renewal() {
    let certs = authority();
    let (url, shown) = guarded(certs.path()).await;
    let toolbox = tool(&url, files(certs.path(), certs.path())).await;
    let ours = || certificates(&certs.path().join("executor/cert.pem")).unwrap();
    assert_eq!(call(&toolbox, "t", json!({})).await.unwrap()["paid"], true);
    assert_eq!(*shown.lock(), ours());

    let authority = Authority::open(certs.path()).unwrap();
    let old = authority.list().unwrap().into_iter().find(|it| it.name == "executor").unwrap();
    authority.renew(&old, &[], DAY).unwrap();
    let renewed = async {
        while *shown.lock() != ours() {
            tokio::time::sleep(Span(100).duration()).await;
            call(&toolbox, "t", json!({})).await.unwrap();
        }
    };
    tokio::time::timeout(Span::seconds(120).duration(), renewed).await.unwrap();
}

#[tokio::test]
async fn a_call_whose_handshake_fails_on_either_side_was_not_sent() {
    let (certs, other) = (authority(), authority());
    let (url, shown) = guarded(certs.path()).await;
    for (tls, cause) in [
        (json!({"ca": certs.path().join("ca.pem")}), "CertificateRequired"),
        (files(certs.path(), other.path()), "UnknownCA"),
        (files(other.path(), certs.path()), "UnknownIssuer"),
    ] {
        let error = call(&tool(&url, tls).await, "t", json!({})).await.unwrap_err();
        assert!(error.fate == Fate::NotSent && error.message.contains(cause), "{error:?}");
    }
    assert!(shown.lock().is_empty());
}

#[tokio::test]
async fn tls_settings_that_cannot_work_are_refused_at_the_start() {
    let certs = authority();
    let (ca, cert) = (certs.path().join("ca.pem"), certs.path().join("executor/cert.pem"));
    for table in ["tools", "mcp_servers"] {
        for (scheme, tls, says) in [
            ("http", json!({"ca": ca}), "unless the url starts with https://"),
            ("https", json!({"ca": ca, "cert": cert}), "give both cert and key"),
            ("https", json!({"ca": certs.path().join("gone.pem")}), "gone.pem"),
            ("https", json!({"ca": ca, "cert": cert, "key": certs.path().join("nats/key.pem")}), "is not the key of"),
        ] {
            let url = listen().await.1.replace("http", scheme);
            let message = refusal(json!({table: {"t": {"url": url, "tls": tls}}})).await;
            assert!(message.contains(says), "{message}");
        }
    }
}
