//! What the services of one cluster stand on: its secrets, its Postgres and its NATS, all as `compose.yaml` has them.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use async_nats::{Client, ConnectError, ConnectOptions};
use tokio::process::Command;

use super::{
    Finished, Process,
    compose::{Compose, Name, SERVICES, words},
    eventually, finish, text,
};

const POSTGRES: Name = ("postgres", 0);
const NATS: Name = ("nats", 0);
/// Postgres refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Cluster {
    postgres: Option<Process>,
    nats: Option<Process>,
    pub compose: Compose,
}

/// The services that `countersign serve` runs.
pub fn served() -> impl Iterator<Item = &'static str> {
    SERVICES.iter().filter(|(_, service)| service["command"][1] == "serve").map(|(name, _)| name.as_str())
}

impl Cluster {
    pub async fn start(compose: Compose) -> Self {
        let mut cluster = Self { postgres: None, nats: None, compose };
        cluster.set_up().await;
        cluster.start_nats().await;
        cluster.create_database().await;
        cluster
    }

    /// Runs the one-shot service.
    pub async fn set_up(&self) {
        let mut setup = self.compose.command(("setup", 0));
        for server in [POSTGRES, NATS] {
            setup.arg("--host").arg(self.compose.host(server).to_string());
        }
        finish(setup, "").await.exits(0);
    }

    /// Waits until a container passes its health check.
    pub async fn healthy(&self, name: Name, process: &mut Process) {
        eventually(&format!("{name:?} to be healthy"), async || {
            process.assert_alive();
            (finish(self.compose.health_check(name), "").await.code == Some(0)).then_some(())
        })
        .await;
    }

    pub async fn start_nats(&mut self) {
        let mut nats = Process::spawn(self.compose.command(NATS));
        nats.says("Server is ready").await;
        self.healthy(NATS, &mut nats).await;
        self.nats = Some(nats);
    }

    pub async fn kill_nats(&mut self) {
        self.nats.take().unwrap().kill().await;
    }

    /// Connects to NATS over TLS.
    pub async fn connect(&self, options: ConnectOptions) -> Result<Client, ConnectError> {
        let options = options.add_root_certificates(self.compose.volume("authority").join("ca.pem"));
        options.connect(self.compose.rewrite(NATS, "tls://nats:4222")).await
    }

    /// Connects as the user that is meant for outside software.
    pub async fn subscriber(&self) -> Client {
        let password = fs::read_to_string(self.compose.volume("authority").join("subscriber/nats-password")).unwrap();
        self.connect(ConnectOptions::with_user_and_password("subscriber".to_owned(), password)).await.unwrap()
    }

    /// What the Postgres image does at its first start.
    async fn create_database(&mut self) {
        if self.is_root() {
            let mut chown = Command::new("chown");
            chown.arg("-R").arg(NOBODY.to_string()).args([self.data(), self.compose.volume("postgres")]);
            finish(chown, "").await.exits(0);
        }
        let options = ["--username=postgres", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync"];
        let mut initdb =
            self.compose.exec(POSTGRES, &[&["initdb", "--pwfile", self.password_file()], &options[..]].concat());
        self.as_postgres(&mut initdb);
        finish(initdb, "").await.exits(0);
        self.start_postgres().await;
        for script in fs::read_dir(self.compose.path(POSTGRES, "/docker-entrypoint-initdb.d")).unwrap() {
            let script = script.unwrap().path();
            if script.extension().is_some_and(|extension| extension == "sql") {
                self.psql("postgres", &fs::read_to_string(script).unwrap()).await;
            }
        }
    }

    pub async fn start_postgres(&mut self) {
        let (mut command, address) = (self.compose.command(POSTGRES), self.compose.address(POSTGRES, 5432));
        command.args(["-k", "", "-h", &address.ip().to_string(), "-p", &address.port().to_string()]);
        self.as_postgres(&mut command);
        let mut postgres = Process::spawn(command);
        postgres.says("ready to accept connections").await;
        self.healthy(POSTGRES, &mut postgres).await;
        self.postgres = Some(postgres);
    }

    /// Ends all of Postgres's processes at once, so that its next start is a recovery.
    pub fn crash_postgres(&mut self) {
        if let Some(_postgres) = self.postgres.take() {
            let mut stop = self.compose.exec(POSTGRES, &["pg_ctl", "stop", "--mode=immediate"]);
            self.as_postgres(&mut stop);
            // Whatever this misses is killed when it is dropped.
            let _ = stop.as_std_mut().output();
        }
    }

    fn as_postgres(&self, command: &mut Command) {
        command.env("PGDATA", self.data());
        if self.is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
    }

    fn is_root(&self) -> bool {
        self.compose.volume("authority").metadata().unwrap().uid() == 0
    }

    fn data(&self) -> PathBuf {
        self.compose.volume("postgres-data")
    }

    fn password_file(&self) -> &str {
        text(&self.compose.services["postgres"]["environment"], "POSTGRES_PASSWORD_FILE")
    }

    /// One of Postgres's programs, as its administrator.
    pub fn administer(&self, database: &str, command: &[&str]) -> Command {
        let url = format!("postgres://postgres@postgres:5432/{database}");
        let mut command = self.compose.exec(POSTGRES, &[command, &[&url]].concat());
        command.env("PGPASSWORD", fs::read_to_string(self.compose.path(POSTGRES, self.password_file())).unwrap());
        command
    }

    /// Runs statements that must succeed, and gives their rows.
    pub async fn psql(&self, database: &str, sql: &str) -> String {
        finish(self.administer(database, &["psql", "-XAtq", "--set=ON_ERROR_STOP=1"]), sql).await.exits(0).stdout
    }

    /// Waits until the executors hold so many shards each.
    pub async fn shards_are(&self, shares: &[usize]) {
        let sql = "SELECT count(*) FROM countersign_executor.shards WHERE owner IS NOT NULL GROUP BY owner";
        eventually(&format!("shares of {shares:?}"), async || {
            let held = self.psql("countersign", sql).await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            held.lines().eq(shares.iter().map(usize::to_string)).then_some(())
        })
        .await;
    }

    /// The folders that hold all that was ever written to Postgres and NATS.
    pub fn stores(&self) -> Vec<PathBuf> {
        vec![self.data().join("pg_wal"), self.compose.volume("nats-data")]
    }

    /// Runs the service `migrate` on a data folder.
    pub async fn migrate(&mut self, folder: &Path) -> Finished {
        let mount = format!("{}:/data", folder.display());
        let volumes = &mut self.compose.services["migrate"]["volumes"];
        *volumes = words(volumes).chain([mount.as_str()]).collect();
        finish(self.compose.command(("migrate", 0)), "").await
    }
}

impl Drop for Cluster {
    /// A Postgres that is only killed leaves its shared memory behind.
    fn drop(&mut self) {
        self.crash_postgres();
    }
}
