//! Reads the fields of one object of the document, noting each problem and carrying on.

use countersign_data::Schema;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{expr::Template, problem::Problems};

pub(crate) struct Fields<'a> {
    object: Option<&'a Map<String, Value>>,
    pub pointer: String,
    /// How messages name the object, such as `node "pay"`.
    pub owner: String,
    pub node: Option<&'a str>,
    asked: Vec<&'static str>,
    pub problems: &'a mut Problems,
}

impl<'a> Fields<'a> {
    /// Null counts as an empty object, as it is what YAML makes of `data:` with nothing after it.
    pub fn new(value: &'a Value, pointer: String, owner: String, problems: &'a mut Problems) -> Self {
        let mut fields = Self { object: value.as_object(), pointer, owner, node: None, asked: Vec::new(), problems };
        if !value.is_object() && !value.is_null() {
            fields.problem("", "bad_field", "must be an object, with named fields");
        }
        fields
    }

    /// The fields of the object under `key`.
    pub fn nested(&mut self, key: &'static str) -> Fields<'_> {
        let value = self.raw(key).unwrap_or(&Value::Null);
        if !value.is_object() && !value.is_null() {
            self.problem(key, "bad_field", format!("has a \"{key}\" that is not an object, with named fields"));
        }
        let (pointer, owner) = (self.at(key), self.owner.clone());
        Fields {
            object: value.as_object(),
            pointer,
            owner,
            node: self.node,
            asked: Vec::new(),
            problems: self.problems,
        }
    }

    pub fn at(&self, key: &str) -> String {
        let escaped = key.replace('~', "~0").replace('/', "~1");
        if key.is_empty() { self.pointer.clone() } else { format!("{}/{escaped}", self.pointer) }
    }

    /// Notes a problem at `key`. The message goes on from the owner's name.
    pub fn problem(&mut self, key: &str, code: &'static str, message: impl AsRef<str>) {
        self.problems.add(&self.at(key), code, self.node, format!("{} {}", self.owner, message.as_ref()));
    }

    /// The value under `key`, null included.
    pub fn raw(&mut self, key: &'static str) -> Option<&'a Value> {
        self.asked.push(key);
        self.object?.get(key)
    }

    /// The value under `key`, unless it is absent or null.
    pub fn get(&mut self, key: &'static str) -> Option<&'a Value> {
        self.raw(key).filter(|value| !value.is_null())
    }

    /// Notes a problem unless `key` is there. `what` says what it should hold.
    pub fn require(&mut self, key: &'static str, what: &str) {
        if self.get(key).is_none() {
            self.problem("", "missing_field", format!("needs \"{key}\": {what}"));
        }
    }

    /// A setting that is fixed when the flow is published.
    pub fn fixed<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        let value = self.get(key)?;
        if value.as_str().is_some_and(|text| text.starts_with('=')) {
            let message = format!("computes \"{key}\", which whoever publishes the flow must see; write its value");
            self.problem(key, "bad_field", message);
            return None;
        }
        T::deserialize(value)
            .map_err(|error| self.problem(key, "bad_field", format!("has a bad \"{key}\": {error}")))
            .ok()
    }

    /// A fixed whole number from 1 to `most`.
    pub fn count(&mut self, key: &'static str, most: u32) -> Option<u32> {
        let count = self.get(key)?.as_u64().filter(|count| (1..=most.into()).contains(count));
        if count.is_none() {
            self.problem(key, "bad_field", format!("has a bad \"{key}\": write a whole number from 1 to {most}"));
        }
        count?.try_into().ok()
    }

    pub fn schema(&mut self, key: &'static str) -> Option<Schema> {
        let schema = Schema::new(self.get(key)?.clone());
        schema.map_err(|error| self.problem(key, "bad_schema", format!("has a \"{key}\" that is {error}"))).ok()
    }

    /// A value that may hold expressions. A broken one reads as null, so that checking can go on.
    pub fn template(&mut self, key: &'static str) -> Option<Template> {
        Some(Template::compile(self.get(key)?).unwrap_or_else(|errors| {
            for error in errors {
                let message = format!("{} has a bad expression: {}", self.owner, error.message);
                self.problems.add(&(self.at(key) + &error.pointer), "bad_expression", self.node, message);
            }
            null()
        }))
    }

    /// A template whose value, if it holds no expression, must pass `read` already.
    pub fn setting<T>(&mut self, key: &'static str, read: fn(&Value) -> Result<T, String>) -> Option<Template> {
        let template = self.template(key)?;
        if let Some(Err(error)) = template.constant().filter(|value| !value.is_null()).map(read) {
            self.problem(key, "bad_field", format!("has a bad \"{key}\": {error}"));
        }
        Some(template)
    }

    pub fn list(&mut self, key: &'static str) -> &'a [Value] {
        let value = self.get(key);
        if value.is_some_and(|value| !value.is_array()) {
            self.problem(key, "bad_field", format!("has a \"{key}\" that is not a list"));
        }
        value.and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    /// Refuses every field that was not asked for and is not one of `kept`, which the runtime never reads.
    pub fn finish(mut self, kept: &[&'static str]) {
        let mut known = std::mem::take(&mut self.asked);
        known.sort_unstable();
        known.dedup();
        for key in self.object.into_iter().flat_map(Map::keys) {
            if !known.contains(&key.as_str()) && !kept.contains(&key.as_str()) {
                let mend = self.problems.mend_or_list(key, &[&known, kept].concat());
                self.problem(key, "unknown_field", format!("has an unknown field {key:.80?}{mend}"));
            }
        }
    }
}

pub(crate) fn null() -> Template {
    Template::compile(&Value::Null).expect("null holds no expression")
}
