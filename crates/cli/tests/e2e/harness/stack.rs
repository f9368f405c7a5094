//! The stack under test: one process, or with `TEST_SHAPE=cluster` the services of `compose.yaml`.

use std::{
    collections::BTreeMap,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use futures::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    sync::watch,
};

use super::{
    Client, Finished, Process,
    cluster::{Cluster, served},
    compose::{Compose, Name},
    countersign, finish,
    tools::Tools,
};

const GATEWAY_PORT: u16 = 7470;
/// Every restart of a cluster waits this out.
const SHORT_LEASE: &str = "2s";
/// Each executor counts these for itself, so a test that sets one gets a single executor.
const FOR_EACH_EXECUTOR: [&str; 3] = ["breaker", "max_active_runs", "max_concurrency"];

/// What the tool `vault` is sent as its bearer token.
pub const TOOL_SECRET: &str = "tool-secret-5f1c9a7e2b";

/// Subject, kind, role and tenant.
const KEYS: [(&str, &str, &str, &str); 9] = [
    ("admin", "human", "admin", "default"),
    ("approver", "human", "approver", "default"),
    ("author", "human", "author", "default"),
    ("runner", "service", "runner", "default"),
    ("rival", "service", "runner", "default"),
    ("service", "service", "admin", "default"),
    ("agent", "agent", "admin", "default"),
    ("bot", "agent", "runner", "default"),
    ("stranger", "human", "admin", "elsewhere"),
];

/// Name, effect and further settings.
const TOOLS: [(&str, &str, &str); 6] = [
    ("lookup", "read", ""),
    ("notify", "idempotent", ""),
    ("charge", "once", "refused_statuses = [503]\nfinal_statuses = [402]"),
    ("backup", "once", ""),
    ("refund", "once", ""),
    ("vault", "once", "headers.Authorization = { env = 'TOOL_SECRET', prefix = 'Bearer ' }"),
];

const POLICY: &str = r#"
needs_approval contains "a large charge" if {
    input.tool.name == "charge"
    input.args.amount > 5000
}

deny contains "far too large a charge" if {
    input.tool.name == "charge"
    input.args.amount > 100000
}
"#;

/// The bearer token of one of [`KEYS`].
pub fn token(subject: &str) -> String {
    format!("token-of-{subject}-0123456789abcdef0123456789")
}

/// The variables that the config names.
fn secrets() -> impl Iterator<Item = (String, String)> {
    let tokens = KEYS.into_iter().map(|(subject, ..)| (format!("TOKEN_{subject}"), token(subject)));
    tokens.chain([("TOOL_SECRET".to_owned(), TOOL_SECRET.to_owned())])
}

fn tests_a_cluster() -> bool {
    match std::env::var("TEST_SHAPE").as_deref() {
        Ok("cluster") => true,
        Ok("embedded") | Err(_) => false,
        Ok(other) => panic!("TEST_SHAPE is embedded or cluster, not {other:?}"),
    }
}

/// Every file under a folder, with its content.
pub fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read =
        |path: PathBuf| if path.is_dir() { files_in(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() };
    paths.flat_map(read).collect()
}

/// What a test changes in the stack.
pub struct Setup {
    /// Added to `countersign.toml`, with `{tools}` standing for the address of the mock tools.
    pub config: String,
    /// The rules of the package `countersign`.
    pub policy: &'static str,
}

impl Default for Setup {
    fn default() -> Self {
        Self { config: String::new(), policy: POLICY }
    }
}

pub struct Stack {
    servers: BTreeMap<Name, Process>,
    cluster: Option<Cluster>,
    pub tools: Tools,
    /// A client with a person's admin key.
    pub admin: Client,
    /// Stays the same across restarts, as a load balancer's address does.
    url: String,
    gateway: watch::Sender<Option<SocketAddr>>,
    earlier_logs: String,
    folder: TempDir,
}

impl Stack {
    pub async fn start() -> Self {
        Self::start_with(Setup::default()).await
    }

    pub async fn start_with(setup: Setup) -> Self {
        let mut stack = Self::configure(setup).await;
        stack.restart().await;
        stack
    }

    /// Writes the config and serves the tools, but starts nothing of the product.
    pub async fn configure(setup: Setup) -> Self {
        let (folder, tools) = (TempDir::new().unwrap(), Tools::serve().await);
        let mut config =
            setup.config.replace("{tools}", &tools.address.to_string()) + "\n[policies]\ndir = 'policies'\n";
        for (subject, kind, role, tenant) in KEYS {
            config += &format!("[[keys]]\nsubject = '{subject}'\nkind = '{kind}'\nroles = ['{role}']\n");
            config += &format!("tenant = '{tenant}'\ntoken_env = 'TOKEN_{subject}'\n");
        }
        for (name, effect, more) in TOOLS {
            config +=
                &format!("[tools.{name}]\nurl = 'http://{}/{name}'\neffect = '{effect}'\n{more}\n", tools.address);
        }
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", front.local_addr().unwrap());
        let gateway = watch::Sender::new(None);
        tokio::spawn(forward(front, gateway.subscribe()));
        let admin = Client::new(&url, &token("admin"));
        let stack = Self {
            servers: BTreeMap::new(),
            cluster: None,
            tools,
            admin,
            url,
            gateway,
            earlier_logs: String::new(),
            folder,
        };
        stack.write("countersign.toml", config);
        stack.write("policies/test.rego", format!("package countersign\n{}", setup.policy));
        stack
    }

    /// Starts a cluster with two of every service, and otherwise as `compose.yaml` has it.
    pub async fn start_doubled() -> Self {
        let mut stack = Self::configure(Setup::default()).await;
        let compose = &mut stack.become_cluster().await.compose;
        served().for_each(|service| compose.services[service]["deploy"] = json!({"replicas": 2}));
        stack.restart().await;
        stack.cluster().shards_are(&[32, 32]).await;
        stack
    }

    /// Starts Postgres and NATS. From now on, a restart starts separate services.
    pub async fn become_cluster(&mut self) -> &mut Cluster {
        self.cluster.insert(Cluster::start(Compose::new(self.folder.path())).await)
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        self.cluster.as_mut().unwrap()
    }

    /// `kill -9` for every service that is running, then a new start on the same data.
    pub async fn restart(&mut self) {
        self.kill().await;
        if self.cluster.is_none() && tests_a_cluster() {
            let config = fs::read_to_string(self.folder().join("countersign.toml")).unwrap();
            let executor = &mut self.become_cluster().await.compose.services["executor"];
            executor["environment"]["COUNTERSIGN_EXECUTOR_LEASE"] = json!(SHORT_LEASE);
            if FOR_EACH_EXECUTOR.iter().any(|setting| config.contains(setting)) {
                executor["deploy"]["replicas"] = json!(1);
            }
        }
        let address = if let Some(Cluster { compose, .. }) = &self.cluster {
            let address = compose.address(("gateway", 0), GATEWAY_PORT);
            self.revive(&served().flat_map(|service| compose.replicas(service)).collect::<Vec<_>>()).await;
            address
        } else {
            let mut server = self.spawn(self.command(&["up", "--listen", "127.0.0.1:0"]));
            let address = server.says("listening on http://").await.parse().unwrap();
            self.servers.insert(("up", 0), server);
            address
        };
        self.gateway.send_replace(Some(address));
    }

    /// Starts services of the cluster together, and waits until they are healthy.
    pub async fn revive(&mut self, names: &[Name]) {
        let cluster = self.cluster.as_ref().unwrap();
        let mut servers: Vec<_> = names.iter().map(|name| self.spawn(cluster.compose.command(*name))).collect();
        for (name, server) in names.iter().zip(&mut servers) {
            server.says("listening on").await;
            cluster.healthy(*name, server).await;
        }
        for (name, server) in names.iter().zip(servers) {
            self.earlier_logs.extend(self.servers.insert(*name, server).map(|earlier| earlier.output()));
        }
    }

    fn spawn(&self, mut command: Command) -> Process {
        command.envs(secrets()).env("COUNTERSIGN_LOG", "info,countersign=trace");
        Process::spawn(command)
    }

    /// One process of the cluster.
    pub fn server(&mut self, name: Name) -> &mut Process {
        self.servers.get_mut(&name).unwrap()
    }

    /// A client of one of the cluster's gateways.
    pub fn at_gateway(&self, replica: usize, token: &str) -> Client {
        let address = self.cluster.as_ref().unwrap().compose.address(("gateway", replica), GATEWAY_PORT);
        Client::new(&format!("http://{address}"), token)
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.gateway.send_replace(None);
        join_all(self.servers.values_mut().map(Process::kill)).await;
        self.retire();
    }

    /// Sends SIGTERM, and waits until the stack has taken notice.
    pub async fn ask_to_stop(&mut self) {
        self.gateway.send_replace(None);
        for server in self.servers.values_mut() {
            server.signal("TERM").await;
            server.says("Stopping").await;
        }
    }

    /// Waits for a clean end.
    pub async fn stopped(&mut self) {
        for server in self.servers.values_mut() {
            assert!(server.ended().await.success());
        }
        self.retire();
    }

    fn retire(&mut self) {
        self.earlier_logs = self.logs();
        self.servers.clear();
    }

    /// Everything that the stack has printed.
    pub fn logs(&self) -> String {
        self.servers.values().fold(self.earlier_logs.clone(), |logs, server| logs + &server.output())
    }

    /// Everything that the stack has stored.
    pub fn stored(&self) -> String {
        let folders = self.cluster.as_ref().map_or(vec![self.folder().join(".countersign")], Cluster::stores);
        let files = folders.iter().flat_map(|folder| files_in(folder).into_values());
        files.map(|content| String::from_utf8_lossy(&content).into_owned()).collect()
    }

    /// A client with the key of `subject`.
    pub fn client(&self, subject: &str) -> Client {
        self.client_with(&token(subject))
    }

    pub fn client_with(&self, token: &str) -> Client {
        Client::new(&self.url, token)
    }

    /// The folder of the config, in which commands run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl ToString) {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    /// The binary, with the config's secrets and the admin's key.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = countersign(self.folder(), args);
        command.envs(secrets());
        command.env("COUNTERSIGN_URL", &self.url).env("COUNTERSIGN_TOKEN", token("admin"));
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Finished {
        finish(self.command(args), "").await
    }
}

/// Passes each connection to the gateway, or drops it while there is none.
async fn forward(front: TcpListener, gateway: watch::Receiver<Option<SocketAddr>>) {
    loop {
        let (mut client, _) = front.accept().await.unwrap();
        let gateway = gateway.clone();
        tokio::spawn(async move {
            let address = (*gateway.borrow())?;
            let mut server = TcpStream::connect(address).await.ok()?;
            client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
        });
    }
}
