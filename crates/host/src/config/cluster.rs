//! The settings by which separate services find and trust each other.

use std::{net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Deserializer, de::Error};

use crate::Service;

/// `[cluster]`. Only `countersign serve` reads it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    /// Where this service answers gRPC.
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "addresses")]
    pub executor: Vec<String>,
    #[serde(deserialize_with = "addresses")]
    pub guardian: Vec<String>,
    #[serde(deserialize_with = "addresses")]
    pub orchestrator: Vec<String>,
    /// This service's folder of `ca.pem`, `cert.pem`, `key.pem` and `crl.pem`.
    pub tls: Option<PathBuf>,
    /// No TLS and no identities, on loopback only.
    pub plaintext: bool,
}

impl ClusterConfig {
    /// Each is `host:port`, and every address that a host resolves to is a replica.
    pub fn addresses(&self, service: Service) -> &[String] {
        match service {
            Service::Executor => &self.executor,
            Service::Guardian => &self.guardian,
            Service::Orchestrator => &self.orchestrator,
            Service::Gateway => &[],
        }
    }
}

fn addresses<'de, D: Deserializer<'de>>(setting: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of \"host:port\"")]
    enum Written {
        List(Vec<String>),
        WithCommas(String),
    }
    let addresses = match Written::deserialize(setting)? {
        Written::List(addresses) => addresses,
        Written::WithCommas(text) => text.split(',').map(|address| address.trim().to_owned()).collect(),
    };
    let is_host =
        |host: &str| !host.is_empty() && host.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-.".contains(&it));
    let is_address = |address: &String| {
        address.parse::<SocketAddr>().is_ok()
            || address.split_once(':').is_some_and(|(host, port)| is_host(host) && port.parse::<u16>().is_ok())
    };
    match addresses.iter().all(is_address) {
        true => Ok(addresses),
        false => Err(D::Error::custom("write each address as host:port, with no scheme, like executor:7471")),
    }
}
