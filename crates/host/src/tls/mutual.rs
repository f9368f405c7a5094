//! Mutual TLS between services, on connections that last only as long as the other side is trusted.

use std::{
    io,
    path::Path,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::future::{BoxFuture, FutureExt};
use rustls::{
    CertificateError, ClientConfig, CommonState, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    sign::SingleCertAndKey,
    version::TLS13,
};
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::TcpStream,
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{
    CA, CERT, CRL, Identity, KEY, TlsError,
    files::{PERIOD, Pem, watched},
    provider, server_name,
};
use crate::{Service, grpc::Stream};

type Chain = Vec<CertificateDer<'static>>;

/// What one reading of a service's folder gives.
struct Trust {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    clients: Arc<dyn ClientCertVerifier>,
    servers: Arc<WebPkiServerVerifier>,
    own: Chain,
}

impl Trust {
    fn new([cert, key, ca, crl]: &[Pem; 4], service: Service) -> Result<Self, TlsError> {
        let (own, roots, lists) = (cert.with_key(key)?, Arc::new(ca.roots()?), crl.all("revocation list")?);
        if Identity::of(&own.cert[0]) != Some(Identity::Service(service)) {
            let why = format!("it is not the {service}'s, which alone holds the name {}", server_name(service));
            return Err(TlsError::at(&cert.path, why));
        }
        let bad_list = |error| TlsError::at(&crl.path, error);
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).with_crls(lists.clone());
        let clients = clients.only_check_end_entity_revocation().build().map_err(bad_list)?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots, provider()).with_crls(lists);
        let servers = servers.only_check_end_entity_revocation().build().map_err(bad_list)?;

        let (chain, shown) = (own.cert.clone(), Arc::new(SingleCertAndKey::from(own)));
        let server = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        let mut server = server.with_client_cert_verifier(clients.clone()).with_cert_resolver(shown.clone());
        let client = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13])?;
        let mut client = client.with_webpki_verifier(servers.clone()).with_client_cert_resolver(shown);
        (server.alpn_protocols, client.alpn_protocols) = (vec![b"h2".to_vec()], vec![b"h2".to_vec()]);
        // A resumed session would skip the check of its certificate.
        (server.send_tls13_tickets, client.resumption) = (0, Resumption::disabled());
        let trust = Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            clients,
            servers,
            own: chain,
        };

        match trust.check(&trust.own, None) {
            // Files that revoke us are whole, and may revoke others too.
            Ok(())
            | Err(rustls::Error::InvalidCertificate(
                CertificateError::Revoked | CertificateError::ExpiredContext { .. },
            )) => Ok(trust),
            Err(error) => {
                Err(TlsError::at(&cert.path, format!("{CA} and {CRL} beside it do not vouch for it: {error}")))
            }
        }
    }

    /// Checks a client's chain, or that of the server with this name.
    fn check(&self, chain: &[CertificateDer<'_>], server: Option<&ServerName<'_>>) -> Result<(), rustls::Error> {
        let (leaf, rest) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        match server {
            Some(name) => self.servers.verify_server_cert(leaf, rest, name, &[], UnixTime::now()).map(drop),
            None => self.clients.verify_client_cert(leaf, rest, UnixTime::now()).map(drop),
        }
    }
}

/// A cheap handle on one service's certificates, which follows its folder.
#[derive(Clone)]
pub struct Mutual(watch::Receiver<Arc<Trust>>);

impl Mutual {
    pub fn open(folder: &Path, service: Service) -> Result<Self, TlsError> {
        let paths = [CERT, KEY, CA, CRL].map(|file| folder.join(file));
        let tls = Self(watched(paths, move |files| Trust::new(files, service))?);
        let trust = tls.trust();
        trust.check(&trust.own, None).map_err(|error| {
            TlsError::at(&folder.join(CERT), format!("{error}; run `countersign certs renew {service}`"))
        })?;
        Ok(tls)
    }

    fn trust(&self) -> Arc<Trust> {
        self.0.borrow().clone()
    }

    /// Ends at the first reload after this call.
    pub(crate) fn renewed(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.0.clone();
        changes.mark_unchanged();
        async move { drop(changes.changed().await) }
    }

    pub(crate) async fn accept(&self, stream: TcpStream) -> io::Result<(impl Stream + use<>, Identity)> {
        let stream = self.trust().acceptor.accept(stream).await?;
        let chain = chain(stream.get_ref().1);
        let identity = chain.first().and_then(|leaf| Identity::of(leaf));
        let identity = identity.ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidData, "the certificate names no one service or client")
        })?;
        Ok((self.guard(stream, chain, None), identity))
    }

    pub(crate) async fn connect(&self, service: Service, stream: TcpStream) -> io::Result<impl Stream + use<>> {
        let name = ServerName::try_from(server_name(service)).map_err(io::Error::other)?;
        let stream = self.trust().connector.connect(name.clone(), stream).await?;
        let chain = chain(stream.get_ref().1);
        Ok(self.guard(stream, chain, Some(name)))
    }

    fn guard<S: Stream>(&self, stream: S, chain: Chain, server: Option<ServerName<'static>>) -> impl Stream + use<S> {
        let tls = self.clone();
        let distrust = async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                if let Err(error) = tls.trust().check(&chain, server.as_ref()) {
                    tracing::warn!(%error, "closing a connection whose other side is no longer trusted");
                    return error;
                }
            }
        };
        let (reader, writer) = tokio::io::split(stream);
        tokio::io::join(Guarded { reader, distrust: Some(distrust.boxed()) }, writer)
    }
}

fn chain(connection: &CommonState) -> Chain {
    connection.peer_certificates().unwrap_or_default().to_vec()
}

/// Fails once the other side's certificate is revoked or has expired. HTTP/2 is always reading, so it notices.
struct Guarded<R> {
    reader: R,
    distrust: Option<BoxFuture<'static, rustls::Error>>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Guarded<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self.distrust.as_mut().map(|distrust| distrust.poll_unpin(context)) {
            Some(Poll::Pending) => Pin::new(&mut self.reader).poll_read(context, buffer),
            Some(Poll::Ready(error)) => {
                self.distrust = None;
                Poll::Ready(Err(io::Error::other(error)))
            }
            None => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    }
}
