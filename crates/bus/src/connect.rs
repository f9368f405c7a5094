//! Makes one connection to NATS. Secrets and certificates are read each time, so they can change without a restart.

use std::{error::Error, fs, io, path::Path, time::Duration};

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event};
use countersign_host::config::BusConfig;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

const CONNECT_WITHIN: Duration = Duration::from_secs(2);
/// A server that misses three of these in a row counts as away.
const PING: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum BusError {
    /// Trying again is no use until someone changes something.
    #[error("{0}")]
    Settings(String),
    #[error("{0}")]
    Away(String),
}

#[derive(Clone)]
pub(crate) struct Connection {
    pub client: Client,
    /// A connection is never used again once it has broken: the library would queue messages and send them late.
    pub lost: CancellationToken,
}

pub(crate) async fn connect(config: &BusConfig) -> Result<Connection, BusError> {
    let (servers, lost) = (config.servers().collect::<Vec<_>>(), CancellationToken::new());
    let (broken, last_complaint) = (lost.clone(), Mutex::new(None));
    let options = secure(config, log_in(config).map_err(BusError::Settings)?)
        .name("countersign")
        .no_echo()
        .connection_timeout(CONNECT_WITHIN)
        .ping_interval(PING)
        .ignore_discovered_servers()
        .max_reconnects(servers.len())
        .event_callback(move |event| {
            match event {
                Event::Disconnected | Event::Closed => broken.cancel(),
                // Such as a subject that this user may not use, which would be said again for every message.
                Event::ServerError(error) => {
                    let kind = error.to_string().split('"').next().map(str::to_owned);
                    if std::mem::replace(&mut *last_complaint.lock(), kind.clone()) != kind {
                        tracing::error!(%error, "NATS refused something; check the permissions of its user");
                    }
                }
                _ => {}
            }
            async {}
        });
    let client = options.connect(&servers).await.map_err(|error| explain(&error, &servers.join(", ")))?;
    Ok(Connection { client, lost })
}

fn log_in(config: &BusConfig) -> Result<ConnectOptions, String> {
    let password = secret("password", config.password_env.as_deref(), config.password_file.as_deref())?;
    let token = secret("token", config.token_env.as_deref(), config.token_file.as_deref())?;
    Ok(match (config.user.clone().zip(password), token, &config.credentials) {
        (Some((user, password)), ..) => ConnectOptions::with_user_and_password(user, password),
        (_, Some(token), _) => ConnectOptions::with_token(token),
        (.., Some(file)) => ConnectOptions::with_credentials(&(read("credentials", file)? + "\n"))
            .map_err(|_| "bus.credentials is not a .creds file with a user's JWT and seed")?,
        _ => ConnectOptions::new(),
    })
}

fn secret(kind: &str, variable: Option<&str>, file: Option<&Path>) -> Result<Option<String>, String> {
    let Some(name) = variable else { return file.map(|file| read(&format!("{kind}_file"), file)).transpose() };
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.map(Some).ok_or_else(|| format!("bus.{kind}_env: the variable {name} is not set"))
}

/// The error leaves out the path, since someone may have pasted the secret in its place.
fn read(key: &str, file: &Path) -> Result<String, String> {
    let text = fs::read_to_string(file).map_err(|error| format!("cannot read the file of bus.{key}: {error}"))?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if text.is_empty() { Err(format!("the file of bus.{key} is empty")) } else { Ok(text.to_owned()) }
}

fn secure(config: &BusConfig, options: ConnectOptions) -> ConnectOptions {
    let Some(folder) = &config.tls else { return options };
    let options = options.require_tls(true).add_root_certificates(folder.join("ca.pem"));
    let (certificate, key) = (folder.join("cert.pem"), folder.join("key.pem"));
    if certificate.exists() { options.add_client_certificate(certificate, key) } else { options }
}

fn explain(error: &ConnectError, place: &str) -> BusError {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let handshake = cause.is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData);
    match error.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => BusError::Settings(format!(
            "NATS at {place} refused the credentials; check bus.user and its password, the token, or bus.credentials"
        )),
        kind if handshake || kind == ConnectErrorKind::Tls => BusError::Settings(format!(
            "no TLS connection to NATS at {place}: {error}; check bus.url, and ca.pem, cert.pem and key.pem in bus.tls"
        )),
        _ => BusError::Away(format!("cannot reach NATS at {place}: {error}")),
    }
}
