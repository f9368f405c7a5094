//! What can be wrong with a policy, and what can stop the guardian from starting.

use std::{io, path::PathBuf};

use countersign_evidence::KeyError;
use regorus::unstable::Span;

/// A fault in a policy file, with its mend.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("{file}:{line}: {message}")]
pub struct PolicyProblem {
    pub file: String,
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

#[derive(Debug, thiserror::Error)]
pub enum GuardianError {
    #[error("{}", .0.iter().map(PolicyProblem::to_string).collect::<Vec<_>>().join("\n"))]
    Policies(Vec<PolicyProblem>),
    #[error("cannot read policies from {path}: {cause}; mend that path, or set `dir` under [policies] to another")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot read or make the evidence key {path}: {cause}")]
    KeyFile { path: PathBuf, cause: io::Error },
    #[error("{path}: {cause}; restore it from a backup, or move it away to seal with a new key from now on")]
    BadKey { path: PathBuf, cause: KeyError },
}

impl PolicyProblem {
    pub(crate) fn new(file: &str, line: usize, message: impl Into<String>) -> Self {
        Self { file: file.to_owned(), line: line.max(1), message: message.into() }
    }

    pub(crate) fn at(span: &Span, message: impl Into<String>) -> Self {
        Self::new(span.source.file(), span.line as usize, message)
    }
}
