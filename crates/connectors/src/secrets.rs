//! Reads a tool's secrets from their variables, and takes them out of whatever the tool says.

use std::{cmp::Reverse, mem};

use countersign_data::{Outcome, json};
use countersign_host::config::Setting;
use serde_json::Value;

use crate::url_template::encode;

const MASK: &str = "[secret]";
/// A shorter text turns up in honest data, which masking would spoil.
const MIN_SECRET_BYTES: usize = 6;
/// A word this long is masked on its own, as the token of `Bearer …` or a line of a key file.
const MIN_WORD_BYTES: usize = 12;
/// How much of a tool's own words an error carries.
const EXCERPT_CHARS: usize = 500;

/// The texts that must not come back from one tool or server.
#[derive(Default)]
pub(crate) struct Secrets {
    /// Longest first, so that a part never breaks up the whole.
    forms: Vec<String>,
}

impl Secrets {
    /// The setting's value. A secret one is remembered.
    pub fn read(&mut self, setting: &Setting) -> Result<String, String> {
        let value = setting.read()?;
        if let Setting::Secret { prefix, .. } = setting {
            self.remember(&value[prefix.len()..]);
        }
        Ok(value)
    }

    fn remember(&mut self, secret: &str) {
        let words = secret.split_whitespace().filter(|word| word.len() >= MIN_WORD_BYTES);
        for text in words.chain((secret.len() >= MIN_SECRET_BYTES).then_some(secret)) {
            let quoted = Value::from(text).to_string();
            self.forms.extend([text.to_owned(), quoted[1..quoted.len() - 1].to_owned(), encode(text).to_string()]);
        }
        self.forms.sort_by_cached_key(|form| (Reverse(form.len()), form.clone()));
        self.forms.dedup();
    }

    fn mask(&self, text: &mut String) {
        for form in &self.forms {
            if text.contains(form) {
                *text = text.replace(form, MASK);
            }
        }
    }

    fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask(text),
            Value::Number(number) if self.forms.contains(&number.to_string()) => *value = MASK.into(),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => {
                for (mut key, mut item) in mem::take(fields) {
                    self.mask(&mut key);
                    self.mask_value(&mut item);
                    fields.insert(key, item);
                }
            }
            _ => {}
        }
    }

    pub fn masked(&self, mut value: Value) -> Value {
        self.mask_value(&mut value);
        value
    }

    pub fn scrub(&self, mut outcome: Outcome) -> Outcome {
        match &mut outcome {
            _ if self.forms.is_empty() => {}
            Ok(result) => self.mask_value(result),
            Err(error) => self.mask(&mut error.message),
        }
        outcome
    }

    /// The start of what a tool said, on one line that is safe to print. It masks first: a cut could split a secret.
    pub fn excerpt(&self, said: &str) -> String {
        // JSON can spell a secret in many ways, and writing it again leaves one.
        let mut text = json::parse(said.as_bytes()).map_or_else(|_| said.to_owned(), |value| value.to_string());
        self.mask(&mut text);
        let mut letters = text.trim().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
        let start: String = letters.by_ref().take(EXCERPT_CHARS).collect();
        start + letters.next().map_or("", |_| "…")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn knowing(secret: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.remember(secret);
        secrets
    }

    #[test]
    fn a_secret_is_masked_however_it_is_spelled_and_wherever_the_cut_falls() {
        let secrets = knowing("Bearer abc/def\"ghi+jkl");
        assert_eq!(secrets.excerpt(r#"{"got": "abc\/def\u0022ghi+jkl"}"#), r#"{"got":"[secret]"}"#);
        assert_eq!(secrets.excerpt("?k=abc%2Fdef%22ghi%2Bjkl\r\n\x1b[2J"), "?k=[secret]   [2J");
        let cut = secrets.excerpt(&format!("{}abc/def\"ghi+jkl", "x".repeat(EXCERPT_CHARS - 4)));
        assert!(cut.ends_with("x[sec…"), "{cut}");
    }

    #[test]
    fn keys_and_numbers_are_masked_but_a_very_short_secret_spoils_no_data() {
        let echoed = json!({"12345678": [12_345_678, "id 12345678", 1234]});
        assert_eq!(knowing("12345678").scrub(Ok(echoed.clone())), Ok(json!({MASK: [MASK, "id [secret]", 1234]})));
        assert_eq!(knowing("123").scrub(Ok(echoed.clone())), Ok(echoed));
    }
}
