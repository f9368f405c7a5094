//! One HTTP exchange with one host, which knows whether a failed request can have left.
//!
//! It is hyper's client with nothing on top: no redirect, proxy or retry. hyper takes another connection only for a
//! request that it has not begun to write. HTTP/2 is off, so that one lost connection puts only one call in doubt.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use countersign_data::{CallError, Effect, Fate, MAX_BYTES, Span};
use countersign_host::config::{Setting, ToolTlsConfig};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use tokio::time::{Instant, timeout_at};

use crate::{
    failure::{bad_result, connection_lost, not_sent, root_cause, timed_out, unless_read},
    secrets::Secrets,
    tls,
};

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub(crate) const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// A request that meets a server closing an idle connection has an unknown fate. Common servers wait 2 s or more.
const IDLE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of a failure's body is read.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// When an attempt must end.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub at: Instant,
    pub timeout: Span,
}

impl Deadline {
    pub fn after(timeout: Span) -> Self {
        Self { at: Instant::now() + timeout.duration(), timeout }
    }
}

/// A host, the connections to it, and the headers of every request.
pub(crate) struct Endpoint {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    /// All of the URL that an error may show.
    host: String,
    headers: HeaderMap,
    pub secrets: Arc<Secrets>,
}

impl Endpoint {
    /// The operator's `settings` replace `defaults` of the same name.
    pub fn new(
        url: &Uri,
        defaults: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
        settings: &BTreeMap<String, Setting>,
        files: Option<&ToolTlsConfig>,
    ) -> Result<Self, String> {
        let host = url.authority().map(ToString::to_string).unwrap_or_default();
        let mut headers = HeaderMap::from_iter(defaults);
        headers.insert(header::HOST, HeaderValue::try_from(&host).map_err(|error| error.to_string())?);
        headers
            .insert(header::USER_AGENT, HeaderValue::from_static(concat!("countersign/", env!("CARGO_PKG_VERSION"))));
        let mut secrets = Secrets::default();
        for (name, setting) in settings {
            let (name, value) = header(name, setting, &mut secrets).map_err(|why| format!("header {name:?}: {why}"))?;
            headers.insert(name, value);
        }

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tls =
            HttpsConnectorBuilder::new().with_tls_config(tls::config(url, files).map_err(|why| format!("tls: {why}"))?);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE)
            .set_host(false)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        Ok(Self { client, host, headers, secrets: Arc::new(secrets) })
    }

    pub fn request(&self, method: Method, url: Uri, body: Vec<u8>) -> http::Request<Full<Bytes>> {
        let mut request = http::Request::new(Full::from(body));
        *request.method_mut() = method;
        *request.uri_mut() = url;
        *request.headers_mut() = self.headers.clone();
        request
    }

    /// Sends the request once and waits for the head of its reply.
    pub async fn send(
        &self,
        mut request: http::Request<Full<Bytes>>,
        deadline: Deadline,
    ) -> Result<Response<Incoming>, CallError> {
        let host = &self.host;
        // Until the request is given a connection it lives in the future below, and is dropped with it.
        let connection = capture_connection(&mut request);
        match timeout_at(deadline.at, self.client.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) if error.is_connect() || tls::refused_our_certificate(&error) => {
                Err(not_sent(format!("cannot connect to {host}: {}", root_cause(&error))))
            }
            Ok(Err(error)) => Err(connection_lost(format!("no reply from {host}: {}", root_cause(&error)))),
            Err(_) if connection.connection_metadata().is_none() => {
                Err(not_sent(format!("cannot connect to {host} within {}", deadline.timeout)))
            }
            Err(_) => Err(timed_out(deadline.timeout)),
        }
    }

    /// What arrives of a failure's body. The status has already decided the fate, so a broken body changes nothing.
    pub async fn complaint(&self, body: Incoming, url: &Uri, deadline: Deadline) -> String {
        let mut bytes = Vec::new();
        let _ = timeout_at(deadline.at, read_past(body, MAX_ERROR_BYTES, &mut bytes)).await;
        let text = String::from_utf8_lossy(&bytes);
        // Error pages like to quote the request.
        url.query().map_or_else(|| text.to_string(), |query| text.replace(&format!("?{query}"), ""))
    }
}

/// The body of a 2xx reply.
pub(crate) async fn read(
    body: Incoming,
    limit: usize,
    effect: Effect,
    deadline: Deadline,
) -> Result<Vec<u8>, CallError> {
    let mut bytes = Vec::new();
    let error = match timeout_at(deadline.at, read_past(body, limit, &mut bytes)).await {
        Ok(Ok(())) if bytes.len() <= limit => return Ok(bytes),
        Ok(Ok(())) => return Err(too_large(effect)),
        Ok(Err(error)) => connection_lost(format!("the reply broke off: {}", root_cause(&error))),
        Err(_) => timed_out(deadline.timeout),
    };
    Err(CallError { fate: unless_read(effect, Fate::Busy), ..error })
}

pub(crate) fn too_large(effect: Effect) -> CallError {
    bad_result(effect, format!("the result is over the limit of {} MiB", MAX_BYTES >> 20))
}

/// Reads to the end of the body, or until `bytes` is longer than `limit`.
async fn read_past(mut body: Incoming, limit: usize, bytes: &mut Vec<u8>) -> hyper::Result<()> {
    while bytes.len() <= limit
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(())
}

fn header(name: &str, setting: &Setting, secrets: &mut Secrets) -> Result<(HeaderName, HeaderValue), String> {
    let name = HeaderName::try_from(name).map_err(|_| "not a valid header name")?;
    if [IDEMPOTENCY_KEY, header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(&name) {
        return Err("it is set for each call; remove it".to_owned());
    }
    let mut value = HeaderValue::try_from(secrets.read(setting)?)
        .map_err(|_| "its value holds a line break or another control character")?;
    value.set_sensitive(matches!(setting, Setting::Secret { .. }));
    Ok((name, value))
}
