//! A run to evaluate against, and the two kinds of table that the tests are written in.

mod language;
mod limits;
mod templates;

use countersign_data::json;
use serde_json::json;

use super::*;

struct Run(Value);

impl Run {
    fn with_input(input: Value) -> Self {
        Self(json!({
            "input": input,
            "nodes": {"pay": {"receipt": "r1", "fee": 2}, "fraud-check": {"score": 0.25}},
            "errors": {"ship": {"code": "timeout", "message": "no answer"}},
        }))
    }

    fn sample() -> Self {
        Self::with_input(json!({
            "amount": 100, "float": 100.0, "price": 19.99, "text": "40000", "name": "Zoë Ünal", "nothing": null,
            "big": 9_007_199_254_740_993_u64, "max": u64::MAX, "min": i64::MIN, "secret": "hunter2(", "formula": "=1 + 1",
            "items": [{"sku": "b", "n": 2}, {"sku": "a", "n": 5}, {"sku": "c", "n": 2, "gift": true}],
            "status": {"404": "missing"},
        }))
    }

    fn table(&self, table: Table) -> &Value {
        &self.0[if table == Table::Nodes { "nodes" } else { "errors" }]
    }

    /// The value, or the message from compiling or evaluating.
    fn evaluate(&self, template: impl Into<Value>) -> Result<Value, String> {
        let template = Template::compile(&template.into()).map_err(|errors| errors[0].message.clone())?;
        template.evaluate(self).map(|value| (*value).clone()).map_err(|error| error.message)
    }

    /// Each line is `expression => JSON`, compared as text so that key order and the form of numbers count.
    #[track_caller]
    fn gives(&self, table: &str) {
        self.check(table, |outcome, wanted| {
            let wanted = json::parse(wanted.as_bytes()).expect(wanted).to_string();
            outcome.as_ref().map(Value::to_string) == Ok(wanted)
        });
    }

    /// Each line is `expression => words of its error`.
    #[track_caller]
    fn fails(&self, table: &str) {
        self.check(table, |outcome, words| {
            outcome.as_ref().is_err_and(|message| message.contains(words) && !message.contains("hunter2"))
        });
    }

    #[track_caller]
    fn check(&self, table: &str, right: impl Fn(&Result<Value, String>, &str) -> bool) {
        let wrong = table.trim().lines().filter_map(|line| {
            let (source, wanted) = line.trim().rsplit_once(" => ").expect(line);
            let outcome = self.evaluate(format!("={source}"));
            (!right(&outcome, wanted)).then(|| format!("{line}\n    gave {:.300}", format!("{outcome:?}")))
        });
        let wrong: Vec<_> = wrong.collect();
        assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    }
}

impl Bindings for Run {
    fn variable(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    fn entry(&self, table: Table, id: &str) -> Option<&Value> {
        self.table(table).get(id)
    }

    fn ids(&self, table: Table) -> Vec<&str> {
        self.table(table).as_object().unwrap().keys().map(String::as_str).collect()
    }

    fn now(&self) -> Timestamp {
        "2030-03-31T01:30:15.250Z".parse().unwrap()
    }
}
