//! Turns `COUNTERSIGN_<SECTION>_<KEY>` variables into settings.

use figment::{
    Figment,
    error::Kind,
    value::{Dict, Value},
};
use toml_edit::Item;

use super::Config;

/// One setting given by a variable.
pub(super) struct Override {
    pub variable: String,
    pub path: Vec<String>,
    text: String,
}

impl Override {
    /// The variables that are settings: those that name a section, unless the config names them as secrets.
    pub fn among(variables: impl IntoIterator<Item = (String, String)>, file: &Item) -> Vec<Self> {
        let sections = sections();
        let mut overrides: Vec<_> = (variables.into_iter())
            .filter(|(_, text)| !text.is_empty())
            .filter_map(|(variable, text)| Some(Self { path: path_of(&variable, sections, file)?, variable, text }))
            .collect();
        let naming = overrides.iter().filter(|change| change.path.last().is_some_and(|key| names_a_secret(key)));
        let mut secrets: Vec<_> = naming.map(|change| change.text.clone()).collect();
        collect_secrets(file, &mut secrets);
        overrides.retain(|change| !secrets.contains(&change.variable));
        overrides.sort_by(|a, b| a.path.cmp(&b.path));
        overrides
    }

    /// Whether this setting and `path` are the same, or one lies inside the other.
    pub fn meets(&self, path: &[impl AsRef<str>]) -> bool {
        self.path.iter().zip(path).all(|(ours, theirs)| ours == theirs.as_ref())
    }

    /// The setting inside its tables. Only lists and tables are parsed, so that a folder named `2030` stays text.
    pub fn as_table(&self) -> Value {
        let parsed = self.text.starts_with(['[', '{']).then(|| self.text.parse().ok()).flatten();
        let value = parsed.unwrap_or_else(|| Value::from(self.text.clone()));
        self.path.iter().rfold(value, |value, key| Dict::from([(key.clone(), value)]).into())
    }
}

/// The fields of [`Config`], which serde lists when it meets one that is not among them.
fn sections() -> &'static [&'static str] {
    match Figment::from(("?", true)).extract::<Config>().map_err(|error| error.kind) {
        Err(Kind::UnknownField(_, sections)) => sections,
        _ => unreachable!("the config denies unknown fields"),
    }
}

fn path_of(variable: &str, sections: &[&str], file: &Item) -> Option<Vec<String>> {
    let name = variable.strip_prefix("COUNTERSIGN_")?;
    let (section, rest) = (sections.iter())
        .find_map(|section| Some((section, name.strip_prefix(&section.to_uppercase())?.strip_prefix('_')?)))?;
    let (mut path, mut table) = (vec![(*section).to_owned()], file.get(section));
    for step in rest.trim_start_matches('_').split("__") {
        // A variable cannot spell `Send-Mail`, so a key of the file answers to its nearest spelling.
        let mut keys = table.and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter());
        let key = match keys.find(|(key, _)| key.replace(['-', '.'], "_").eq_ignore_ascii_case(step)) {
            Some((key, _)) => key.to_owned(),
            None if path.last().is_some_and(|table| table == "env") => step.to_owned(),
            None => step.to_lowercase(),
        };
        table = table.and_then(|table| table.get(&key));
        path.push(key);
    }
    Some(path)
}

fn names_a_secret(key: &str) -> bool {
    key == "env" || key.ends_with("_env")
}

fn collect_secrets(item: &Item, secrets: &mut Vec<String>) {
    for (key, inner) in item.as_table_like().into_iter().flat_map(|table| table.iter()) {
        secrets.extend(inner.as_str().filter(|_| names_a_secret(key)).map(str::to_owned));
        collect_secrets(inner, secrets);
    }
    (0_usize..).map_while(|index| item.get(index)).for_each(|inner| collect_secrets(inner, secrets));
}
