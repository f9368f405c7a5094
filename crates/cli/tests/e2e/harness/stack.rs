//! The stack under test. Only this file knows how it is started, killed and restarted, and where it keeps its data.

use std::{fs, net::SocketAddr, path::Path};

use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    sync::watch,
};

use super::{Client, Finished, Process, countersign, finish, tools::Tools};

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
    server: Option<Process>,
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
        let mut config = setup.config.replace("{tools}", &tools.address.to_string()) + "\n[policies]\ndir = 'policies'\n";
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
        let stack = Self { server: None, tools, admin, url, gateway, earlier_logs: String::new(), folder };
        stack.write("countersign.toml", config);
        stack.write("policies/test.rego", format!("package countersign\n{}", setup.policy));
        stack
    }

    /// `kill -9` for whatever is running, then a new start on the same data.
    pub async fn restart(&mut self) {
        self.kill().await;
        let mut command = self.command(&["up", "--listen", "127.0.0.1:0"]);
        command.env("COUNTERSIGN_LOG", "info,countersign=trace");
        let mut server = Process::spawn(command);
        self.gateway.send_replace(Some(server.says("listening on http://").await.parse().unwrap()));
        self.server = Some(server);
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.gateway.send_replace(None);
        if let Some(mut server) = self.server.take() {
            server.kill().await;
            self.earlier_logs += &server.output();
        }
    }

    /// Sends SIGTERM, and waits until the stack has taken notice.
    pub async fn ask_to_stop(&mut self) {
        self.gateway.send_replace(None);
        let server = self.server.as_mut().unwrap();
        server.signal("TERM").await;
        server.says("Stopping").await;
    }

    /// Waits for a clean end.
    pub async fn stopped(&mut self) {
        let mut server = self.server.take().unwrap();
        assert!(server.ended().await.success());
        self.earlier_logs += &server.output();
    }

    /// Everything that the stack has printed.
    pub fn logs(&self) -> String {
        self.earlier_logs.clone() + &self.server.as_ref().map(Process::output).unwrap_or_default()
    }

    /// Everything that the stack has stored.
    pub fn stored(&self) -> String {
        let files = fs::read_dir(self.folder().join(".countersign")).unwrap();
        files.map(|file| String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).into_owned()).collect()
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
        command.envs(KEYS.map(|(subject, ..)| (format!("TOKEN_{subject}"), token(subject))));
        command.env("TOOL_SECRET", TOOL_SECRET);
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
