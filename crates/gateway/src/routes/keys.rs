//! Makes, lists and revokes keys, which are the one thing that the gateway owns.

use axum::Json;
use countersign_host::{Caller, Page, Problem, Role, config::DEFAULT_TENANT};
use countersign_store::gateway::Revocation;
use http::StatusCode;

use super::{Headers, NO_STORE, State};
use crate::{
    error::Result,
    extract::{Auth, Body, Path, Query},
    keyring,
    wire::{CreatedKey, Key, KeysQuery, List, NewKey},
};

/// A person who may manage keys.
struct Admin<'a>(&'a Caller);

impl<'a> Admin<'a> {
    fn new(auth: &'a Auth) -> Result<Self, Problem> {
        auth.0.caller.require_person(&[Role::Admin], "manage keys").map(|()| Self(&auth.0.caller))
    }

    /// The admins of the default tenant are the operators, and manage every tenant's keys.
    fn manages(&self, tenant: &str) -> bool {
        [tenant, DEFAULT_TENANT].contains(&self.0.tenant.as_str())
    }

    fn tenant(&self, named: Option<String>) -> Result<String, Problem> {
        Some(named.unwrap_or_else(|| self.0.tenant.clone())).filter(|tenant| self.manages(tenant)).ok_or_else(|| {
            let message = format!("only an admin of the tenant \"{DEFAULT_TENANT}\" may manage another tenant's keys");
            Problem::forbidden("other_tenant", message)
        })
    }
}

/// Reads the caller's own key.
#[utoipa::path(get, path = "/v1/me", responses((status = 200, description = "The key.", body = Key)))]
pub async fn get_me(auth: Auth) -> Json<Key> {
    Json(auth.0.as_ref().clone().into())
}

/// Makes a key. Human admins only.
#[utoipa::path(post, path = "/v1/keys", request_body = NewKey, responses(
    (status = 201, description = "The key, with its token.", body = CreatedKey),
))]
pub async fn create_key(
    auth: Auth,
    app: State,
    Body(new): Body<NewKey>,
) -> Result<(StatusCode, Headers, Json<CreatedKey>)> {
    let admin = Admin::new(&auth)?;
    let caller = keyring::caller(&admin.tenant(new.tenant)?, &new.subject, new.kind, &new.roles, &new.scopes);
    keyring::check(&caller).map_err(|why| Problem::invalid("invalid_body", why))?;
    let (key, token) = keyring::mint(caller, Some(admin.0.sub.clone()));
    app.keyring.stored.add(&key).await?;
    Ok((StatusCode::CREATED, NO_STORE, Json(CreatedKey { key: key.into(), token })))
}

/// Lists the keys in use: the config's, then the others by age. Human admins only.
#[utoipa::path(get, path = "/v1/keys", params(KeysQuery), responses(
    (status = 200, description = "A page of keys.", body = List<Key>),
))]
pub async fn list_keys(auth: Auth, app: State, Query(query): Query<KeysQuery>) -> Result<Json<List<Key>>> {
    let tenant = Admin::new(&auth)?.tenant(query.tenant)?;
    let (after, page) = (query.cursor.unwrap_or_default(), Page::new(query.limit.unwrap_or_default()));
    let configured = app.keyring.configured().filter(|key| key.caller.tenant == tenant && key.id > after);
    let mut keys: Vec<_> = configured.cloned().collect();
    keys.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    keys.extend(app.keyring.stored.list(&tenant, &after, page).await?);
    let next = page.cut(&mut keys, |key| key.id.clone());
    Ok(Json(List::new(keys, next)?))
}

/// Revokes a key, with its tickets and open streams. Human admins only.
#[utoipa::path(delete, path = "/v1/keys/{id}", responses(
    (status = 204, description = "Revoked."),
    (status = 409, description = "It is in the config, or is the tenant's last key of a human admin."),
))]
pub async fn revoke_key(auth: Auth, app: State, Path(id): Path<String>) -> Result<StatusCode> {
    let admin = Admin::new(&auth)?;
    if app.keyring.configured().any(|key| key.id == id && admin.manages(&key.caller.tenant)) {
        let message = "this key comes from the config; remove its [[keys]] entry and restart";
        return Err(Problem::conflict("key_in_config", message).into());
    }
    let missing = || Problem::not_found("key", &id);
    let key =
        app.keyring.stored.by_id(&id).await?.filter(|key| admin.manages(&key.caller.tenant)).ok_or_else(missing)?;
    // An operator may close another tenant altogether, and can let it in again.
    let keep_an_admin = key.caller.tenant == admin.0.tenant
        && !app.keyring.configured().any(|other| other.caller.tenant == key.caller.tenant && other.manages_keys());
    match app.keyring.stored.revoke(key, admin.0.sub.clone(), keep_an_admin).await? {
        Revocation::Done => Ok(StatusCode::NO_CONTENT),
        Revocation::NoSuchKey => Err(missing().into()),
        Revocation::LastAdmin => {
            let message = "this is the last key of a human admin, and nobody could manage keys; make another first";
            Err(Problem::conflict("last_admin_key", message).into())
        }
    }
}
