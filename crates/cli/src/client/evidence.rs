//! `countersign evidence`.

use std::{
    fs::File,
    io::{BufReader, IsTerminal, Write, stdout},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use countersign_evidence::{PublicKey, bundle};
use reqwest::{Method, Response};
use serde_json::json;
use tempfile::NamedTempFile;

use super::Options;
use crate::{
    files,
    terminal::{GOOD, PLAIN, Text, WARN},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a bundle against a public key, offline; exits 0 only if it is whole
    Verify {
        bundle: PathBuf,
        /// The public key, from `evidence key`
        #[arg(long, value_name = "PUBLIC_KEY_FILE")]
        key: PathBuf,
    },
    /// Write a run's sealed record as JSON Lines
    Export {
        run: String,
        /// [default: standard output, unless that is a terminal]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the public key that verifies bundles
    Key,
}

impl Command {
    pub async fn run(self, options: Options) -> Result<()> {
        match self {
            Self::Verify { bundle, key } => verify(&bundle, &key, options.json),
            Self::Export { run, output } => {
                // A bundle holds users' text, and would not verify once that was escaped.
                ensure!(output.is_some() || !stdout().is_terminal(), "a bundle is for a file; add --output run.jsonl");
                let api = options.api()?;
                let response = api.send(api.request(Method::GET, &["runs", &run, "evidence"])?).await?;
                let Some(path) = output else { return download(response, &mut stdout()).await };
                // A download that breaks must not replace a whole bundle.
                let unwritable = || format!("cannot write {}", path.display());
                let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path)).with_context(unwritable)?;
                download(response, &mut file).await?;
                file.persist(&path).map(drop).with_context(unwritable)
            }
            Self::Key => {
                let api = options.api()?;
                let pem = api.send(api.request(Method::GET, &["evidence", "key"])?).await?.text().await?;
                let text = pem.lines().fold(Text::new(), |text, line| text.line(PLAIN, line));
                api.print(&json!({"key_id": PublicKey::from_pem(&pem)?.id(), "pem": pem}), text)
            }
        }
    }
}

async fn download(mut response: Response, out: &mut impl Write) -> Result<()> {
    while let Some(chunk) = response.chunk().await.context("the bundle was cut short; export it again")? {
        out.write_all(&chunk)?;
    }
    Ok(out.flush()?)
}

fn verify(bundle: &Path, key: &Path, json: bool) -> Result<()> {
    let pem = files::read(key)?;
    let key = PublicKey::from_pem(&String::from_utf8_lossy(&pem)).with_context(|| key.display().to_string())?;
    let file = File::open(bundle).with_context(|| format!("cannot read {}", bundle.display()))?;
    let seal = bundle::verify(BufReader::new(file), &key)
        .map_err(|error| anyhow!("{}:{}: {}", bundle.display(), error.line, error.cause))?;
    let mut text = Text::new()
        .line(GOOD, format_args!("Verified: all {} events are as they were sealed.", seal.events))
        .field("run", &seal.run_id)
        .field("tenant", &seal.tenant)
        .field("status", &seal.status)
        .field("sealed", format_args!("{} with key {}", seal.time, seal.key_id));
    if ["running", "waiting", "paused"].contains(&seal.status.as_str()) {
        text = text.line(WARN, "The run had not ended then, so it may have later events.");
    }
    Ok(if json { Text::new().json(&seal) } else { text }.out()?)
}
