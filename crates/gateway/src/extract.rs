//! Reads the parts of a request, and refuses each bad one with a problem document.
//!
//! Handlers name [`Auth`] first, so that nothing else is read for a stranger.

use std::{error::Error, fmt::Display, sync::Arc, time::Duration};

use axum::extract::{self, FromRequest, FromRequestParts, Request};
use bytes::Bytes;
use countersign_data::{MAX_BYTES, did_you_mean, json};
use countersign_host::Problem;
use countersign_proto as proto;
use countersign_store::gateway::Key;
use http::{HeaderMap, HeaderName, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body as _;
use serde::de::DeserializeOwned;

use crate::{
    error::{ApiError, Result},
    keyring,
    routes::App,
};

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
pub(crate) const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// The key whose token the request bears.
pub(crate) struct Auth(pub Arc<Key>);

impl Auth {
    pub async fn bearer(headers: &HeaderMap, app: &App) -> Result<Self> {
        let credentials = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let (_, token) =
            (credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))).ok_or_else(|| {
                Problem::unauthenticated("send a key's token in the header \"Authorization: Bearer TOKEN\"")
            })?;
        let key = app.keyring.find(keyring::digest(token.trim_start())).await?;
        Ok(Self(key.ok_or_else(|| Problem::unauthenticated("the token belongs to no key, or to a revoked one"))?))
    }

    /// The value for a gRPC request's `caller` field.
    pub fn caller(&self) -> Option<proto::Caller> {
        self.0.caller.to_wire()
    }
}

impl FromRequestParts<Arc<App>> for Auth {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        Self::bearer(&parts.headers, app).await
    }
}

pub(crate) struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Sync + Send> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        refuse_nul("invalid_path", parts.uri.path())?;
        let path = extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| Problem::invalid("invalid_path", error.body_text()))?.0))
    }
}

pub(crate) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        refuse_nul("invalid_query", parts.uri.query().unwrap_or_default())?;
        let query = extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| misshapen("invalid_query", "the query", error.source().unwrap_or(&error)))?.0))
    }
}

/// Postgres fails on a text with this character, which would look like an outage.
fn refuse_nul(code: &str, encoded: &str) -> Result<(), Problem> {
    if encoded.contains("%00") { Err(Problem::invalid(code, "the URL holds a NUL character (%00)")) } else { Ok(()) }
}

/// Empty where the request has none.
pub(crate) struct IdempotencyKey(pub String);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match parts.headers.get(IDEMPOTENCY_KEY).map(|key| key.to_str()) {
            None => Ok(Self(String::new())),
            Some(Ok(key)) if (1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) => Ok(Self(key.to_owned())),
            Some(_) => {
                let message = format!("Idempotency-Key must be 1 to {MAX_IDEMPOTENCY_KEY_BYTES} ASCII characters");
                Err(Problem::invalid("invalid_header", message).into())
            }
        }
    }
}

/// A body of at most `LIMIT` bytes, as it was sent. An empty one is `{}`.
pub(crate) struct RawBody<const LIMIT: usize = MAX_BYTES>(pub Bytes);

impl<const LIMIT: usize, S: Sync> FromRequest<S> for RawBody<LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = read_body(request.into_body(), LIMIT).await?;
        Ok(Self(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes }))
    }
}

pub(crate) async fn read_body(body: axum::body::Body, limit: usize) -> Result<Bytes> {
    let too_large = || Problem::too_large(format!("the body is over the limit of {} MiB ({limit} bytes)", limit >> 20));
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large().into());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await.map_err(|_| {
        let detail = format!("the body did not arrive within the limit of {} seconds", BODY_TIMEOUT.as_secs());
        ApiError::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", detail)
    })?;
    match read {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large().into()),
        Err(error) => Err(Problem::invalid("invalid_body", format!("the body broke off: {error}")).into()),
    }
}

/// A JSON object of a known shape, with its numbers exact.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let RawBody::<MAX_BYTES>(bytes) = RawBody::from_request(request, state).await?;
        let value = json::parse(&bytes)
            .map_err(|error| Problem::invalid("invalid_json", format!("the body: {:.500}", error.to_string())))?;
        if !value.is_object() {
            return Err(Problem::invalid("invalid_body", "the body must be a JSON object").into());
        }
        Ok(Self(serde_path_to_error::deserialize(value).map_err(|error| misshapen("invalid_body", "the body", error))?))
    }
}

/// serde quotes an unknown name in backticks, and then each name that it expected.
fn misshapen(code: &str, part: &str, error: impl Display) -> Problem {
    let error = error.to_string();
    let unknown = error.split_once("unknown field ").or_else(|| error.split_once("unknown variant "));
    let mut names = unknown.into_iter().flat_map(|(_, names)| names.split('`').skip(1).step_by(2));
    let mend = names.next().map(|name| did_you_mean(name, names)).unwrap_or_default();
    Problem::invalid(code, format!("{part}: {error:.500}{mend}"))
}
