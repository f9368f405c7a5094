//! `countersign keys`.

use anyhow::Result;
use countersign_gateway::wire::{CreatedKey, Key, KeysQuery, NewKey};
use countersign_host::{Kind, Role};
use reqwest::Method;
use serde_json::json;

use super::{Api, named};
use crate::terminal::{BOLD, GOOD, PLAIN, Text, WARN};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys, without their tokens
    List {
        /// [default: your own]
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Make a key, and print its token this once
    Create {
        /// Who holds it; the record names them so
        subject: String,
        /// human, service (ordinary software) or agent (a model decides)
        #[arg(long, value_parser = named::<Kind>)]
        kind: Kind,
        /// admin, author, publisher, approver, runner or auditor; several with commas
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',', value_parser = named::<Role>)]
        roles: Vec<Role>,
        /// For policies to read; may be repeated
        #[arg(long = "scope", value_name = "SCOPE")]
        scopes: Vec<String>,
        /// [default: your own]
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Revoke a key by its id
    Revoke { key: String },
    /// Show the key that you are using
    Whoami,
}

impl Command {
    pub async fn run(self, api: Api) -> Result<()> {
        match self {
            Self::List { tenant } => {
                let keys = api.list(&["keys"], &KeysQuery { tenant, ..KeysQuery::default() }, None).await?;
                api.table(&keys, "There are no keys.", ["KEY", "SUBJECT", "KIND", "ROLES", "SCOPES"], |it: &Key| {
                    [it.id.clone(), it.subject.clone(), it.kind.to_string(), roles(it), it.scopes.join(",")]
                })
            }
            Self::Create { subject, kind, roles, scopes, tenant } => {
                let made: CreatedKey = api.post(&["keys"], &NewKey { subject, kind, roles, scopes, tenant }).await?;
                show(&made.key).line(WARN, "Keep its token now: it is not shown again.").err();
                api.print(&made, Text::new().line(PLAIN, &made.token))
            }
            Self::Revoke { key } => {
                api.send(api.request(Method::DELETE, &["keys", &key])?).await?;
                api.print(&json!({"id": key, "revoked": true}), Text::new().line(GOOD, format_args!("Revoked {key}.")))
            }
            Self::Whoami => {
                let key = api.get(&["me"]).await?;
                api.print(&key, show(&key))
            }
        }
    }
}

fn roles(key: &Key) -> String {
    key.roles.iter().map(Role::to_string).collect::<Vec<_>>().join(",")
}

fn show(key: &Key) -> Text {
    Text::new()
        .line(BOLD, format_args!("Key {}", key.id))
        .field("subject", &key.subject)
        .field("kind", key.kind)
        .field("roles", roles(key))
        .field("scopes", key.scopes.join(","))
        .field("tenant", &key.tenant)
}
