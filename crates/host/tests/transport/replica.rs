//! A stand-in executor on a thread of its own, so that it can be frozen and killed as a process can.

use std::{
    convert::Infallible,
    net::{SocketAddr, TcpListener},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use bytes::Bytes;
use countersign_host::{
    Problem, Service,
    grpc::{Security, Server},
    link::Link,
};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::{runtime, sync::watch};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status, body::Body};

#[derive(Default)]
pub struct Behaviour {
    /// Each request's method and message.
    seen: Mutex<Vec<(String, Bytes)>>,
    pub holds_replies: watch::Sender<bool>,
    pub answers_not_ready: AtomicBool,
    pub unhealthy: AtomicBool,
}

impl Behaviour {
    /// Answers with an empty message. The stream of `WatchRun` then stays open.
    async fn answer(self: Arc<Self>, request: http::Request<Body>) -> Result<http::Response<Body>, Infallible> {
        let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
        let endless = method == "WatchRun";
        let message = request.into_body().collect().await.unwrap().to_bytes().slice(5..);
        self.seen.lock().push((method, message));
        if self.answers_not_ready.load(SeqCst) {
            return Ok(Status::from(Problem::new(Code::Unavailable, "not_ready", "no shard")).into_http());
        }
        self.holds_replies.subscribe().wait_for(|holds| !holds).await.unwrap();
        let trailers = http::HeaderMap::from_iter([(Status::GRPC_STATUS, 0.into())]);
        let frames = [Frame::data(Bytes::from_static(&[0; 5])), Frame::trailers(trailers)].map(Ok::<_, Status>);
        let frames = stream::iter(frames).take(if endless { 1 } else { 2 }).chain(stream::pending());
        Ok(http::Response::new(Body::new(StreamBody::new(frames))))
    }

    pub fn bind(self: &Arc<Self>, link: &Link) {
        let behaviour = self.clone();
        link.bind_local(tower::service_fn(move |request| behaviour.clone().answer(request)));
    }
}

/// Dropping it is `kill -9`.
pub struct Replica {
    pub address: SocketAddr,
    pub behaviour: Arc<Behaviour>,
    pub stop: CancellationToken,
    kill: CancellationToken,
    runtime: runtime::Handle,
    thread: Option<JoinHandle<()>>,
}

impl Replica {
    pub fn start(security: Security) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), security)
    }

    pub fn on(listener: TcpListener, security: Security) -> Self {
        let (behaviour, link) = (Arc::<Behaviour>::default(), Link::default());
        behaviour.bind(&link);
        let health = behaviour.clone();
        let ready = Arc::new(move || !health.unhealthy.load(SeqCst));
        let server = Server { service: Service::Executor, link, security, ready };
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (address, handle) = (listener.local_addr().unwrap(), runtime.handle().clone());
        let (stop, kill) = (CancellationToken::new(), CancellationToken::new());
        listener.set_nonblocking(true).unwrap();
        let stopping = stop.clone();
        let serving = async { server.serve(listener.try_into().unwrap(), stopping).await.unwrap() };
        let serving = kill.clone().run_until_cancelled_owned(serving);
        let thread = Some(thread::spawn(move || runtime.block_on(serving).unwrap_or_default()));
        Self { address, behaviour, stop, kill, runtime: handle, thread }
    }

    pub fn requests<M: prost::Message + Default>(&self, method: &str) -> Vec<M> {
        let seen = self.behaviour.seen.lock();
        seen.iter().filter(|(name, _)| name == method).map(|(_, bytes)| M::decode(&bytes[..]).unwrap()).collect()
    }

    pub fn count(&self, method: &str) -> usize {
        self.requests::<()>(method).len()
    }

    pub fn hold_replies(&self, holds: bool) {
        self.behaviour.holds_replies.send_replace(holds);
    }

    /// Frozen until the result is dropped.
    pub fn freeze(&self) -> impl Sized + use<> {
        let (thaw, thawed) = mpsc::sync_channel::<()>(0);
        self.runtime.spawn(async move { while thawed.recv().is_ok() {} });
        thaw.send(()).unwrap();
        thaw
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_some_and(JoinHandle::is_finished)
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.kill.cancel();
        self.thread.take().unwrap().join().unwrap();
    }
}
