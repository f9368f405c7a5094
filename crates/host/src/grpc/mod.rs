//! gRPC on a socket: what each method allows, how connections are secured, and the server.

mod access;
pub(crate) mod message;
pub(crate) mod methods;
mod server;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;

pub use server::{Readiness, Server};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{Code, body::Body};

use crate::{
    Problem, Service,
    config::ClusterConfig,
    tls::{Mutual, TlsError},
};

pub(crate) type Request = http::Request<Body>;
pub(crate) type Response = http::Response<Body>;

/// The code by which a replica says that it did nothing, so that another may be asked.
pub(crate) const NOT_READY: &str = "not_ready";
/// A stream whose reader has stalled holds its whole window. Thousands can before they hold up their connection.
pub(crate) const STREAM_WINDOW_BYTES: u32 = 256 << 10;
pub(crate) const CONNECTION_WINDOW_BYTES: u32 = i32::MAX.unsigned_abs();

fn not_ready(service: Service) -> Problem {
    Problem::new(Code::Unavailable, NOT_READY, format!("this {service} is stopping; ask another"))
}

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// How one service's connections are secured, both ways.
#[derive(Clone)]
pub enum Security {
    Mutual(Mutual),
    /// Nobody is identified, so every local process may call everything.
    Loopback,
}

impl Security {
    pub fn open(config: &ClusterConfig, service: Service) -> Result<Self, TlsError> {
        match (&config.tls, config.plaintext) {
            (Some(folder), false) => Mutual::open(folder, service).map(Self::Mutual),
            (None, true) => Ok(Self::Loopback),
            (Some(_), true) => Err(TlsError("set either cluster.tls or cluster.plaintext, not both".to_owned())),
            (None, false) => Err(TlsError(format!(
                "the {service} needs a certificate: run `countersign certs init certs`, and set cluster.tls to \
                 certs/{service}; or, where every service is on loopback, set cluster.plaintext = true"
            ))),
        }
    }

    /// Refuses to listen on, or dial, an address at which plain text would leave the machine.
    pub fn allow(&self, address: SocketAddr) -> Result<(), TlsError> {
        match self {
            Self::Loopback if !address.ip().to_canonical().is_loopback() => Err(TlsError(format!(
                "cluster.plaintext is for loopback only, and {address} is not; use 127.0.0.1, or set cluster.tls"
            ))),
            _ => Ok(()),
        }
    }

    /// Ends when our certificates have changed. Connections are then replaced, so that none outlives its certificate.
    pub(crate) fn renewed(&self) -> impl Future<Output = ()> + use<> {
        let renewed = match self {
            Self::Mutual(tls) => Some(tls.renewed()),
            Self::Loopback => None,
        };
        async {
            match renewed {
                Some(renewed) => renewed.await,
                None => std::future::pending().await,
            }
        }
    }
}
