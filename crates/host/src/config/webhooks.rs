//! The settings of webhooks.

use countersign_data::Span;
use serde::Deserialize;

use super::default_tenant;

/// `[webhooks.<name>]`, served at `POST /hooks/<name>`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    /// The flow that each delivery starts.
    pub flow: String,
    /// The variable that holds the signing secret, or several on a line each.
    pub secret_env: String,
    #[serde(default = "default_tenant")]
    pub tenant: String,
    /// What policies see as `input.scopes`.
    #[serde(default)]
    pub scopes: Vec<String>,
    #[serde(default)]
    pub scheme: WebhookScheme,
    /// How far a signed time may be from now, either way. Five minutes by default.
    pub window: Option<Span>,
}

/// How a sender signs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WebhookScheme {
    /// Standard Webhooks.
    #[default]
    Standard,
    Stripe,
    Github,
}
