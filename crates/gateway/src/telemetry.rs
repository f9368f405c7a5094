//! Measures each request, and gives it a span. Both name the route's template, never the path or the query.

use std::{sync::LazyLock, time::Instant};

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use countersign_host::telemetry::{Context, Span, SpanKind, incoming, metrics::Timings};

const METHODS: [&str; 8] = ["_OTHER", "GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];
/// What machines ask every few seconds, which would bury the traces that matter.
const UNTRACED: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
/// The ids of approvals and incidents begin with their run's.
const OF_A_RUN: [&str; 3] = ["/v1/runs/", "/v1/approvals/", "/v1/incidents/"];

static REQUESTS: LazyLock<Timings> =
    LazyLock::new(|| Timings::new("http_request_duration_seconds", "HTTP requests, until the reply begins"));

pub(crate) async fn observe(request: Request, next: Next) -> Response {
    let (began, matched) = (Instant::now(), request.extensions().get::<MatchedPath>().cloned());
    // Flows' own endpoints, and whatever matches nothing.
    let route = matched.as_ref().map_or("/*", MatchedPath::as_str);
    let index = METHODS.iter().position(|method| request.method() == method).unwrap_or(0);
    let method = METHODS[index];
    let (response, span) = if UNTRACED.contains(&route) {
        (next.run(request).await, None)
    } else {
        let id = OF_A_RUN.iter().find_map(|prefix| request.uri().path().strip_prefix(prefix));
        let context = Context::new("gateway", incoming(request.headers())).for_run_in(id.unwrap_or_default());
        let span = Span::open(context, SpanKind::Server, || format!("{method} {route}"));
        (span.scope(next.run(request)).await, Some(span))
    };
    let status = response.status();
    REQUESTS.observe(route, u32::from(status.as_u16()) << 8 | index as u32, began.elapsed(), || {
        vec![("method", method.to_owned()), ("route", route.to_owned()), ("status", status.as_str().to_owned())]
    });
    if let Some(mut span) = span {
        span.text("http.request.method", method).text("http.route", route);
        span.number("http.response.status_code", status.as_u16());
        if status.is_server_error() {
            span.fail(status.as_str());
        }
    }
    response
}
