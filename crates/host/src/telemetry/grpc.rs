//! Carries the trace across gRPC, and measures each call where it is served.

use std::{sync::LazyLock, time::Instant};

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tonic::{Code, body::Body};
use tower::{Service, ServiceExt};

use super::{Context, Span, SpanKind, incoming, metrics::Timings};

const RUN_ID: HeaderName = HeaderName::from_static("countersign-run-id");
const SERVICES: [(&str, &str); 3] = [
    ("/countersign.v1.GuardianService/", "guardian"),
    ("/countersign.v1.ExecutorService/", "executor"),
    ("/countersign.v1.OrchestratorService/", "orchestrator"),
];

static CALLS: LazyLock<Timings> =
    LazyLock::new(|| Timings::new("grpc_request_duration_seconds", "gRPC calls served, until the reply begins"));

/// Names the current trace and run in a request's metadata, if there is a trace.
pub fn pass_on(headers: &mut HeaderMap) {
    let Some(trace) = Context::header() else { return };
    headers.extend([trace]);
    headers.extend(Context::current().run.and_then(|run| Some((RUN_ID, HeaderValue::try_from(&*run).ok()?))));
}

/// Has `server` answer a call within the caller's trace. A call from no trace begins none.
pub fn observe<S: Service<Request<Body>, Response = Response<Body>>>(
    server: S,
    request: Request<Body>,
) -> impl Future<Output = Result<Response<Body>, S::Error>> {
    let (began, uri) = (Instant::now(), request.uri().clone());
    let service = SERVICES.iter().find(|(path, _)| uri.path().starts_with(path)).map_or("", |(_, name)| name);
    let span = incoming(request.headers()).map(|parent| {
        let run = request.headers().get(RUN_ID).and_then(|run| run.to_str().ok()).unwrap_or_default();
        let context = Context::new(service, Some(parent)).for_run_in(run);
        Span::open(context, SpanKind::Server, || uri.path().trim_start_matches('/').to_owned())
    });
    let reply = match &span {
        Some(span) => span.scope(server.oneshot(request)),
        None => Context::new(service, None).scope(server.oneshot(request)),
    };
    async move {
        let reply = reply.await;
        // A call that fails before its first message has its status in the headers.
        let status =
            |reply: &Response<Body>| reply.headers().get("grpc-status").map(|it| Code::from_bytes(it.as_bytes()));
        let code = reply.as_ref().map_or(Code::Unavailable, |reply| status(reply).unwrap_or(Code::Ok));
        // Only a method that exists may become a label.
        let path = if code == Code::Unimplemented { "other" } else { uri.path() };
        let method = path.rsplit('/').next().unwrap_or_default();
        CALLS.observe(path, code as u32, began.elapsed(), || {
            vec![("method", method.to_owned()), ("code", format!("{code:?}"))]
        });
        if let Some(mut span) = span {
            span.text("rpc.system", "grpc").text("rpc.method", method).number("rpc.grpc.status_code", code as i32);
            if matches!(code, Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::Unavailable) {
                span.fail(&format!("{code:?}"));
            }
        }
        reply
    }
}
