//! Accepts connections and closes them in good order.

use std::{io, pin::pin, time::Duration};

use axum::{Router, serve::Listener};
use countersign_host::{config::GatewayConfig, grpc::Stream, tls::OwnCertificate};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// This closes idle connections too. Proxies commonly keep theirs for a minute, and must be the first to let go.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(5);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

pub(crate) fn tls(config: &GatewayConfig) -> Result<Option<TlsAcceptor>, String> {
    match (&config.tls_cert, &config.tls_key) {
        (Some(cert), Some(key)) => OwnCertificate::open(cert, key)
            .and_then(OwnCertificate::acceptor)
            .map(Some)
            .map_err(|error| error.to_string()),
        (None, None) => Ok(None),
        _ => Err("set both gateway.tls_cert and gateway.tls_key, or neither".to_owned()),
    }
}

pub(crate) async fn serve(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    tracing::debug!(address = %listener.local_addr()?, "the gateway is listening");
    let mut connections = JoinSet::new();
    // This `accept` waits out errors such as running out of file descriptors.
    while let Some((stream, _)) = shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        // A token each, because polling one takes its lock.
        let connection = connection(stream, tls.clone(), router.clone(), shutdown.child_token());
        connections.spawn(async {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection ended early");
            }
        });
        while connections.try_join_next().is_some() {}
    }
    drop(listener);
    if timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(connections = connections.len(), "closing connections that outlasted the shutdown");
    }
    Ok(())
}

async fn connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream: Box<dyn Stream> = match tls {
        Some(tls) => {
            let accepted = shutdown.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await;
            Box::new(accepted.ok_or(io::ErrorKind::ConnectionAborted)???)
        }
        None => Box::new(stream),
    };
    let served = {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let mut requests = pin!(http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(router)));
        match shutdown.run_until_cancelled(requests.as_mut()).await {
            Some(served) => served,
            None => {
                requests.as_mut().graceful_shutdown();
                requests.await
            }
        }
    };
    served.map_err(io::Error::other)?;
    // Closing with a refused body unread would reset the connection, and its sender would never see the refusal.
    shutdown.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
    Ok(())
}
