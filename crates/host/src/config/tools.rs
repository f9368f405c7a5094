//! The settings of HTTP tools and MCP servers.

use std::{collections::BTreeMap, num::NonZeroU32, path::PathBuf};

use countersign_data::{Effect, Span};
use serde::Deserialize;
use serde_json::Value;

use super::default_tenant;

/// `[tools.<name>]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpToolConfig {
    /// `{name}` in the path is filled from that argument.
    pub url: String,
    /// POST by default.
    pub method: Option<String>,
    /// The arguments that go into the query string. With GET, HEAD and DELETE, all that are not in the path do.
    #[serde(default)]
    pub query: Vec<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub tls: Option<ToolTlsConfig>,
    #[serde(default)]
    pub effect: Effect,
    #[serde(default)]
    pub description: String,
    pub input_schema: Option<Value>,
    pub output_schema: Option<Value>,
    pub timeout_ms: Option<u64>,
    /// The most calls to one tool that one executor has out at once.
    pub max_concurrency: Option<NonZeroU32>,
    #[serde(default)]
    pub breaker: BreakerConfig,
    /// Statuses, besides the usual 4xx, by which the tool says that it did nothing.
    #[serde(default)]
    pub refused_statuses: Vec<u16>,
    /// Statuses that are the tool's last word, such as a declined card: no retry and no fallback.
    #[serde(default)]
    pub final_statuses: Vec<u16>,
    #[serde(default = "default_tenant")]
    pub tenant: String,
    /// Whether every tenant may call it.
    #[serde(default)]
    pub shared: bool,
}

/// `[mcp_servers.<name>]`. Its tools are named `<name>__<tool>`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServerConfig {
    pub url: Option<String>,
    pub command: Option<Vec<String>>,
    /// The command's working folder. Once loaded, the config file's folder by default.
    pub cwd: Option<PathBuf>,
    /// The command's variables. It inherits none of ours but `PATH`, `HOME` and the like.
    #[serde(default)]
    pub env: BTreeMap<String, Setting>,
    #[serde(default)]
    pub headers: BTreeMap<String, Setting>,
    pub tls: Option<ToolTlsConfig>,
    #[serde(default)]
    pub effects: BTreeMap<String, Effect>,
    /// The tools whose `isError` means that they did nothing.
    #[serde(default)]
    pub refusals: Vec<String>,
    pub timeout_ms: Option<u64>,
    /// The most calls to one tool that one executor has out at once.
    pub max_concurrency: Option<NonZeroU32>,
    #[serde(default)]
    pub breaker: BreakerConfig,
    /// How long the server has to start and list its tools.
    pub start_timeout_ms: Option<u64>,
    #[serde(default = "default_tenant")]
    pub tenant: String,
    #[serde(default)]
    pub shared: bool,
}

/// PEM files for an `https` URL.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolTlsConfig {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// The client certificate to show, and its key.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// After `errors` failures within `window`, a tool gets no call for `cooldown`, and then one at a time until it answers.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BreakerConfig {
    /// Zero turns the breaker off.
    pub errors: u32,
    pub window: Span,
    pub cooldown: Span,
}

impl Default for BreakerConfig {
    fn default() -> Self {
        Self { errors: 5, window: Span::seconds(10), cooldown: Span::seconds(10) }
    }
}

/// A header or variable: plain text, or a secret named by its variable.
#[derive(Debug, Clone, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a string, or { env = \"VARIABLE\", prefix = \"Bearer \" }")]
pub enum Setting {
    Text(String),
    Secret {
        env: String,
        #[serde(default)]
        prefix: String,
    },
}

impl Setting {
    /// Its value, with a secret read from its variable.
    pub fn read(&self) -> Result<String, String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            // A secret that came from a file often keeps that file's last line break.
            Self::Secret { env, prefix } => match std::env::var(env).unwrap_or_default().trim() {
                "" => Err(format!("set the variable {env} to its secret; it is missing or empty")),
                secret => Ok(format!("{prefix}{secret}")),
            },
        }
    }
}
