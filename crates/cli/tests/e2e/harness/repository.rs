//! A scratch git repository, for the real `mcp-server-git` to work on.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Repository(TempDir);

impl Repository {
    /// It has the commit `first`, and `notes.txt` staged for the next.
    pub fn new() -> Self {
        let repository = Self(TempDir::new().unwrap());
        fs::write(repository.path().join("notes.txt"), "hello").unwrap();
        let identity = ["config user.name test", "config user.email test@example.com"];
        for args in ["init", identity[0], identity[1], "commit --allow-empty -m first", "add notes.txt"] {
            repository.git(args);
        }
        repository
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn git(&self, args: &str) -> String {
        let mut git = Command::new("git");
        git.args(args.split(' ')).current_dir(self.path()).env("GIT_CONFIG_GLOBAL", "/dev/null");
        let output = git.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The config of the MCP server `git`.
    pub fn server(&self) -> String {
        let server = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/venv/bin/mcp-server-git");
        assert!(server.exists(), "mcp-server-git is not installed; run the tests with .ci/test");
        format!("[mcp_servers.git]\ncommand = [{server:?}]\neffects = {{ git_status = 'read' }}")
    }

    /// The arguments of `git__git_commit`.
    pub fn commit(&self, message: &str) -> Value {
        json!({"repo_path": self.path(), "message": message})
    }
}
