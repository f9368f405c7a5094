//! How one service reaches another: the same tonic client, with or without a socket behind it.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use countersign_proto::{
    executor_service_client::ExecutorServiceClient, guardian_service_client::GuardianServiceClient,
    orchestrator_service_client::OrchestratorServiceClient,
};
use tonic::{body::Body, codegen::BoxFuture};
use tower::{BoxError, Service};

use crate::telemetry::grpc;

/// The most bytes in one gRPC message. A call's history and a page of approvals can each hold many payloads.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

type Request = http::Request<Body>;
type Response = http::Response<Body>;
type Target = Box<dyn Fn(Request) -> BoxFuture<Response, BoxError> + Send + Sync>;

/// A route to one service. It is bound after it is handed out, because services call each other.
#[derive(Clone, Default)]
pub struct Link(Arc<OnceLock<Target>>);

impl Link {
    /// Routes this link, and every clone of it, to a tonic server in this process.
    pub fn bind_local<S>(&self, server: S)
    where
        S: Service<Request, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static,
    {
        self.0.get_or_init(|| {
            Box::new(move |request| {
                let reply = grpc::observe(server.clone(), request);
                Box::pin(async move { Ok(reply.await?) })
            })
        });
    }
}

impl Service<Request> for Link {
    type Response = Response;
    type Error = BoxError;
    type Future = BoxFuture<Response, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        grpc::pass_on(request.headers_mut());
        match self.0.get() {
            Some(target) => target(request),
            None => Box::pin(async { Err("the service has not started yet".into()) }),
        }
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
