//! Endpoints and schedules, with several replicas on one store and a clock that the test sets.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use countersign_data::{Span, Timestamp};
use countersign_host::{Caller, Kind, Problem, Role, link::Links};
use countersign_orchestrator::Orchestrator;
use countersign_proto::*;
use countersign_store::Store;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status, body::Body, codegen::http, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

/// What the executor does with a start.
enum Fault {
    Refuse(Problem),
    /// Starts the run, and loses the reply.
    Unconfirmed,
    Hang,
}

/// Keeps the executor's rule for an `Idempotency-Key`.
#[derive(Default)]
struct Executor {
    runs: watch::Sender<Vec<StartRunRequest>>,
    faults: Mutex<HashMap<String, VecDeque<Fault>>>,
}

impl Executor {
    async fn start(&self, request: StartRunRequest) -> Result<Response<StartRunResponse>, Status> {
        let fault = self.faults.lock().unwrap().get_mut(&request.flow_id).and_then(VecDeque::pop_front);
        let unconfirmed = match fault {
            Some(Fault::Refuse(problem)) => return Err(problem.into()),
            Some(Fault::Hang) => return std::future::pending().await,
            other => other.is_some(),
        };
        let scope = |run: &StartRunRequest| {
            (run.caller.clone().map(|it| (it.tenant, it.sub, it.azp)), run.flow_id.clone(), run.idempotency_key.clone())
        };
        let earlier = self.runs.borrow().iter().find(|run| scope(run) == scope(&request)).cloned();
        match earlier {
            Some(run) if run.input_json == request.input_json => {}
            Some(_) => return Err(Problem::conflict("idempotency_key_reused", "another input").into()),
            None => self.runs.send_modify(|runs| runs.push(request)),
        }
        if unconfirmed {
            return Err(Problem::new(Code::Unavailable, "start_unconfirmed", "unsure").into());
        }
        Ok(Response::new(StartRunResponse::default()))
    }

    async fn answer(self: Arc<Self>, request: http::Request<Body>) -> http::Response<Body> {
        if request.uri().path().ends_with("/StartRun") {
            let start = service_fn(|request: Request<StartRunRequest>| self.start(request.into_inner()));
            return Grpc::new(ProstCodec::default()).unary(start, request).await;
        }
        let list = service_fn(async |_: Request<ListToolsRequest>| Ok(Response::new(ListToolsResponse::default())));
        Grpc::new(ProstCodec::default()).unary(list, request).await
    }
}

struct Cluster {
    store: Store,
    links: Links,
    executor: Arc<Executor>,
    now: Arc<Mutex<Timestamp>>,
    /// The replica that takes requests.
    front: Orchestrator,
    folder: tempfile::TempDir,
}

fn person(sub: &str) -> Caller {
    let (tenant, roles, scopes) = ("default".into(), vec![Role::Admin], vec![format!("scope-of-{sub}")]);
    Caller { tenant, sub: sub.into(), azp: sub.into(), kind: Kind::Human, roles, scopes }
}

/// A time such as `01-31T09:00:00`, in 2027 and UTC.
fn at(time: &str) -> Timestamp {
    format!("2027-{time}Z").parse().unwrap()
}

impl Cluster {
    async fn at(time: &str) -> Self {
        let (folder, links, executor) = (tempfile::tempdir().unwrap(), Links::default(), Arc::<Executor>::default());
        let (store, now) = (Store::embedded(folder.path()).await.unwrap(), Arc::new(Mutex::new(at(time))));
        let (served, clock) = (executor.clone(), now.clone());
        links.executor.bind_local(service_fn(move |request| {
            let reply = served.clone().answer(request);
            async { Ok(reply.await) }
        }));
        let front = Orchestrator::new(store.clone(), links.clone()).with_clock(move || *clock.lock().unwrap());
        front.bind(&links);
        Self { store, links, executor, now, front, folder }
    }

    fn set_clock(&self, time: &str) {
        *self.now.lock().unwrap() = at(time);
    }

    /// Three newly started replicas, with clocks a little apart, look at once.
    async fn fire_at(&self, time: Timestamp) {
        *self.now.lock().unwrap() = time;
        let replica =
            |ahead| Orchestrator::new(self.store.clone(), self.links.clone()).with_clock(move || time + Span(ahead));
        join_all([0, 1, 700].map(async |ahead| replica(ahead).fire_schedules().await.unwrap())).await;
    }

    async fn fire(&self, time: &str) {
        self.fire_at(at(time)).await;
    }

    async fn release(&self, by: &Caller, id: &str, data: Value) -> Result<FlowSummary, Problem> {
        let source = json!({"nodes": [{"id": "start", "type": "RequestNode", "data": data}]}).to_string().into();
        let request = SaveFlowRequest { caller: by.to_wire(), flow_id: id.into(), source };
        self.publish(by, id, self.links.orchestrator().save_flow(request).await?.into_inner().version).await
    }

    async fn schedule(&self, by: &str, id: &str, schedule: Value) {
        self.release(&person(by), id, json!({"schedule": schedule})).await.unwrap();
    }

    async fn publish(&self, by: &Caller, id: &str, version: u32) -> Result<FlowSummary, Problem> {
        let request = PublishFlowRequest { caller: by.to_wire(), flow_id: id.into(), version };
        Ok(self.links.orchestrator().publish_flow(request).await?.into_inner().flow.unwrap())
    }

    async fn unpublish(&self, by: &Caller, id: &str) -> Result<FlowSummary, Problem> {
        let request = UnpublishFlowRequest { caller: by.to_wire(), flow_id: id.into() };
        Ok(self.links.orchestrator().unpublish_flow(request).await?.into_inner().flow.unwrap())
    }

    async fn summary(&self, id: &str) -> FlowSummary {
        let request = GetFlowRequest { caller: person("ann").to_wire(), flow_id: id.into(), version: 0 };
        self.links.orchestrator().get_flow(request).await.unwrap().into_inner().flow.unwrap()
    }

    async fn holder(&self, tenant: &str, path: &str) -> String {
        let request = ResolveEndpointRequest { tenant: tenant.into(), path: path.into() };
        self.links.orchestrator().resolve_endpoint(request).await.unwrap().into_inner().flow_id
    }

    fn fail(&self, id: &str, faults: impl IntoIterator<Item = Fault>) {
        self.executor.faults.lock().unwrap().insert(id.to_owned(), faults.into_iter().collect());
    }

    /// The times for which a flow has run, like `01-31T09:00`.
    fn runs(&self, id: &str) -> Vec<String> {
        let runs = self.executor.runs.borrow();
        runs.iter().filter(|run| run.flow_id == id).map(|run| run.idempotency_key[5..16].to_owned()).collect()
    }
}

#[tokio::test]
async fn half_past_two_in_paris_fires_once_on_each_night_that_the_clocks_change() {
    for (start, expected) in
        [("03-27T22:00:00", ["03-28T01:00", "03-29T00:30"]), ("10-30T22:00:00", ["10-31T00:30", "11-01T01:30"])]
    {
        let cluster = Cluster::at(start).await;
        cluster.schedule("ann", "close", json!({"cron": "30 2 * * *", "timezone": "Europe/Paris"})).await;
        cluster.fail("close", [Fault::Unconfirmed]);
        for step in 0..28 * 6 {
            cluster.fire_at(at(start) + Span::seconds(step * 600)).await;
        }
        assert_eq!(cluster.runs("close"), expected);
    }
}

#[tokio::test]
async fn a_scheduled_run_is_software_acting_for_the_publisher() {
    let cluster = Cluster::at("01-01T08:00:00").await;
    cluster
        .schedule("ann", "f", json!({"cron": "0 9 * * *", "input": {"id": 9007199254740993_u64, "a": "\\=b"}}))
        .await;
    assert_eq!(cluster.summary("f").await.next_run_at_ms, at("01-01T09:00:00").0);
    cluster.fire("01-01T08:59:59").await;
    assert!(cluster.runs("f").is_empty());
    cluster.fire("01-01T09:00:00").await;
    let run = cluster.executor.runs.borrow()[0].clone();
    let expected = Caller { azp: "schedule".into(), kind: Kind::Service, roles: vec![Role::Runner], ..person("ann") };
    assert_eq!(run.caller, expected.to_wire());
    assert_eq!(run.input_json, r#"{"id":9007199254740993,"a":"=b"}"#);
    assert_eq!(cluster.summary("f").await.next_run_at_ms, at("01-02T09:00:00").0);
}

#[tokio::test]
async fn after_an_outage_the_latest_missed_time_runs_once_unless_it_is_to_be_skipped() {
    let cluster = Cluster::at("01-01T08:30:00").await;
    cluster.schedule("ann", "latest", json!("0 * * * *")).await;
    cluster.schedule("ann", "skip", json!({"cron": "0 * * * *", "missed": "skip"})).await;
    cluster.fire("06-01T12:20:00").await;
    assert!(cluster.summary("skip").await.schedule_error.contains("12:00:00.000Z was missed"));
    cluster.fire("06-01T13:00:30").await;
    assert_eq!(cluster.runs("latest"), ["06-01T12:00", "06-01T13:00"]);
    assert_eq!(cluster.runs("skip"), ["06-01T13:00"]);
    assert_eq!(cluster.summary("skip").await.schedule_error, "");
}

#[tokio::test]
async fn a_start_is_tried_again_while_the_executor_is_busy_or_away_but_not_once_it_refuses() {
    let cluster = Cluster::at("01-01T08:00:00").await;
    for id in ["busy", "refused"] {
        cluster.schedule("ann", id, json!("0 9 * * *")).await;
    }
    cluster.fail("busy", [Problem::busy("full"), Problem::unavailable("it", "down")].map(Fault::Refuse));
    cluster.fail("refused", [Fault::Refuse(Problem::conflict("subflow_not_published", "publish it first"))]);
    for (time, runs) in [("01-01T09:00:00", 0), ("01-01T09:00:01", 0), ("01-01T09:00:10", 0), ("01-01T09:00:20", 1)] {
        cluster.fire(time).await;
        assert_eq!(cluster.runs("busy").len(), runs, "{time}");
    }
    assert!(cluster.summary("refused").await.schedule_error.ends_with("publish it first"));
    cluster.fire("01-02T09:00:00").await;
    assert_eq!(cluster.runs("refused"), ["01-02T09:00"]);
}

#[tokio::test]
async fn starts_that_hang_hold_up_no_other_schedule() {
    let (cluster, stop) = (Cluster::at("01-01T08:00:00").await, CancellationToken::new());
    for id in (0..70).map(|number| format!("stuck{number}")) {
        cluster.schedule("ann", &id, json!("0 9 * * *")).await;
        cluster.fail(&id, [Fault::Hang]);
    }
    cluster.schedule("ann", "last", json!("1 9 * * *")).await;
    cluster.set_clock("01-01T09:01:00");
    let keeping = tokio::spawn(cluster.front.clone().keep_schedules(stop.clone()));
    cluster.executor.runs.subscribe().wait_for(|runs| !runs.is_empty()).await.unwrap();
    assert_eq!(cluster.runs("last"), ["01-01T09:01"]);
    assert_eq!(cluster.summary("stuck0").await.next_run_at_ms, at("01-01T09:00:00").0);
    stop.cancel();
    keeping.await.unwrap();
}

#[tokio::test]
async fn publishing_between_a_start_and_its_advance_never_fires_twice() {
    let cluster = Cluster::at("01-01T08:00:00").await;
    // The second time is that of a replica whose clock is behind.
    for (number, time) in ["01-01T09:00:01", "01-01T08:59:58"].into_iter().enumerate() {
        for publishers in [&["ann"][..], &["bob"], &["bob", "bob"], &["bob", "ann"], &["nobody", "bob"]] {
            let id = format!("{}{number}", publishers.concat());
            cluster.set_clock("01-01T08:00:00");
            cluster.schedule("ann", &id, json!("0 9 * * *")).await;
            cluster.fail(&id, [Fault::Unconfirmed]);
            cluster.fire("01-01T09:00:00").await;
            cluster.set_clock(time);
            for by in publishers {
                match *by {
                    "nobody" => drop(cluster.unpublish(&person("ann"), &id).await.unwrap()),
                    by => cluster.schedule(by, &id, json!({"cron": "0 9 * * *", "input": {"new": true}})).await,
                }
            }
            cluster.fire("01-01T09:00:30").await;
            assert_eq!(cluster.runs(&id), ["01-01T09:00"], "{id}");
            let FlowSummary { next_run_at_ms, schedule_error, .. } = cluster.summary(&id).await;
            assert_eq!((next_run_at_ms, &*schedule_error), (at("01-02T09:00:00").0, ""), "{id}");
        }
    }
}

#[tokio::test]
async fn publishing_keeps_a_time_that_is_due() {
    let cluster = Cluster::at("01-01T08:00:00").await;
    cluster.schedule("ann", "tried", json!("0 9 * * *")).await;
    cluster.schedule("ann", "untried", json!("1 9 * * *")).await;
    cluster.fail("tried", [Fault::Refuse(Problem::busy("full"))]);
    cluster.fire("01-01T09:00:00").await;
    cluster.set_clock("01-01T09:01:01");
    cluster.publish(&person("ann"), "tried", 1).await.unwrap();
    cluster.publish(&person("bob"), "untried", 1).await.unwrap();
    cluster.fire("01-01T09:01:02").await;
    assert_eq!([cluster.runs("tried"), cluster.runs("untried")], [["01-01T09:00"], ["01-01T09:01"]]);
}

#[tokio::test]
async fn a_person_unpublishes_a_flow_and_its_times_meanwhile_are_not_owed() {
    let (cluster, ann) = (Cluster::at("01-01T08:00:00").await, person("ann"));
    cluster.release(&ann, "f", json!({"schedule": "0 9 * * *", "endpoint": "/f"})).await.unwrap();
    for (caller, code) in [
        (Caller { kind: Kind::Service, ..ann.clone() }, "people_only"),
        (Caller { roles: vec![Role::Author], ..ann.clone() }, "missing_role"),
        (Caller { tenant: "other".into(), ..ann.clone() }, "flow_not_found"),
    ] {
        assert_eq!(cluster.unpublish(&caller, "f").await.unwrap_err().code, code);
    }
    assert_eq!(cluster.holder("default", "/f").await, "f");
    let flow = cluster.unpublish(&ann, "f").await.unwrap();
    assert_eq!((flow.published_version, &*flow.endpoint, flow.next_run_at_ms), (0, "", 0));
    assert_eq!(cluster.holder("default", "/f").await, "");
    cluster.fire("01-03T10:00:00").await;
    assert_eq!(cluster.unpublish(&ann, "f").await.unwrap(), flow);
    assert_eq!(cluster.publish(&ann, "f", 1).await.unwrap().next_run_at_ms, at("01-04T09:00:00").0);
    assert!(cluster.runs("f").is_empty());
}

#[tokio::test]
async fn of_many_flows_that_ask_for_one_endpoint_at_once_one_is_published() {
    let (cluster, ann) = (Cluster::at("01-01T08:00:00").await, person("ann"));
    let ids: Vec<_> = (0..10).map(|number| format!("f{number}")).collect();
    let results = join_all(ids.iter().map(|id| cluster.release(&ann, id, json!({"endpoint": "/orders"})))).await;
    let winner = cluster.holder("default", "/orders").await;
    assert!(ids.contains(&winner));
    for (id, result) in ids.iter().zip(results).filter(|(id, _)| **id != winner) {
        let problem = result.unwrap_err();
        assert!(problem.code == "endpoint_taken" && problem.message.contains(&winner), "{problem:?}");
        assert_eq!(cluster.summary(id).await.published_version, 0);
    }
    cluster.release(&Caller { tenant: "other".into(), ..ann }, "theirs", json!({"endpoint": "/orders"})).await.unwrap();
    assert_eq!(cluster.holder("other", "/orders").await, "theirs");
}

#[tokio::test]
async fn a_restored_backup_skips_the_time_that_it_owes_and_keeps_the_next() {
    let (mut cluster, saved) = (Cluster::at("01-01T08:00:00").await, tempfile::tempdir().unwrap());
    cluster.schedule("ann", "f", json!("0 9 * * *")).await;
    countersign_store::backup(cluster.folder.path(), saved.path(), b"", Timestamp(0)).await.unwrap();
    cluster.store = Store::embedded(saved.path()).await.unwrap();
    cluster.fire("01-01T12:00:00").await;
    cluster.fire("01-02T12:00:00").await;
    assert_eq!(cluster.runs("f"), ["01-02T09:00"]);
}
