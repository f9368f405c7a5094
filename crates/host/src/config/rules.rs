//! What the settings must satisfy beyond their types.

use std::collections::BTreeMap;

use super::{Config, DEFAULT_TENANT, HttpToolConfig, McpServerConfig, Setting};

/// Headers whose value is a secret whatever it is.
const CREDENTIALS: [&str; 5] = ["authorization", "proxy-authorization", "cookie", "api-key", "x-api-key"];
const NAME: &str = "a name is 1 to 64 letters, digits, _, - or . and starts with a letter or digit";

/// Whether `text` may name a tool, a server or a tenant. Such a name is safe in a URL and as a folder.
pub fn is_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// Every broken rule, as a key's path and a message. `set` names the variables that are set.
pub(super) fn faults(config: &Config, set: Vec<String>) -> Vec<(Vec<String>, &'static str)> {
    let mut rules = Rules { set, table: Vec::new(), faults: Vec::new() };
    rules.enter(&["executor"]).require(config.executor.max_active_runs > 0, &["max_active_runs"], "must be at least 1");
    rules.enter(&["approvals"]).require(config.approvals.expires_in.0 > 0, &["expires_in"], "must be longer than 0");
    rules.enter(&["telemetry"]).settings("otlp_headers", &config.telemetry.otlp_headers);
    rules.require((0.0..=1.0).contains(&config.telemetry.sample_ratio), &["sample_ratio"], "must be from 0 to 1");
    for (index, key) in config.keys.iter().enumerate() {
        rules.enter(&["keys", &index.to_string()]);
        rules.require(!key.subject.trim().is_empty(), &["subject"], "say who holds the key");
        rules.require(is_name(&key.tenant), &["tenant"], NAME);
        rules.variable(&key.token_env, &["token_env"]);
    }
    config.tools.iter().for_each(|(name, tool)| rules.enter(&["tools", name]).http_tool(name, tool));
    config.mcp_servers.iter().for_each(|(name, server)| rules.enter(&["mcp_servers", name]).mcp_server(name, server));
    config.bus.check(rules.enter(&["bus"]));
    rules.faults
}

pub(super) struct Rules {
    set: Vec<String>,
    table: Vec<String>,
    faults: Vec<(Vec<String>, &'static str)>,
}

impl Rules {
    fn enter(&mut self, table: &[&str]) -> &mut Self {
        self.table = table.iter().map(|&step| step.to_owned()).collect();
        self
    }

    pub(super) fn require(&mut self, holds: bool, key: &[&str], message: &'static str) {
        if !holds {
            let path = self.table.iter().cloned().chain(key.iter().map(|&step| step.to_owned()));
            self.faults.push((path.collect(), message));
        }
    }

    /// Later errors quote the name of a variable that is not set, so a token pasted here must stop now.
    pub(super) fn variable(&mut self, name: &str, key: &[&str]) {
        let first_word = name.split('_').next().unwrap_or_default();
        let holds = self.set.iter().any(|set| set == name)
            || name.starts_with(|first: char| first.is_ascii_uppercase())
                && !first_word.contains(|letter: char| letter.is_ascii_lowercase())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        self.require(holds, key, "give the name of a variable, in capitals like API_TOKEN, and not the secret itself");
    }

    fn settings(&mut self, table: &str, settings: &BTreeMap<String, Setting>) {
        for (name, setting) in settings {
            match setting {
                Setting::Secret { env, .. } => self.variable(env, &[table, name, "env"]),
                Setting::Text(_) => self.require(
                    !CREDENTIALS.contains(&name.to_lowercase().as_str()),
                    &[table, name],
                    "keep the secret out of the file: write { env = \"VARIABLE\", prefix = \"Bearer \" }",
                ),
            }
        }
    }

    fn callable(&mut self, name: &str, tenant: &str, shared: bool, timeout_ms: Option<u64>) {
        self.require(is_name(name), &[], NAME);
        self.require(is_name(tenant), &["tenant"], NAME);
        self.require(!shared || tenant == DEFAULT_TENANT, &["shared"], "give either tenant or shared, not both");
        self.require(timeout_ms != Some(0), &["timeout_ms"], "must be at least 1");
    }

    fn http_tool(&mut self, name: &str, tool: &HttpToolConfig) {
        self.callable(name, &tool.tenant, tool.shared, tool.timeout_ms);
        self.settings("headers", &tool.headers);
        for (key, statuses) in [("refused_statuses", &tool.refused_statuses), ("final_statuses", &tool.final_statuses)]
        {
            let failures = statuses.iter().all(|status| (300..600).contains(status));
            self.require(failures, &[key], "list only HTTP statuses from 300 to 599");
        }
        let apart = !tool.final_statuses.iter().any(|status| tool.refused_statuses.contains(status));
        self.require(apart, &["final_statuses"], "a status is also in refused_statuses; keep it in one list");
    }

    fn mcp_server(&mut self, name: &str, server: &McpServerConfig) {
        self.callable(name, &server.tenant, server.shared, server.timeout_ms);
        let separable = !name.contains("__") && !name.ends_with('_');
        self.require(separable, &[], "a server's name cannot hold __ or end in _, since __ comes before its tools");
        self.require(server.start_timeout_ms != Some(0), &["start_timeout_ms"], "must be at least 1");
        self.settings("headers", &server.headers);
        self.settings("env", &server.env);
        match (&server.url, &server.command) {
            (Some(_), None) => {
                self.require(server.env.is_empty(), &["env"], "is for a command; a server at a url takes headers");
                self.require(server.cwd.is_none(), &["cwd"], "is for a command, not for a server at a url");
            }
            (None, Some(command)) => {
                self.require(!command.is_empty(), &["command"], "list the program and then its arguments");
                self.require(server.headers.is_empty(), &["headers"], "are for a url; a command takes env");
                self.require(server.tls.is_none(), &["tls"], "is for a url, not for a command");
            }
            _ => self.require(false, &[], "give either url or command"),
        }
    }
}
