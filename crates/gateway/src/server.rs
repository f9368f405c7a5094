//! Accepts connections and closes them in good order.

use std::{io, pin::pin, time::Duration};

use axum::{Router, serve::Listener};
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
use tokio_util::sync::CancellationToken;

/// This closes idle connections too. Proxies commonly keep theirs for a minute, and must be the first to let go.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
const LINGER: Duration = Duration::from_secs(5);
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

pub(crate) async fn serve(mut listener: TcpListener, router: Router, shutdown: CancellationToken) -> io::Result<()> {
    tracing::debug!(address = %listener.local_addr()?, "the gateway is listening");
    let mut connections = JoinSet::new();
    // This `accept` waits out errors such as running out of file descriptors.
    while let Some((stream, _)) = shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        // A token each, because polling one takes its lock.
        connections.spawn(connection(stream, router.clone(), shutdown.child_token()));
        while connections.try_join_next().is_some() {}
    }
    drop(listener);
    if timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} }).await.is_err() {
        tracing::warn!(connections = connections.len(), "closing connections that outlasted the shutdown");
    }
    Ok(())
}

async fn connection(mut stream: TcpStream, router: Router, shutdown: CancellationToken) {
    let served = async {
        stream.set_nodelay(true)?;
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
        .map_err(io::Error::other)
    };
    if let Err(error) = served.await {
        return tracing::debug!(%error, "a connection ended early");
    }
    // Closing with a refused body unread would reset the connection, and its sender would never see the refusal.
    shutdown.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
}
