//! Runs the table in `rego.txt`, on the guardian and on the real `opa`.

use std::{fs, process::Command};

use countersign_guardian::Policies;
use countersign_proto::Decision;
use serde_json::{Value, json};

use crate::{call, files};

const TABLE: &str = include_str!("rego.txt");

struct Row {
    name: &'static str,
    policy: String,
    answer: &'static str,
    as_in_opa: bool,
}

fn table() -> (Value, Vec<Row>) {
    let mut parts = TABLE.split("\n## ");
    let args = parts.next().and_then(|preface| Some(&preface[preface.find("\n{")?..])).unwrap();
    let rows = parts.map(|row| {
        let (name, rest) = row.trim().split_once('\n').unwrap();
        let (rules, last) = rest.rsplit_once('\n').unwrap();
        let policy = format!("package countersign\n{rules}\ndeny contains json.marshal(value)\n");
        Row { name, policy, answer: &last[3..], as_in_opa: last.starts_with("=>") }
    });
    (serde_json::from_str(args).unwrap(), rows.collect())
}

fn assert_answers(rows: impl Iterator<Item = Row>, answer: impl Fn(&Row) -> String) {
    let wrong = rows.map(|row| (answer(&row), row)).filter(|(found, row)| found != row.answer);
    let wrong: Vec<_> = wrong.map(|(found, row)| format!("{}: {found}, not {}", row.name, row.answer)).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn tricky_rego_gets_the_answers_in_the_table() {
    let (args, rows) = table();
    assert_answers(rows.into_iter(), |row| {
        let Ok(policies) = Policies::from_files(&files(&[("p.rego", &row.policy)])) else { return "refused".into() };
        let reply = policies.judge(&call(&args.to_string()));
        match (reply.decision(), &reply.reasons[..]) {
            (Decision::Allow, []) => "undefined".into(),
            (Decision::Deny, [reason]) if reason.starts_with("policy error at p.rego:") => "error".into(),
            (Decision::Deny, [value]) => value.clone(),
            _ => format!("{reply:?}"),
        }
    });
}

#[test]
#[ignore = "needs `opa` on the PATH"]
fn opa_gives_the_same_answers() {
    let (args, rows) = table();
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("input.json"), json!({"args": args}).to_string()).unwrap();
    assert_answers(rows.into_iter().filter(|row| row.as_in_opa), |row| {
        fs::write(dir.path().join("p.rego"), &row.policy).unwrap();
        let words = "eval --strict-builtin-errors -d p.rego -i input.json data.countersign.deny".split(' ');
        let output = Command::new("opa").args(words).current_dir(&dir).output().unwrap();
        let reply: Value = serde_json::from_slice(&output.stdout).unwrap();
        match reply["errors"][0]["code"].as_str() {
            Some(code) if code.starts_with("eval_") => "error",
            Some(_) => "refused",
            None => reply["result"][0]["expressions"][0]["value"][0].as_str().unwrap_or("undefined"),
        }
        .into()
    });
}
