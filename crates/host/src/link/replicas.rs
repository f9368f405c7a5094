//! Finds a service's replicas, and takes each request to one that can answer it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use http::request::Parts;
use tokio::{
    net::lookup_host,
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connection::{self, Connection, Failure},
    lost,
};
use crate::{
    Problem, Service,
    grpc::{Request, Response, Security, message::Framed, methods::Kind},
};

const RESOLVE_PERIOD: Duration = Duration::from_secs(2);
/// While no replica is connected.
const RESOLVE_HURRY: Duration = Duration::from_millis(250);
/// How long a request waits for a replica to appear. It covers a reconnection, and little more.
const PATIENCE: Duration = Duration::from_secs(3);
/// So that a read that brings a replica down does not go on to bring down all the rest.
const MOST_LOSSES: usize = 3;

/// The replicas that are connected.
pub(super) type Pool = watch::Sender<BTreeMap<SocketAddr, Connection>>;

pub(super) struct Replicas {
    service: Service,
    pool: Pool,
    turn: AtomicUsize,
    _following: AbortOnDropHandle<()>,
}

impl Replicas {
    pub fn follow(service: Service, names: Vec<String>, security: Security) -> Self {
        let pool = Pool::default();
        let following = AbortOnDropHandle::new(tokio::spawn(follow(service, names, security, pool.clone())));
        Self { service, pool, turn: AtomicUsize::new(0), _following: following }
    }

    pub fn any_serving(&self) -> bool {
        self.pool.borrow().values().any(|connection| connection.serving)
    }

    /// The next in turn of those that are serving. Failing that any, since an executor with no shard can still read.
    fn pick(&self, pool: &BTreeMap<SocketAddr, Connection>, tried: &[Connection]) -> Option<Connection> {
        let untried =
            pool.values().filter(|connection| !tried.iter().any(|it| Arc::ptr_eq(&it.sender, &connection.sender)));
        let serving = untried.clone().filter(|connection| connection.serving);
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(serving.clone().count());
        turn.and_then(|turn| serving.clone().nth(turn)).or_else(|| untried.clone().next()).cloned()
    }

    pub async fn send(&self, kind: Kind, head: Parts, message: Framed) -> Result<Response, Problem> {
        let (began, name) = (Instant::now(), || format!("the {}", self.service));
        let (mut tried, mut losses, mut cause) = (Vec::new(), 0, "no replica is connected".to_owned());
        loop {
            let mut picked = self.pick(&self.pool.borrow(), &tried);
            if picked.is_none() {
                let mut changes = self.pool.subscribe();
                let appeared = changes.wait_for(|pool| {
                    picked = self.pick(pool, &tried);
                    picked.is_some()
                });
                let _ = timeout_at(Instant::now() + PATIENCE, appeared).await;
            }
            let connection = picked.ok_or_else(|| Problem::unavailable(&name(), &cause))?;
            let message = if kind == Kind::Poll && !tried.is_empty() {
                message.after_waiting(began.elapsed())
            } else {
                message.clone()
            };
            match connection.exchange(Request::from_parts(head.clone(), message.into_body()), kind).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Untouched(why)) => cause = why,
                Err(Failure::Lost(why)) if kind.repeats() && losses + 1 < MOST_LOSSES => {
                    (cause, losses) = (why, losses + 1)
                }
                Err(Failure::Lost(why)) => return Err(lost(kind, &name(), why)),
            }
            tried.push(connection);
        }
    }
}

/// Keeps one connection to each address that the names resolve to.
async fn follow(service: Service, names: Vec<String>, security: Security, pool: Pool) {
    let mut resolved = vec![None::<Vec<SocketAddr>>; names.len()];
    let mut keepers = HashMap::new();
    loop {
        let answers = join_all(names.iter().map(|name| timeout(RESOLVE_PERIOD, lookup_host(name.as_str())))).await;
        for ((name, known), answer) in names.iter().zip(&mut resolved).zip(answers) {
            match answer.unwrap_or_else(|late| Err(late.into())) {
                Ok(addresses) => *known = Some(addresses.collect()),
                // The replicas may well outlive their name server.
                Err(_) if known.is_some() => {}
                Err(error) => {
                    tracing::warn!(name, %error, "cannot resolve the {service}'s name yet");
                    *known = Some(Vec::new());
                }
            }
        }
        let addresses: BTreeSet<_> = resolved.iter().flatten().flatten().copied().collect();
        keepers.retain(|address, _| addresses.contains(address));
        for address in addresses {
            keepers.entry(address).or_insert_with(|| {
                AbortOnDropHandle::new(tokio::spawn(connection::keep(service, address, security.clone(), pool.clone())))
            });
        }
        sleep(RESOLVE_HURRY).await;
        let _ = timeout(RESOLVE_PERIOD, pool.subscribe().wait_for(BTreeMap::is_empty)).await;
    }
}
