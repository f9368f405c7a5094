//! What is wrong with a flow, and where.

use std::fmt;

use countersign_data::did_you_mean;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Counted from 1. Zero where the flow did not come from text.
    pub line: usize,
    /// The place in the document, as a JSON pointer.
    pub pointer: String,
    pub code: &'static str,
    pub node: Option<String>,
    /// What is wrong, and how to mend it.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Past this many, further problems help nobody, and finding mends for them would take quadratic time.
const MAX_PROBLEMS: usize = 200;

/// The problems found so far.
#[derive(Debug, Default)]
pub(crate) struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn add(&mut self, pointer: &str, code: &'static str, node: Option<&str>, message: impl Into<String>) {
        let (code, message) = match self.0.len() {
            ..MAX_PROBLEMS => (code, message.into()),
            MAX_PROBLEMS => ("too_many_problems", format!("more than {MAX_PROBLEMS} problems; mend these first")),
            _ => return,
        };
        self.0.push(Problem { line: 0, pointer: pointer.to_owned(), code, node: node.map(str::to_owned), message });
    }

    /// A suggestion to end a message with.
    pub fn mend<'a>(&self, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
        if self.0.len() < MAX_PROBLEMS { did_you_mean(name, known) } else { String::new() }
    }

    /// As [`Self::mend`], but where nothing is close, lists what is possible.
    pub fn mend_or_list(&self, name: &str, known: &[&str]) -> String {
        let mend = self.mend(name, known.iter().copied());
        if mend.is_empty() && !known.is_empty() { format!("; use one of {}", known.join(", ")) } else { mend }
    }
}
