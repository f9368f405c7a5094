//! Links and servers on loopback, with stand-ins behind them.

mod links;
mod replica;
mod trust;

use std::{path::PathBuf, time::Duration};

use countersign_data::Span;
use countersign_host::{
    Problem, Service,
    grpc::Security,
    link::Links,
    tls::{Authority, Issued, Mutual},
};
use countersign_proto::*;
use replica::Replica;
use tempfile::TempDir;
use tonic::Status;

const DAY: Span = Span::seconds(24 * 3600);
/// Far longer than anything takes. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let asking = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, asking).await.expect("it never came to hold");
}

#[track_caller]
fn code<T: std::fmt::Debug>(reply: Result<T, Status>) -> String {
    Problem::from(reply.unwrap_err()).code
}

struct Certs(TempDir);

impl Certs {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Authority::init(folder.path(), &[], DAY).unwrap();
        Self(folder)
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn of(&self, service: Service) -> Security {
        Security::Mutual(Mutual::open(&self.path(service.name()), service).unwrap())
    }

    fn authority(&self) -> Authority {
        Authority::open(self.0.path()).unwrap()
    }

    fn current(&self, name: &str) -> Issued {
        self.authority().list().unwrap().into_iter().find(|it| it.name == name && it.in_use).unwrap()
    }
}

/// Links on which these replicas stand for every service.
fn links(security: &Security, replicas: &[&Replica]) -> Links {
    let links = Links::default();
    let addresses: Vec<_> = replicas.iter().map(|replica| replica.address.to_string()).collect();
    links.executor.bind_remote(Service::Executor, &addresses, security).unwrap();
    Links { guardian: links.executor.clone(), orchestrator: links.executor.clone(), ..links }
}

async fn start(links: &Links) -> Result<(), Status> {
    links.executor().start_run(StartRunRequest::default()).await.map(drop)
}

async fn read(links: &Links) -> Result<(), Status> {
    links.executor().list_runs(ListRunsRequest::default()).await.map(drop)
}

/// Returns once each replica gets requests.
async fn warm(links: &Links, replicas: &[&Replica]) {
    until(async || read(links).await.is_ok() && replicas.iter().all(|replica| replica.count("ListRuns") > 0)).await;
}
