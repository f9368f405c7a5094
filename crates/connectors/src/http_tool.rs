//! A tool that is one HTTP request.

use std::collections::BTreeMap;

use async_trait::async_trait;
use countersign_data::{Effect, MAX_BYTES, Outcome, Schema, Span, json};
use countersign_host::{config::HttpToolConfig, telemetry::Context};
use http::{Method, header};
use serde_json::{Map, Value, json};

use crate::{
    DEFAULT_TIMEOUT, Definition, Request, Tool, Transport,
    endpoint::{self, Deadline, Endpoint, IDEMPOTENCY_KEY, JSON},
    failure::{Statuses, bad_result, not_sent},
    tool::{fields, plain_settings},
    url_template::{Query, UrlTemplate},
};

const WITH_BODY: [Method; 3] = [Method::POST, Method::PUT, Method::PATCH];
const WITHOUT_BODY: [Method; 3] = [Method::GET, Method::HEAD, Method::DELETE];

struct HttpTool {
    endpoint: Endpoint,
    method: Method,
    url: UrlTemplate,
    statuses: Statuses,
}

/// Checks all of a tool's settings but its headers, and so reads no secret.
pub(crate) fn describe(name: &str, config: &HttpToolConfig) -> Result<Definition, String> {
    let (method, _) = route(config)?;
    let schema = |key: &str, document: &Option<Value>| {
        document.clone().map(Schema::new).transpose().map_err(|why| format!("{key}: {why}"))
    };
    let definition = Definition {
        description: config.description.clone(),
        input_schema: schema("input_schema", &config.input_schema)?,
        output_schema: schema("output_schema", &config.output_schema)?,
        timeout: config.timeout_ms.map_or(DEFAULT_TIMEOUT, Span),
        tenant: (!config.shared).then(|| config.tenant.clone()),
        ..Definition::new(name, config.effect)
    };
    let mut query = config.query.clone();
    query.sort();
    let headers = plain_settings(&config.headers);
    Ok(definition.bound_to(&json!({"method": method.as_str(), "url": config.url, "query": query, "headers": headers})))
}

pub(crate) fn connect(name: &str, config: &HttpToolConfig) -> Result<Tool, String> {
    let (method, url) = route(config)?;
    let content_type = WITH_BODY.contains(&method).then_some((header::CONTENT_TYPE, JSON));
    let endpoint = Endpoint::new(
        &url.base,
        content_type.into_iter().chain([(header::ACCEPT, JSON)]),
        &config.headers,
        config.tls.as_ref(),
    )?;
    let statuses = Statuses {
        effect: config.effect,
        refusals: config.refused_statuses.clone(),
        finals: config.final_statuses.clone(),
    };
    Ok(Tool::new(describe(name, config)?, HttpTool { endpoint, method, url, statuses }))
}

fn route(config: &HttpToolConfig) -> Result<(Method, UrlTemplate), String> {
    let wanted = config.method.as_deref().unwrap_or("POST");
    let method = (WITH_BODY.into_iter().chain(WITHOUT_BODY))
        .find(|method| method.as_str().eq_ignore_ascii_case(wanted))
        .ok_or("method: use GET, HEAD, POST, PUT, PATCH or DELETE")?;
    let query = if WITH_BODY.contains(&method) { Query::Named(config.query.clone()) } else { Query::Rest };
    Ok((method, UrlTemplate::parse(&config.url, query).map_err(|why| format!("url: {why}"))?))
}

impl HttpTool {
    fn body(&self, args: &Map<String, Value>) -> Vec<u8> {
        if !WITH_BODY.contains(&self.method) {
            Vec::new()
        } else if self.url.is_fixed() {
            json::to_vec(args)
        } else {
            json::to_vec(&args.iter().filter(|(name, _)| !self.url.takes(name)).collect::<BTreeMap<_, _>>())
        }
    }

    async fn attempt(&self, request: &Request) -> Outcome {
        let (deadline, effect) = (Deadline::after(request.timeout), self.statuses.effect);
        let args = fields(&request.args).map_err(not_sent)?;
        let url = self.url.fill(args).map_err(not_sent)?;
        let mut outgoing = self.endpoint.request(self.method.clone(), url.clone(), self.body(args));
        if effect != Effect::Read {
            outgoing.headers_mut().insert(IDEMPOTENCY_KEY, request.key_header()?);
        }
        outgoing.headers_mut().extend(Context::header());

        let (head, body) = self.endpoint.send(outgoing, deadline).await?.into_parts();
        if !head.status.is_success() {
            let said = self.endpoint.complaint(body, &url, deadline).await;
            return Err(self.statuses.failure(head.status, &head.headers, &self.endpoint.secrets.excerpt(&said)));
        }
        let reply = endpoint::read(body, MAX_BYTES, effect, deadline).await?;
        if reply.trim_ascii().is_empty() {
            return Ok(Value::Null);
        }
        json::parse(&reply).map_err(|error| {
            let excerpt = |text: &str| self.endpoint.secrets.excerpt(text);
            let (why, said) = (excerpt(&error.to_string()), excerpt(&String::from_utf8_lossy(&reply)));
            bad_result(effect, format!("HTTP {}, but the reply cannot be used ({why}): {said}", head.status.as_u16()))
        })
    }
}

#[async_trait]
impl Transport for HttpTool {
    fn check(&self, args: &Value) -> Result<(), String> {
        if self.url.is_fixed() { Ok(()) } else { self.url.fill(fields(args)?).map(drop) }
    }

    async fn call(&self, request: Request) -> Outcome {
        self.endpoint.secrets.scrub(self.attempt(&request).await)
    }
}
