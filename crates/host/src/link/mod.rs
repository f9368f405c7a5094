//! How one service reaches another: the same tonic client, with or without a socket behind it.

mod connection;
mod replicas;

use std::{
    convert::Infallible,
    fmt::Display,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use countersign_proto::{
    executor_service_client::ExecutorServiceClient, guardian_service_client::GuardianServiceClient,
    orchestrator_service_client::OrchestratorServiceClient,
};
use replicas::Replicas;
use tokio::time::timeout;
use tonic::{Code, Status, codegen::BoxFuture};
use tower::BoxError;

use crate::{
    Problem, Service,
    grpc::{
        Request, Response, Security,
        message::Framed,
        methods::{Kind, Method},
    },
    telemetry::grpc::{observe, pass_on},
    tls::TlsError,
};

/// The most bytes in one gRPC message. A call's history and a page of approvals can each hold many payloads.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

enum Target {
    Local(Box<dyn Fn(Request) -> BoxFuture<Response, Infallible> + Send + Sync>),
    Remote(Replicas),
}

/// A route to one service. It is bound after it is handed out, because services call each other.
#[derive(Clone, Default)]
pub struct Link(Arc<OnceLock<Target>>);

impl Link {
    /// Routes this link, and every clone of it, to a tonic server in this process.
    pub fn bind_local<S>(&self, server: S)
    where
        S: tower::Service<Request, Response = Response, Error = Infallible, Future: Send>,
        S: Clone + Send + Sync + 'static,
    {
        self.0.get_or_init(|| Target::Local(Box::new(move |request| Box::pin(observe(server.clone(), request)))));
    }

    /// Routes this link to the replicas at `addresses`, each `host:port`. None of them need be up yet.
    pub fn bind_remote(&self, service: Service, addresses: &[String], security: &Security) -> Result<(), TlsError> {
        addresses.iter().filter_map(|address| address.parse().ok()).try_for_each(|address| security.allow(address))?;
        self.0.get_or_init(|| Target::Remote(Replicas::follow(service, addresses.to_vec(), security.clone())));
        Ok(())
    }

    /// Whether the service is in this process, or one of its replicas reports that it is serving.
    pub fn is_ready(&self) -> bool {
        self.0.get().is_some_and(|target| match target {
            Target::Local(_) => true,
            Target::Remote(replicas) => replicas.any_serving(),
        })
    }

    /// Gives the reply, or the start of a stream, within the method's deadline.
    pub(crate) async fn send(&self, request: Request) -> Result<Response, Status> {
        let kind = Method::at(request.uri().path()).map_or(Kind::Write, |method| method.kind);
        let target = self.0.get().ok_or_else(|| Problem::unavailable("a service", "it has not started yet"))?;
        let late = |_| lost(kind, "a service", "its deadline passed");
        match target {
            Target::Local(server) => {
                let (request, wait) = if matches!(kind, Kind::Start | Kind::Poll) {
                    let (head, body) = request.into_parts();
                    let message = Framed::read(body).await?;
                    let wait = message.wait(kind);
                    (Request::from_parts(head, message.into_body()), wait)
                } else {
                    (request, Duration::ZERO)
                };
                let Ok(reply) = timeout(wait + kind.deadline(), server(request)).await.map_err(late)?;
                Ok(reply)
            }
            Target::Remote(replicas) => {
                let (head, body) = request.into_parts();
                let message = Framed::read(body).await?;
                // Boxed, so that calls within one process do not carry its size.
                let deadline = message.wait(kind) + kind.deadline();
                Ok(timeout(deadline, Box::pin(replicas.send(kind, head, message))).await.map_err(late)??)
            }
        }
    }
}

/// What to say of a request that may have arrived, and got no reply.
fn lost(kind: Kind, service: &str, cause: impl Display) -> Problem {
    let unavailable = Problem::unavailable(service, cause);
    match kind {
        Kind::Start => {
            let message = "the run may or may not have started; repeat the request with an Idempotency-Key";
            Problem::new(Code::Unavailable, "start_unconfirmed", message)
        }
        Kind::Write => {
            let message = format!("{service} did not answer, and the request may or may not have taken effect");
            Problem { message, ..unavailable }
        }
        _ => unavailable,
    }
}

impl tower::Service<Request> for Link {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<Response, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        pass_on(request.headers_mut());
        let link = self.clone();
        Box::pin(async move { Ok(link.send(request).await?) })
    }
}

/// A link to each service.
#[derive(Clone, Default)]
pub struct Links {
    pub executor: Link,
    pub guardian: Link,
    pub orchestrator: Link,
}

impl Links {
    /// The link to a service that answers gRPC.
    pub fn to(&self, service: Service) -> Option<&Link> {
        match service {
            Service::Executor => Some(&self.executor),
            Service::Guardian => Some(&self.guardian),
            Service::Orchestrator => Some(&self.orchestrator),
            Service::Gateway => None,
        }
    }

    /// The first service that this one calls and cannot reach.
    pub fn missing(&self, caller: Service) -> Option<Service> {
        caller.peers().find(|peer| self.to(*peer).is_some_and(|link| !link.is_ready()))
    }

    pub fn executor(&self) -> ExecutorServiceClient<Link> {
        ExecutorServiceClient::new(self.executor.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn guardian(&self) -> GuardianServiceClient<Link> {
        GuardianServiceClient::new(self.guardian.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub fn orchestrator(&self) -> OrchestratorServiceClient<Link> {
        OrchestratorServiceClient::new(self.orchestrator.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}
