//! Carries rmcp's streamable HTTP over our own endpoint.
//!
//! rmcp's built-in client hides a failure's status and whether the request left, which are what decide a call's fate.

use std::{collections::HashMap, error::Error, io, iter, sync::Arc};

use countersign_data::{CallError, Effect, MAX_BYTES, Span, json};
use countersign_host::config::McpServerConfig;
use futures::{StreamExt, stream::BoxStream};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, ErrorCode, ErrorData, GetExtensions, ServerJsonRpcMessage},
    transport::{
        StreamableHttpClientTransport,
        common::client_side_sse::ExponentialBackoff,
        streamable_http_client::{
            SseError, StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
            StreamableHttpPostResponse,
        },
    },
};
use sse_stream::{Sse, SseStream};

use crate::{
    endpoint::{self, Deadline, Endpoint, IDEMPOTENCY_KEY, JSON},
    failure::{Statuses, bad_result, not_sent},
    secrets::Secrets,
    url_template::{Query, UrlTemplate},
};

const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const LAST_EVENT: HeaderName = HeaderName::from_static("last-event-id");
/// A message often holds its result twice, once as escaped text.
const MAX_MESSAGE_BYTES: usize = 4 * MAX_BYTES;
const MAX_POSTS: usize = 4096;
const MAX_RESUMES: usize = 3;

type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;
type Reply<T> = Result<T, StreamableHttpError<Setback>>;

/// What the HTTP client must know of a call. It travels beside the message and is not sent.
#[derive(Clone)]
pub(super) struct Attempt {
    pub effect: Effect,
    pub key: Option<HeaderValue>,
    pub trace: Option<(HeaderName, HeaderValue)>,
    pub deadline: Deadline,
}

/// Why a message got no JSON-RPC answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum Setback {
    /// The server does not know the session, so it did nothing.
    #[error("the server ended the session")]
    Expired,
    #[error("{}", .0.message)]
    Failed(CallError),
}

impl Setback {
    /// Finds the setback that rmcp wrapped.
    pub fn within<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        iter::successors(Some(error), |&error| error.source()).find_map(|error| match error.downcast_ref()? {
            StreamableHttpError::<Self>::Client(setback) => Some(setback),
            _ => None,
        })
    }
}

fn failed(error: CallError) -> StreamableHttpError<Setback> {
    StreamableHttpError::Client(Setback::Failed(error))
}

#[derive(Clone)]
pub(super) struct Remote {
    endpoint: Arc<Endpoint>,
    url: Uri,
    /// The time-out of every message that is not a call.
    patience: Span,
}

impl Remote {
    pub fn new(url: &str, config: &McpServerConfig, patience: Span) -> Result<Self, String> {
        let url = UrlTemplate::parse(url, Query::Named(Vec::new())).map_err(|why| format!("url: {why}"))?;
        if !url.is_fixed() {
            return Err("url: a server's URL takes no {placeholder}".to_owned());
        }
        let accept = HeaderValue::from_static("application/json, text/event-stream");
        let defaults = [(header::ACCEPT, accept), (header::CONTENT_TYPE, JSON)];
        let endpoint = Endpoint::new(&url.base, defaults, &config.headers, config.tls.as_ref())?;
        Ok(Self { endpoint: Arc::new(endpoint), url: url.base, patience })
    }

    pub fn secrets(&self) -> Arc<Secrets> {
        self.endpoint.secrets.clone()
    }

    pub fn transport(&self) -> StreamableHttpClientTransport<Self> {
        let mut resumes = ExponentialBackoff::default();
        resumes.max_times = Some(MAX_RESUMES);
        let mut config = StreamableHttpClientTransportConfig::default();
        config.retry_config = Arc::new(resumes);
        config.max_concurrent_requests = MAX_POSTS;
        // A new session's tools must be listed and compared before a call is sent on it.
        config.reinit_on_expired_session = false;
        StreamableHttpClientTransport::with_client(self.clone(), config)
    }

    async fn send(
        &self,
        method: Method,
        body: Vec<u8>,
        session: Option<&str>,
        headers: Headers,
        deadline: Deadline,
    ) -> Reply<Response<Incoming>> {
        let mut request = self.endpoint.request(method, self.url.clone(), body);
        request.headers_mut().extend(headers);
        request.headers_mut().extend(session.and_then(|id| Some((SESSION, id.parse().ok()?))));
        self.endpoint.send(request, deadline).await.map_err(failed)
    }
}

impl StreamableHttpClient for Remote {
    type Error = Setback;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Reply<StreamableHttpPostResponse> {
        let request = if let ClientJsonRpcMessage::Request(request) = &message { Some(request) } else { None };
        let attempt = request.and_then(|request| request.request.extensions().get::<Attempt>().cloned());
        let other = Attempt { effect: Effect::Read, key: None, trace: None, deadline: Deadline::after(self.patience) };
        let Attempt { effect, key, trace, deadline } = attempt.unwrap_or(other);
        if deadline.at <= tokio::time::Instant::now() {
            return Err(failed(not_sent(format!("the call waited its turn for {}", deadline.timeout))));
        }
        headers.extend(key.map(|key| (IDEMPOTENCY_KEY, key)).into_iter().chain(trace));
        let response = self.send(Method::POST, json::to_vec(&message), session.as_deref(), headers, deadline).await?;
        let (head, body) = response.into_parts();

        if head.status == StatusCode::NOT_FOUND && session.is_some() {
            return Err(StreamableHttpError::Client(Setback::Expired));
        }
        if !head.status.is_success() {
            let said = self.endpoint.complaint(body, &self.url, deadline).await;
            let error = serde_json::from_str(&said).ok().and_then(|mut reply: serde_json::Value| {
                serde_json::from_value::<ErrorData>(reply.get_mut("error")?.take()).ok()
            });
            let answer = match request.map(|request| &request.request) {
                // An older server turns this probe away in a manner of its own, and rmcp then tries `initialize`.
                Some(ClientRequest::DiscoverRequest(_)) => {
                    error.or(Some(ErrorData::invalid_request(said.clone(), None)))
                }
                // The newest protocol sends a handler's own error with status 400, which then proves nothing.
                _ => error.filter(|error| head.status == 400 && error.code == ErrorCode::INVALID_PARAMS),
            };
            if let Some((error, request)) = answer.zip(request) {
                let answer = ServerJsonRpcMessage::error(error, Some(request.id.clone()));
                return Ok(StreamableHttpPostResponse::Json(answer, None));
            }
            // The protocol asks for 404, but many servers answer 400 for a session that they have forgotten.
            if head.status == 400 && session.is_some() && said.to_lowercase().contains("session") {
                return Err(StreamableHttpError::Client(Setback::Expired));
            }
            let statuses = Statuses { effect, ..Statuses::default() };
            let error = statuses.failure(head.status, &head.headers, &self.endpoint.secrets.excerpt(&said));
            return Err(failed(error));
        }

        if request.is_none() || head.status == StatusCode::ACCEPTED {
            return Ok(StreamableHttpPostResponse::Accepted);
        }
        let text = |name| head.headers.get(name).and_then(|value: &HeaderValue| value.to_str().ok());
        let session = text(SESSION).map(str::to_owned);
        if text(header::CONTENT_TYPE).is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream")) {
            return Ok(StreamableHttpPostResponse::Sse(events(body), session));
        }
        let reply = endpoint::read(body, MAX_MESSAGE_BYTES, effect, deadline).await.map_err(failed)?;
        let answer = serde_json::from_slice(&reply).map_err(|_| {
            let said = self.endpoint.secrets.excerpt(&String::from_utf8_lossy(&reply));
            failed(bad_result(effect, format!("HTTP {}, but the reply is not JSON-RPC: {said}", head.status.as_u16())))
        })?;
        Ok(StreamableHttpPostResponse::Json(answer, session))
    }

    /// Resumes an answer that broke off, which repeats no call. The stream for a server's own requests is not opened.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Reply<Events> {
        let last_event = last_event.and_then(|id| id.parse().ok());
        headers.insert(LAST_EVENT, last_event.ok_or(StreamableHttpError::ServerDoesNotSupportSse)?);
        let deadline = Deadline::after(self.patience);
        let response = self.send(Method::GET, Vec::new(), session.as_deref(), headers, deadline).await?;
        if response.status().is_success() {
            Ok(events(response.into_body()))
        } else {
            Err(StreamableHttpError::ServerDoesNotSupportSse)
        }
    }

    async fn delete_session(&self, _: Arc<str>, session: Arc<str>, _: Option<String>, headers: Headers) -> Reply<()> {
        self.send(Method::DELETE, Vec::new(), Some(&session), headers, Deadline::after(self.patience)).await.map(drop)
    }
}

fn events(body: Incoming) -> Events {
    SseStream::new(Limited::new(body, MAX_MESSAGE_BYTES).map_err(io::Error::other)).boxed()
}
