//! `countersign backup` and `countersign restore`: a copy of a data folder that is safe to start from.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use countersign_store::{DATABASE_FILE, Store};

use crate::{
    services::ConfigFile,
    terminal::{PLAIN, Text, WARN},
};

#[derive(clap::Args)]
pub struct Backup {
    /// The backup's folder
    #[arg(value_name = "BACKUP")]
    folder: PathBuf,
    #[command(flatten)]
    config: ConfigFile,
    /// The data folder [default: .countersign]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Backup {
    fn data(&self) -> Result<PathBuf> {
        let Some(data) = &self.data else {
            let store = self.config.load()?.store;
            ensure!(store.url.is_none(), "store.url is set, and this command is for SQLite; use Postgres's own tools");
            return Ok(store.data);
        };
        Ok(data.clone())
    }

    pub async fn take(self) -> Result<()> {
        let unfinished = copy(&self.data()?, &self.folder).await?;
        let text = Text::new().line(PLAIN, format_args!("Backed up to {}.", self.folder.display()));
        Ok(text
            .field("unfinished", unfinished)
            .line(WARN, "It holds every payload and the evidence key. Keep it private.")
            .out()?)
    }

    pub async fn restore(self) -> Result<()> {
        let data = self.data()?;
        let unfinished = copy(&self.folder, &data).await?;
        let text =
            Text::new().line(PLAIN, format_args!("Restored to {}.", data.display())).field("unfinished", unfinished);
        Ok(text
            .line(
                WARN,
                "Unfinished runs come back paused. Check what each did after the backup, then resume or cancel it.",
            )
            .out()?)
    }
}

/// Makes `to` appear whole or not at all.
async fn copy(from: &Path, to: &Path) -> Result<u64> {
    ensure!(from.join(DATABASE_FILE).is_file(), "{} holds no Countersign database", from.display());
    let is_free = !to.exists() || fs::read_dir(to).is_ok_and(|mut files| files.next().is_none());
    ensure!(
        is_free,
        "{} is not an empty folder, and nothing is overwritten; choose another, or move it away",
        to.display()
    );
    let to = std::path::absolute(to)?;
    let parent = to.parent().context("the root folder cannot be the target")?;
    let unwritable = || format!("cannot write in {}", parent.display());
    fs::create_dir_all(parent).with_context(unwritable)?;
    let draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)
        .with_context(unwritable)?;
    let unfinished = countersign_store::backup(
        from,
        draft.path(),
        &countersign_executor::pause_for_restore(),
        countersign_host::now(),
    )
    .await?;
    let key = countersign_guardian::KEY_FILE;
    fs::copy(from.join(key), draft.path().join(key))
        .with_context(|| format!("cannot copy {key} from {}", from.display()))?;
    // Opening it shows now, and not on the day that it is needed, that this release can read it.
    Store::embedded(draft.path()).await?.close().await;
    for file in [DATABASE_FILE, key, "."] {
        File::open(draft.path().join(file))?.sync_all()?;
    }
    fs::rename(draft.keep(), &to).with_context(unwritable)?;
    File::open(parent)?.sync_all()?;
    Ok(unfinished)
}
