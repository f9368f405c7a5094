//! Messages that NATS keeps, in a JetStream stream.

use std::time::Duration;

use async_nats::jetstream::{self, Context, message::PublishMessage, stream::Config};

use crate::{connect::Connection, messages::ROOT};

/// What a stream that we create keeps. Past either limit, the oldest messages go.
const MAX_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_BYTES: i64 = 1 << 30;
/// How long the stream remembers an id, and drops a second message that has it.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
/// The limits on a message count its headers too. This is room for an id of 80 bytes.
const HEADER_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StreamError(String);

/// A stream, for as long as one connection lasts.
pub struct Stream {
    connection: Connection,
    context: Context,
    room: usize,
}

impl Stream {
    /// Creates the stream if it is missing. One that exists keeps its settings.
    pub(crate) async fn open(connection: Connection, family: &str) -> Result<Self, StreamError> {
        let (context, name) = (jetstream::new(connection.client.clone()), format!("{ROOT}_{family}").to_uppercase());
        let config = Config {
            name: name.clone(),
            subjects: vec![format!("{ROOT}.{family}.>")],
            max_age: MAX_AGE,
            max_bytes: MAX_BYTES,
            duplicate_window: DUPLICATE_WINDOW,
            ..Config::default()
        };
        let stream = context.get_or_create_stream(config).await.map_err(|error| {
            StreamError(format!(
                "cannot find or create the stream {name}: {error}; run NATS with JetStream (-js) and 1 GiB to spare, \
                 or create the stream yourself"
            ))
        })?;
        let own_limit = usize::try_from(stream.cached_info().config.max_message_size).ok().filter(|most| *most > 0);
        let room = connection.client.max_payload().min(own_limit.unwrap_or(usize::MAX)).saturating_sub(HEADER_BYTES);
        Ok(Self { connection, context, room })
    }

    /// The most bytes in the body of a message.
    pub fn room(&self) -> usize {
        self.room
    }

    /// Whether the connection has broken, which the bus has logged.
    pub fn is_lost(&self) -> bool {
        self.connection.lost.is_cancelled()
    }

    /// Succeeds once the stream holds a message with this id. After an error it may or may not.
    pub async fn append(&self, subject: String, id: &str, body: Vec<u8>) -> Result<(), StreamError> {
        let message = PublishMessage::build().message_id(id).payload(body.into());
        let stored = async { self.context.send_publish(subject, message).await?.await };
        match self.connection.lost.run_until_cancelled(stored).await {
            Some(stored) => stored.map(drop).map_err(|error| StreamError(error.to_string())),
            None => Err(StreamError("the connection has broken".to_owned())),
        }
    }
}
