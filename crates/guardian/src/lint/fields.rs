//! Finds reads and comparisons that no call can satisfy, and that Rego would take as a quiet "no".

use std::collections::BTreeMap;

use countersign_data::{Schema, did_you_mean, nearest};
use serde_json::Value;

use super::reads::{Comparison, Read, Reads};
use crate::{
    PolicyProblem,
    input::{EFFECTS, FIELDS, HISTORY_FIELDS, ORIGINS, STATUSES, TOOL_FIELDS},
    rego::Policy,
};

/// Holds rules to the parts of `input` that are the same for every tool.
pub fn input(reads: &Reads, faults: &mut Vec<PolicyProblem>) {
    for Read { path, span, .. } in &reads.all {
        let [Some("input"), steps @ ..] = &path[..] else { continue };
        let (depth, field, known): (_, _, &[&str]) = match *steps {
            [Some(field), ..] if !FIELDS.contains(&field) => (1, field, &FIELDS),
            [Some("tool"), Some(field), ..] => (2, field, &TOOL_FIELDS),
            [Some("history"), None, Some(field), ..] if !HISTORY_FIELDS.contains(&field) => (3, field, &HISTORY_FIELDS),
            [Some("history"), None, Some("tool" | "status"), Some(field), ..] => (4, field, &[]),
            [Some(parent), Some(field), ..] if parent != "args" => (2, field, &[]),
            _ => continue,
        };
        if !known.contains(&field) {
            let message = format!("{} has no field {field:?}{}", written(&path[..depth]), choices(field, known));
            faults.push(PolicyProblem::at(span, message));
        }
    }
    for Comparison { read: Read { path, span, .. }, texts, .. } in &reads.comparisons {
        let known: &[&str] = match path[1..] {
            [Some("origin")] => &ORIGINS,
            [Some("tool"), Some("effect")] => &EFFECTS,
            [Some("history"), None, Some("status")] => &STATUSES,
            [Some("scopes")] if !texts.is_empty() => {
                faults.push(PolicyProblem::at(span, "input.scopes is a list; write `\"a scope\" in input.scopes`"));
                continue;
            }
            [Some("tool")] if !texts.is_empty() => {
                faults.push(PolicyProblem::at(span, "input.tool is an object; compare input.tool.name"));
                continue;
            }
            _ => continue,
        };
        for text in texts.iter().filter(|text| !known.contains(text)) {
            faults
                .push(PolicyProblem::at(span, format!("{} is never {text:?}{}", written(path), choices(text, known))));
        }
    }
}

/// Holds rules to the tools' names and to the schemas of their arguments.
pub fn tools(reads: &Reads, tools: &BTreeMap<String, Option<Schema>>, doubts: &mut Vec<PolicyProblem>) {
    if tools.is_empty() {
        return;
    }
    let mut selected: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    for Comparison { read, texts, selects } in &reads.comparisons {
        if let [Some("tool"), Some("name")] | [Some("history"), None, Some("tool")] = read.path[1..] {
            for name in texts.iter().filter(|name| !tools.contains_key(**name)) {
                let mend = choices(name, &tools.keys().map(String::as_str).collect::<Vec<_>>());
                doubts.push(PolicyProblem::at(read.span, format!("no tool is named {name:?}{mend}")));
            }
            selected.entry(read.rule).or_default().extend(texts.iter().filter(|_| *selects));
        }
    }
    for Read { path, span, rule } in &reads.all {
        let ([Some("input"), Some("args"), steps @ ..]
        | [Some("input"), Some("history"), None, Some("args"), steps @ ..]) = &path[..]
        else {
            continue;
        };
        let meant = |tool: &str| selected.get(rule).is_none_or(|names| names.is_empty() || names.contains(&tool));
        let (mut open, mut gaps) = (false, Vec::new());
        let described = tools.iter().any(|(tool, schema)| {
            let found = schema.as_ref().map_or(Found::Open, |schema| find(schema.document(), steps, 0));
            match found {
                Found::Described => return true,
                Found::Open => open |= meant(tool),
                Found::Missing(depth, beside) => gaps.push((depth, beside)),
            }
            false
        });
        let Some(depth) = gaps.iter().map(|(depth, _)| *depth).max().filter(|_| !described) else { continue };
        let mut beside: Vec<_> = gaps.into_iter().filter(|gap| gap.0 == depth).flat_map(|gap| gap.1).collect();
        beside.sort_unstable();
        beside.dedup();
        let field = steps[depth].unwrap_or_default();
        // A tool that does not list its arguments may take any, so then only a likely slip is worth a word.
        if !open || nearest(field, beside.iter().copied()).is_some() {
            let path = written(&path[..=path.len() - steps.len() + depth]);
            doubts.push(PolicyProblem::at(span, format!("no tool's schema has {path}{}", choices(field, &beside))));
        }
    }
}

enum Found<'a> {
    Described,
    /// The schema does not say.
    Open,
    /// The step at this depth is not among these properties.
    Missing(usize, Vec<&'a str>),
}

fn find<'a>(schema: &'a Value, steps: &[Option<&str>], depth: usize) -> Found<'a> {
    const WIDENING: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties", "additionalProperties"];
    let inner = match steps.get(depth) {
        None => None,
        Some(None) => schema.get("items"),
        Some(Some(field)) => {
            let properties = schema.get("properties").and_then(Value::as_object);
            let widened = WIDENING.iter().any(|word| schema.get(word).is_some_and(|value| *value != false));
            match properties {
                Some(properties) if properties.contains_key(*field) => properties.get(*field),
                Some(properties) if !widened => {
                    return Found::Missing(depth, properties.keys().map(String::as_str).collect());
                }
                _ if depth == 0 => return Found::Open,
                _ => None,
            }
        }
    };
    inner.map_or(Found::Described, |inner| find(inner, steps, depth + 1))
}

/// Finds a path under `data` that neither a rule nor a data file gives.
pub fn data<'a>(
    reads: impl Iterator<Item = &'a Read<'a>>,
    policies: impl Iterator<Item = &'a Policy>,
    data: &Value,
    tenant: Option<&str>,
    faults: &mut Vec<PolicyProblem>,
) {
    let rules: Vec<_> = policies.flat_map(|policy| policy.rules().map(|rule| policy.path_of(rule))).collect();
    for Read { path, span, .. } in reads {
        let steps: Vec<_> = path[1..].iter().map_while(|step| *step).collect();
        let in_files = steps.iter().try_fold(data, |value, step| value.get(step)).is_some();
        if !in_files && !rules.iter().any(|rule| rule.iter().zip(&steps).all(|(a, b)| a == b)) {
            let path = written(&path[..=steps.len()]);
            let file = tenant.map_or_else(|| "a data.json".to_owned(), |name| format!("tenants/{name}/data.json"));
            let message = format!("no rule or data file gives {path}; check its spelling, or add it to {file}");
            faults.push(PolicyProblem::at(span, message));
        }
    }
}

fn written(path: &[Option<&str>]) -> String {
    let steps = path.iter().map(|step| step.map_or_else(|| "[_]".to_owned(), |step| format!(".{step}")));
    steps.collect::<String>().split_off(1)
}

/// The end of a message: the likeliest of `known`, or else a few of them.
fn choices(name: &str, known: &[&str]) -> String {
    match did_you_mean(name, known.iter().copied()) {
        _ if known.is_empty() => "; it has no fields".to_owned(),
        meant if meant.is_empty() => {
            let shown = &known[..known.len().min(12)];
            format!("; choose from {}{}", shown.join(", "), if shown.len() < known.len() { ", …" } else { "" })
        }
        meant => meant,
    }
}
