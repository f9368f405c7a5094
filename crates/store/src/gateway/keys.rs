//! API keys, found by the digest of their token.

use std::sync::Arc;

use countersign_data::{Digest, Timestamp};
use countersign_host::{Caller, Kind, Page, Role, now};

use crate::{Result, Store, StoreError, cache::Cache};

// Without this, on Postgres:  A sees B's key,  B sees A's key,  A revokes its own,  B revokes its own,  none is left.
const TAKE_TURN: &str = "UPDATE api_key_turns SET taken = taken + 1";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub id: String,
    pub token_digest: Digest,
    pub caller: Caller,
    /// Absent where no caller asked for the key.
    pub created_by: Option<String>,
    pub created_at: Timestamp,
}

impl Key {
    /// Whether its holder can make and revoke keys.
    pub fn manages_keys(&self) -> bool {
        self.caller.kind == Kind::Human && self.caller.holds(&[Role::Admin])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Revocation {
    Done,
    NoSuchKey,
    LastAdmin,
}

type Row = (String, Vec<u8>, String, Option<String>, i64);

macro_rules! select_keys {
    ($filter:literal) => {
        sqlx::query_as::<_, Row>(concat!(
            "SELECT id, token_digest, caller, created_by, created_at_ms FROM api_keys WHERE revoked_at_ms IS NULL AND ",
            $filter
        ))
    };
}

fn key((id, token_digest, caller, created_by, created_at): Row) -> Result<Key> {
    let caller = serde_json::from_str(&caller).map_err(|error| StoreError::Corrupt(format!("key {id}: {error}")))?;
    Ok(Key { id, token_digest: digest(token_digest)?, caller, created_by, created_at: Timestamp(created_at) })
}

pub(super) fn digest(bytes: Vec<u8>) -> Result<Digest> {
    bytes.try_into().map(Digest).map_err(|_| StoreError::Corrupt("a token's digest is not 32 bytes".to_owned()))
}

/// The keys in use. A revoked key stays in the table as a record, and nothing here finds it.
#[derive(Clone)]
pub struct KeyStore {
    store: Store,
    by_token: Arc<Cache<Digest, Arc<Key>>>,
}

impl KeyStore {
    pub fn new(store: Store) -> Self {
        Self { by_token: Arc::new(Cache::new(&store)), store }
    }

    pub async fn by_token(&self, token_digest: Digest) -> Result<Option<Arc<Key>>> {
        let load = async {
            let row = with_pool!(self.store, read, |pool| {
                Box::pin(select_keys!("token_digest = $1").bind(&token_digest.0[..]).fetch_optional(pool)).await
            })?;
            row.map(|row| key(row).map(Arc::new)).transpose()
        };
        self.by_token.get(token_digest, load).await
    }

    pub async fn by_id(&self, id: &str) -> Result<Option<Key>> {
        let row = with_pool!(self.store, read, |pool| select_keys!("id = $1").bind(id).fetch_optional(pool).await)?;
        row.map(key).transpose()
    }

    /// A tenant's keys after the id `after`.
    pub async fn list(&self, tenant: &str, after: &str, page: Page) -> Result<Vec<Key>> {
        let rows = with_pool!(self.store, read, |pool| {
            let query = select_keys!("tenant = $1 AND id > $2 ORDER BY id LIMIT $3");
            query.bind(tenant).bind(after).bind(page.rows()).fetch_all(pool).await
        })?;
        rows.into_iter().map(key).collect()
    }

    pub async fn add(&self, key: &Key) -> Result<()> {
        self.insert(key, false).await.map(drop)
    }

    /// Adds a key only if none is in use, and says whether it did.
    pub async fn add_first(&self, key: &Key) -> Result<bool> {
        self.insert(key, true).await
    }

    async fn insert(&self, key: &Key, only_first: bool) -> Result<bool> {
        let caller = serde_json::to_string(&key.caller).expect("a caller is plain data");
        with_pool!(self.store, write, |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query(TAKE_TURN).execute(&mut *transaction).await?;
            let added = sqlx::query(
                "INSERT INTO api_keys (id, token_digest, tenant, caller, manages_keys, created_by, created_at_ms)
                 SELECT $1, $2, $3, $4, $5, $6, $7
                 WHERE NOT ($8 AND EXISTS (SELECT 1 FROM api_keys WHERE revoked_at_ms IS NULL))",
            )
            .bind(&key.id)
            .bind(&key.token_digest.0[..])
            .bind(&key.caller.tenant)
            .bind(&caller)
            .bind(key.manages_keys())
            .bind(&key.created_by)
            .bind(key.created_at.0)
            .bind(only_first)
            .execute(&mut *transaction)
            .await?;
            transaction.commit().await?;
            Ok(added.rows_affected() == 1)
        })
    }

    /// With `keep_an_admin`, refuses to leave the key's tenant without a stored key that manages keys.
    pub async fn revoke(&self, key: Key, by: String, keep_an_admin: bool) -> Result<Revocation> {
        let keys = self.clone();
        // In a task, so that a caller that hangs up cannot come between the commit and the clearing.
        let task = tokio::spawn(async move {
            let revocation = keys.mark_revoked(&key, &by, keep_an_admin && key.manages_keys()).await;
            keys.by_token.clear();
            revocation
        });
        task.await.expect("a revocation does not panic")
    }

    async fn mark_revoked(&self, key: &Key, by: &str, needs_another_admin: bool) -> Result<Revocation> {
        with_pool!(self.store, write, |pool| {
            let mut transaction = pool.begin().await?;
            sqlx::query(TAKE_TURN).execute(&mut *transaction).await?;
            let another_admin: Option<bool> = sqlx::query_scalar(
                "UPDATE api_keys SET revoked_by = $1, revoked_at_ms = $2 WHERE id = $3 AND revoked_at_ms IS NULL
                 RETURNING EXISTS (SELECT 1 FROM api_keys other
                     WHERE other.tenant = $4 AND other.id <> $3 AND other.manages_keys AND other.revoked_at_ms IS NULL)",
            )
            .bind(by)
            .bind(now().0)
            .bind(&key.id)
            .bind(&key.caller.tenant)
            .fetch_optional(&mut *transaction)
            .await?;
            Ok(match another_admin {
                None => Revocation::NoSuchKey,
                Some(false) if needs_another_admin => transaction.rollback().await.map(|()| Revocation::LastAdmin)?,
                Some(_) => transaction.commit().await.map(|()| Revocation::Done)?,
            })
        })
    }
}
