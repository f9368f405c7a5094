//! Moves a data folder's database into Postgres, whole, so that its runs can only ever go on in one of the two.
//!
//! The folder is marked first and the rows are committed in one transaction. After a crash the folder refuses to run,
//! Postgres has all or nothing, and the same command finishes the job.

use std::path::Path;

use futures::TryStreamExt;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, SqlitePool};

use crate::{
    Result, Store, StoreError, Tables,
    open::{SqlitePools, postgres_options},
};

const BYTES_AT_ONCE: usize = 4 << 20;
/// A migration fills these, so they are replaced. Any other must be empty.
const SEEDED: [&str; 4] = ["api_key_turns", "shards", "feed", "executors"];

/// Where the folder was moved to, and whether that is known to have finished.
pub(crate) async fn mark(sqlite: &SqlitePool) -> Result<Option<(String, bool)>> {
    if sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = 'moved'").fetch_optional(sqlite).await?.is_none() {
        return Ok(None);
    }
    Ok(sqlx::query_as("SELECT place, done FROM moved").fetch_optional(sqlite).await?)
}

/// Returns each table with its number of rows, or none where an earlier try had already moved them.
pub async fn move_to_postgres(folder: &Path, url: &str) -> Result<Vec<(String, u64)>> {
    let (options, place) = postgres_options(url)?;
    let pools = SqlitePools::open(folder).await?;
    let sqlite = &pools.write;
    let resumed = match mark(sqlite).await? {
        Some((to, _)) if to != place => return Err(StoreError::Moved(folder.display().to_string(), to)),
        Some((_, true)) => return Ok(Vec::new()),
        mark => mark.is_some(),
    };
    for tables in Tables::ALL {
        Store::postgres(url, tables).await?.close().await;
    }
    let path = Tables::ALL.map(Tables::schema).join(",");
    let mut postgres = options.options([("search_path", path)]).connect().await?;
    let mut tx = postgres.begin().await?;

    // In the order of their making, which is one that foreign keys allow.
    let names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'moved'
                 AND name NOT LIKE '%_migrations' AND name NOT LIKE 'sqlite_%' ORDER BY rowid";
    let names: Vec<String> = sqlx::query_scalar(names).fetch_all(sqlite).await?;
    sqlx::query(AssertSqlSafe(format!("LOCK TABLE {} IN EXCLUSIVE MODE", names.join(", ")))).execute(&mut *tx).await?;
    let live = "SELECT 1 FROM executors WHERE expires_at > extract(epoch FROM clock_timestamp()) * 1000";
    if sqlx::query(live).fetch_optional(&mut *tx).await?.is_some() {
        return Err(StoreError::Target(format!("executors are running on Postgres at {place}; stop them first")));
    }
    let mut in_use = None;
    for name in names.iter().filter(|name| !SEEDED.contains(&name.as_str())) {
        let any = sqlx::query(AssertSqlSafe(format!("SELECT 1 FROM {name} LIMIT 1"))).fetch_optional(&mut *tx).await?;
        in_use = in_use.or(any.map(|_| name));
    }
    let mut counts = Vec::new();
    match in_use {
        Some(_) if resumed && holds_the_same(sqlite, &mut tx, &names).await? => {}
        Some(name) => {
            let message =
                format!("Postgres at {place} already has rows in {name}, and nothing is merged; use a new database");
            return Err(StoreError::Target(message));
        }
        None => {
            sqlx::query("CREATE TABLE IF NOT EXISTS moved (place TEXT PRIMARY KEY, done BOOLEAN)")
                .execute(sqlite)
                .await?;
            sqlx::query("INSERT OR IGNORE INTO moved VALUES ($1, FALSE)").bind(&place).execute(sqlite).await?;
            for name in names {
                counts.push((name.clone(), copy(sqlite, &mut tx, &name).await?));
            }
            sqlx::query("UPDATE shards SET owner = NULL").execute(&mut *tx).await?;
        }
    }
    sqlx::query("SET LOCAL synchronous_commit = on").execute(&mut *tx).await?;
    tx.commit().await?;
    sqlx::query("UPDATE moved SET done = TRUE").execute(sqlite).await?;
    sqlite.close().await;
    Ok(counts)
}

/// Whether an earlier try committed. Nothing else would have left every table with as many rows as ours.
async fn holds_the_same(sqlite: &SqlitePool, postgres: &mut PgConnection, names: &[String]) -> Result<bool> {
    for name in names {
        let count = || AssertSqlSafe(format!("SELECT count(*) FROM {name}"));
        let ours: i64 = sqlx::query_scalar(count()).fetch_one(sqlite).await?;
        if ours != sqlx::query_scalar::<_, i64>(count()).fetch_one(&mut *postgres).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Rows cross as JSON that SQLite writes and Postgres reads, with bytes in hex, so no table needs code of its own.
async fn copy(sqlite: &SqlitePool, postgres: &mut PgConnection, table: &str) -> Result<u64> {
    let columns = sqlx::query_as("SELECT name, type FROM pragma_table_info($1)").bind(table);
    let columns: Vec<(String, String)> = columns.fetch_all(sqlite).await?;
    let fields = columns.iter().map(|(name, kind)| match kind.as_str() {
        "BLOB" => format!("'{name}', iif(\"{name}\" IS NULL, NULL, '\\x' || hex(\"{name}\"))"),
        _ => format!("'{name}', \"{name}\""),
    });
    let select = format!("SELECT json_object({}) FROM {table}", fields.collect::<Vec<_>>().join(", "));
    let insert = format!("INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::json)");
    sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *postgres).await?;
    let (mut rows, mut batch, mut bytes, mut count) =
        (sqlx::query_scalar(AssertSqlSafe(select)).fetch(sqlite), Vec::new(), 0, 0);
    loop {
        let row: Option<String> = rows.try_next().await?;
        let last = row.is_none();
        bytes += row.as_ref().map_or(0, String::len);
        batch.extend(row);
        if last || bytes >= BYTES_AT_ONCE {
            let list = format!("[{}]", std::mem::take(&mut batch).join(","));
            count += sqlx::query(AssertSqlSafe(&*insert)).bind(list).execute(&mut *postgres).await?.rows_affected();
            bytes = 0;
        }
        if last {
            break;
        }
    }
    for (name, _) in columns.iter().filter(|(_, kind)| kind == "INTEGER") {
        let next = format!("SELECT setval(pg_get_serial_sequence($1, $2), max(\"{name}\")) FROM {table}");
        sqlx::query(AssertSqlSafe(next)).bind(table).bind(name).execute(&mut *postgres).await?;
    }
    Ok(count)
}
