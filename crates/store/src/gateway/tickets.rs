//! Stream tickets, found by their digest.

use countersign_data::{Digest, Timestamp};

use crate::{Result, Store};

/// Lets its bearer read one run's stream as the key that asked for it.
#[derive(Debug, Clone)]
pub struct Ticket {
    pub digest: Digest,
    pub run_id: String,
    pub token_digest: Digest,
    pub expires_at: Timestamp,
}

#[derive(Clone)]
pub struct TicketStore(Store);

impl TicketStore {
    pub fn new(store: Store) -> Self {
        Self(store)
    }

    /// Adds a ticket, and drops those that have expired by `now`.
    pub async fn add(&self, ticket: &Ticket, now: Timestamp) -> Result<()> {
        with_pool!(self.0, write, |pool| {
            let mut transaction = pool.begin().await?;
            let sweep = sqlx::query("DELETE FROM stream_tickets WHERE expires_at_ms <= $1");
            sweep.bind(now.0).execute(&mut *transaction).await?;
            sqlx::query(
                "INSERT INTO stream_tickets (digest, run_id, token_digest, expires_at_ms) VALUES ($1, $2, $3, $4)",
            )
            .bind(&ticket.digest.0[..])
            .bind(&ticket.run_id)
            .bind(&ticket.token_digest.0[..])
            .bind(ticket.expires_at.0)
            .execute(&mut *transaction)
            .await?;
            Ok(transaction.commit().await?)
        })
    }

    /// The token digest of the key behind a ticket, if the ticket is for this run and holds at `now`.
    pub async fn holder(&self, digest: Digest, run_id: &str, now: Timestamp) -> Result<Option<Digest>> {
        let sql = "SELECT token_digest FROM stream_tickets WHERE digest = $1 AND run_id = $2 AND expires_at_ms > $3";
        let holder = with_pool!(self.0, read, |pool| {
            sqlx::query_scalar(sql).bind(&digest.0[..]).bind(run_id).bind(now.0).fetch_optional(pool).await
        })?;
        holder.map(super::keys::digest).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_ticket_holds_until_it_expires_and_is_then_swept() {
        let folder = tempfile::tempdir().unwrap();
        let tickets = TicketStore::new(Store::embedded(folder.path()).await.unwrap());
        let (digest, token_digest) = (Digest([1; 32]), Digest([2; 32]));
        let ticket = Ticket { digest, run_id: "run".to_owned(), token_digest, expires_at: Timestamp(100) };
        tickets.add(&ticket, Timestamp(0)).await.unwrap();
        assert_eq!(tickets.holder(digest, "run", Timestamp(99)).await.unwrap(), Some(token_digest));
        assert_eq!(tickets.holder(digest, "run", Timestamp(100)).await.unwrap(), None);

        let later = Ticket { digest: Digest([3; 32]), expires_at: Timestamp(200), ..ticket };
        tickets.add(&later, Timestamp(100)).await.unwrap();
        assert_eq!(tickets.holder(digest, "run", Timestamp(0)).await.unwrap(), None);
    }
}
