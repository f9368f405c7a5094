//! Starts an MCP server that is a program, and listens to its stderr.
//!
//! Only this process holds the program's stdin, so the program sees it close however this process ends.

use std::{
    collections::VecDeque,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use countersign_host::config::McpServerConfig;
use parking_lot::Mutex;
use rmcp::transport::TokioChildProcess;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{ChildStderr, Command},
    task::JoinHandle,
};

use crate::secrets::Secrets;

/// The variables that a program inherits. Any other may be a secret that is not its own.
const INHERITED: [&str; 9] = ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];
const MAX_LINE_BYTES: u64 = 64 << 10;
const LAST_LINES: usize = 5;

pub(super) struct Program {
    server: String,
    path: PathBuf,
    args: Vec<String>,
    cwd: PathBuf,
    env: Vec<(String, OsString)>,
    pub secrets: Arc<Secrets>,
}

impl Program {
    pub fn new(server: &str, config: &McpServerConfig) -> Result<Self, String> {
        let (program, args) =
            config.command.as_deref().and_then(<[_]>::split_first).ok_or("give a url or a command")?;
        let cwd = config.cwd.as_deref().unwrap_or(Path::new(".")).canonicalize();
        let cwd = cwd.map_err(|error| format!("cwd: {error}"))?;
        let path = if program.contains('/') { cwd.join(program) } else { program.into() };
        let mut env: Vec<_> =
            INHERITED.iter().filter_map(|&name| Some((name.into(), std::env::var_os(name)?))).collect();
        let mut secrets = Secrets::default();
        for (name, setting) in &config.env {
            env.push((name.clone(), secrets.read(setting).map_err(|why| format!("env.{name}: {why}"))?.into()));
        }
        Ok(Self { server: server.to_owned(), path, args: args.to_vec(), cwd, env, secrets: Arc::new(secrets) })
    }

    pub fn spawn(&self) -> Result<(TokioChildProcess, Stderr), String> {
        let mut command = Command::new(&self.path);
        command.args(&self.args).current_dir(&self.cwd).env_clear().envs(self.env.iter().cloned());
        let (child, pipe) = TokioChildProcess::builder(command).stderr(Stdio::piped()).spawn().map_err(|error| {
            // What follows a space is an argument in the wrong place, and may be a secret.
            match self.path.to_string_lossy().split_once(' ') {
                Some((start, _)) => format!("cannot start \"{start} …\": {error}; give each argument its own item"),
                None => format!("cannot start {:?}: {error}", self.path),
            }
        })?;
        let lines = Arc::default();
        let pipe = pipe.expect("stderr is piped");
        let reader = tokio::spawn(listen(pipe, self.server.clone(), self.secrets.clone(), Arc::clone(&lines)));
        Ok((child, Stderr { lines, reader }))
    }
}

/// The last lines that a program wrote to stderr.
pub(super) struct Stderr {
    lines: Arc<Mutex<VecDeque<String>>>,
    reader: JoinHandle<()>,
}

impl Stderr {
    /// The end for a message about a program that failed to start.
    pub async fn last_words(self) -> String {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.reader).await;
        let said = self.lines.lock().make_contiguous().join(" | ");
        if said.is_empty() { said } else { format!("; its stderr ends: {said}") }
    }
}

async fn listen(pipe: ChildStderr, server: String, secrets: Arc<Secrets>, lines: Arc<Mutex<VecDeque<String>>>) {
    let (mut pipe, mut bytes) = (BufReader::new(pipe), Vec::new());
    while (&mut pipe).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await.is_ok_and(|read| read > 0) {
        let line = secrets.excerpt(&String::from_utf8_lossy(&bytes));
        bytes.clear();
        // A program may print its arguments, so like a library it speaks only when it is named.
        tracing::debug!(target: "mcp_stderr", server, "{line}");
        let mut lines = lines.lock();
        lines.extend((!line.is_empty()).then_some(line));
        if lines.len() > LAST_LINES {
            lines.pop_front();
        }
    }
}
