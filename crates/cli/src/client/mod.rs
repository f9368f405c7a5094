//! Clients of a running gateway.

mod api;
pub mod approvals;
pub mod evidence;
pub mod flows;
pub mod incidents;
pub mod keys;
pub mod runs;
pub mod tools;

use anyhow::{Context, Result};
pub use api::{Api, client_for};
use clap::{Args, Subcommand};
use serde::{Deserialize, de::value};

/// A group of commands, with the options that they share.
#[derive(Args)]
#[command(after_help = "The key is read from COUNTERSIGN_TOKEN.")]
pub struct Remote<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
pub struct Options {
    /// The gateway
    #[arg(
        long,
        global = true,
        env = "COUNTERSIGN_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:7470"
    )]
    url: String,
    /// Print JSON, as the HTTP API gives it
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    pub fn api(self) -> Result<Api> {
        // No flag takes the token, since other users can read a command line.
        let token = std::env::var("COUNTERSIGN_TOKEN").ok().filter(|token| !token.trim().is_empty());
        let token = token.context("set COUNTERSIGN_TOKEN to a key; `countersign up` shows one when it first starts")?;
        Api::new(&self.url, token.trim(), self.json)
    }
}

/// Reads a flag's value as one of the API's names, such as a role.
pub fn named<T: for<'de> Deserialize<'de>>(name: &str) -> Result<T, value::Error> {
    T::deserialize(value::StrDeserializer::new(name))
}
