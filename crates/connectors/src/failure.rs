//! What each way of failing proves about a call. Whatever proves nothing is unknown.

use std::{error::Error, time::SystemTime};

use countersign_data::{CallError, Effect, Fate, Span};
use http::{HeaderMap, StatusCode, header::RETRY_AFTER};

pub(crate) fn not_sent(message: impl Into<String>) -> CallError {
    CallError::new(Fate::NotSent, "not_sent", message)
}

pub(crate) fn timed_out(timeout: Span) -> CallError {
    CallError::new(Fate::Unknown, "timeout", format!("the tool did not answer within {timeout}"))
}

pub(crate) fn connection_lost(message: String) -> CallError {
    CallError::new(Fate::Unknown, "connection_lost", message)
}

/// The tool reported success, but its result is of no use. If it changes something, it has probably done so.
pub(crate) fn bad_result(effect: Effect, message: impl Into<String>) -> CallError {
    CallError::new(unless_read(effect, Fate::Refused), "bad_result", message)
}

/// The fate of an answer that does not say whether the tool acted. One that only reads cannot have.
pub(crate) fn unless_read(effect: Effect, read: Fate) -> Fate {
    if effect == Effect::Read { read } else { Fate::Unknown }
}

/// The last of an error's causes, which says the most: "Connection refused" and not "client error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// What a tool's HTTP statuses mean.
#[derive(Default)]
pub(crate) struct Statuses {
    pub effect: Effect,
    pub refusals: Vec<u16>,
    pub finals: Vec<u16>,
}

impl Statuses {
    /// The failure behind a status other than 2xx.
    pub fn failure(&self, status: StatusCode, headers: &HeaderMap, excerpt: &str) -> CallError {
        let number = status.as_u16();
        let listed = self.refusals.contains(&number);
        let (fate, code) = match number {
            _ if self.finals.contains(&number) => (Fate::Final, "declined"),
            408 | 425 | 429 => (Fate::Busy, "busy"),
            500.. if listed => (Fate::Busy, "busy"),
            _ if listed => (Fate::Refused, "refused"),
            // An earlier attempt with this key may still be under way.
            409 if self.effect == Effect::Idempotent => (Fate::Unknown, "tool_error"),
            400..500 => (Fate::Refused, "refused"),
            500.. => (unless_read(self.effect, Fate::Busy), "tool_error"),
            // A redirect often follows a request that was carried out.
            _ => (unless_read(self.effect, Fate::Refused), "tool_error"),
        };
        let note = if status.is_redirection() { " (redirects are not followed)" } else { "" };
        let reason = status.canonical_reason().map_or_else(String::new, |reason| format!(" {reason}"));
        let colon = if excerpt.is_empty() { "" } else { ": " };
        let message = format!("HTTP {number}{reason}{note}{colon}{excerpt}");
        CallError { retry_after: retry_after(headers), ..CallError::new(fate, code, message) }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Span> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let date = || Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    text.parse().ok().map(std::time::Duration::from_secs).or_else(date).map(Span::from)
}

/// An MCP tool says that it failed, but not how far it got, unless the operator says that it `refuses` this way.
pub(crate) fn tool_error(effect: Effect, refuses: bool, said: String) -> CallError {
    match effect {
        _ if refuses => CallError::new(Fate::Refused, "refused", said),
        Effect::Read => CallError::new(Fate::Refused, "tool_error", said),
        _ => CallError::new(Fate::Final, "tool_error", said),
    }
}
