//! Who a certificate says its holder is, and how that is written among its alternative names.

use std::fmt;

use serde::{Deserialize, de::IntoDeserializer};
use url::Url;
use x509_parser::{certificate::X509Certificate, extensions::GeneralName};

use crate::{Caller, Kind, Service, config::is_name};

/// No name server can give out a name under `.internal`, and these are never looked up.
pub(super) const DOMAIN: &str = ".countersign.internal";
const CLIENTS: &str = "countersign://client/";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Identity {
    Service(Service),
    /// Software that calls the gRPC API. Never a person.
    Client(Caller),
}

/// The name that a service's certificate must hold, whatever its address.
pub fn server_name(service: Service) -> String {
    format!("{service}{DOMAIN}")
}

/// The URI by which a certificate names a client.
pub(super) fn client_uri(caller: &Caller) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.append_pair("tenant", &caller.tenant).append_pair("kind", &caller.kind.to_string());
    query.extend_pairs(caller.roles.iter().map(|role| ("role", role.to_string())));
    query.extend_pairs(caller.scopes.iter().map(|scope| ("scope", scope)));
    format!("{CLIENTS}{}?{}", caller.sub, query.finish())
}

fn client(uri: &str) -> Option<Caller> {
    fn named<'de, T: Deserialize<'de>>(name: String) -> Option<T> {
        T::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(name)).ok()
    }
    let (name, _) = uri.strip_prefix(CLIENTS)?.split_once('?').filter(|(name, _)| is_name(name))?;
    let uri = Url::parse(uri).ok()?;
    let values = |wanted| uri.query_pairs().filter(move |(key, _)| key == wanted).map(|(_, value)| value.into_owned());
    Some(Caller {
        tenant: values("tenant").next().filter(|tenant| is_name(tenant))?,
        sub: name.to_owned(),
        azp: name.to_owned(),
        kind: values("kind").next().and_then(named).filter(|kind| *kind != Kind::Human)?,
        roles: values("role").map(named).collect::<Option<_>>()?,
        scopes: values("scope").collect(),
    })
}

pub(super) fn alternative_names<'a>(certificate: &'a X509Certificate<'_>) -> &'a [GeneralName<'a>] {
    certificate.subject_alternative_name().ok().flatten().map_or(&[], |names| &names.value.general_names)
}

impl Identity {
    /// None unless the certificate names exactly one service or client.
    pub(super) fn of(certificate: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let mut named = alternative_names(&certificate).iter().filter_map(|name| match name {
            GeneralName::DNSName(name) => name.strip_suffix(DOMAIN)?.parse().ok().map(Self::Service),
            GeneralName::URI(uri) => client(uri).map(Self::Client),
            _ => None,
        });
        named.next().filter(|_| named.next().is_none())
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(service) => write!(f, "the {service}"),
            Self::Client(caller) => write!(f, "the client {}", caller.sub),
        }
    }
}
