//! A configured tool as far as it is known with no secret and no server, so that a stand-in can fail as it would.

use countersign_data::{CallError, Span};
use countersign_host::config::Config;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::{
    DEFAULT_TIMEOUT, Definition,
    failure::{Statuses, connection_lost, not_sent, timed_out, tool_error},
    http_tool,
    tool::fields,
    url_template::{Query, UrlTemplate},
};

/// A way for an attempt to give no result.
#[derive(Debug, Clone)]
pub enum Mishap {
    NotSent,
    Timeout,
    ConnectionLost,
    /// An HTTP tool's status, and the text of its reply.
    Status(StatusCode, String),
    /// An MCP tool's `isError`, and its text.
    IsError(String),
}

pub struct Outline {
    /// An MCP tool's has no schemas, since only its server knows them.
    pub definition: Definition,
    statuses: Statuses,
    /// `None` for an MCP tool.
    url: Option<UrlTemplate>,
    /// Whether `isError` means that it did nothing.
    refuses: bool,
}

impl Outline {
    /// The HTTP tool of that name, or any name of the form `<server>__<tool>` whose server is configured.
    pub fn of(config: &Config, name: &str) -> Result<Option<Self>, String> {
        if let Some(tool) = config.tools.get(name) {
            let definition = http_tool::describe(name, tool).map_err(|why| format!("tools.{name}: {why}"))?;
            let (refusals, finals) = (tool.refused_statuses.clone(), tool.final_statuses.clone());
            let statuses = Statuses { effect: tool.effect, refusals, finals };
            let url = Some(UrlTemplate::parse(&tool.url, Query::Named(tool.query.clone()))?);
            return Ok(Some(Self { definition, statuses, url, refuses: false }));
        }
        Ok(config.mcp_servers.iter().find_map(|(prefix, server)| {
            let own_name = name.strip_prefix(prefix)?.strip_prefix("__")?.to_owned();
            let definition = Definition {
                timeout: server.timeout_ms.map_or(DEFAULT_TIMEOUT, Span),
                tenant: (!server.shared).then(|| server.tenant.clone()),
                ..Definition::new(name, server.effects.get(&own_name).copied().unwrap_or_default())
            };
            let refuses = server.refusals.contains(&own_name);
            Some(Self { definition, statuses: Statuses::default(), url: None, refuses })
        }))
    }

    pub fn is_mcp(&self) -> bool {
        self.url.is_none()
    }

    /// Refuses arguments that do not fit into the tool's URL.
    pub fn check(&self, args: &Value) -> Result<(), String> {
        self.url.as_ref().map_or(Ok(()), |url| url.fill(fields(args)?).map(drop))
    }

    /// What the real tool's call would report, given its `timeout`.
    pub fn failure(&self, mishap: &Mishap, timeout: Span) -> CallError {
        match mishap {
            Mishap::NotSent => not_sent("could not connect to the tool"),
            Mishap::Timeout => timed_out(timeout),
            Mishap::ConnectionLost => connection_lost("the connection to the tool was lost".to_owned()),
            Mishap::Status(status, said) => self.statuses.failure(*status, &HeaderMap::new(), said),
            Mishap::IsError(said) => tool_error(self.definition.effect, self.refuses, said.clone()),
        }
    }
}
