//! The settings of the bus.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::rules::Rules;

/// `[bus]`. Without a `url`, the bus stays within the process.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BusConfig {
    /// A NATS server, or several of one cluster with commas between them.
    pub url: Option<String>,
    pub user: Option<String>,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub token_file: Option<PathBuf>,
    /// A `.creds` file.
    pub credentials: Option<PathBuf>,
    /// A folder with `ca.pem`, and with `cert.pem` and `key.pem` if the server asks for a certificate.
    pub tls: Option<PathBuf>,
}

impl BusConfig {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.url.iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = (&'static str, &mut PathBuf)> {
        let paths = [&mut self.password_file, &mut self.token_file, &mut self.credentials, &mut self.tls];
        let keys = ["password_file", "token_file", "credentials", "tls"];
        keys.into_iter().zip(paths).filter_map(|(key, path)| Some((key, path.as_mut()?)))
    }

    pub(super) fn check(&self, rules: &mut Rules) {
        for server in self.servers() {
            let url = Url::parse(server).ok().filter(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host());
            let bare = |url: Url| url.path().len() <= 1 && url.query().is_none() && url.fragment().is_none();
            if server.contains('@') {
                let message = "keep the secret out of the URL: give user with password_env or password_file";
                rules.require(false, &["url"], message);
            } else {
                rules.require(url.is_some_and(bare), &["url"], "write it like nats://host:4222 or tls://host:4222");
            }
        }
        let secrets = [
            ("password_env", self.password_env.is_some()),
            ("password_file", self.password_file.is_some()),
            ("token_env", self.token_env.is_some()),
            ("token_file", self.token_file.is_some()),
            ("credentials", self.credentials.is_some()),
        ];
        for (key, _) in secrets.into_iter().filter(|(_, given)| *given).skip(1) {
            let message = "give only one of password_env, password_file, token_env, token_file and credentials";
            rules.require(false, &[key], message);
        }
        let password = self.password_env.is_some() || self.password_file.is_some();
        rules.require(
            self.user.is_some() == password,
            &["user"],
            "give user together with password_env or password_file",
        );
        for (key, name) in [("password_env", &self.password_env), ("token_env", &self.token_env)] {
            name.iter().for_each(|name| rules.variable(name, &[key]));
        }
    }
}
