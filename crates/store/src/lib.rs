//! The database behind coarse operations, with a module for each owning service. It must not know the services.

/// Runs `$body` on the pool for reading or writing. The body is compiled once for each database.
macro_rules! with_pool {
    ($store:expr, $side:ident, |$pool:ident| $body:expr) => {
        match &*$store.database {
            $crate::open::Database::Postgres(pools) => {
                let $pool = &pools.$side;
                $body
            }
            $crate::open::Database::Sqlite(pools) => {
                let $pool = &pools.$side;
                $body
            }
        }
    };
}

mod backup;
mod cache;
pub mod executor;
pub mod gateway;
mod migrations;
mod moving;
mod open;
pub mod orchestrator;

pub use backup::backup;
pub use migrations::Tables;
pub use moving::move_to_postgres;
pub use open::{DATABASE_FILE, Store};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another countersign process is using the data folder {0}; stop it, or choose another folder with --data")]
    InUse(String),
    #[error("cannot use the data folder {0}: {1}")]
    Folder(String, std::io::Error),
    #[error("the data folder {0} has been moved to Postgres at {1}, and cannot be used again; set store.url")]
    Moved(String, String),
    #[error("cannot connect to Postgres at {0}: {1}")]
    Unreachable(String, String),
    #[error("{0}")]
    Target(String),
    #[error("the database is not one that this release can open: {0}")]
    Migration(#[from] sqlx::migrate::MigrateError),
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("a stored value cannot be read: {0}")]
    Corrupt(String),
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    /// Whether the database will never take what was sent, as opposed to being away or full.
    pub fn is_refusal(&self) -> bool {
        let Self::Database(sqlx::Error::Database(error)) = self else { return false };
        // Postgres's classes for bad data and for its own limits of size. SQLite's codes are shorter.
        let bad_data = |code: &str| code.len() == 5 && (code.starts_with("22") || code.starts_with("54"));
        error.kind() != sqlx::error::ErrorKind::Other || error.code().is_some_and(|code| bad_data(&code))
    }
}

impl From<StoreError> for countersign_host::Problem {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Corrupt(_) => Self::internal(error),
            _ if error.is_refusal() => Self::invalid("invalid_request", "the request holds text that cannot be stored"),
            _ => Self::unavailable("the database", error),
        }
    }
}
