//! Copies the embedded database while it is in use.

use std::path::Path;

use countersign_data::Timestamp;
use sqlx::{ConnectOptions, Connection, sqlite::SqliteConnectOptions};

use crate::{Result, open::DATABASE_FILE};

/// Writes one instant of the database in `folder` into the folder `to`, and returns how many runs were unfinished.
///
/// A copy cannot know what happened after it. So `pause`, an inbox command, waits in it for each run that could go on.
/// That is done now and not on restoring, because people also restore a folder by copying it.
pub async fn backup(folder: &Path, to: &Path, pause: &[u8], now: Timestamp) -> Result<u64> {
    let (source, copy) = (folder.join(DATABASE_FILE), to.join(DATABASE_FILE));
    let mut source = SqliteConnectOptions::new().filename(source).read_only(true).connect().await?;
    sqlx::query("VACUUM INTO $1").bind(copy.to_string_lossy()).execute(&mut source).await?;
    source.close().await?;
    let mut copy = SqliteConnectOptions::new().filename(copy).connect().await?;
    let hold = sqlx::query(
        "INSERT INTO inbox (id, run_id, shard, posted_at, command)
         SELECT 'restore-' || $1 || '-' || id, id, shard, $1, $2 FROM runs
         WHERE status IN ('running', 'waiting', 'paused') OR rollback = 'running'
            OR id IN (SELECT run_id FROM inbox WHERE reply IS NULL)",
    );
    let unfinished = hold.bind(now.0).bind(pause).execute(&mut copy).await?.rows_affected();
    sqlx::query("UPDATE flows SET restored = TRUE WHERE next_run_at_ms IS NOT NULL").execute(&mut copy).await?;
    copy.close().await?;
    Ok(unfinished)
}
