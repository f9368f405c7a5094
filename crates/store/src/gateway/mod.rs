//! The gateway's tables: keys and stream tickets.

mod keys;
mod tickets;

pub use keys::{Key, KeyStore, Revocation};
pub use tickets::{Ticket, TicketStore};
