//! `countersign ready`: a health check for an image that holds no other program.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{StatusCode, Url};

use crate::client::client_for;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Ready {
    /// Such as http://127.0.0.1:7470/readyz
    url: Url,
}

impl Ready {
    pub async fn run(self) -> Result<()> {
        let client = client_for(&self.url)?.no_proxy().timeout(TIMEOUT).build()?;
        let status = client.get(self.url).send().await.context("not ready")?.status();
        ensure!(status == StatusCode::OK, "not ready: it answered {status}");
        Ok(())
    }
}
