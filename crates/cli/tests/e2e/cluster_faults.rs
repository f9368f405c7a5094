//! Under load, with two of every service, no fault loses an acknowledged run or repeats a `once` call.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::harness::*;

const STEPS: [&str; 4] = ["charge", "lookup", "notify", "backup"];
const ONCE: [&str; 2] = ["charge", "backup"];
/// A run takes many of these, so both executors always have calls in flight.
const BETWEEN_STARTS: Duration = Duration::from_millis(50);
const CALL_MS: u64 = 250;
/// Longer than the default lease.
const PAST_THE_LEASE: Duration = Duration::from_secs(7);
const EXECUTOR: (&str, usize) = ("executor", 0);

/// A cluster in which runs keep starting, through each gateway in turn.
struct Loaded {
    stack: Stack,
    /// The id of each acknowledged run, by its number.
    acknowledged: Arc<Mutex<BTreeMap<u64, String>>>,
    enough: CancellationToken,
    starting: tokio::task::JoinHandle<()>,
}

fn input(n: u64) -> Value {
    json!({"n": n, "delay_ms": CALL_MS})
}

/// Repeats a start with its key until some gateway acknowledges it.
async fn start_run(gateways: &[Client; 2], n: u64) -> String {
    for gateway in gateways.iter().cycle().skip(n as usize % 2).take(500) {
        let request = gateway.request(Method::POST, "/v1/flows/steps/runs").header("Idempotency-Key", n);
        match Reply::try_to(request.json(&input(n))).await {
            Ok(reply) if reply.status != 503 => return text(&reply.ok(), "id").to_owned(),
            _ => sleep(Duration::from_millis(250)).await,
        }
    }
    panic!("run {n} was never acknowledged");
}

/// Past the test harness, which hides what a passing test prints.
fn report(what: &str, since: Instant) {
    let line = format!("{what} after {:.1} s\n", since.elapsed().as_secs_f32());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

impl Loaded {
    async fn start() -> Self {
        let stack = Stack::start_doubled().await;
        stack.admin.publish(&chain("steps", &STEPS.map(|tool| call(tool, tool)))).await;
        let gateways = [0, 1].map(|replica| stack.at_gateway(replica, &token("admin")));
        let (acknowledged, enough) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), CancellationToken::new());
        let (runs, stop) = (acknowledged.clone(), enough.clone());
        let starting = tokio::spawn(async move {
            let mut starts = JoinSet::new();
            while stop.run_until_cancelled(sleep(BETWEEN_STARTS)).await.is_some() {
                let (n, gateways, runs) = (starts.len() as u64, gateways.clone(), runs.clone());
                starts.spawn(async move {
                    let id = start_run(&gateways, n).await;
                    runs.lock().unwrap().insert(n, id);
                });
            }
            starts.join_all().await;
        });
        let loaded = Self { stack, acknowledged, enough, starting };
        loaded.goes_on().await;
        loaded
    }

    /// Waits until more runs have made their last call.
    async fn goes_on(&self) {
        self.stack.tools.received("backup", self.stack.tools.count("backup") + 20).await;
    }

    /// Waits until no run that has been acknowledged so far is still running.
    async fn catches_up(&self) {
        let so_far = BTreeSet::from_iter(self.acknowledged.lock().unwrap().values().cloned());
        eventually("the acknowledged runs to settle", async || {
            sleep(Duration::from_millis(100)).await;
            let reply = self.stack.admin.get("/v1/runs?status=running&limit=500").await;
            let page = (reply.status != 503).then(|| reply.ok())?;
            let behind = page["items"].as_array().unwrap().iter().any(|run| so_far.contains(text(run, "id")));
            (!behind && page["next"].is_null()).then_some(())
        })
        .await;
    }

    /// Waits for the other executor to take every shard and finish what it finds there.
    async fn is_taken_over(&mut self, fault: &str, since: Instant) {
        self.stack.cluster().shards_are(&[64]).await;
        report(&format!("{fault}: shards taken over"), since);
        self.catches_up().await;
        report(&format!("{fault}: their runs settled"), since);
    }

    /// Stops the load, holds every run to the promises, and gives the number of incidents.
    async fn finish(mut self) -> usize {
        self.goes_on().await;
        self.enough.cancel();
        (&mut self.starting).await.unwrap();
        self.catches_up().await;
        let (admin, acknowledged) = (&self.stack.admin, self.acknowledged.lock().unwrap().clone());
        let incidents = admin.list("/v1/incidents").await;
        assert!(incidents.iter().all(|incident| incident["kind"] == "outcome_unknown"), "{incidents:?}");
        assert_eq!(admin.list("/v1/runs").await.len(), acknowledged.len(), "a repeated start makes no second run");
        let calls = ONCE.map(|tool| self.stack.tools.args(tool));
        for (n, id) in acknowledged {
            let run = admin.reread(&json!({"id": id})).await;
            let sent = calls.each_ref().map(|calls| calls.iter().filter(|args| args["n"] == n).count());
            if incidents.iter().any(|incident| incident["run_id"] == id) {
                assert!(sent.iter().all(|count| *count <= 1), "{id} repeated a call: {sent:?}");
            } else {
                assert_eq!((text(&run, "status"), &run["output"], sent), ("completed", &input(n), [1, 1]), "{run}");
            }
        }
        incidents.len()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shards_of_a_killed_executor_are_taken_over() {
    let mut load = Loaded::start().await;
    for replica in 0..2 {
        load.stack.server(("executor", replica)).kill().await;
        load.is_taken_over("kill -9 of an executor", Instant::now()).await;
        load.stack.revive(&[("executor", replica)]).await;
        load.stack.cluster().shards_are(&[32, 32]).await;
        load.goes_on().await;
    }
    assert!(load.finish().await > 0, "the kills must hit calls in flight");
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_any_other_service_causes_no_incident() {
    let mut load = Loaded::start().await;
    for service in served().filter(|service| *service != "executor") {
        load.stack.server((service, 0)).kill().await;
        load.goes_on().await;
        load.stack.server((service, 1)).kill().await;
        sleep(Duration::from_secs(4)).await;
        load.stack.revive(&[(service, 0), (service, 1)]).await;
        load.catches_up().await;
    }
    assert_eq!(load.finish().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_executor_that_wakes_after_its_lease_repeats_nothing_and_rejoins() {
    let mut load = Loaded::start().await;
    load.stack.server(EXECUTOR).signal("STOP").await;
    load.is_taken_over("SIGSTOP of an executor", Instant::now()).await;
    load.stack.server(EXECUTOR).signal("CONT").await;
    load.stack.cluster().shards_are(&[32, 32]).await;
    assert!(load.finish().await > 0, "the freeze must hit calls in flight");
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_leave_and_join_with_no_incident() {
    let mut load = Loaded::start().await;
    let asked = Instant::now();
    load.stack.server(EXECUTOR).signal("TERM").await;
    load.is_taken_over("SIGTERM of an executor", asked).await;
    assert!(load.stack.server(EXECUTOR).ended().await.success());
    let joining = Instant::now();
    load.stack.revive(&[EXECUTOR]).await;
    load.stack.cluster().shards_are(&[32, 32]).await;
    report("a new executor: shards rebalanced", joining);
    assert_eq!(load.finish().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_of_postgres_causes_no_incident() {
    let mut load = Loaded::start().await;
    // In the second, a renewal succeeds late without ever failing, just as the other's lease runs out.
    for away in [Duration::ZERO, Duration::from_millis(4400), PAST_THE_LEASE] {
        load.stack.cluster().crash_postgres();
        sleep(away).await;
        load.stack.cluster().start_postgres().await;
        let back = Instant::now();
        load.catches_up().await;
        report(&format!("Postgres back from {away:?} away: runs settled"), back);
        load.goes_on().await;
    }
    assert_eq!(load.finish().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_go_on_through_thirty_seconds_without_nats_and_their_events_follow() {
    let mut load = Loaded::start().await;
    load.stack.cluster().kill_nats().await;
    tokio::join!(sleep(Duration::from_secs(30)), async {
        load.goes_on().await;
        load.catches_up().await;
    });
    let mut unheard = BTreeSet::from_iter(load.acknowledged.lock().unwrap().values().cloned());
    load.stack.cluster().start_nats().await;

    let jetstream = async_nats::jetstream::new(load.stack.cluster().subscriber().await);
    let stream = jetstream.get_stream("COUNTERSIGN_RUNS").await.unwrap();
    let consumer = stream.create_consumer(async_nats::jetstream::consumer::pull::Config::default()).await.unwrap();
    let (mut messages, mut last_seen) = (consumer.messages().await.unwrap(), BTreeMap::new());
    while !unheard.is_empty() {
        let next = eventually("the next message", async || futures::StreamExt::next(&mut messages).await);
        let message = next.await.unwrap();
        message.ack().await.unwrap();
        let body: Value = serde_json::from_slice(&message.payload).unwrap();
        let last = last_seen.entry(text(&body, "run_id").to_owned()).or_insert(0);
        for event in body["events"].as_array().unwrap() {
            let seq = event["seq"].as_u64().unwrap();
            assert!(seq <= *last + 1, "events after {last} are missing before {body}");
            *last = seq.max(*last);
            if event["type"] == "execution_completed" {
                unheard.remove(text(&body, "run_id"));
            }
        }
    }
    assert_eq!(load.finish().await, 0);
}
