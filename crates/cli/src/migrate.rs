//! `countersign migrate`: moves a data folder into Postgres.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use countersign_store::DATABASE_FILE;

use crate::{
    services::ConfigFile,
    terminal::{PLAIN, Text, WARN},
};

#[derive(clap::Args)]
pub struct Migrate {
    #[command(flatten)]
    config: ConfigFile,
    /// The data folder, which no server may be using [default: .countersign]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let store = self.config.load()?.store;
        let url = store.url.context("name the Postgres to move to, as store.url or COUNTERSIGN_STORE_URL")?;
        let folder = self.data.unwrap_or(store.data);
        ensure!(folder.join(DATABASE_FILE).is_file(), "{} holds no Countersign database", folder.display());
        let moved = countersign_store::move_to_postgres(&folder, &url).await?;
        let when = if moved.is_empty() {
            "was moved to Postgres before; nothing was copied now"
        } else {
            "is now in Postgres"
        };
        let mut text =
            Text::new().line(PLAIN, format_args!("{} {when}. The folder will not run again.", folder.display()));
        for (table, rows) in moved {
            text = text.line(PLAIN, format_args!("  {table:<20}{rows:>10}"));
        }
        let key = folder.join(countersign_guardian::KEY_FILE);
        Ok(text
            .line(WARN, format_args!("Give the guardian {}, so that your public key still verifies.", key.display()))
            .out()?)
    }
}
