//! The operator's webhooks: their secrets, and whether a delivery is really the sender's.

mod schemes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use countersign_data::{Digest, Span, Timestamp};
use countersign_host::{
    Caller, Kind, Problem, Role,
    config::{WebhookConfig, WebhookScheme, is_name},
};
use http::HeaderMap;

use crate::keyring;

const DEFAULT_WINDOW: Span = Span::seconds(300);
/// One captured delivery lets anyone guess at the secret offline.
const MIN_SECRET_BYTES: usize = 16;

pub(crate) struct Webhook {
    pub flow_id: String,
    pub caller: Caller,
    scheme: WebhookScheme,
    window: Span,
    keys: Vec<hmac::Key>,
}

pub(crate) struct Webhooks(HashMap<String, Webhook>);

impl Webhooks {
    /// The config's webhooks. `variable` reads the environment.
    pub fn new(
        entries: &BTreeMap<String, WebhookConfig>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let webhooks = entries.iter().map(|(name, config)| {
            let webhook = Webhook::new(name, config, &variable(&config.secret_env).unwrap_or_default());
            Ok((name.clone(), webhook.map_err(|why| format!("the config's webhook {name:.80?}: {why}"))?))
        });
        webhooks.collect::<Result<_, String>>().map(Self)
    }

    /// The webhook that a delivery is for, and the `Idempotency-Key` of its run. Every refusal reads the same.
    pub fn admit(
        &self,
        name: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: Timestamp,
    ) -> Result<(&Webhook, String), Problem> {
        let admitted = self.0.get(name).and_then(|webhook| {
            let key = webhook.verify(headers, body, now);
            let key = key.inspect_err(|why| tracing::warn!(webhook = name, "a delivery was refused: {why}"));
            Some((webhook, key.ok()?))
        });
        admitted.ok_or_else(|| Problem::unauthenticated("the delivery has no valid, recent signature for this path"))
    }
}

impl Webhook {
    fn new(name: &str, config: &WebhookConfig, secrets: &str) -> Result<Self, String> {
        let WebhookConfig { flow, tenant, scopes, scheme, window, .. } = config;
        if !is_name(name) {
            return Err("its name must be 1 to 64 letters, digits, _, - or . and start with a letter or digit".into());
        }
        countersign_flow::check_id(flow).map_err(|why| format!("flow: {why}"))?;
        let caller = keyring::caller(tenant, &format!("webhook:{name}"), Kind::Service, &[Role::Runner], scopes);
        keyring::check(&caller)?;
        match (scheme, window) {
            (WebhookScheme::Github, Some(_)) => return Err("GitHub signs no time; remove window".into()),
            (_, Some(Span(..1000))) => return Err("window must be at least 1s".into()),
            _ => {}
        }
        let key = |secret| match schemes::key(*scheme, secret)? {
            key if key.len() < MIN_SECRET_BYTES => Err(format!("a secret must be at least {MIN_SECRET_BYTES} bytes")),
            key => Ok(hmac::Key::new(hmac::HMAC_SHA256, &key)),
        };
        let keys = secrets.lines().map(str::trim).filter(|line| !line.is_empty()).map(key);
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if keys.is_empty() {
            // Not quoted, as someone may have pasted the secret in place of the variable's name.
            return Err("the variable that secret_env names is not set, or is empty; set it to the secret".into());
        }
        // No key has this `azp` with this `sub`, so none can use up a delivery's `Idempotency-Key`.
        let caller = Caller { azp: "webhook".to_owned(), ..caller };
        Ok(Self { flow_id: flow.clone(), caller, scheme: *scheme, window: window.unwrap_or(DEFAULT_WINDOW), keys })
    }

    fn verify(&self, headers: &HeaderMap, body: &[u8], now: Timestamp) -> Result<String, &'static str> {
        let claim = schemes::claim(self.scheme, headers).ok_or("its scheme's headers are missing or ill-formed")?;
        let signed_with = |key| {
            let mut context = hmac::Context::with_key(key);
            context.update(claim.prefix.as_bytes());
            context.update(body);
            let tag = context.sign();
            claim.signatures.iter().any(|signature| verify_slices_are_equal(tag.as_ref(), signature).is_ok())
        };
        if !self.keys.iter().any(signed_with) {
            return Err("no signature matches the secret");
        }
        if claim.time.is_some_and(|time| time.since(now).max(now.since(time)) > self.window) {
            return Err("its time is outside the window; it is a replay, or a clock is wrong");
        }
        Ok(Digest::of(&[&schemes::identity(self.scheme, &claim, body)]).to_string())
    }
}
