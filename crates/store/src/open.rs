//! Opens a database and brings its tables up to date.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use sqlx::{
    ConnectOptions, Connection, PgPool, SqlitePool,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use crate::{Result, StoreError, Tables, moving};

/// The database within a data folder.
pub const DATABASE_FILE: &str = "countersign.db";
/// Group commits have a statement for each number of rows.
const STATEMENTS_KEPT: usize = 256;

pub(crate) enum Database {
    Sqlite(SqlitePools),
    Postgres(PostgresPools),
}

pub(crate) struct SqlitePools {
    /// One connection, as SQLite has one writer.
    pub write: SqlitePool,
    pub read: SqlitePool,
    /// The kernel releases this lock however the process ends.
    _lock: File,
}

/// Apart, so that a rush of readers cannot hold up commits, nor either of them a lease.
pub(crate) struct PostgresPools {
    pub write: PgPool,
    pub read: PgPool,
    pub lease: PgPool,
}

/// A cheap handle on the database. Each service wraps it in the type that reaches its own tables.
#[derive(Clone)]
pub struct Store {
    pub(crate) database: Arc<Database>,
}

impl SqlitePools {
    pub async fn open(folder: &Path) -> Result<Self> {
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
            .statement_cache_capacity(STATEMENTS_KEPT)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // macOS flushes the drive's own cache only when asked this way.
            .pragma("fullfsync", "on");
        let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
        let write = pool(1).idle_timeout(None).max_lifetime(None);
        let write = write.connect_with(options.clone().create_if_missing(true)).await?;
        for tables in Tables::ALL {
            tables.for_sqlite().run(&write).await?;
        }
        Ok(Self { write, read: pool(4).connect_lazy_with(options.read_only(true)), _lock: lock })
    }
}

/// The server and database in a URL. Errors name them, and never the URL, which may hold a password.
pub(crate) fn postgres_options(url: &str) -> Result<(PgConnectOptions, String)> {
    let options = Some(url).filter(|url| url.starts_with("postgres://") || url.starts_with("postgresql://"));
    let options: PgConnectOptions = options
        .and_then(|url| url.parse().ok())
        .ok_or_else(|| StoreError::Target("store.url is not like postgres://user@host:5432/database".to_owned()))?;
    let database = options.get_database().unwrap_or(options.get_username());
    let place = format!("{}:{}/{database}", options.get_host(), options.get_port());
    Ok((options.statement_cache_capacity(STATEMENTS_KEPT), place))
}

impl Store {
    /// Opens SQLite in a data folder, which no other process may then use. It holds every service's tables.
    pub async fn embedded(folder: &Path) -> Result<Self> {
        let pools = SqlitePools::open(folder).await?;
        if let Some((place, _)) = moving::mark(&pools.write).await? {
            return Err(StoreError::Moved(folder.display().to_string(), place));
        }
        Ok(Self { database: Arc::new(Database::Sqlite(pools)) })
    }

    /// Opens one service's tables on Postgres. A password can come from `PGPASSWORD` or `PGPASSFILE`.
    pub async fn postgres(url: &str, tables: Tables) -> Result<Self> {
        let (options, place) = postgres_options(url)?;
        let options = options.application_name(tables.schema()).options([("search_path", tables.schema())]);
        let unreachable = |cause: &dyn ToString| StoreError::Unreachable(place.clone(), cause.to_string());
        let first = tokio::time::timeout(Duration::from_secs(10), options.connect()).await;
        let mut first = first.map_err(|late| unreachable(&late))?.map_err(|error| unreachable(&error))?;
        sqlx::query(AS_OWNER).bind(tables.schema()).execute(&mut first).await?;
        tables.for_postgres().run_direct(None, &mut first, false).await?;
        first.close().await?;
        // A process that is frozen inside a transaction must let go of its shards' rows before its lease ends.
        let options = options.options([("idle_in_transaction_session_timeout", "3s")]);
        let pool = |size| {
            let pool = PgPoolOptions::new().max_connections(size).acquire_timeout(Duration::from_secs(5));
            let pool = pool.test_before_acquire(false).before_acquire(|connection, about| {
                Box::pin(
                    async move { Ok(about.idle_for < Duration::from_millis(500) || connection.ping().await.is_ok()) },
                )
            });
            let pool = pool.after_connect(|connection, _| {
                Box::pin(async { sqlx::query(DURABLE).execute(connection).await.map(drop) })
            });
            pool.connect_lazy_with(options.clone())
        };
        let pools = PostgresPools { write: pool(4), read: pool(6), lease: pool(1) };
        Ok(Self { database: Arc::new(Database::Postgres(pools)) })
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

/// Tables belong to their schema's owner, so a service can use those that an administrator's `migrate` made.
const AS_OWNER: &str = "SELECT set_config('role', pg_get_userbyid(nspowner), false) FROM pg_namespace
                        WHERE nspname = $1 AND pg_has_role(nspowner, 'MEMBER')";

/// An acknowledgement must mean "on disk" whatever the server's default. A stricter default is left as it is.
const DURABLE: &str =
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
