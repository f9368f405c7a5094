//! `countersign.toml`: every setting, with its default.

mod bus;
mod cluster;
mod load;
mod overrides;
mod rules;
mod telemetry;
#[cfg(test)]
mod tests;
mod tools;
mod webhooks;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

pub use bus::BusConfig;
pub use cluster::ClusterConfig;
use countersign_data::Span;
pub use load::ConfigError;
pub use rules::is_name;
use serde::Deserialize;
pub use telemetry::*;
pub use tools::*;
pub use webhooks::*;

use crate::{Kind, Role};

/// The tenant of whatever names none.
pub const DEFAULT_TENANT: &str = "default";

fn default_tenant() -> String {
    DEFAULT_TENANT.to_owned()
}

/// The settings of one process. Once loaded, every path is ready to open.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub gateway: GatewayConfig,
    pub store: StoreConfig,
    pub bus: BusConfig,
    pub cluster: ClusterConfig,
    pub policies: PoliciesConfig,
    pub approvals: ApprovalsConfig,
    pub executor: ExecutorConfig,
    pub retention: RetentionConfig,
    pub telemetry: TelemetryConfig,
    pub keys: Vec<KeyConfig>,
    pub tools: BTreeMap<String, HttpToolConfig>,
    pub mcp_servers: BTreeMap<String, McpServerConfig>,
    pub webhooks: BTreeMap<String, WebhookConfig>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GatewayConfig {
    pub listen: SocketAddr,
    /// The origins whose web pages may call the API.
    pub cors_origins: Vec<String>,
    /// With both, the gateway speaks HTTPS only.
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
}

impl Default for GatewayConfig {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 7470).into(), cors_origins: Vec::new(), tls_cert: None, tls_key: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StoreConfig {
    /// The folder of the SQLite database and the evidence key.
    pub data: PathBuf,
    /// Postgres, in place of SQLite.
    pub url: Option<String>,
}

impl Default for StoreConfig {
    fn default() -> Self {
        Self { data: ".countersign".into(), url: None }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoliciesConfig {
    /// Its `.rego` files judge every tenant's calls, except those under `tenants/<name>/`, which judge that tenant's.
    pub dir: Option<PathBuf>,
    /// How far back `input.history` reaches into a client's other runs.
    pub history_window: Span,
}

impl Default for PoliciesConfig {
    fn default() -> Self {
        Self { dir: None, history_window: Span::seconds(3600) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalsConfig {
    /// How long an approval stays open, unless its node says otherwise.
    pub expires_in: Span,
}

impl Default for ApprovalsConfig {
    fn default() -> Self {
        Self { expires_in: Span::seconds(7 * 24 * 3600) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExecutorConfig {
    /// The most runs that one executor works on at once. Waiting runs do not count.
    pub max_active_runs: usize,
    /// How long a shutdown waits for calls in flight.
    pub shutdown_grace: Span,
    /// How long after its last sign of life an executor's shards pass to the others.
    pub lease: Span,
    /// Not a setting: only `countersign run` turns it on.
    #[serde(skip)]
    pub runs_drafts: bool,
}

impl Default for ExecutorConfig {
    fn default() -> Self {
        Self { max_active_runs: 4096, shutdown_grace: Span::seconds(30), lease: Span::seconds(5), runs_drafts: false }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RetentionConfig {
    /// How long after its last change an ended run is deleted. Without it, nothing is.
    pub ended_runs: Option<Span>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyConfig {
    pub subject: String,
    pub kind: Kind,
    #[serde(default)]
    pub roles: Vec<Role>,
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default = "default_tenant")]
    pub tenant: String,
    /// The variable that holds the bearer token.
    pub token_env: String,
}
