//! Turns the containers of `compose.yaml` into commands for this machine.
//!
//! Each container gets a folder with its mounts, and a loopback address. Paths and addresses are rewritten to those.

use std::{
    fs,
    net::Ipv4Addr,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use countersign_data::Document;
use regex::{Captures, Regex};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::text;

/// Added to every port, to keep clear of a developer's own servers and of the ports that the kernel hands out.
const PORT_SHIFT: u16 = 20_000;
/// Traces go nowhere, unless a test names a collector.
const NOT_RUN: &str = "jaeger";
const CONFIG: &str = "./deploy/config";

static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([a-z]+|0\.0\.0\.0|127\.0\.0\.1):(\d{4})\b").unwrap());
static ABSOLUTE_PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(^|[ ="])(/[\w./-]+)"#).unwrap());

/// A container: its service, and which replica it is.
pub type Name = (&'static str, usize);

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Each service of the file, by name.
pub static SERVICES: LazyLock<serde_json::Map<String, Value>> = LazyLock::new(|| {
    let file = Document::parse(&fs::read(repository("compose.yaml")).unwrap()).unwrap();
    file.value["services"].as_object().unwrap().clone()
});

pub fn words(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().map(|word| word.as_str().unwrap())
}

pub struct Compose {
    /// The file's services, which a test may change as an override file would.
    pub services: Value,
    /// Stands for `deploy/config`.
    config: PathBuf,
    subnet: [u8; 2],
    folder: TempDir,
}

impl Compose {
    pub fn new(config: &Path) -> Self {
        // Postgres may run as another user.
        let folder = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o711)).tempdir().unwrap();
        let subnet = [rand::random_range(1..255), rand::random()];
        Self { services: json!(*SERVICES), config: config.to_owned(), subnet, folder }
    }

    pub fn replicas(&self, service: &'static str) -> impl Iterator<Item = Name> + use<> {
        let count = self.services[service]["deploy"]["replicas"].as_u64().unwrap_or(1);
        (0..count as usize).map(move |replica| (service, replica))
    }

    pub fn host(&self, (service, replica): Name) -> Ipv4Addr {
        let place = SERVICES.keys().position(|name| name == service).unwrap();
        Ipv4Addr::new(127, self.subnet[0], self.subnet[1], (1 + place * 8 + replica).try_into().unwrap())
    }

    /// What stands for a port of a container.
    pub fn address(&self, name: Name, port: u16) -> std::net::SocketAddr {
        (self.host(name), port + PORT_SHIFT).into()
    }

    /// The folder that stands for a named volume.
    pub fn volume(&self, volume: &str) -> PathBuf {
        let folder = self.folder.path().join("volumes").join(volume);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    /// What stands for a path in a container, with everything mounted.
    pub fn path(&self, name: Name, path: &str) -> PathBuf {
        for (source, target) in self.mounts(name) {
            let place = self.root(name).join(&target[1..]);
            if place.exists() {
                continue;
            }
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            match source {
                CONFIG => symlink(&self.config, place),
                file if file.starts_with("./") => {
                    fs::write(place, self.rewrite(name, &fs::read_to_string(repository(file)).unwrap()))
                }
                folder if folder.starts_with('/') => symlink(folder, place),
                volume => symlink(self.volume(volume), place),
            }
            .unwrap();
        }
        self.root(name).join(&path[1..])
    }

    fn root(&self, (service, replica): Name) -> PathBuf {
        self.folder.path().join(format!("{service}-{replica}"))
    }

    fn mounts(&self, (service, _): Name) -> impl Iterator<Item = (&str, &str)> {
        words(&self.services[service]["volumes"]).map(|mount| {
            let mut parts = mount.split(':');
            (parts.next().unwrap(), parts.next().unwrap())
        })
    }

    /// A host name becomes the address of each of its replicas, as in Docker's DNS.
    pub fn rewrite(&self, name: Name, text: &str) -> String {
        let text = ADDRESS.replace_all(text, |found: &Captures| {
            let hosts = match SERVICES.keys().find(|service| **service == found[1]) {
                Some(service) => self.replicas(service).collect(),
                None if found[1].contains('.') => vec![name],
                None => panic!("{} names no service", &found[0]),
            };
            let addresses = hosts.into_iter().map(|host| self.address(host, found[2].parse().unwrap()).to_string());
            addresses.collect::<Vec<_>>().join(",")
        });
        let text = ABSOLUTE_PATH.replace_all(&text, |found: &Captures| {
            let mounted = self.mounts(name).any(|(_, target)| Path::new(&found[2]).starts_with(target));
            let root = if mounted { self.root(name) } else { PathBuf::new() };
            format!("{}{}{}", &found[1], root.display(), &found[2])
        });
        text.into_owned()
    }

    /// The container's own command.
    pub fn command(&self, name: Name) -> Command {
        self.exec(name, &words(&self.services[name.0]["command"]).collect::<Vec<_>>())
    }

    /// A command in the container's folder, with its variables.
    pub fn exec(&self, name: Name, command: &[&str]) -> Command {
        let service = &self.services[name.0];
        let binary = Path::new(env!("CARGO_BIN_EXE_countersign"));
        let path = format!("{}:{}:/usr/sbin", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut exec = Command::new(command[0]);
        exec.args(command[1..].iter().map(|word| self.rewrite(name, word))).kill_on_drop(true);
        exec.current_dir(self.path(name, service["working_dir"].as_str().unwrap_or("/"))).env_clear().env("PATH", path);
        for variable in service["environment"].as_object().into_iter().flat_map(|all| all.keys()) {
            let value = text(&service["environment"], variable);
            if !value.contains(NOT_RUN) {
                exec.env(variable, self.rewrite(name, value));
            }
        }
        exec
    }

    pub fn health_check(&self, name: Name) -> Command {
        match words(&self.services[name.0]["healthcheck"]["test"]).collect::<Vec<_>>()[1..] {
            // The image has wget, and this machine may not.
            ["wget", .., url] => self.exec(name, &["countersign", "ready", url]),
            ref check => self.exec(name, check),
        }
    }
}
