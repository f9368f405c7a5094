//! What each kind of sender signs, and where it puts the signature. All use HMAC-SHA256.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use countersign_data::Timestamp;
use countersign_host::config::WebhookScheme;
use http::HeaderMap;
use serde::Deserialize;

/// What a delivery's headers say. None of it is true until a signature matches.
pub(super) struct Claim<'a> {
    /// What is signed before the body.
    pub prefix: String,
    pub signatures: Vec<Vec<u8>>,
    pub time: Option<Timestamp>,
    id: Option<&'a str>,
}

/// The HMAC key that a secret stands for.
pub(super) fn key(scheme: WebhookScheme, secret: &str) -> Result<Vec<u8>, &'static str> {
    match scheme {
        WebhookScheme::Standard => base64(secret.strip_prefix("whsec_").unwrap_or(secret))
            .ok_or("a secret must be whsec_ and then base64; for another kind of sender, set scheme"),
        // Stripe's secrets start with `whsec_` too, but are used whole.
        WebhookScheme::Stripe | WebhookScheme::Github => Ok(secret.into()),
    }
}

pub(super) fn claim(scheme: WebhookScheme, headers: &HeaderMap) -> Option<Claim<'_>> {
    let header = |name| headers.get(name)?.to_str().ok().filter(|value| !value.is_empty());
    let seconds = |text: &str| text.parse::<i64>().ok()?.checked_mul(1000).map(Timestamp);
    Some(match scheme {
        WebhookScheme::Standard => {
            let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
            let signatures = header("webhook-signature")?.split(' ');
            let signatures = signatures.filter_map(|part| base64(part.strip_prefix("v1,")?)).collect();
            Claim { prefix: format!("{id}.{time}."), signatures, time: Some(seconds(time)?), id: Some(id) }
        }
        WebhookScheme::Stripe => {
            let parts = header("stripe-signature")?.split(',').map(str::trim);
            let time = parts.clone().find_map(|part| part.strip_prefix("t="))?;
            let signatures = parts.filter_map(|part| hex::decode(part.strip_prefix("v1=")?).ok()).collect();
            Claim { prefix: format!("{time}."), signatures, time: Some(seconds(time)?), id: None }
        }
        WebhookScheme::Github => {
            let signature = hex::decode(header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?;
            Claim { prefix: String::new(), signatures: vec![signature], time: None, id: None }
        }
    })
}

/// The signed bytes that every delivery of one event shares. An unsigned id would let a replay pass as a new event.
pub(super) fn identity<'a>(scheme: WebhookScheme, claim: &Claim<'a>, body: &'a [u8]) -> Cow<'a, [u8]> {
    #[derive(Deserialize)]
    struct Event {
        id: String,
    }
    match scheme {
        WebhookScheme::Stripe => {
            serde_json::from_slice(body).map_or(body.into(), |Event { id }| id.into_bytes().into())
        }
        WebhookScheme::Standard | WebhookScheme::Github => claim.id.map_or(body, str::as_bytes).into(),
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()
}
