//! Starts a gateway whose services answer as each test says.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use countersign_gateway::Gateway;
use countersign_host::{config::Config, link::Links};
use countersign_proto as proto;
use countersign_store::Store;
use futures::{
    FutureExt, Stream, StreamExt,
    future::{BoxFuture, ready},
    stream,
};
use prost::Message;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::{net::TcpListener, sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

type Handler = Box<dyn Fn(http::Request<Body>) -> BoxFuture<'static, http::Response<Body>> + Send>;

pub struct Stage {
    pub gateway: Gateway,
    pub address: SocketAddr,
    /// The token of the first key. Empty where the config has keys.
    pub admin: String,
    pub store: Store,
    pub folder: tempfile::TempDir,
    pub shutdown: CancellationToken,
    pub served: JoinHandle<io::Result<()>>,
    handlers: Arc<Mutex<HashMap<&'static str, Handler>>>,
    client: reqwest::Client,
}

impl Stage {
    pub async fn new() -> Self {
        Self::with(Config::default()).await
    }

    pub async fn with(config: Config) -> Self {
        let (folder, links, shutdown) = (tempfile::tempdir().unwrap(), Links::default(), CancellationToken::new());
        let handlers = Arc::new(Mutex::new(HashMap::<_, Handler>::new()));
        for link in [&links.executor, &links.guardian, &links.orchestrator] {
            let handlers = handlers.clone();
            link.bind_local(service_fn(move |request: http::Request<Body>| {
                let reply = match handlers.lock().unwrap().get(request.uri().path().rsplit('/').next().unwrap()) {
                    Some(handler) => handler(request),
                    None => ready(Status::unavailable("down").into_http()).boxed(),
                };
                reply.map(Ok)
            }));
        }
        let store = Store::embedded(folder.path()).await.unwrap();
        let gateway = Gateway::open(&config, store.clone(), links).await.unwrap();
        let admin = gateway.first_key().await.unwrap().unwrap_or_default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let served = tokio::spawn(gateway.serve(listener, shutdown.clone()));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        Self { gateway, address, admin, store, folder, shutdown, served, handlers, client }
    }

    /// Answers an RPC with a stream, and gives the requests that it gets. A unary reply is a stream of one.
    pub fn stream<Q, R, S>(
        &self,
        rpc: &'static str,
        answer: impl Fn(&Q) -> Result<S, Status> + Send + Sync + 'static,
    ) -> mpsc::UnboundedReceiver<Q>
    where
        Q: Message + Default + 'static,
        R: Message + 'static,
        S: Stream<Item = Result<R, Status>> + Send + 'static,
    {
        let ((seen, requests), answer) = (mpsc::unbounded_channel(), Arc::new(answer));
        let service = service_fn(move |request: tonic::Request<Q>| {
            let reply = answer(request.get_ref()).map(|replies| tonic::Response::new(replies.boxed()));
            seen.send(request.into_inner()).ok();
            ready(reply)
        });
        let handler: Handler = Box::new(move |request| {
            let mut grpc = Grpc::new(ProstCodec::<R, Q>::default()).max_decoding_message_size(usize::MAX);
            let service = service.clone();
            Box::pin(async move { grpc.server_streaming(service, request).await })
        });
        self.handlers.lock().unwrap().insert(rpc, handler);
        requests
    }

    pub fn answer<Q, R>(&self, rpc: &'static str, reply: Result<R, Status>) -> mpsc::UnboundedReceiver<Q>
    where
        Q: Message + Default + 'static,
        R: Message + Clone + 'static,
    {
        self.stream(rpc, move |_| reply.clone().map(|reply| stream::iter([Ok(reply)])))
    }

    pub fn set_run(&self, status: &str) -> mpsc::UnboundedReceiver<proto::GetRunRequest> {
        self.answer("GetRun", Ok(proto::GetRunResponse { run: run(status) }))
    }

    /// A request such as `GET /healthz`, with no token.
    pub fn bare(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        self.client.request(method.parse::<Method>().unwrap(), format!("http://{}{path}", self.address))
    }

    pub fn by(&self, token: &str, line: &str) -> RequestBuilder {
        self.bare(line).bearer_auth(token)
    }

    pub fn call(&self, line: &str) -> RequestBuilder {
        self.by(&self.admin, line)
    }

    /// Makes a key, and gives its path and its token.
    pub async fn key(&self, body: Value) -> (String, String) {
        let key = json(self.call("POST /v1/keys").json(&body), 201).await;
        (format!("/v1/keys/{}", key["id"].as_str().unwrap()), key["token"].as_str().unwrap().to_owned())
    }
}

pub fn run(status: &str) -> Option<proto::Run> {
    Some(proto::Run { id: "r1".into(), flow_id: "pay".into(), version: 1, status: status.into(), ..Default::default() })
}

pub async fn text(request: RequestBuilder, status: u16) -> String {
    let response = request.send().await.unwrap();
    let (got, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(got, status, "{text}");
    text
}

pub async fn json(request: RequestBuilder, status: u16) -> Value {
    serde_json::from_str(&text(request, status).await).unwrap()
}

/// Expects a problem document, and gives its detail.
pub async fn problem(request: RequestBuilder, status: u16, code: &str) -> String {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), status, "{}", response.url());
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    assert_eq!(response.headers().contains_key("retry-after"), matches!(status, 429 | 503));
    assert_eq!(response.headers().contains_key("www-authenticate"), status == 401);
    let problem: countersign_gateway::wire::Problem = response.json().await.unwrap();
    assert_eq!((problem.status, problem.code.as_str()), (status, code), "{}", problem.detail);
    problem.detail
}
