//! Reads and adds single fields of an encoded request, whatever its type.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use prost::Message;
use tonic::{Status, body::Body};

use super::methods::Kind;
use crate::{Caller, Problem};

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;

/// The fields that we read. Decoding skips the others.
#[derive(Message)]
struct StartWait {
    #[prost(uint32, tag = 5)]
    wait_ms: u32,
}

#[derive(Message)]
struct PollWait {
    #[prost(uint32, optional, tag = 3)]
    wait_ms: Option<u32>,
}

#[derive(Message)]
struct WithCaller {
    #[prost(message, optional, tag = 1)]
    caller: Option<countersign_proto::Caller>,
}

/// The whole body of a request that holds one message.
#[derive(Clone)]
pub(crate) struct Framed(Bytes);

impl Framed {
    pub async fn read(body: Body) -> Result<Self, Status> {
        let bytes = body.collect().await?.to_bytes();
        match bytes.split_first_chunk::<PREFIX_BYTES>() {
            Some(([0, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
                Ok(Self(bytes))
            }
            _ => Err(Problem::invalid("invalid_request", "send exactly one gRPC message, not compressed").into()),
        }
    }

    pub fn into_body(self) -> Body {
        Body::new(Full::new(self.0))
    }

    fn fields<M: Message + Default>(&self) -> Result<M, prost::DecodeError> {
        M::decode(&self.0[PREFIX_BYTES..])
    }

    /// In protobuf, a later number replaces an earlier one.
    fn append(&self, fields: &impl Message) -> Self {
        let (message, more) = (&self.0[PREFIX_BYTES..], fields.encode_to_vec());
        let mut bytes = vec![0];
        bytes.put_u32((message.len() + more.len()) as u32);
        bytes.extend(message.iter().chain(&more));
        Self(bytes.into())
    }

    /// The `wait_ms` of a `StartRunRequest` or a `GetRunRequest`.
    pub fn wait(&self, kind: Kind) -> Duration {
        let wait_ms = match kind {
            Kind::Start => self.fields().map(|start: StartWait| start.wait_ms).ok(),
            Kind::Poll => self.fields().ok().and_then(|poll: PollWait| poll.wait_ms),
            _ => None,
        };
        Duration::from_millis(wait_ms.unwrap_or_default().into())
    }

    /// This poll, with what is left of its wait.
    pub fn after_waiting(&self, spent: Duration) -> Self {
        self.append(&PollWait { wait_ms: Some(self.wait(Kind::Poll).saturating_sub(spent).as_millis() as u32) })
    }

    /// This request, made by `caller`. One that names a caller is refused, since protobuf would merge the two.
    pub fn made_by(&self, caller: &Caller) -> Result<Self, Problem> {
        match self.fields::<WithCaller>() {
            Ok(WithCaller { caller: None }) => Ok(self.append(&WithCaller { caller: caller.to_wire() })),
            Ok(_) => {
                Err(Problem::forbidden("caller_not_allowed", "leave out `caller`: the certificate says who calls"))
            }
            Err(error) => Err(Problem::invalid("invalid_request", error.to_string())),
        }
    }
}
