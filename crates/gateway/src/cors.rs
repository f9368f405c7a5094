//! Lets web pages on listed origins call the API.

use std::time::Duration;

use countersign_host::telemetry::TRACEPARENT;
use http::{HeaderValue, Method, header};
use tower_http::cors::CorsLayer;
use url::Url;

use crate::extract::{IDEMPOTENCY_KEY, LAST_EVENT_ID};

/// With no origins there is no layer, and browsers refuse every other origin by themselves.
pub(crate) fn layer(origins: &[String]) -> Result<Option<CorsLayer>, String> {
    let origins = origins.iter().map(|text| origin(text)).collect::<Result<Vec<_>, _>>()?;
    Ok((!origins.is_empty()).then(|| {
        CorsLayer::new()
            .allow_origin(origins)
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers([header::AUTHORIZATION, header::CONTENT_TYPE, IDEMPOTENCY_KEY, LAST_EVENT_ID, TRACEPARENT])
            .expose_headers([header::LOCATION, header::RETRY_AFTER])
            .max_age(Duration::from_secs(600))
    }))
}

/// An origin as browsers write it, since the two are compared byte for byte.
fn origin(text: &str) -> Result<HeaderValue, String> {
    let url = Url::parse(text).ok().filter(|_| !text.contains('*'));
    let written = url.and_then(|url| {
        let origin = url.origin().ascii_serialization();
        (url.as_str().strip_suffix('/') == Some(&origin)).then_some(origin)
    });
    written.and_then(|origin| origin.try_into().ok()).ok_or_else(|| {
        format!(
            "gateway.cors_origins: {text:?} is not an origin; write a scheme, a host and perhaps a port, \
             with no path and no wildcard, like \"https://app.example.com\""
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_written_as_browsers_send_it() {
        assert_eq!(origin("HTTPS://App.Example.com:443/").unwrap(), "https://app.example.com");
        assert_eq!(origin("http://localhost:5173").unwrap(), "http://localhost:5173");
    }

    #[test]
    fn what_no_browser_would_send_is_refused() {
        for text in ["*", "https://*.example.com", "null", "localhost:3000", "https://example.com/app", "file:///"] {
            assert!(origin(text).unwrap_err().contains(text));
        }
    }
}
