//! Reads what the user names on the command line.

use std::{
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use countersign_data::{DataError, Document, json};
use countersign_gateway::wire::{FlowProblem, MAX_FLOW_BYTES};
use serde_json::Value;

use crate::terminal::{BOLD, PLAIN, Text};

pub const FLOW_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|given| extensions.iter().any(|extension| given.eq_ignore_ascii_case(extension)))
}

/// Whether it is named like `refund.test.yaml`.
pub fn is_test(path: &Path) -> bool {
    has_extension(path, &FLOW_EXTENSIONS) && has_extension(&path.with_extension(""), &["test"])
}

/// What a folder holds, by name, and whether each is a folder. Hidden files are left out, and a link to a folder does not
/// count as one, since links may form a loop.
pub fn entries(folder: &Path) -> Result<Vec<(PathBuf, bool)>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    let describe = |entry: &fs::DirEntry| {
        let path = entry.path();
        Ok((path.strip_prefix(".").unwrap_or(&path).to_owned(), entry.file_type()?.is_dir()))
    };
    entries.iter().map(describe).collect()
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    read_all(File::open(path), path.display())
}

/// No file may be larger than a flow. The services hold each kind of data to its own limit.
fn read_all(source: std::io::Result<impl Read>, name: impl Display) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = source.and_then(|source| source.take(MAX_FLOW_BYTES as u64 + 1).read_to_end(&mut bytes));
    if length.with_context(|| format!("cannot read {name}"))? > MAX_FLOW_BYTES {
        bail!("{name} is larger than the limit of {} MiB", MAX_FLOW_BYTES >> 20);
    }
    Ok(bytes)
}

fn located(name: impl Display, error: DataError) -> anyhow::Error {
    anyhow!("{name}:{}: {error}", error.line.max(1))
}

/// `file:line: message`, which editors can follow.
pub fn problem(file: &Path, line: impl Display, message: &str) -> Text {
    Text::new().add(BOLD, format_args!("{}:{line}: ", file.display())).message(PLAIN, message)
}

/// A flow's file, with its text as written so that the server's line numbers are the user's.
pub struct FlowFile {
    pub path: PathBuf,
    pub source: Vec<u8>,
    pub document: Document,
}

impl FlowFile {
    pub fn read(path: &Path) -> Result<Self> {
        let source = read(path)?;
        let document = Document::parse(&source).map_err(|error| located(path.display(), error))?;
        Ok(Self { path: path.to_owned(), source, document })
    }

    pub fn id(&self) -> Result<&str> {
        if is_test(&self.path) {
            bail!("{} is a flow test, not a flow; `countersign test` runs it", self.path.display());
        }
        let id = self.document.value.get("flow_id").and_then(Value::as_str);
        id.with_context(|| format!("{}:1: a flow needs a name; add one like `flow_id: refund`", self.path.display()))
    }

    /// A line for each problem that a service found in this file.
    pub fn show(&self, problems: &[FlowProblem]) -> Text {
        problems.iter().fold(Text::new(), |all, it| all.then(problem(&self.path, it.line, &it.message)))
    }
}

/// A flag's value: JSON itself, the path of a JSON or YAML file, or `-` for JSON on standard input.
pub fn json_or_file(flag: &str, given: &str) -> Result<Value> {
    let path = Path::new(given);
    let parse = |name, text: &[u8]| json::parse(text).map_err(|error| located(name, error));
    match json::parse(given.as_bytes()) {
        Ok(value) => Ok(value),
        Err(_) if given == "-" => parse("standard input", &read_all(Ok(std::io::stdin()), "standard input")?),
        Err(_) if path.exists() && has_extension(path, &["yaml", "yml"]) => Ok(FlowFile::read(path)?.document.value),
        Err(_) if path.exists() => parse(given, &read(path)?),
        Err(error) if given.trim_start().starts_with(['{', '[', '"']) => bail!("{flag}: {error}"),
        Err(_) => bail!("{flag}: {given:.200?} is neither JSON nor a file; write JSON like '{{\"amount\": 20}}'"),
    }
}

/// As [`json_or_file`], for a flag that may be left out.
pub fn optional_json(flag: &str, given: Option<String>) -> Result<Option<Value>> {
    given.map(|given| json_or_file(flag, &given)).transpose()
}
