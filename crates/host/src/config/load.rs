//! Reads the config file, lays the variables over it, and says where a fault lies.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use countersign_data::did_you_mean;
use figment::{
    Figment,
    error::Kind,
    providers::{Format, Serialized, Toml},
};
use toml_edit::{ImDocument, Item};

use super::{Config, overrides::Override, rules};

const DEFAULT_FILE: &str = "countersign.toml";

/// Why the settings cannot be used. It quotes no value, since someone may have pasted a secret in its place.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// Reads `path`, or else `./countersign.toml` if there is one, and then the `COUNTERSIGN_*` variables.
    pub fn load(path: Option<&Path>) -> Result<Self, ConfigError> {
        let default = Path::new(DEFAULT_FILE);
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into_owned(), value.to_string_lossy().into_owned()));
        Self::load_with(path.or(default.symlink_metadata().is_ok().then_some(default)), variables)
    }

    pub(super) fn load_with(
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, ConfigError> {
        let text = file.map(read).transpose()?.unwrap_or_default();
        let name = file.unwrap_or(Path::new(DEFAULT_FILE));
        // The parser's own message prints the line, which may hold a secret.
        let document = ImDocument::parse(text.as_str()).map_err(|error| {
            let line = line_at(&text, error.span().map_or(0, |span| span.start));
            ConfigError(format!("{}:{line}: not valid TOML: {}", name.display(), error.message().replace('\n', "; ")))
        })?;
        let variables: Vec<_> = variables.into_iter().collect();
        let set = variables.iter().map(|(name, _)| name.clone()).collect();
        let overrides = Override::among(variables, document.as_item());
        let figment = overrides.iter().fold(Figment::from(Toml::string(&text)), |figment, change| {
            figment.merge(Serialized::defaults(change.as_table()))
        });
        let sources = Sources { name, document, overrides };

        // Lossy, because a variable's value is text even where the setting is a number.
        let mut config: Self = figment
            .extract_lossy()
            .map_err(|error| ConfigError(sources.locate(&error.path, &explain(&error, &figment))))?;
        let faults = rules::faults(&config, set);
        if !faults.is_empty() {
            let lines: Vec<_> = faults.iter().map(|(path, message)| sources.locate(path, message)).collect();
            return Err(ConfigError(lines.join("\n")));
        }

        let folder = name.parent().unwrap_or(Path::new(""));
        sources.anchor(&["store", "data"], &mut config.store.data, folder);
        config.bus.paths().for_each(|(key, path)| sources.anchor(&["bus", key], path, folder));
        let tls = [
            (["cluster", "tls"], &mut config.cluster.tls),
            (["gateway", "tls_cert"], &mut config.gateway.tls_cert),
            (["gateway", "tls_key"], &mut config.gateway.tls_key),
        ];
        for (key, path) in tls {
            path.iter_mut().for_each(|path| sources.anchor(&key, path, folder));
        }
        let tools = config.tools.iter_mut().map(|(name, tool)| ("tools", name, &mut tool.tls));
        let servers = config.mcp_servers.iter_mut().map(|(name, server)| ("mcp_servers", name, &mut server.tls));
        for (table, name, tls) in tools.chain(servers) {
            let Some(tls) = tls else { continue };
            for (key, path) in [("ca", &mut tls.ca), ("cert", &mut tls.cert), ("key", &mut tls.key)] {
                path.iter_mut().for_each(|path| sources.anchor(&[table, name, "tls", key], path, folder));
            }
        }
        match &mut config.policies.dir {
            Some(dir) => sources.anchor(&["policies", "dir"], dir, folder),
            none => *none = file.map(|_| folder.join("policies")).filter(|dir| dir.is_dir()),
        }
        for (server, settings) in &mut config.mcp_servers {
            let cwd = settings.cwd.get_or_insert_with(|| ".".into());
            sources.anchor(&["mcp_servers", server, "cwd"], cwd, folder);
            *cwd = path::absolute(&cwd).map_err(|error| ConfigError(format!("mcp_servers.{server}.cwd: {error}")))?;
        }
        Ok(config)
    }
}

fn read(file: &Path) -> Result<String, ConfigError> {
    let fail = |why: &dyn std::fmt::Display| ConfigError(format!("cannot read the config {}: {why}", file.display()));
    let bytes = fs::read(file).map_err(|error| fail(&error))?;
    let text = String::from_utf8(bytes).map_err(|_| fail(&"it is not UTF-8; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// What is wrong, without the value that is wrong.
fn explain(error: &figment::Error, figment: &Figment) -> String {
    let choose = |given: &str, known: &[&str]| match did_you_mean(given, known.iter().copied()) {
        mend if mend.is_empty() => format!("; use one of {}", known.join(", ")),
        mend => mend,
    };
    match &error.kind {
        Kind::UnknownField(key, known) => format!("unknown key{}", choose(key, known)),
        Kind::UnknownVariant(value, known) => format!("unknown value{}", choose(value, known)),
        Kind::MissingField(key) => format!("the key \"{key}\" is missing"),
        Kind::InvalidType(_, expected) | Kind::InvalidValue(_, expected) => {
            let plain = match expected.as_str() {
                "u16" | "u32" | "u64" | "usize" => "a whole number in range, from 0 up",
                "a sequence" => "a list in [brackets]",
                "a boolean" => "true or false",
                table if table == "a map" || table.starts_with("struct ") => "a table",
                choice if choice.starts_with("enum ") => "a string",
                other => other,
            };
            format!("expected {plain}")
        }
        other => match figment.find_value(&error.path.join(".")).ok().and_then(|value| value.into_string()) {
            Some(value) => other.to_string().replace(&format!("{value:.40?}"), "this"),
            None => other.to_string(),
        },
    }
}

/// Where the settings came from.
struct Sources<'a> {
    name: &'a Path,
    document: ImDocument<&'a str>,
    overrides: Vec<Override>,
}

impl Sources<'_> {
    /// The variable that set `path` or a table around it.
    fn setter(&self, path: &[impl AsRef<str>]) -> Option<&Override> {
        self.overrides.iter().find(|change| change.path.len() <= path.len() && change.meets(path))
    }

    /// Makes a path from the file relative to the file. One from a variable is relative to the working folder.
    fn anchor(&self, key: &[&str], path: &mut PathBuf, folder: &Path) {
        if self.setter(key).is_none() {
            *path = folder.join(&path);
        }
    }

    /// `file:line: key: message`, or `VARIABLE: key: message`.
    fn locate(&self, path: &[String], message: &str) -> String {
        let (mut item, mut offset, mut depth): (&Item, _, _) = (self.document.as_item(), 0, 0);
        for step in path {
            let Some(next) = item.get(step).or_else(|| item.get(step.parse::<usize>().ok()?)) else { break };
            let key = item.as_table_like().and_then(|table| table.key(step)?.span());
            offset = key.or(next.span()).map_or(offset, |span| span.start);
            (item, depth) = (next, depth + 1);
        }
        let maker = || self.overrides.iter().find(|change| depth < path.len() && change.meets(path));
        let place = match self.setter(path).or_else(maker) {
            Some(change) => change.variable.clone(),
            None => format!("{}:{}", self.name.display(), line_at(self.document.raw(), offset)),
        };
        format!("{place}: {}: {message}", path.join(".").escape_debug())
    }
}
