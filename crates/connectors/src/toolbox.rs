//! Every configured tool, by name and tenant.

use std::{collections::BTreeMap, sync::Arc};

use countersign_host::config::{Config, HttpToolConfig};
use futures::future::join_all;

use crate::{
    Definition, Tool, http_tool,
    mcp::{self, Server},
};

/// Why tools cannot be set up: a line for each tool or server at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// The tools that flows can call.
pub struct Toolbox {
    tools: BTreeMap<String, Arc<Tool>>,
    servers: Vec<Arc<Server>>,
}

impl Toolbox {
    /// Reads the tools' secrets, and starts or reaches every MCP server. No HTTP tool is contacted.
    pub async fn connect(config: &Config) -> Result<Self, ConnectError> {
        let http = each_http_tool(config, http_tool::connect)?;
        let mut toolbox = Self::discover(config).await?;
        toolbox.tools.extend(Self::of(http).tools);
        Ok(toolbox)
    }

    /// Every tenant's tools, by name. It needs no HTTP tool's secrets, but MCP servers are asked and then closed.
    pub async fn describe(config: &Config) -> Result<Vec<Definition>, ConnectError> {
        let mut definitions = each_http_tool(config, http_tool::describe)?;
        let discovered = Self::discover(config).await?;
        discovered.close().await;
        definitions.extend(discovered.tools.values().map(|tool| tool.definition.clone()));
        definitions.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(definitions)
    }

    /// Holds tools that were made elsewhere. A name means one tool, whatever the tenant.
    pub fn of(tools: Vec<Tool>) -> Self {
        let tools = tools.into_iter().map(|tool| (tool.definition.name.clone(), Arc::new(tool))).collect();
        Self { tools, servers: Vec::new() }
    }

    /// The tool of that name, if it is the tenant's or shared.
    pub fn get(&self, tenant: &str, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name).filter(|tool| tool.definition.serves(tenant))
    }

    /// The tenant's tools and the shared ones, by name.
    pub fn list(&self, tenant: &str) -> impl Iterator<Item = &Arc<Tool>> {
        self.all().filter(move |tool| tool.definition.serves(tenant))
    }

    /// Every tenant's tools, by name.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values()
    }

    /// Ends every MCP session and stops the servers that are programs. Their tools' later calls are not sent.
    pub async fn close(&self) {
        join_all(self.servers.iter().map(|server| server.close())).await;
    }

    async fn discover(config: &Config) -> Result<Self, ConnectError> {
        let settings = || config.mcp_servers.iter();
        let servers = gather("mcp_servers", settings().map(|(name, server)| (name, Server::new(name, server))))?;
        let asked = servers.iter().zip(settings()).map(|(server, (name, settings))| async move {
            let tools = mcp::discover(server, settings).await.and_then(|tools| {
                match tools.iter().find(|tool| config.tools.contains_key(&tool.definition.name)) {
                    Some(twin) => {
                        Err(format!("{:?} is also the name of an HTTP tool; rename one", twin.definition.name))
                    }
                    None => Ok(tools),
                }
            });
            (name, tools)
        });
        match gather("mcp_servers", join_all(asked).await) {
            Ok(tools) => Ok(Self { servers, ..Self::of(tools.into_iter().flatten().collect()) }),
            Err(error) => {
                Self { servers, tools: BTreeMap::new() }.close().await;
                Err(error)
            }
        }
    }
}

fn each_http_tool<T>(
    config: &Config,
    make: impl Fn(&str, &HttpToolConfig) -> Result<T, String>,
) -> Result<Vec<T>, ConnectError> {
    gather("tools", config.tools.iter().map(|(name, tool)| (name, make(name, tool))))
}

/// Every success, or else every fault.
fn gather<'a, T>(
    section: &str,
    results: impl IntoIterator<Item = (&'a String, Result<T, String>)>,
) -> Result<Vec<T>, ConnectError> {
    let (mut made, mut faults) = (Vec::new(), Vec::new());
    for (name, result) in results {
        match result {
            Ok(item) => made.push(item),
            Err(why) => faults.push(format!("{section}.{name}: {why}")),
        }
    }
    if faults.is_empty() { Ok(made) } else { Err(ConnectError(faults.join("\n"))) }
}
