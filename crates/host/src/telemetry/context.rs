//! What the code that is running works for: a service, perhaps a run, perhaps a trace.
//!
//! It is a task-local and not a `tracing` span, so that entering it allocates nothing and takes no lock.

use std::{cell::Cell, sync::Arc};

use countersign_data::TraceParent;
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::task::futures::TaskLocalFuture;

pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
const UUID_CHARS: usize = 36;

tokio::task_local!(static CURRENT: Context);

#[derive(Clone, Default)]
pub struct Context {
    pub(crate) service: &'static str,
    pub(crate) run: Option<Arc<str>>,
    pub(crate) trace: Cell<Option<TraceParent>>,
}

/// The place in a trace that a request names. A malformed header counts as none.
pub fn incoming(headers: &HeaderMap) -> Option<TraceParent> {
    headers.get(TRACEPARENT)?.to_str().ok()?.parse().ok()
}

impl Context {
    pub fn new(service: &'static str, trace: Option<TraceParent>) -> Self {
        Self { service, run: None, trace: Cell::new(trace) }
    }

    pub fn for_run(self, run: Arc<str>) -> Self {
        Self { run: Some(run), ..self }
    }

    /// Takes the run's id that `text` begins with, if it begins with one. Other text from a request must not be kept.
    pub fn for_run_in(self, text: &str) -> Self {
        let is_id = |id: &&str| id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        Self { run: text.get(..UUID_CHARS).filter(is_id).map(Arc::from), ..self }
    }

    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_default()
    }

    /// The span that is current, if there is a trace.
    pub fn trace() -> Option<TraceParent> {
        CURRENT.try_with(|context| context.trace.get()).ok().flatten()
    }

    /// The header that names the current span to another program.
    pub fn header() -> Option<(HeaderName, HeaderValue)> {
        Some((TRACEPARENT, Self::trace()?.to_string().try_into().ok()?))
    }

    /// Puts the rest of the current scope in a trace, which a stored run learns only from its journal.
    pub fn join(trace: Option<TraceParent>) {
        let _ = CURRENT.try_with(|context| context.trace.set(trace));
    }

    pub fn scope<F: Future>(self, work: F) -> TaskLocalFuture<Self, F> {
        CURRENT.scope(self, work)
    }
}
