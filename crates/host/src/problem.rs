//! The one error that crosses between services: a class, a stable code, and a sentence with cause and cure.

use tonic::{Code, Status, metadata::MetadataValue};

pub(crate) const CODE_HEADER: &str = "countersign-code";
/// gRPC carries the message in a header, and HTTP/2 peers limit those.
const MAX_MESSAGE_CHARS: usize = 1500;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub class: Code,
    /// Stable, for programs.
    pub code: String,
    pub message: String,
}

impl Problem {
    pub fn new(class: Code, code: &str, message: impl Into<String>) -> Self {
        Self { class, code: code.to_owned(), message: message.into() }
    }

    /// The request cannot be read or makes no sense (400).
    pub fn invalid(code: &str, message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, code, message)
    }

    /// 401.
    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(Code::Unauthenticated, "unauthenticated", message)
    }

    /// 403.
    pub fn forbidden(code: &str, message: impl Into<String>) -> Self {
        Self::new(Code::PermissionDenied, code, message)
    }

    /// 404. Also the answer about what belongs to someone else, so that ids reveal nothing.
    pub fn not_found(what: &str, id: &str) -> Self {
        Self::new(Code::NotFound, &format!("{what}_not_found"), format!("there is no {what} {id:.200?}"))
    }

    /// The request is at odds with what has already happened (409).
    pub fn conflict(code: &str, message: impl Into<String>) -> Self {
        Self::new(Code::Aborted, code, message)
    }

    /// Past a stated limit of size (413).
    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(Code::OutOfRange, "too_large", message)
    }

    /// The request can be read, but its content breaks a schema or a check (422).
    pub fn unprocessable(code: &str, message: impl Into<String>) -> Self {
        Self::new(Code::FailedPrecondition, code, message)
    }

    /// Past capacity; worth repeating soon (429).
    pub fn busy(message: impl Into<String>) -> Self {
        Self::new(Code::ResourceExhausted, "busy", message)
    }

    /// Something that we depend on did not answer (503). The cause goes to the log, not to the caller.
    pub fn unavailable(what: &str, cause: impl std::fmt::Display) -> Self {
        tracing::warn!(%cause, "{what} is unavailable");
        Self::new(Code::Unavailable, "unavailable", format!("{what} is unavailable; try again"))
    }

    /// A fault of ours (500). The cause goes to the log, not to the caller.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "internal error");
        Self::new(Code::Internal, "internal", "an internal error occurred; the server's log has the cause")
    }
}

impl From<Problem> for Status {
    fn from(mut problem: Problem) -> Self {
        if let Some((end, _)) = problem.message.char_indices().nth(MAX_MESSAGE_CHARS) {
            problem.message.replace_range(end.., "…");
        }
        let mut status = Self::new(problem.class, problem.message);
        if let Ok(code) = MetadataValue::try_from(problem.code) {
            status.metadata_mut().insert(CODE_HEADER, code);
        }
        status
    }
}

impl From<Status> for Problem {
    fn from(status: Status) -> Self {
        match status.metadata().get(CODE_HEADER).and_then(|code| code.to_str().ok()) {
            Some(code) => Self::new(status.code(), code, status.message()),
            // No service said this: the transport did.
            None => Self::unavailable("a service", status),
        }
    }
}
