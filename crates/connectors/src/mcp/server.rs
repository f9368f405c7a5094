//! Keeps one session with an MCP server, and opens another when it ends.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use countersign_data::{CallError, Effect, Fate, Span};
use countersign_host::{
    config::McpServerConfig,
    telemetry::{Context, TRACEPARENT},
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        self, CallToolRequest, CallToolRequestParams, ClientConfig, ErrorData, Implementation, ProtocolVersion,
        RequestMetaObject, ServerResult,
    },
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RunningService},
    transport::Transport,
};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    stdio::Program,
    streamable::{Attempt, Remote, Setback},
};
use crate::{
    Request,
    endpoint::{Deadline, too_large},
    failure::{connection_lost, not_sent, root_cause, timed_out},
    secrets::Secrets,
    tool::fields,
};

const START_TIMEOUT: Span = Span::seconds(60);
const MAX_PAGES: usize = 1000;
const KEY_IN_META: &str = "countersign/idempotency-key";
/// Lets the HTTP client's own time-out come first, since only it knows whether the request left.
const GRACE: Duration = Duration::from_millis(100);

type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, String>>>;

enum Route {
    Stdio(Program),
    Http(Remote),
}

enum State {
    Idle,
    /// Every caller waits on the same opening, so a server that died is started once.
    Open(Opening),
    Closed,
}

pub(crate) struct Server {
    pub(super) name: String,
    pub(super) secrets: Arc<Secrets>,
    route: Route,
    start_timeout: Span,
    state: Mutex<State>,
}

/// A call in flight holds its session, so replacing one cuts off no call.
pub(super) struct Session {
    pub tools: BTreeMap<String, model::Tool>,
    peer: Peer<RoleClient>,
    service: tokio::sync::Mutex<RunningService<RoleClient, ClientConfig>>,
    ended: AtomicBool,
}

impl Server {
    /// Reads the server's secrets. Nothing starts until a session is asked for.
    pub fn new(name: &str, config: &McpServerConfig) -> Result<Arc<Self>, String> {
        let start_timeout = config.start_timeout_ms.map_or(START_TIMEOUT, Span);
        let route = match &config.url {
            Some(url) => Route::Http(Remote::new(url, config, start_timeout)?),
            None => Route::Stdio(Program::new(name, config)?),
        };
        let secrets = match &route {
            Route::Http(remote) => remote.secrets(),
            Route::Stdio(program) => program.secrets.clone(),
        };
        Ok(Arc::new(Self { name: name.to_owned(), secrets, route, start_timeout, state: Mutex::new(State::Idle) }))
    }

    pub(super) async fn session(self: &Arc<Self>) -> Result<Arc<Session>, String> {
        let usable = |opening: &Opening| match opening.peek() {
            Some(Ok(session)) => !session.ended.load(Relaxed) && !session.peer.is_transport_closed(),
            outcome => outcome.is_none(),
        };
        let opening = match &mut *self.state.lock() {
            State::Closed => return Err("Countersign is shutting down".to_owned()),
            State::Open(opening) if usable(opening) => opening.clone(),
            state => {
                let opening = self.clone().open().boxed().shared();
                // It goes on when its caller gives up: a server may take longer to start than a call may take.
                tokio::spawn(opening.clone());
                *state = State::Open(opening.clone());
                opening
            }
        };
        opening.await
    }

    async fn open(self: Arc<Self>) -> Result<Arc<Session>, String> {
        match &self.route {
            Route::Http(remote) => self.greet(remote.transport()).await,
            Route::Stdio(program) => {
                let (child, stderr) = program.spawn()?;
                match self.greet(child).await {
                    Err(why) => Err(why + &stderr.last_words().await),
                    session => session,
                }
            }
        }
    }

    async fn greet(&self, transport: impl Transport<RoleClient> + 'static) -> Result<Arc<Session>, String> {
        let client =
            ClientConfig::new(Default::default(), Implementation::new("countersign", env!("CARGO_PKG_VERSION")));
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::LATEST],
            legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        let greeting = async {
            let service = client.serve_with_lifecycle(transport, lifecycle).await.map_err(why_not_started)?;
            let listed = service.list_all_tools_with_max_pages(MAX_PAGES).await;
            let listed = listed.map_err(|error| format!("cannot list its tools: {}", root_cause(&error)))?;
            let tools = listed.items.into_iter().map(|tool| (tool.name.to_string(), tool)).collect();
            Ok(Arc::new(Session { tools, peer: service.peer().clone(), service: service.into(), ended: false.into() }))
        };
        let late = |_| format!("it did not list its tools within {}; raise start_timeout_ms", self.start_timeout);
        let session = timeout(self.start_timeout.duration(), greeting).await.map_err(late)?;
        session.map_err(|why: String| self.secrets.excerpt(&why))
    }

    /// Sends one call and gives the server's answer. It is sent again only where the first session could not take it.
    pub(super) async fn call(
        self: &Arc<Self>,
        tool: &model::Tool,
        effect: Effect,
        request: &Request,
    ) -> Result<Result<ServerResult, ErrorData>, CallError> {
        let (deadline, name) = (Deadline::after(request.timeout), &self.name);
        for _ in 0..2 {
            let late = || not_sent(format!("MCP server \"{name}\" was not ready within {}", request.timeout));
            let session = timeout_at(deadline.at, self.session()).await.map_err(|_| late())?;
            let session = session.map_err(|why| not_sent(format!("MCP server \"{name}\": {why}")))?;
            // Policies and approvals judged the tool as it was first listed, and a new session may be a new program.
            if !session.tools.get(&*tool.name).is_some_and(|now| is_same(now, tool)) {
                let message = format!("MCP server \"{name}\" changed or removed this tool; restart to take the change");
                return Err(CallError::new(Fate::NotSent, "tool_changed", message));
            }

            let (message, options) = compose(tool, effect, request, deadline)?;
            let queued = timeout_at(deadline.at, session.peer.send_request_with_option(message, options));
            let Ok(pending) = queued.await.map_err(|_| late())? else {
                session.ended.store(true, Relaxed);
                continue;
            };
            let error = match pending.await_response().await {
                Ok(result) => return Ok(Ok(result)),
                Err(ServiceError::McpError(error)) => return Ok(Err(error)),
                Err(ServiceError::Timeout { .. }) => return Err(timed_out(request.timeout)),
                Err(ServiceError::ResponseTooLarge { .. }) => return Err(too_large(effect)),
                Err(error) => error,
            };
            match Setback::within(&error) {
                Some(Setback::Expired) => session.ended.store(true, Relaxed),
                Some(Setback::Failed(error)) => return Err(error.clone()),
                None => {
                    session.ended.fetch_or(matches!(self.route, Route::Stdio(_)), Relaxed);
                    let why = self.secrets.excerpt(&root_cause(&error));
                    return Err(connection_lost(format!("no answer from MCP server \"{name}\": {why}")));
                }
            }
        }
        Err(CallError::new(Fate::Busy, "busy", format!("MCP server \"{name}\" ended a new session before the call")))
    }

    /// Ends the session, and waits for a program to exit.
    pub async fn close(&self) {
        let state = std::mem::replace(&mut *self.state.lock(), State::Closed);
        if let State::Open(opening) = state
            && let Some(Ok(session)) = opening.peek()
        {
            let _ = session.service.lock().await.close().await;
        }
    }
}

fn compose(
    tool: &model::Tool,
    effect: Effect,
    request: &Request,
    deadline: Deadline,
) -> Result<(model::ClientRequest, PeerRequestOptions), CallError> {
    let args = fields(&request.args).map_err(not_sent)?;
    let mut call = CallToolRequest::new(CallToolRequestParams::new(tool.name.clone()).with_arguments(args.clone()));
    let key = (effect != Effect::Read).then(|| request.key_header()).transpose()?;
    let mut meta = RequestMetaObject::new();
    if key.is_some() {
        meta.insert(KEY_IN_META.to_owned(), request.idempotency_key.as_str().into());
    }
    if let Some(trace) = Context::trace() {
        meta.insert(TRACEPARENT.to_string(), trace.to_string().into());
    }
    call.extensions.insert(Attempt { effect, key, trace: Context::header(), deadline });
    let left = deadline.at.saturating_duration_since(Instant::now());
    Ok((call.into(), PeerRequestOptions::with_timeout(left + GRACE).with_meta(meta)))
}

fn is_same(a: &model::Tool, b: &model::Tool) -> bool {
    a.description == b.description && a.input_schema == b.input_schema && a.output_schema == b.output_schema
}

fn why_not_started(error: ClientInitializeError) -> String {
    match error {
        ClientInitializeError::LegacyFallbackFailed { fallback, .. } => why_not_started(*fallback),
        ClientInitializeError::TransportError { error, .. } => root_cause(&error),
        ClientInitializeError::ConnectionClosed(_) => "it stopped before it answered".to_owned(),
        other => other.to_string(),
    }
}
