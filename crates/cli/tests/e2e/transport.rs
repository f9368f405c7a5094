//! `serve`, `certs` and `ready`, and TLS at the gateway.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt, path::PathBuf};

use countersign_proto::{
    GetEvidenceKeyRequest, ListRunsRequest, StartRunRequest, executor_service_client::ExecutorServiceClient,
    guardian_service_client::GuardianServiceClient,
};
use reqwest::Url;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    net::{TcpSocket, TcpStream},
    process::Command,
};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use crate::harness::{Client, Finished, Process, assert_says, chain, countersign, eventually, finish, respond};

/// A folder in which `certs init` has run.
struct Site(TempDir);

impl Site {
    async fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.run("certs init").await.exits(0);
        site
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// A command line, after any variables, each written without `COUNTERSIGN_`.
    fn command(&self, line: &str) -> Command {
        let (variables, args): (Vec<_>, Vec<_>) = line.split_whitespace().partition(|word| word.contains('='));
        let mut command = countersign(self.0.path(), &args);
        let variables = variables.iter().filter_map(|word| word.split_once('='));
        command.envs(variables.map(|(name, value)| (format!("COUNTERSIGN_{name}"), value)));
        command
    }

    async fn run(&self, line: &str) -> Finished {
        finish(self.command(line), "").await
    }

    fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.command(line))
    }

    fn channel(&self, address: SocketAddr, holder: Option<&str>) -> Channel {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.read("certs/ca.pem")));
        if let Some(holder) = holder {
            let read = |file| self.read(&format!("certs/{holder}/{file}"));
            tls = tls.identity(Identity::from_pem(read("cert.pem"), read("key.pem")));
        }
        Channel::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap().connect_lazy()
    }

    async fn statuses(&self, name: &str) -> Vec<String> {
        let list = self.run("certs list").await.exits(0).stdout;
        let rows = list.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[0] == name).map(|row| row[1].to_owned()).collect()
    }
}

/// A port that refuses connections until something of ours listens on it.
fn reserve() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

#[tokio::test]
async fn services_start_in_any_order_with_only_their_own_secrets_and_take_calls_from_a_client() {
    let (site, server) = (Site::new().await, std::env::var("TEST_POSTGRES_URL").expect("run the tests with .ci/test"));
    let psql = async |sql: String| {
        let mut psql = Command::new("psql");
        psql.args(["-X", &server, "-c", &sql]);
        finish(psql, "").await.exits(0);
    };
    let database = format!("transport_{}", rand::random::<u64>());
    psql(format!("CREATE DATABASE {database}")).await;
    let [(late, postgres), (_a, executor), (_b, guardian), (_c, orchestrator)] = [(); 4].map(|()| reserve());
    let mut url = Url::parse(&server).unwrap();
    let real = url.socket_addrs(|| Some(5432)).unwrap();
    url.set_path(&database);
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(postgres.port())).unwrap();
    let config = format!(
        "store = {{ url = '{url}', data = 'certs/guardian' }}
         cluster = {{ executor = ['{executor}'], guardian = ['{guardian}'], orchestrator = ['{orchestrator}'] }}
         keys = [{{ subject = 'ada', kind = 'human', roles = ['admin'], token_env = 'COUNTERSIGN_ADA' }}]
         tools.t = {{ url = 'http://{guardian}', headers.x-key.env = 'COUNTERSIGN_TOOL' }}"
    );
    fs::write(site.path("countersign.toml"), config).unwrap();
    let serve = |name: &str, at: &dyn std::fmt::Display, secret: &str| {
        site.spawn(&format!("{secret} CLUSTER_TLS=certs/{name} serve {name} --listen {at}"))
    };

    let token = "a-token-that-is-long-enough-to-be-one";
    let mut gateway = serve("gateway", &"127.0.0.1:0", &format!("ADA={token}"));
    gateway.says("waiting for Postgres").await;
    let late = late.listen(64).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = late.accept().await {
            let mut far = TcpStream::connect(&real[..]).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    let address = gateway.says("listening on").await;
    let (ada, probe) = (Client::new(&address, token), format!("ready {address}/readyz"));
    assert_eq!(ada.get("/readyz").await.refused(503)["detail"], "no executor is ready");
    assert_says(&site.run(&probe).await.exits(1).stderr, "503");
    let mut services = [
        gateway,
        serve("executor", &executor, "TOOL=the-secret-of-a-tool"),
        serve("orchestrator", &orchestrator, ""),
        serve("guardian", &guardian, ""),
    ];
    eventually("readiness", async || (site.run(&probe).await.code == Some(0)).then_some(())).await;
    ada.publish(&chain("hello", &[respond(json!("hi"))])).await;
    ada.run("hello", json!({})).await;

    site.run("certs issue billing --role runner").await.exits(0);
    let mut billing = ExecutorServiceClient::new(site.channel(executor, Some("billing")));
    let start = StartRunRequest { flow_id: "hello".to_owned(), wait_ms: 60_000, ..Default::default() };
    let run = billing.start_run(start.clone()).await.unwrap().into_inner().run.unwrap();
    assert_eq!((&*run.started_by, &run.output_json[..]), ("billing", &b"\"hi\""[..]));
    assert_eq!(billing.list_runs(ListRunsRequest::default()).await.unwrap().into_inner().items.len(), 1);
    ExecutorServiceClient::new(site.channel(executor, None)).start_run(start).await.unwrap_err();
    site.run("certs revoke billing").await.exits(0);
    eventually("the refusal", async || billing.list_runs(ListRunsRequest::default()).await.err()).await;
    services[1].says("invalid peer certificate: Revoked").await;

    for service in services.iter_mut().rev() {
        service.signal("TERM").await;
        assert!(service.ended().await.success());
    }
    psql(format!("DROP DATABASE {database} WITH (FORCE)")).await;
}

#[tokio::test]
async fn a_service_that_cannot_work_says_what_to_set() {
    let (site, (_reserved, peer)) = (Site::new().await, reserve());
    let orchestrator = "CLUSTER_TLS=certs/orchestrator serve orchestrator --listen 127.0.0.1:0";
    site.run("certs revoke executor").await.exits(0);
    for (line, says) in [
        ("serve guardian", "run `countersign certs init certs`"),
        ("CLUSTER_TLS=certs/guardian CLUSTER_PLAINTEXT=true serve guardian", "not both"),
        ("CLUSTER_TLS=certs/gateway serve guardian", "it is not the guardian's"),
        ("CLUSTER_TLS=certs/executor serve executor", "certs renew executor"),
        ("CLUSTER_TLS=certs/guardian serve guardian", "set cluster.listen"),
        ("CLUSTER_PLAINTEXT=true serve guardian --listen 0.0.0.0:0", "loopback only"),
        ("CLUSTER_PLAINTEXT=true serve guardian --listen 127.0.0.1:0", "must sign with the same key"),
        (orchestrator, "set cluster.executor"),
        (&format!("CLUSTER_EXECUTOR=https://{peer} {orchestrator}"), "host:port"),
        (&format!("CLUSTER_EXECUTOR={peer} {orchestrator}"), "set store.url"),
        (&format!("CLUSTER_EXECUTOR={peer} STORE_URL=data.db {orchestrator}"), "is not like postgres://"),
        ("GATEWAY_TLS_CERT=certs/gateway/cert.pem up --listen 127.0.0.1:0", "set both"),
    ] {
        assert_says(&site.run(line).await.exits(1).stderr, says);
    }
}

#[tokio::test]
async fn guardians_share_one_evidence_key_and_speak_plain_text_when_asked() {
    let (site, mut keys) = (Site::new().await, Vec::new());
    for _ in 0..2 {
        let mut guardian =
            site.spawn("CLUSTER_PLAINTEXT=true STORE_DATA=certs/guardian serve guardian --listen 127.0.0.1:0");
        let channel = Channel::from_shared(format!("http://{}", guardian.says("listening on").await)).unwrap();
        let key = GuardianServiceClient::new(channel.connect_lazy()).get_evidence_key(GetEvidenceKeyRequest {}).await;
        keys.push(key.unwrap().into_inner().public_key_pem);
        site.run("certs init").await.exits(0);
    }
    assert!(keys[0] == keys[1] && keys[0].contains("PUBLIC KEY"));
}

#[tokio::test]
async fn certificates_are_kept_renewed_and_revoked_as_asked() {
    let site = Site::new().await;
    let files = ["authority/key.pem", "executor/key.pem", "postgres/key.pem", "guardian/evidence.key"];
    let secrets = || files.map(|file| site.read(&format!("certs/{file}")));
    let before = secrets();
    site.run("certs init").await.exits(0);
    assert_eq!(secrets(), before);

    site.run("certs renew executor --host executor.test").await.exits(0);
    assert_ne!(secrets()[1], before[1]);
    for file in files {
        assert_eq!(fs::metadata(site.path("certs").join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(site.statuses("executor").await, ["replaced", "current"]);
    site.run("certs revoke executor --replaced").await.exits(0);
    site.run("certs issue billing --role runner,auditor --tenant acme").await.exits(0);
    site.run("certs revoke billing").await.exits(0);
    site.run("certs renew").await.exits(0);
    assert_eq!(site.statuses("executor").await, ["revoked", "replaced", "current"]);
    assert_eq!(site.statuses("billing").await, ["revoked"]);
    let list = site.run("certs list").await.stdout;
    assert!(list.contains("service of acme: runner, auditor") && list.matches("executor.test").count() == 2, "{list}");

    site.run("certs issue reports").await.exits(0);
    for (line, says) in [
        ("certs renew billing", "is revoked"),
        ("certs issue reports --role admin", "revoke it first"),
        ("certs issue gateway", "the cluster's own"),
        ("certs issue ada --kind human", "cannot be a person"),
        ("certs issue a/b", "letters, digits"),
        ("certs renew nats --host gateway.countersign.internal", "outside countersign.internal"),
        ("certs revoke exector", "did you mean \"executor\""),
        ("certs list --dir elsewhere", "no authority here"),
    ] {
        assert_says(&site.run(line).await.exits(1).stderr, says);
    }
}

#[tokio::test]
async fn the_gateway_serves_https_and_takes_up_a_new_certificate() {
    let site = Site::new().await;
    site.run("certs init other").await.exits(0);
    let tls = "GATEWAY_TLS_CERT=certs/gateway/cert.pem GATEWAY_TLS_KEY=certs/gateway/key.pem";
    let mut server = site.spawn(&format!("{tls} up --listen 127.0.0.1:0"));
    let (url, token) = (server.says("listening on").await, server.says("COUNTERSIGN_TOKEN=").await);
    let whoami = async |ca| site.run(&format!("CA={ca}/ca.pem URL={url} TOKEN={token} keys whoami --json")).await;
    assert_eq!(whoami("certs").await.json()["subject"], "admin");
    assert_says(&whoami("other").await.exits(1).stderr, "UnknownIssuer");
    site.run(&format!("ready {}/healthz", url.replace("https", "http"))).await.exits(1);

    for file in ["gateway/cert.pem", "gateway/key.pem"] {
        fs::copy(site.path("other").join(file), site.path("certs").join(file)).unwrap();
    }
    eventually("the new certificate", async || (whoami("other").await.code == Some(0)).then_some(())).await;
}
