//! JSON Schemas, checked without fetching anything.

use std::sync::Arc;

use serde_json::Value;

/// The most violations named in one message.
const MAX_VIOLATIONS: usize = 5;

/// A compiled JSON Schema and the document that it came from.
#[derive(Debug, Clone)]
pub struct Schema(Arc<(Value, jsonschema::Validator)>);

impl Schema {
    /// Compiles a schema. A `$ref` to another file or host is refused.
    pub fn new(document: Value) -> Result<Self, String> {
        let validator = jsonschema::options().offline().build(&document).map_err(|error| {
            format!("not a valid JSON Schema{}: {error}", at(error.instance_path().as_str(), " at"))
        })?;
        Ok(Self(Arc::new((document, validator))))
    }

    pub fn document(&self) -> &Value {
        &self.0.0
    }

    /// The names under `properties`.
    pub fn properties(&self) -> impl Iterator<Item = &str> {
        self.document()
            .get("properties")
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
            .map(|(name, _)| name.as_str())
    }

    /// Says which fields break the schema. The message quotes no value, which may be private or huge.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let validator = &self.0.1;
        if validator.is_valid(value) {
            return Ok(());
        }
        let violations = validator.iter_errors(value).take(MAX_VIOLATIONS).map(|error| {
            let field = at(error.instance_path().as_str(), "field");
            error.masked_with(if field.is_empty() { "the value".to_owned() } else { field }).to_string()
        });
        Err(violations.collect::<Vec<_>>().join("; "))
    }
}

fn at(pointer: &str, lead: &str) -> String {
    pointer.strip_prefix('/').map_or_else(String::new, |path| format!("{lead} \"{}\"", path.replace('/', ".")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_violation_names_the_field_and_not_its_value() {
        let schema = Schema::new(json!({"properties": {"amount": {"type": "number"}}})).unwrap();
        assert_eq!(schema.check(&json!({"amount": 5})), Ok(()));
        let message = schema.check(&json!({"amount": "40000"})).unwrap_err();
        assert!(message.contains("\"amount\"") && !message.contains("40000"), "{message}");
    }

    #[test]
    fn a_reference_to_another_file_is_refused() {
        assert!(Schema::new(json!({"$ref": "file:///schema.json"})).is_err());
    }
}
