//! Serves one service on a socket, with health and reflection, and closes its connections in good order.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use axum::serve::Listener;
use countersign_proto::{DESCRIPTORS, executor_service_server, guardian_service_server, orchestrator_service_server};
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::{BodyStream, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{ServiceExt, service_fn};

use super::{
    CONNECTION_WINDOW_BYTES, Request, Response, STREAM_WINDOW_BYTES, Security, Stream, access,
    methods::{Kind, Method},
    not_ready,
};
use crate::{Service, link::Link, tls::Identity};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Only frees what a vanished caller holds, so it can be slow.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const HEALTH_PERIOD: Duration = Duration::from_millis(100);
/// Longer than a command waits for its run.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(25);
/// A gateway cancels one request for each caller that hangs up, and many can at once.
const CANCELLED_AT_ONCE: usize = 16_384;

/// Says whether a service can take work.
pub type Readiness = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Server {
    pub service: Service,
    /// Bound to the service, in this process.
    pub link: Link,
    pub security: Security,
    pub ready: Readiness,
}

struct Serving {
    server: Server,
    /// Health and reflection, which any trusted certificate may call.
    standard: Routes,
    closing: CancellationToken,
}

impl Server {
    /// Answers until `stop`. Then it reports NOT_SERVING, ends what would wait for ever, and lets the rest finish.
    pub async fn serve(self, mut listener: TcpListener, stop: CancellationToken) -> io::Result<()> {
        self.security.allow(listener.local_addr()?).map_err(io::Error::other)?;
        let (reporter, health) = tonic_health::server::health_reporter();
        self.report(&reporter, (self.ready)()).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(self.contract())
                .with_service_name(tonic_health::pb::health_server::SERVICE_NAME)
        };
        let standard = Routes::new(health)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?);
        let serving = Arc::new(Serving { server: self, standard, closing: CancellationToken::new() });

        let mut connections = JoinSet::new();
        let accepting = async {
            loop {
                // This `accept` waits out errors such as running out of file descriptors.
                let (stream, from) = Listener::accept(&mut listener).await;
                let connection = serving.clone().connection(stream);
                connections.spawn(async move {
                    match connection.await {
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                            tracing::warn!(%from, %error, "refused a connection")
                        }
                        Err(error) => tracing::debug!(%from, %error, "a connection ended early"),
                        Ok(()) => {}
                    }
                });
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! { () = accepting => {}, () = serving.server.keep_health(&reporter, &stop) => {} }
        drop(listener);
        serving.closing.cancel();
        if timeout(SHUTDOWN_GRACE, async { while connections.join_next().await.is_some() {} }).await.is_err() {
            tracing::warn!(connections = connections.len(), "closing connections that outlasted the shutdown");
        }
        Ok(())
    }

    fn contract(&self) -> &'static str {
        match self.service {
            Service::Executor => executor_service_server::SERVICE_NAME,
            Service::Guardian => guardian_service_server::SERVICE_NAME,
            Service::Orchestrator => orchestrator_service_server::SERVICE_NAME,
            Service::Gateway => unreachable!("the gateway speaks HTTP"),
        }
    }

    async fn report(&self, reporter: &HealthReporter, ready: bool) {
        let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        for name in ["", self.contract()] {
            reporter.set_service_status(name, status).await;
        }
    }

    /// Ends one period after it has reported the stop, by when callers have turned to other replicas.
    async fn keep_health(&self, reporter: &HealthReporter, stop: &CancellationToken) {
        let mut reported = None;
        while !stop.is_cancelled() {
            let ready = (self.ready)();
            if reported.replace(ready) != Some(ready) {
                self.report(reporter, ready).await;
            }
            stop.run_until_cancelled(sleep(HEALTH_PERIOD)).await;
        }
        self.report(reporter, false).await;
        sleep(HEALTH_PERIOD).await;
    }
}

impl Serving {
    async fn connection(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        // A token each, because polling one takes its lock.
        let (closing, renewed) = (self.closing.child_token(), self.server.security.renewed());
        let (stream, identity): (Box<dyn Stream>, _) = match &self.server.security {
            Security::Loopback => (Box::new(stream), None),
            Security::Mutual(tls) => {
                let accepted = closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))).await;
                let (stream, identity) = accepted.ok_or(io::ErrorKind::ConnectionAborted)???;
                (Box::new(stream), Some(Arc::new(identity)))
            }
        };
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (serving, identity) = (self.clone(), identity.clone());
            async move {
                let reply = serving.answer(identity.as_deref(), request.map(Body::new)).await;
                Ok::<_, Infallible>(reply.unwrap_or_else(Status::into_http))
            }
        });
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .auto_date_header(false)
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(CANCELLED_AT_ONCE)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE);
        let mut requests = pin!(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
        tokio::select! {
            served = requests.as_mut() => return served.map_err(io::Error::other),
            () = closing.cancelled() => {}
            () = renewed => {}
        }
        requests.as_mut().graceful_shutdown();
        requests.await.map_err(io::Error::other)
    }

    async fn answer(&self, identity: Option<&Identity>, request: Request) -> Result<Response, Status> {
        let Some(method) = Method::at(request.uri().path()) else {
            let Ok(reply) = self.standard.clone().oneshot(request).await;
            return Ok(self.until_closing(reply));
        };
        let request = match identity {
            Some(identity) => access::admit(identity, method, request).await?,
            None => request,
        };
        let reply = self.server.link.send(request);
        match method.kind {
            Kind::Watch => Ok(self.until_closing(reply.await?)),
            Kind::Poll => {
                self.closing.run_until_cancelled(reply).await.ok_or_else(|| not_ready(self.server.service))?
            }
            _ => reply.await,
        }
    }

    /// Ends a stream at the shutdown with an error, so that its reader does not take it for complete.
    fn until_closing(&self, reply: Response) -> Response {
        // A refusal is only a head, and must stay so.
        if reply.headers().contains_key(Status::GRPC_STATUS) {
            return reply;
        }
        let (closing, status) = (self.closing.clone(), Status::from(not_ready(self.server.service)));
        // hyper reads nothing after the first trailers, so these follow only a stream that was cut.
        let end = async move {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
        };
        reply.map(|body| {
            Body::new(StreamBody::new(
                BodyStream::new(body).take_until(closing.cancelled_owned()).chain(stream::once(end)),
            ))
        })
    }
}
