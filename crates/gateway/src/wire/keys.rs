//! API keys.

use countersign_host::{Kind, Role};
use countersign_store::gateway as store;
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoParams, ToSchema,
    openapi::{ArrayBuilder, ObjectBuilder, Type},
};

use super::Time;
use crate::keyring::CONFIGURED;

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    #[schema(min_length = 1, max_length = 255)]
    pub subject: String,
    #[schema(schema_with = kinds)]
    pub kind: Kind,
    #[serde(default)]
    #[schema(schema_with = roles)]
    pub roles: Vec<Role>,
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The caller's own by default. Only an admin of the tenant `default` may name another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

/// A key, without its token.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: String,
    pub subject: String,
    #[schema(schema_with = kinds)]
    pub kind: Kind,
    #[schema(schema_with = roles)]
    pub roles: Vec<Role>,
    pub scopes: Vec<String>,
    pub tenant: String,
    /// Whether it comes from the config file, where alone it can be removed.
    pub in_config: bool,
    pub created_by: Option<String>,
    pub created_at: Option<Time>,
}

impl From<store::Key> for Key {
    fn from(key: store::Key) -> Self {
        Self {
            in_config: key.id.starts_with(CONFIGURED),
            id: key.id,
            subject: key.caller.sub,
            kind: key.caller.kind,
            roles: key.caller.roles,
            scopes: key.caller.scopes,
            tenant: key.caller.tenant,
            created_by: key.created_by,
            created_at: Time::unless_zero(key.created_at.0),
        }
    }
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub key: Key,
    /// Shown this once.
    pub token: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KeysQuery {
    /// The caller's own by default. Only an admin of the tenant `default` may name another.
    pub tenant: Option<String>,
    pub cursor: Option<String>,
    pub limit: Option<u32>,
}

fn names(names: impl IntoIterator<Item: ToString>) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names.into_iter().map(|name| name.to_string())))
}

fn kinds() -> ObjectBuilder {
    names([Kind::Human, Kind::Service, Kind::Agent])
}

fn roles() -> ArrayBuilder {
    ArrayBuilder::new().items(names(Role::ALL))
}
