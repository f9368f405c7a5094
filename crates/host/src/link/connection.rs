//! One connection to one replica: dialled until it answers, and in the pool for as long as it reports its health.

use std::{error::Error, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use http::{
    Uri,
    uri::{Authority, Scheme},
};
use http_body_util::BodyExt;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tonic::body::Body;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::BoxError;

use super::replicas::Pool;
use crate::{
    Service,
    grpc::{
        CONNECTION_WINDOW_BYTES, NOT_READY, Request, Response, STREAM_WINDOW_BYTES, Security, Stream, methods::Kind,
    },
    problem::CODE_HEADER,
    tls::server_name,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A replica that is silent for one and then the other is dropped. If it was only slow, it is back within a redial.
const PING_AFTER: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Connection {
    pub sender: Arc<Sender>,
    pub serving: bool,
}

pub(super) struct Sender {
    requests: SendRequest<Body>,
    scheme: Scheme,
    authority: Authority,
}

pub(super) enum Failure {
    /// The replica is known to have done nothing.
    Untouched(String),
    /// The request may have arrived.
    Lost(String),
}

impl Sender {
    fn address(&self, mut request: Request) -> Request {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) = (Some(self.scheme.clone()), Some(self.authority.clone()));
        *request.uri_mut() = Uri::from_parts(uri).expect("a gRPC request has a path");
        request
    }
}

impl Connection {
    /// Sends a request once. A reply that is no stream is read whole, so that losing half of it is a loss too.
    pub async fn exchange(&self, request: Request, kind: Kind) -> Result<Response, Failure> {
        let sent = self.sender.requests.clone().try_send_request(self.sender.address(request));
        let reply = sent.await.map_err(|failed| {
            let why = explain(failed.error());
            if failed.message().is_some() || was_turned_away(failed.error()) {
                Failure::Untouched(why)
            } else {
                Failure::Lost(why)
            }
        })?;
        if reply.headers().get(CODE_HEADER).is_some_and(|code| code == NOT_READY) {
            return Err(Failure::Untouched("it is not ready".to_owned()));
        }
        if kind.streams() {
            return Ok(reply.map(Body::new));
        }
        let (head, body) = reply.into_parts();
        let body = body.collect().await.map_err(|error| Failure::Lost(explain(&error)))?;
        Ok(Response::from_parts(head, Body::new(body)))
    }
}

/// The two ways in which HTTP/2 promises that a request was not processed (RFC 9113, 8.7).
fn was_turned_away(error: &hyper::Error) -> bool {
    error.source().and_then(|cause| cause.downcast_ref::<h2::Error>()).is_some_and(|error| {
        let reason = if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(reason)
    })
}

fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// A replica's place in the pool, which it leaves however its task ends.
struct Seat<'a> {
    pool: &'a Pool,
    address: SocketAddr,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.pool.send_if_modified(|pool| pool.remove(&self.address).is_some());
    }
}

/// Runs until it is aborted.
pub(super) async fn keep(service: Service, address: SocketAddr, security: Security, pool: Pool) {
    let (mut pause, mut logged) = (FIRST_PAUSE, None);
    loop {
        let joined = || {
            pause = FIRST_PAUSE;
            if logged.take().is_some() {
                tracing::info!(%address, "reached the {service}");
            }
        };
        if let Err(error) = attend(service, &security, Seat { pool: &pool, address }, joined).await {
            let cause = explain(&*error);
            if logged.as_ref() != Some(&cause) {
                tracing::warn!(%address, cause, "cannot reach the {service}, and will keep trying");
            }
            logged = Some(cause);
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Follows the replica's health over one connection. Requests in flight outlive it, if the socket does.
async fn attend(
    service: Service,
    security: &Security,
    seat: Seat<'_>,
    mut joined: impl FnMut(),
) -> Result<(), BoxError> {
    let renewed = security.renewed();
    let (stream, scheme) = timeout(CONNECT_TIMEOUT, dial(service, seat.address, security)).await??;
    let (requests, dispatch) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        .handshake(TokioIo::new(stream))
        .await?;
    // On its own task, which hands over what is queued and ends with the last sender.
    let dispatch = tokio::spawn(dispatch);
    let sender = Arc::new(Sender { requests, scheme, authority: server_name(service).parse()? });
    let client = sender.clone();
    let mut health = HealthClient::new(tower::service_fn(move |request| {
        client.requests.clone().send_request(client.address(request))
    }));
    // The kernel accepts connections for a frozen process too, so only an answer earns a seat.
    let watching = pin!(async {
        let mut reports = health.watch(HealthCheckRequest::default()).await?.into_inner();
        while let Some(report) = reports.message().await? {
            let connection = Connection { sender: sender.clone(), serving: report.status() == ServingStatus::Serving };
            seat.pool.send_modify(|pool| drop(pool.insert(seat.address, connection)));
            joined();
        }
        Ok::<_, tonic::Status>(())
    });
    tokio::select! {
        biased;
        watched = watching => watched.map_err(|status| status.source().map_or_else(|| status.message().to_owned(), explain).into()),
        dispatched = dispatch => Ok(dispatched??),
        () = renewed => Ok(()),
    }
}

async fn dial(
    service: Service,
    address: SocketAddr,
    security: &Security,
) -> Result<(Box<dyn Stream>, Scheme), BoxError> {
    security.allow(address)?;
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(match security {
        Security::Loopback => (Box::new(stream), Scheme::HTTP),
        Security::Mutual(tls) => (Box::new(tls.connect(service, stream).await?), Scheme::HTTPS),
    })
}
