//! What subscribers hear from a real NATS server, which each test starts for itself.

use std::{collections::HashMap, ffi::OsString, fs, path::Path};

use async_nats::{Subscriber, jetstream};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use countersign_bus::Bus;
use countersign_host::config::BusConfig;
use futures::{FutureExt, StreamExt, future::join_all};
use nkeys::KeyPair;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::harness::*;

const STREAM: &str = "COUNTERSIGN_RUNS";
const PRIVATE: &str = "card-4242424242424242";
const SECRET: &str = "s3cret-of-the-bus";

struct Nats {
    process: Process,
    port: String,
    folder: TempDir,
}

impl Nats {
    async fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("nats.conf"), format!("server_name: test\n{config}")).unwrap();
        let (process, port) = Self::spawn(folder.path(), "-1").await;
        Self { process, port, folder }
    }

    async fn spawn(folder: &Path, port: &str) -> (Process, String) {
        let mut command = Command::new("nats-server");
        let path = OsString::from_iter([std::env::var_os("PATH").unwrap(), ":/usr/sbin".into()]);
        command.env("PATH", path).current_dir(folder).kill_on_drop(true);
        command.args(["-c", "nats.conf", "-a", "127.0.0.1", "-p", port, "-js", "-sd", "store"]);
        let mut process = Process::spawn(command);
        let port = process.says("client connections on 127.0.0.1:").await;
        (process, port)
    }

    /// Starts it again after a kill, on the same port and data.
    async fn revive(&mut self) {
        self.process = Self::spawn(self.folder.path(), &self.port).await.0;
    }

    fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    async fn subscribe(&self, subject: &'static str) -> Subscriber {
        let client = async_nats::connect(self.url()).await.unwrap();
        let subscriber = client.subscribe(subject).await.unwrap();
        // The server has taken the subscription by the time that it answers.
        client.request("nobody", "".into()).await.unwrap_err();
        subscriber
    }

    async fn jetstream(&self) -> jetstream::Context {
        jetstream::new(async_nats::connect(self.url()).await.unwrap())
    }

    /// The stream's events by run, once it holds the end of so many runs.
    async fn stored(&self, runs: usize) -> HashMap<String, Vec<Value>> {
        let context = self.jetstream().await;
        let stream = eventually("the stream", async || context.get_stream(STREAM).await.ok()).await;
        let (mut events, mut next) = (HashMap::<_, Vec<_>>::new(), 1);
        while events.values().filter(|events| has_ended(events)).count() < runs {
            let message = eventually("the next message", async || stream.get_raw_message(next).await.ok()).await;
            let body: Value = serde_json::from_slice(&message.payload).unwrap();
            events.entry(text(&body, "run_id").into()).or_default().extend(body["events"].as_array().unwrap().clone());
            next += 1;
        }
        events
    }
}

/// `countersign up` with a bus.
struct Server {
    process: Process,
    admin: Client,
}

async fn configure(nats: &Nats, more: &str) -> Stack {
    Stack::configure(Setup { config: format!("[bus]\nurl = '{}'\n{more}", nats.url()), ..Setup::default() }).await
}

fn up(stack: &Stack) -> Command {
    let mut command = stack.command(&["up", "--listen", "127.0.0.1:0"]);
    command.env("BUS_SECRET", SECRET).env("COUNTERSIGN_LOG", "trace");
    command
}

async fn serve(command: Command) -> Server {
    let mut process = Process::spawn(command);
    let admin = Client::new(&process.says("listening on ").await, &token("admin"));
    Server { process, admin }
}

async fn hear(subscriber: &mut Subscriber) -> (String, Value) {
    let message = eventually("a message", async || subscriber.next().now_or_never().flatten()).await;
    assert!(!String::from_utf8_lossy(&message.payload).contains(PRIVATE));
    (message.subject.to_string(), serde_json::from_slice(&message.payload).unwrap())
}

fn has_ended(events: &[Value]) -> bool {
    events.last().is_some_and(|event| event["type"] == "execution_completed")
}

/// Holds `events` to the run's own stream: each once, and in order.
async fn assert_whole(admin: &Client, run: &Value, events: &[Value]) {
    let outline = |events: &[Value]| events.iter().map(|it| json!([it["seq"], it["type"]])).collect::<Vec<_>>();
    assert_eq!(outline(events), outline(&admin.events(run).await));
}

fn three_calls() -> Value {
    chain("pay.v2", &[call("look", "lookup"), call("pay", "charge"), call("tell", "notify")])
}

#[tokio::test]
async fn a_plain_subscriber_sees_every_event_of_a_run_in_order_and_no_payload() {
    let nats = Nats::start("").await;
    let (stack, mut subscriber) = (configure(&nats, "").await, nats.subscribe("countersign.runs.default.*.*").await);
    let Server { admin, process: _process } = serve(up(&stack)).await;
    admin.publish(&three_calls()).await;
    let run = admin.run("pay.v2", json!({"amount": 6000, "card": PRIVATE})).await;
    admin.decide_with(&admin.approval(&run).await, json!({"decision": "approve", "comment": PRIVATE})).await.ok();
    let mut events = Vec::new();
    while !has_ended(&events) {
        let (subject, body) = hear(&mut subscriber).await;
        assert_eq!(subject, format!("countersign.runs.default.pay%2Ev2.{}", text(&run, "id")));
        assert_eq!(json!([body["run_id"], body["tenant"], body["flow_id"]]), json!([run["id"], "default", "pay.v2"]));
        events.extend(body["events"].as_array().unwrap().clone());
    }
    assert_whole(&admin, &run, &events).await;
}

#[tokio::test]
async fn kills_of_nats_and_of_the_server_lose_repeat_and_reorder_nothing_in_the_stream() {
    let mut nats = Nats::start("").await;
    let (stack, mut subscriber) = (configure(&nats, "").await, nats.subscribe("countersign.runs.>").await);
    let mut server = serve(up(&stack)).await;
    server.admin.publish(&three_calls()).await;
    let input = json!({"amount": 1, "hold": "notify"});
    let starts = join_all((0..40).map(|_| server.admin.start("pay.v2", input.clone())));
    let (mut runs, ()) = tokio::join!(starts, async {
        hear(&mut subscriber).await;
        nats.process.kill().await;
    });
    stack.tools.received("notify", 40).await;
    stack.tools.release();
    runs.push(server.admin.run("pay.v2", input).await);
    assert_eq!(runs[40]["status"], "completed");
    server.process.says("NATS is away").await;
    nats.revive().await;
    nats.stored(1).await;
    assert_eq!(server.process.output().matches("NATS is away").count(), 1);
    server.process.kill().await;
    let server = serve(up(&stack)).await;
    let stored = nats.stored(runs.len()).await;
    for run in &runs {
        assert_whole(&server.admin, run, &stored[text(run, "id")]).await;
    }
}

#[tokio::test]
async fn the_server_starts_without_nats_makes_the_stream_whenever_it_is_missing_and_flushes_at_sigterm() {
    let mut nats = Nats::start("").await;
    nats.process.kill().await;
    let stack = configure(&nats, "").await;
    let Server { admin, mut process } = serve(up(&stack)).await;
    admin.publish(&pay()).await;
    let early = admin.run("pay", json!({"amount": 1})).await;
    nats.revive().await;
    assert_whole(&admin, &early, &nats.stored(1).await[text(&early, "id")]).await;
    nats.process.kill().await;
    fs::remove_dir_all(nats.folder.path().join("store")).unwrap();
    nats.revive().await;
    let context = nats.jetstream().await;
    let stream = eventually("a new stream", async || context.get_stream(STREAM).await.ok()).await;
    assert_eq!(stream.cached_info().config.max_bytes, 1 << 30);
    let last = admin.start("pay", json!({"amount": 1, "hold": "charge"})).await;
    stack.tools.received("charge", 2).await;
    process.signal("TERM").await;
    process.says("Stopping").await;
    stack.tools.release();
    assert!(process.ended().await.success());
    let message = stream.get_last_raw_message_by_subject("countersign.runs.>").await.unwrap();
    let body: Value = serde_json::from_slice(&message.payload).unwrap();
    assert_eq!(body["run_id"], last["id"]);
    assert_says(&body["events"].to_string(), "tool_succeeded");
}

#[tokio::test]
async fn an_operators_stream_keeps_its_settings_and_what_it_refuses_is_logged_and_sent_later() {
    let nats = Nats::start("").await;
    let (context, subjects) = (nats.jetstream().await, vec!["countersign.runs.>".to_owned()]);
    let mut config = jetstream::stream::Config { name: STREAM.into(), subjects, ..Default::default() };
    (config.max_message_size, config.max_messages, config.discard) = (800, 2, jetstream::stream::DiscardPolicy::New);
    let mut stream = context.create_stream(config.clone()).await.unwrap();
    let stack = configure(&nats, "").await;
    let Server { admin, mut process } = serve(up(&stack)).await;
    admin.publish(&three_calls()).await;
    let run = admin.run("pay.v2", json!({"amount": 1})).await;
    assert_says(&process.says("run events are held up").await, text(&run, "id"));
    assert_eq!(stream.info().await.unwrap().config.max_messages, 2);
    config.max_messages = -1;
    context.update_stream(config).await.unwrap();
    assert_whole(&admin, &run, &nats.stored(1).await[text(&run, "id")]).await;
}

#[tokio::test]
async fn publications_breakers_and_call_attempts_are_announced() {
    let nats = Nats::start("").await;
    let flaky = "[tools.flaky]\nurl = 'http://{tools}/flaky'\nbreaker = { errors = 1, cooldown = '1ms' }";
    let stack = configure(&nats, flaky).await;
    let mut changes = nats.subscribe("countersign.changes.>").await;
    let mut calls = nats.subscribe("countersign.telemetry.calls").await;
    let Server { admin, process: _process } = serve(up(&stack)).await;
    admin.publish(&chain("try", &[call("try", "flaky")])).await;
    admin.run("try", json!({"card": PRIVATE, "status": {"flaky": 500}})).await;
    admin.run("try", json!({"card": PRIVATE})).await;
    admin.post("/v1/flows/try/unpublish", json!({})).await.ok();
    for (place, kind, version) in [
        ("flows.default.try", "flow_published", json!(1)),
        ("breakers.flaky", "breaker_opened", Value::Null),
        ("breakers.flaky", "breaker_closed", Value::Null),
        ("flows.default.try", "flow_unpublished", Value::Null),
    ] {
        let (subject, change) = hear(&mut changes).await;
        assert_eq!(subject, format!("countersign.changes.{place}"));
        assert_eq!((text(&change, "type"), &change["version"]), (kind, &version));
    }
    let mut attempts = Vec::new();
    while attempts.len() < 2 {
        attempts.extend(hear(&mut calls).await.1.as_array().unwrap().clone());
    }
    assert!(attempts.iter().all(|it| it["tool"] == "flaky" && it["duration_us"].as_u64() > Some(0)));
    assert_eq!([text(&attempts[0], "outcome"), text(&attempts[1], "outcome")], ["unknown", "succeeded"]);
}

#[tokio::test]
async fn hints_reach_other_processes_and_every_listener_looks_again_after_an_outage() {
    let mut nats = Nats::start("").await;
    let config = BusConfig { url: Some(nats.url()), ..BusConfig::default() };
    let (ours, theirs) = (Bus::open(&config).await.unwrap(), Bus::open(&config).await.unwrap());
    let [mut run, mut local] = ["run.1", "due"].map(|topic| theirs.listen(topic));
    for listener in [&mut run, &mut local] {
        eventually("the hint on connecting", async || listener.hinted().now_or_never()).await;
    }
    eventually("a hint", async || {
        ours.hint_here("due");
        ours.hint("run.1");
        run.hinted().now_or_never()
    })
    .await;
    assert!(local.hinted().now_or_never().is_none());
    nats.process.kill().await;
    let mut near = ours.listen("mail");
    ours.hint("mail");
    assert!(near.hinted().now_or_never().is_some());
    nats.revive().await;
    eventually("the hint on reconnecting", async || local.hinted().now_or_never()).await;
}

async fn assert_connects(stack: &Stack) {
    let mut server = serve(up(stack)).await;
    server.process.says("connected to NATS").await;
    assert!(!server.process.output().contains(SECRET));
}

async fn assert_refused(stack: &Stack, reason: &str) {
    let Finished { stderr, .. } = finish(up(stack), "").await.exits(1);
    assert_says(&stderr, reason);
    assert!(!stderr.contains(SECRET), "{stderr}");
}

#[tokio::test]
async fn a_password_or_token_comes_from_a_variable_or_a_file_and_a_wrong_one_is_refused() {
    for (rule, user, kind) in [("user: me, password", "user = 'me'", "password"), ("token", "", "token")] {
        let nats = Nats::start(&format!("authorization {{ {rule}: '{SECRET}' }}")).await;
        assert_connects(&configure(&nats, &format!("{user}\n{kind}_env = 'BUS_SECRET'")).await).await;
        assert_refused(&configure(&nats, &format!("{user}\n{kind}_env = 'UNSET'")).await, "UNSET is not set").await;
        assert_refused(&configure(&nats, &format!("{user}\n{kind}_env = '{SECRET}'")).await, "not the secret").await;
        let stack = configure(&nats, &format!("{user}\n{kind}_file = 'secret'")).await;
        stack.write("secret", format!("\u{feff}{SECRET}\r\n"));
        assert_connects(&stack).await;
        stack.write("secret", format!("{SECRET}-no-more"));
        assert_refused(&stack, "refused the credentials").await;
        stack.write("countersign.toml", format!("bus.url = 'nats://me:{SECRET}@127.0.0.1:{}'", nats.port));
        assert_refused(&stack, "keep the secret out of the URL").await;
    }
}

#[tokio::test]
async fn the_documented_permissions_are_enough() {
    let api = "'$JS.API.STREAM.INFO.COUNTERSIGN_RUNS', '$JS.API.STREAM.CREATE.COUNTERSIGN_RUNS'";
    let may = format!("publish: ['countersign.>', {api}], subscribe: ['countersign.wake.*', '_INBOX.>']");
    let users = format!("{{ user: me, password: '{SECRET}', permissions {{ {may} }} }}, {{ user: reader }}");
    let nats = Nats::start(&format!("authorization {{ users: [{users}] }}\nno_auth_user: reader")).await;
    let stack = configure(&nats, "user = 'me'\npassword_env = 'BUS_SECRET'").await;
    let Server { admin, process } = serve(up(&stack)).await;
    admin.publish(&pay()).await;
    let run = admin.run("pay", json!({"amount": 1})).await;
    assert_whole(&admin, &run, &nats.stored(1).await[text(&run, "id")]).await;
    assert!(!process.output().contains("NATS refused"));
}

/// A NATS token in which `issuer` vouches for `subject`.
fn jwt(issuer: &KeyPair, subject: &KeyPair, kind: &str) -> String {
    let limits = json!({"subs": -1, "data": -1, "payload": -1, "conn": -1});
    let nats = json!({"type": kind, "version": 2, "limits": limits, "subs": -1, "data": -1, "payload": -1});
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats});
    let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn a_creds_file_logs_in_only_if_its_account_is_known() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let [system, account, unknown] = [(); 3].map(|()| KeyPair::new_account());
    let known = [&system, &account].map(|key| format!("{}: '{}'", key.public_key(), jwt(&operator, key, "account")));
    let (root, system, known) = (jwt(&operator, &operator, "operator"), system.public_key(), known.join(", "));
    let config =
        format!("operator: '{root}'\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload {{{known}}}");
    let nats = Nats::start(&config).await;
    let stack = configure(&nats, "credentials = 'user.creds'").await;
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
    let creds =
        |account| block("NATS USER JWT", jwt(account, &user, "user")) + &block("USER NKEY SEED", user.seed().unwrap());
    stack.write("user.creds", creds(&account).replace('\n', "\r\n"));
    assert_connects(&stack).await;
    stack.write("user.creds", creds(&unknown));
    assert_refused(&stack, "refused the credentials").await;
    stack.write("user.creds", SECRET);
    assert_refused(&stack, "not a .creds file").await;
}

/// Makes a CA, and a certificate of it for loopback, as `ca.pem`, `cert.pem` and `key.pem`.
fn certificates(folder: &Path) {
    let key = || rcgen::KeyPair::generate().unwrap();
    let mut root = CertificateParams::default();
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    root.distinguished_name.push(DnType::CommonName, "test CA");
    let (ca, key) = (CertifiedIssuer::self_signed(root, key()).unwrap(), key());
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    fs::create_dir_all(folder).unwrap();
    for (name, pem) in [("ca.pem", ca.pem()), ("cert.pem", leaf.pem()), ("key.pem", key.serialize_pem())] {
        fs::write(folder.join(name), pem).unwrap();
    }
}

#[tokio::test]
async fn tls_needs_the_servers_ca_and_a_certificate_that_the_server_trusts() {
    let folder = TempDir::new().unwrap();
    certificates(folder.path());
    let dir = folder.path().display();
    let files = format!("cert_file: '{dir}/cert.pem', key_file: '{dir}/key.pem', ca_file: '{dir}/ca.pem'");
    let nats = Nats::start(&format!("tls {{ {files}, verify: true, timeout: 60 }}")).await;
    let trusted = format!("tls = '{dir}'");
    assert_connects(&configure(&nats, &trusted).await).await;
    let plain = Nats::start("").await;
    assert_refused(&configure(&plain, &trusted).await, "no TLS connection").await;

    let stack = configure(&nats, "tls = 'other'").await;
    let other = stack.folder().join("other");
    certificates(&other);
    assert_refused(&stack, "invalid peer certificate").await;
    fs::copy(folder.path().join("ca.pem"), other.join("ca.pem")).unwrap();
    assert_refused(&stack, "no TLS connection").await;
}
