//! Makes keys, and finds the key that a token belongs to.

use std::{collections::HashMap, sync::Arc};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use countersign_data::{Digest, Timestamp};
use countersign_host::{
    Caller, Kind, Role,
    config::{KeyConfig, is_name},
    now,
};
use countersign_store::{
    Store, StoreError,
    gateway::{Key, KeyStore},
};

/// Starts the id of a key from the config. It sorts before stored keys' ids, so one cursor pages through both.
pub(crate) const CONFIGURED: &str = "config_";
const MAX_NAME_BYTES: usize = 255;
const MAX_SCOPES: usize = 100;

/// Keys by the digest of their token. Only digests are compared, so timing says nothing about a token.
type Keys = HashMap<Digest, Arc<Key>>;

pub(crate) struct Keyring {
    configured: Keys,
    pub stored: KeyStore,
}

impl Keyring {
    pub fn new(configured: Keys, store: Store) -> Self {
        Self { configured, stored: KeyStore::new(store) }
    }

    pub fn configured(&self) -> impl Iterator<Item = &Key> {
        self.configured.values().map(Arc::as_ref)
    }

    pub async fn find(&self, token_digest: Digest) -> Result<Option<Arc<Key>>, StoreError> {
        match self.configured.get(&token_digest) {
            Some(key) => Ok(Some(key.clone())),
            None => self.stored.by_token(token_digest).await,
        }
    }
}

/// The config's keys. `variable` reads the environment.
pub(crate) fn configured(entries: &[KeyConfig], variable: impl Fn(&str) -> Option<String>) -> Result<Keys, String> {
    let mut keys = Keys::new();
    for KeyConfig { subject, kind, roles, scopes, tenant, token_env } in entries {
        let refuse = |why: String| format!("the config's key for {subject:?}: {why}");
        let token = variable(token_env).unwrap_or_default();
        // A token read from a file often ends in a line break, which no header can carry.
        let token = token.trim();
        if token.is_empty() {
            return Err(refuse(format!("the variable {token_env} is not set, or is empty; set it to the key's token")));
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refuse(format!("the token in {token_env} must be ASCII with no spaces, to fit in a header")));
        }
        let caller = caller(tenant, subject, *kind, roles, scopes);
        check(&caller).map_err(refuse)?;
        let (id, token_digest) = (format!("{CONFIGURED}{token_env}"), digest(token));
        let key = Key { id, token_digest, caller, created_by: None, created_at: Timestamp::default() };
        if let Some(other) = keys.insert(token_digest, Arc::new(key)) {
            let other = &other.caller.sub;
            return Err(refuse(format!(
                "{token_env} holds the same token as the key for {other:?}; give each its own"
            )));
        }
    }
    Ok(keys)
}

/// The holder of a key, who acts on its own authority.
pub(crate) fn caller(tenant: &str, subject: &str, kind: Kind, roles: &[Role], scopes: &[String]) -> Caller {
    let roles = Role::ALL.into_iter().filter(|role| roles.contains(role)).collect();
    Caller { tenant: tenant.into(), sub: subject.into(), azp: subject.into(), kind, roles, scopes: scopes.into() }
}

/// Refuses names that would mislead in a journal, a terminal or the path of a tenant's policies.
pub(crate) fn check(caller: &Caller) -> Result<(), String> {
    let Caller { tenant, sub, scopes, .. } = caller;
    if !is_name(tenant) {
        let rule = "1 to 64 letters, digits, _, - or . and start with a letter or digit";
        return Err(format!("the tenant {tenant:.80?} must be {rule}"));
    }
    if scopes.len() > MAX_SCOPES {
        return Err(format!("a key has a limit of {MAX_SCOPES} scopes"));
    }
    for (what, name) in [("subject", sub)].into_iter().chain(scopes.iter().map(|scope| ("scope", scope))) {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) || name.trim() != name {
            return Err(format!(
                "a {what} must be 1 to {MAX_NAME_BYTES} bytes, with no control character and no space at either end"
            ));
        }
    }
    Ok(())
}

/// A new key and its token. Ids sort by age.
pub(crate) fn mint(caller: Caller, created_by: Option<String>) -> (Key, String) {
    let (token, created_at) = (secret("cs"), now());
    let id = format!("key_{:012x}{:012x}", created_at.0, rand::random::<u64>() >> 16);
    (Key { id, token_digest: digest(&token), caller, created_by, created_at }, token)
}

/// 256 random bits, which is why a plain digest is enough to store. The prefix lets secret scanners find a leak.
pub(crate) fn secret(prefix: &str) -> String {
    format!("{prefix}_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
}

pub(crate) fn digest(secret: &str) -> Digest {
    Digest::of(&[secret.as_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[&str]) -> Result<Keys, String> {
        let entry = |name: &&str| KeyConfig {
            subject: name.to_lowercase(),
            kind: Kind::Human,
            roles: vec![],
            scopes: vec![],
            tenant: "default".to_owned(),
            token_env: (*name).to_owned(),
        };
        let set = HashMap::from([("A", "s3cret"), ("B", "s3cret\r\n"), ("EMPTY", ""), ("SPACED", "s3cret s3cret")]);
        configured(&variables.iter().map(entry).collect::<Vec<_>>(), |name| set.get(name).map(ToString::to_string))
    }

    #[test]
    fn an_unusable_token_is_refused_by_its_variable_and_never_shown() {
        for variables in [&["UNSET"][..], &["EMPTY"], &["SPACED"], &["A", "B"]] {
            let error = read(variables).unwrap_err();
            assert!(error.contains(variables.last().unwrap()) && !error.contains("s3cret"), "{error}");
        }
    }

    #[test]
    fn a_line_break_after_a_token_is_not_part_of_it() {
        assert_eq!(read(&["B"]).unwrap()[&digest("s3cret")].caller.sub, "b");
    }
}
