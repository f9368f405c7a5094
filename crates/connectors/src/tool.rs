//! A tool: what is known of it, and one attempt to call it.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use countersign_data::{CallError, Digest, Effect, Outcome, Schema, Span};
use countersign_host::config::Setting;
use http::HeaderValue;
use serde_json::{Map, Value, json};

use crate::failure::{bad_result, not_sent};

/// How long a call may take, unless its tool or its node says otherwise.
pub const DEFAULT_TIMEOUT: Span = Span::seconds(30);

/// What is known of a tool without calling it.
#[derive(Debug, Clone)]
pub struct Definition {
    pub name: String,
    pub description: String,
    pub effect: Effect,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    /// An MCP server's own annotations: shown, not trusted.
    pub hints: Option<Value>,
    /// Covers the name, description, effect, schemas and where the call goes, and no secret.
    pub digest: Digest,
    pub timeout: Span,
    /// `None` where every tenant may call it.
    pub tenant: Option<String>,
}

impl Definition {
    /// A shared tool with no description and no schemas.
    pub fn new(name: &str, effect: Effect) -> Self {
        Self {
            name: name.to_owned(),
            description: String::new(),
            effect,
            input_schema: None,
            output_schema: None,
            hints: None,
            digest: Digest::default(),
            timeout: DEFAULT_TIMEOUT,
            tenant: None,
        }
        .bound_to(&Value::Null)
    }

    /// Whether `tenant` may call it.
    pub fn serves(&self, tenant: &str) -> bool {
        self.tenant.as_deref().is_none_or(|owner| owner == tenant)
    }

    /// Sets the digest from the other fields and from where the call goes.
    pub fn bound_to(mut self, destination: &Value) -> Self {
        self.digest = Digest::of_value(&json!({
            "name": self.name,
            "description": self.description,
            "effect": self.effect,
            "input_schema": self.input_schema.as_ref().map(Schema::document),
            "output_schema": self.output_schema.as_ref().map(Schema::document),
            "destination": destination,
        }));
        self
    }
}

/// One attempt at a call.
#[derive(Debug, Clone)]
pub struct Request {
    pub args: Arc<Value>,
    /// The same for every attempt at one call.
    pub idempotency_key: String,
    pub timeout: Span,
}

impl Request {
    pub(crate) fn key_header(&self) -> Result<HeaderValue, CallError> {
        HeaderValue::try_from(&self.idempotency_key).map_err(|_| not_sent("the call's id holds a control character"))
    }
}

/// How a call reaches its tool.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Refuses arguments that cannot be sent, such as those that lack a part of the path.
    fn check(&self, _args: &Value) -> Result<(), String> {
        Ok(())
    }

    /// Makes one attempt, and ends within the request's time-out.
    async fn call(&self, request: Request) -> Outcome;
}

/// Something that a flow can call.
pub struct Tool {
    pub definition: Definition,
    transport: Box<dyn Transport>,
}

impl Tool {
    pub fn new(definition: Definition, transport: impl Transport + 'static) -> Self {
        Self { definition, transport: Box::new(transport) }
    }

    /// Says why these arguments cannot be sent.
    pub fn check(&self, args: &Value) -> Result<(), String> {
        fields(args)?;
        self.definition.input_schema.as_ref().map_or(Ok(()), |schema| schema.check(args))?;
        self.transport.check(args)
    }

    /// Makes exactly one attempt. A result that breaks the output schema fails it.
    pub async fn call(&self, request: Request) -> Outcome {
        let result = self.transport.call(request).await?;
        if let Some(schema) = &self.definition.output_schema {
            let broken =
                |why| bad_result(self.definition.effect, format!("the result breaks the output schema: {why}"));
            schema.check(&result).map_err(broken)?;
        }
        Ok(result)
    }
}

pub(crate) fn fields(args: &Value) -> Result<&Map<String, Value>, &'static str> {
    args.as_object().ok_or("a tool's arguments must be an object")
}

/// The headers or variables that hold no secret, for a digest. They may choose an account, as a URL does.
pub(crate) fn plain_settings(settings: &BTreeMap<String, Setting>) -> Value {
    let plain = |setting: &Setting| if let Setting::Text(text) = setting { json!(text) } else { Value::Null };
    settings.iter().map(|(name, setting)| (name, plain(setting))).collect()
}
