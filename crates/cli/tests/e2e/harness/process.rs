//! Runs the real binary.

use std::{
    fs,
    path::Path,
    process::{ExitStatus, Stdio},
};

use tempfile::NamedTempFile;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
};

use super::{PATIENCE, eventually};

/// The command in `folder`, with none of the developer's own settings.
pub fn countersign(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_countersign"));
    command.args(args).current_dir(folder).kill_on_drop(true).env_clear();
    command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TMPDIR"));
    command
}

/// What a command left behind.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        let stdout = self.exits(0).stdout;
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in:\n{stdout}"))
    }
}

/// Runs a command to its end, with `typed` as its standard input.
pub async fn finish(mut command: Command, typed: &str) -> Finished {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early never reads its input.
    let _ = child.stdin.take().unwrap().write_all(typed.as_bytes()).await;
    let output = tokio::time::timeout(PATIENCE, child.wait_with_output()).await.expect("the command hangs").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A command that keeps running. It is killed when dropped.
pub struct Process {
    child: Child,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let output = tempfile::Builder::new().append(true).tempfile().unwrap();
        let sink = || output.as_file().try_clone().unwrap();
        let child = command.stdin(Stdio::piped()).stdout(sink()).stderr(sink()).spawn().unwrap();
        Self { child, output }
    }

    /// Both of its streams so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path()).unwrap()).into_owned()
    }

    /// Waits for a whole line that holds `marker`, and gives the rest of that line.
    pub async fn says(&mut self, marker: &str) -> String {
        eventually(marker, async || {
            let ended = self.child.try_wait().unwrap();
            let output = self.output();
            let rest = output.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(rest.is_some() || ended.is_none(), "it ended before it said {marker:?}:\n{output}");
            rest.map(|(rest, _)| rest.trim().to_owned())
        })
        .await
    }

    pub fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it has ended");
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.child.kill().await.unwrap();
    }

    /// Sends a signal, such as `TERM`.
    pub async fn signal(&self, name: &str) {
        self.send(name, "").await;
    }

    /// Interrupts its whole process group, as a terminal does. It must have been spawned in a group of its own.
    pub async fn ctrl_c(&self) {
        self.send("INT", "-").await;
    }

    async fn send(&self, signal: &str, sign: &str) {
        let target = format!("{sign}{}", self.child.id().expect("it has already ended"));
        let kill = Command::new("sh").args(["-c", "kill -s $0 -- $1", signal, &target]).status();
        assert!(kill.await.unwrap().success());
    }

    pub async fn ended(&mut self) -> ExitStatus {
        eventually("the process to end", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- output of the process ---\n{}", self.output());
        }
    }
}
