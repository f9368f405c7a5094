//! Opens the database and brings its tables up to date.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use sqlx::{
    SqlSafeStr, SqlitePool,
    migrate::{Migration, MigrationType, Migrator},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use crate::{Result, StoreError};

/// The database within a data folder.
pub const DATABASE_FILE: &str = "countersign.db";

const SQLITE_MIGRATIONS: [(&str, &str); 3] = [
    ("gateway", include_str!("../migrations/sqlite/1_gateway.sql")),
    ("orchestrator", include_str!("../migrations/sqlite/2_orchestrator.sql")),
    ("executor", include_str!("../migrations/sqlite/3_executor.sql")),
];

pub(crate) enum Database {
    Sqlite(SqlitePools),
}

pub(crate) struct SqlitePools {
    /// One connection, as SQLite has one writer.
    pub write: SqlitePool,
    pub read: SqlitePool,
    /// The kernel releases this lock however the process ends.
    _lock: File,
}

/// A cheap handle on the database. Each service wraps it in the type that reaches its own tables.
#[derive(Clone)]
pub struct Store {
    pub(crate) database: Arc<Database>,
}

impl Store {
    /// Opens SQLite in a data folder, which no other process may then use.
    pub async fn embedded(folder: &Path) -> Result<Self> {
        let name = || folder.display().to_string();
        let unusable = |error| StoreError::Folder(name(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
        let lock = File::create(folder.join("lock")).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(name()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let options = SqliteConnectOptions::new()
            .filename(folder.join(DATABASE_FILE))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // macOS flushes the drive's own cache only when asked this way.
            .pragma("fullfsync", "on");
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        let write = pool(1).idle_timeout(None).max_lifetime(None);
        let write = write.connect_with(options.clone().create_if_missing(true)).await?;
        migrator(&SQLITE_MIGRATIONS).run(&write).await?;
        let read = pool(4).connect_lazy_with(options.read_only(true));
        Ok(Self { database: Arc::new(Database::Sqlite(SqlitePools { write, read, _lock: lock })) })
    }

    /// Whether this process is the only one that uses the database, so that what it remembers cannot go stale.
    pub fn is_exclusive(&self) -> bool {
        matches!(*self.database, Database::Sqlite(_))
    }

    /// Fails unless the database answers.
    pub async fn ping(&self) -> Result<()> {
        with_pool!(self, read, |pool| sqlx::query("SELECT 1").execute(pool).await.map(drop))?;
        Ok(())
    }

    /// Closes every connection, which folds SQLite's log into the database file.
    pub async fn close(&self) {
        with_pool!(self, read, |pool| pool.close().await);
        with_pool!(self, write, |pool| pool.close().await);
    }
}

fn migrator(steps: &[(&'static str, &'static str)]) -> Migrator {
    let steps = (1..).zip(steps).map(|(version, (name, sql))| {
        Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    Migrator::with_migrations(steps.collect())
}
