//! Replicas act as one, `compose.yaml` keeps its secrets apart, and data moves in from a folder or a dump.

use std::{collections::BTreeSet, fs};

use async_nats::{ConnectErrorKind, ConnectOptions};
use countersign_data::{Span, Timestamp};
use futures::future::join_all;
use serde_json::json;

use crate::harness::*;

fn gateways(stack: &Stack, token: &str) -> [Client; 2] {
    [0, 1].map(|replica| stack.at_gateway(replica, token))
}

#[tokio::test]
async fn any_gateway_streams_and_decides_any_run() {
    let stack = Stack::start_doubled().await;
    stack.admin.publish(&chain("pay", &[call("pay", "charge"), call("tell", "notify")])).await;
    let gateways = gateways(&stack, &token("admin"));
    join_all((0..8).map(async |n| {
        let (here, there) = (&gateways[n % 2], &gateways[n / 2 % 2]);
        let run = here.run("pay", json!({"amount": 9000})).await;
        let mut stream = there.stream(&run, None).await;
        let mut seen = stream.until(Some("human_input_requested")).await;
        gateways[n / 4].decide(&here.approval(&run).await, "approve").await.ok();
        seen.extend(stream.until(None).await);
        assert_eq!(seen.last().unwrap().1["type"], "execution_completed");
        assert_eq!(Vec::from_iter(seen.into_iter().map(|(_, event)| event)), here.events(&run).await);
    }))
    .await;
}

#[tokio::test]
async fn a_rollback_and_a_revocation_hold_at_once_on_the_other_gateway_even_without_nats() {
    let mut stack = Stack::start_doubled().await;
    stack.cluster().kill_nats().await;
    let [here, there] = gateways(&stack, &token("admin"));
    let key = here.post("/v1/keys", json!({"subject": "shop", "kind": "service", "roles": ["runner"]})).await.ok();
    let [_, shop] = gateways(&stack, text(&key, "token"));
    // Enough runs to reach every executor and orchestrator.
    let outputs = async || {
        let runs = join_all((0..8).map(|_| shop.run("say", json!({})))).await;
        BTreeSet::from_iter(runs.iter().map(|run| text(run, "output").to_owned()))
    };
    for word in ["one", "two"] {
        here.publish(&chain("say", &[respond(json!(word))])).await;
        assert_eq!(outputs().await, [word.to_owned()].into());
    }
    here.post("/v1/flows/say/publish", json!({"version": 1})).await.ok();
    assert_eq!(outputs().await, ["one".to_owned()].into());

    Reply::to(here.request(reqwest::Method::DELETE, &format!("/v1/keys/{}", text(&key, "id")))).await.ok();
    shop.post("/v1/flows/say/runs", json!({})).await.refused(401);
    assert_eq!(there.list("/v1/runs").await.len(), 24);
}

#[tokio::test]
async fn a_schedule_fires_once_with_two_orchestrators() {
    let stack = Stack::start_doubled().await;
    let mut tick = chain("tick", &[call("tick", "charge")]);
    tick["nodes"][0]["data"] = json!({"schedule": "* * * * * *"});
    let before = countersign_host::now();
    stack.admin.publish(&tick).await;
    stack.tools.received("charge", 6).await;
    let (runs, Timestamp(after)) = (stack.admin.list("/v1/runs").await, countersign_host::now());
    let seconds = after / 1000 - before.0 / 1000;
    assert!(runs.len() as i64 <= seconds, "{} runs in {seconds} seconds", runs.len());
}

#[tokio::test]
async fn a_folder_moves_in_with_its_waiting_run_its_keys_and_its_evidence() {
    let mut stack = Stack::start().await;
    stack.admin.publish(&chain("pay", &[call("look", "lookup"), call("pay", "charge")])).await;
    let token = stack.cli(&["keys", "create", "boss", "--kind", "human", "--role", "approver"]).await.exits(0).stdout;
    let run = stack.admin.run("pay", json!({"amount": 9000})).await;
    let approval = stack.admin.approval(&run).await;
    stack.write("key.pem", stack.cli(&["evidence", "key"]).await.exits(0).stdout);

    let folder = stack.folder().join(".countersign");
    assert_says(&stack.become_cluster().await.migrate(&folder).await.exits(1).stderr, "another countersign process");
    stack.kill().await;
    stack.cluster().migrate(&folder).await.exits(0);
    assert_says(&stack.cli(&["up", "--listen", "127.0.0.1:0"]).await.exits(1).stderr, "moved");

    stack.restart().await;
    stack.client_with(token.trim()).decide(&approval, "approve").await.ok();
    stack.admin.ends(&run, "completed").await;
    assert_eq!((stack.tools.count("lookup"), stack.tools.count("charge")), (1, 1));
    stack.write("bundle.jsonl", stack.cli(&["evidence", "export", text(&run, "id")]).await.exits(0).stdout);
    stack.cli(&["evidence", "verify", "bundle.jsonl", "--key", "key.pem"]).await.exits(0);
    assert_eq!(stack.admin.run("pay", json!({"amount": 1})).await["status"], "completed");
}

#[tokio::test]
async fn a_dump_comes_back_with_its_unfinished_runs_paused() {
    let mut stack = Stack::start_doubled().await;
    stack.admin.publish(&chain("pay", &[call("tell", "notify"), call("pay", "charge")])).await;
    let run = stack.admin.start("pay", json!({"hold": "notify"})).await;
    stack.tools.received("notify", 1).await;
    let dump = stack.cluster().administer("countersign", &["pg_dump", "--clean", "--if-exists"]);
    let dump = finish(dump, "").await.exits(0).stdout;

    // What the dump cannot know: this run goes on to charge.
    stack.tools.release();
    stack.admin.ends(&run, "completed").await;
    stack.kill().await;
    let script = dump + &fs::read_to_string(repository("deploy/restored.sql")).unwrap();
    stack.cluster().psql("countersign", &script).await;
    stack.restart().await;
    eventually("the pause", async || (stack.admin.reread(&run).await["status"] == "paused").then_some(())).await;
    stack.admin.control(&run, "cancel").await.ok();
    assert_eq!((stack.tools.count("notify"), stack.tools.count("charge")), (1, 1));
}

#[tokio::test]
async fn the_shipped_config_starts_shows_one_key_and_keeps_its_secrets_at_the_next_start() {
    let mut stack = Stack::configure(Setup::default()).await;
    let shipped = repository("deploy/config");
    fs::remove_dir_all(stack.folder().join("policies")).unwrap();
    for (path, content) in files_in(&shipped) {
        stack.write(path.strip_prefix(&shipped).unwrap().to_str().unwrap(), String::from_utf8(content).unwrap());
    }
    stack.become_cluster().await;
    stack.restart().await;
    let token = stack.server(("gateway", 0)).says("COUNTERSIGN_TOKEN=").await;
    stack.client_with(&token).publish(&chain("say", &[respond(json!("hello"))])).await;

    // The set-up has every container's folder mounted in the authority's.
    let secrets = files_in(&stack.cluster().compose.volume("authority"));
    stack.cluster().set_up().await;
    assert!(secrets == files_in(&stack.cluster().compose.volume("authority")));
    stack.restart().await;
    assert_eq!(stack.client_with(&token).run("say", json!({})).await["output"], "hello");
    assert_eq!(stack.logs().matches("COUNTERSIGN_TOKEN=").count(), 1);
}

#[tokio::test]
async fn a_service_reaches_only_its_own_tables_and_nats_wants_a_password() {
    let mut stack = Stack::start_doubled().await;
    let cluster = stack.cluster();
    let tables = [("gateway", "api_keys"), ("orchestrator", "flows"), ("executor", "runs")];
    for (service, _) in tables {
        let url = text(&SERVICES[service]["environment"], "COUNTERSIGN_STORE_URL");
        for (owner, table) in tables {
            let psql = cluster.compose.exec((service, 0), &["psql", "-X", "--set=ON_ERROR_STOP=1", url]);
            let read = finish(psql, &format!("SELECT * FROM countersign_{owner}.{table}")).await;
            if owner == service {
                read.exits(0);
            } else {
                assert_says(&read.stderr, "permission denied");
            }
        }
    }
    let refusal = cluster.connect(ConnectOptions::new()).await.unwrap_err();
    assert_eq!(refusal.kind(), ConnectErrorKind::AuthorizationViolation);
}

#[test]
fn containers_mount_only_their_own_volumes_publish_only_on_loopback_and_have_time_to_stop() {
    let lasting = SERVICES.iter().filter(|(_, service)| service["restart"] != "no");
    for (name, service) in lasting {
        assert!(service["healthcheck"]["test"].is_array() && !text(service, "user").starts_with('0'), "{name}");
        for mount in words(&service["volumes"]) {
            let own = ["./deploy/".to_owned(), format!("{name}:"), format!("{name}-data:")];
            assert!(own.iter().any(|start| mount.starts_with(start)), "{name} mounts {mount}");
        }
    }
    let ports = SERVICES.values().flat_map(|service| words(&service["ports"]));
    assert_eq!(Vec::from_iter(ports), ["127.0.0.1:7470:7470", "127.0.0.1:16686:16686"]);
    assert_eq!(Vec::from_iter(served()), countersign_host::Service::ALL.map(countersign_host::Service::name));
    let grace: Span = serde_json::from_value(SERVICES["executor"]["stop_grace_period"].clone()).unwrap();
    assert!(grace > countersign_host::config::ExecutorConfig::default().shutdown_grace);
}
