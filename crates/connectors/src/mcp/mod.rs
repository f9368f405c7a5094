//! The tools of an MCP server: their definitions, and what each kind of answer proves.

mod server;
mod stdio;
mod streamable;

use std::sync::Arc;

use async_trait::async_trait;
use countersign_data::{CallError, Effect, Fate, MAX_BYTES, Outcome, Schema, Span, did_you_mean, json};
use countersign_host::config::McpServerConfig;
use rmcp::model::{self, CallToolResult, ErrorCode, ErrorData, ServerResult};
use serde_json::json;
pub(crate) use server::Server;

use crate::{
    DEFAULT_TIMEOUT, Definition, Request, Tool, Transport,
    endpoint::too_large,
    failure::{bad_result, tool_error, unless_read},
    tool::plain_settings,
};

/// Errors by which a server says that it could not take the request at all.
const UNREAD: [ErrorCode; 6] = [
    ErrorCode::PARSE_ERROR,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::METHOD_NOT_FOUND,
    ErrorCode::HEADER_MISMATCH,
    ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
    ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
];

struct McpTool {
    server: Arc<Server>,
    /// The tool as the server listed it at start.
    listed: model::Tool,
    effect: Effect,
    /// Whether `isError` means that it did nothing.
    refuses: bool,
}

/// Starts or reaches the server and lists its tools.
pub(crate) async fn discover(server: &Arc<Server>, config: &McpServerConfig) -> Result<Vec<Tool>, String> {
    let session = server.session().await?;
    let names = || session.tools.keys().map(String::as_str);
    let effects = config.effects.keys().map(|name| ("effects", name));
    let mut named = effects.chain(config.refusals.iter().map(|name| ("refusals", name)));
    if let Some((key, name)) = named.find(|(_, name)| !session.tools.contains_key(*name)) {
        return Err(format!("{key}: the server has no tool {name:?}{}", did_you_mean(name, names())));
    }
    let tools = session.tools.iter().filter_map(|(name, listed)| {
        let effect = config.effects.get(name).copied().unwrap_or_default();
        // One tool that the operator cannot mend must not take the server's others away.
        let definition = define(server, listed, effect, config).inspect_err(|why| {
            let (tool, why) = (server.secrets.excerpt(name), server.secrets.excerpt(why));
            tracing::warn!(server = server.name, tool, "this tool is left out: {why}");
        });
        let refuses = config.refusals.contains(name);
        Some(Tool::new(definition.ok()?, McpTool { server: server.clone(), listed: listed.clone(), effect, refuses }))
    });
    Ok(tools.collect())
}

fn define(server: &Server, tool: &model::Tool, effect: Effect, config: &McpServerConfig) -> Result<Definition, String> {
    if !(1..=128).contains(&tool.name.len()) || tool.name.contains(char::is_control) {
        return Err("its name is empty, over 128 bytes or not printable".to_owned());
    }
    let schema = |fields: &Arc<model::JsonObject>| Schema::new(server.secrets.masked(json!(fields)));
    let description = server.secrets.masked(json!(tool.description));
    let definition = Definition {
        description: description.as_str().unwrap_or_default().to_owned(),
        input_schema: Some(schema(&tool.input_schema)?),
        output_schema: tool.output_schema.as_ref().map(schema).transpose()?,
        hints: tool.annotations.as_ref().map(|hints| server.secrets.masked(json!(hints))),
        timeout: config.timeout_ms.map_or(DEFAULT_TIMEOUT, Span),
        tenant: (!config.shared).then(|| config.tenant.clone()),
        ..Definition::new(&format!("{}__{}", server.name, tool.name), effect)
    };
    let (headers, env) = (plain_settings(&config.headers), plain_settings(&config.env));
    Ok(definition.bound_to(&json!({"url": config.url, "command": config.command, "headers": headers, "env": env})))
}

impl McpTool {
    async fn attempt(&self, request: &Request) -> Outcome {
        match self.server.call(&self.listed, self.effect, request).await? {
            Ok(ServerResult::CallToolResult(result)) => self.result(result),
            Ok(ServerResult::InputRequiredResult(_)) => {
                Err(self.last_word("the tool asks for more input, which a call cannot give"))
            }
            Ok(_) => Err(bad_result(self.effect, "the answer is not a tool's result")),
            Err(error) => Err(self.protocol_error(&error)),
        }
    }

    fn result(&self, result: CallToolResult) -> Outcome {
        let texts = result.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()));
        let text = texts.collect::<Vec<_>>().join("\n");
        let mut value = match result.structured_content {
            _ if result.is_error == Some(true) && !text.is_empty() => return Err(self.last_word(&text)),
            detail if result.is_error == Some(true) => {
                return Err(self.last_word(&detail.map_or("the tool failed".to_owned(), |detail| detail.to_string())));
            }
            Some(structured) if !structured.is_null() || self.listed.output_schema.is_some() => structured,
            _ if self.listed.output_schema.is_some() => {
                return Err(bad_result(self.effect, "the tool has an output schema but gave no structuredContent"));
            }
            _ => json!({"text": text, "content": result.content}),
        };
        json::adopt(&mut value).map_err(|error| {
            let why = self.server.secrets.excerpt(&error.to_string());
            bad_result(self.effect, format!("the result cannot be used: {why}"))
        })?;
        if json::to_vec(&value).len() > MAX_BYTES { Err(too_large(self.effect)) } else { Ok(value) }
    }

    fn last_word(&self, said: &str) -> CallError {
        tool_error(self.effect, self.refuses, self.server.secrets.excerpt(said))
    }

    fn protocol_error(&self, error: &ErrorData) -> CallError {
        let message = format!("JSON-RPC error {}: {}", error.code.0, self.server.secrets.excerpt(&error.message));
        match error.code {
            code if UNREAD.contains(&code) => CallError::new(Fate::Refused, "refused", message),
            // A handler can raise this after it has acted, as some do when their own result breaks its schema.
            ErrorCode::INVALID_PARAMS => self.last_word(&message),
            _ => CallError::new(unless_read(self.effect, Fate::Busy), "tool_error", message),
        }
    }
}

#[async_trait]
impl Transport for McpTool {
    async fn call(&self, request: Request) -> Outcome {
        self.server.secrets.scrub(self.attempt(&request).await)
    }
}
