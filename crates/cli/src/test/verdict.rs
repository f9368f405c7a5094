//! Holds what a run did against what its case expects.

use countersign_data::Span;
use serde_json::Value;

use super::{
    case::repeated,
    pattern::{APPROVAL, ARGS, INCIDENT, Pattern},
    place::{Fault, Place, Read},
    suite::Suite,
};
use crate::terminal::brief;

const RUN: [&str; 7] = ["status", "output", "output_has", "error", "node", "message", "message_has"];
const LISTS: [&str; 4] = ["calls", "calls_any_order", "approvals", "incidents"];

/// A call, an approval or an incident, with the fields that a pattern can name.
pub struct Seen {
    /// Since the run began.
    pub at: Span,
    pub fields: Value,
}

/// All that a run did.
#[derive(Default)]
pub struct Record {
    pub run: Value,
    pub calls: Vec<Seen>,
    pub approvals: Vec<Seen>,
    pub incidents: Vec<Seen>,
}

pub struct Expect {
    run: Pattern,
    lists: Vec<List>,
}

/// Everything of one kind that must happen.
struct List {
    line: usize,
    noun: &'static str,
    /// The field that names one of them.
    name: &'static str,
    in_order: bool,
    patterns: Vec<Pattern>,
}

impl Expect {
    pub fn read(case: &Place<'_>, suite: &Suite<'_>) -> Read<Self> {
        let Some(place) = case.get("expect").filter(|it| !it.value.is_null() && *it.value != serde_json::json!({}))
        else {
            return Err(case.fault("this case expects nothing; add `expect` with a status, output, error or calls"));
        };
        place.only("\"expect\"", &[&RUN[..], &LISTS].concat())?;
        if let Some(status) = place.get("status") {
            status.one_of("status", &["completed", "failed", "waiting"].map(|status| (status, ())))?;
        }
        if let Some(error) = place.get("error").filter(|error| !error.value.is_string()) {
            return Err(error.fault("\"error\" is a code, such as denied; \"message_has\" tests its text"));
        }
        let run = Pattern::of(&place, &RUN);
        let fails = ["error", "node", "message"].iter().any(|field| run.get(field).is_some());
        let lists = LISTS.iter().filter_map(|key| place.get(key)).map(|list| List::read(&place, &list, suite));
        Ok(Self {
            run: run.or("status", if fails { "failed" } else { "completed" }),
            lists: lists.collect::<Read<_>>()?,
        })
    }

    pub fn faults(&self, record: &Record) -> Vec<Fault> {
        let mut faults = self.run.differences("", &record.run);
        // Every other field follows from the status, so only its cause is worth adding.
        if self.run.get("status") != record.run.get("status") {
            faults.retain(|fault| fault.message.starts_with("status"));
            if let (Some(code), Some(message)) = (record.run["error"].as_str(), record.run["message"].as_str()) {
                faults.iter_mut().for_each(|fault| fault.message += &format!(" ({code}): {message}"));
            }
        }
        for list in &self.lists {
            faults.extend(list.faults(match list.noun {
                "call" => &record.calls,
                "approval" => &record.approvals,
                _ => &record.incidents,
            }));
        }
        faults
    }
}

impl List {
    fn read(expect: &Place<'_>, list: &Place<'_>, suite: &Suite<'_>) -> Read<Self> {
        let (noun, name, keys) = match list.key {
            "approvals" => ("approval", "node", APPROVAL.to_vec()),
            "incidents" => ("incident", "node", INCIDENT.to_vec()),
            _ => ("call", "tool", [&["tool"][..], &ARGS].concat()),
        };
        let known = [&keys[..], &["at", "times"]].concat();
        let patterns = repeated(expect, list.key, |entry| {
            let mut pattern = Pattern::of(entry, &keys);
            match entry.value.as_str() {
                Some(word) => pattern = pattern.or(name, word),
                None => entry.only(&format!("an expected {noun}"), &known)?,
            }
            match pattern.get("tool").map(Value::as_str) {
                Some(Some(tool)) => drop(suite.tool(entry, tool)?),
                None if name != "tool" => {}
                _ => return Err(entry.fault("this needs a tool's name, as in `{ tool: charge, args: { amount: 5 } }`")),
            }
            Ok(match entry.optional::<Span>("at")? {
                Some(at) => pattern.or("at", second(at)),
                None => pattern,
            })
        })?;
        Ok(Self { line: list.line(), noun, name, in_order: list.key != "calls_any_order", patterns })
    }

    fn faults(&self, seen: &[Seen]) -> Vec<Fault> {
        let Self { line, noun, name, patterns, .. } = self;
        let fits = |pattern: usize, it: usize| patterns[pattern].fits(&seen[it].fields);
        // What happens at one moment happens in parallel, so it has no order.
        let in_place = |pattern: usize, it: usize| seen[pattern].at == seen[it].at && fits(pattern, it);
        let whole = |owners: &[Option<usize>]| patterns.len() == seen.len() && owners.iter().all(Option::is_some);
        if patterns.len() == seen.len() && whole(&pair(patterns.len(), seen.len(), &in_place)) {
            return Vec::new();
        }
        let owners = pair(patterns.len(), seen.len(), &fits);
        if whole(&owners) {
            let names: Vec<_> = seen.iter().map(|it| format!("{} {}", it.fields[name], it.fields["args"])).collect();
            let mend = if *noun == "call" { ", or write calls_any_order" } else { "" };
            let order = brief(names.join(", ").replace(" null,", ",").trim_end_matches(" null"), 1000);
            let message = format!("the {noun}s came in another order: {order}; list them so{mend}");
            return Vec::from_iter(self.in_order.then(|| Fault::new(*line, message)));
        }

        let mut paired = vec![false; patterns.len()];
        owners.iter().flatten().for_each(|pattern| paired[*pattern] = true);
        let mut left: Vec<_> = (1..).zip(seen).zip(&owners).filter(|(_, by)| by.is_none()).map(|(it, _)| it).collect();
        let mut faults = Vec::new();
        for (pattern, _) in patterns.iter().zip(paired).filter(|(_, paired)| !paired) {
            let wanted = pattern.get(name);
            match left.iter().position(|(_, it)| wanted.is_none_or(|wanted| *wanted == it.fields[name])) {
                Some(place) => {
                    let (number, it) = left.remove(place);
                    faults.extend(pattern.differences(&format!("{noun} {number}, {}: ", it.fields[name]), &it.fields));
                }
                None => {
                    let which = wanted.map(|wanted| format!(", {wanted},")).unwrap_or_default();
                    faults.push(Fault::new(pattern.line, format!("this {noun}{which} was expected, but never came")));
                }
            }
        }
        let extra =
            |(number, it): (usize, &Seen)| format!("{noun} {number} was not expected: {}", brief(&it.fields, 300));
        faults.extend(left.into_iter().map(|it| Fault::new(*line, extra(it))));
        faults
    }
}

/// A time as `at` is compared: to the second below, since each call takes a millisecond.
pub fn second(at: Span) -> String {
    Span::seconds(at.0 / 1000).to_string()
}

/// For each thing seen, its pattern, in as many pairs as can be made. A loose pattern may have to yield to a strict one.
fn pair(patterns: usize, seen: usize, fits: &dyn Fn(usize, usize) -> bool) -> Vec<Option<usize>> {
    let mut owners = vec![None; seen];
    // Starting at its own place pairs a list that is in order in linear time.
    let near = |pattern: usize| (pattern.min(seen)..seen).chain(0..pattern.min(seen));
    let mut visited = vec![false; seen];
    for first in 0..patterns {
        // Each entry is a pattern, with the entry that wants its thing and that thing.
        let (mut queue, mut next) = (vec![(first, None::<(usize, usize)>)], 0);
        while let Some(&(pattern, _)) = queue.get(next) {
            if let Some(free) = near(pattern).find(|it| owners[*it].is_none() && fits(pattern, *it)) {
                for (entry, it) in std::iter::successors(Some((next, free)), |(entry, _)| queue[*entry].1) {
                    owners[it] = Some(queue[entry].0);
                }
                // After a search that fails they stay marked, since nothing can be gained through them.
                queue.iter().filter_map(|(_, wanted)| *wanted).for_each(|(_, it)| visited[it] = false);
                break;
            }
            for it in near(pattern) {
                if let Some(owner) = owners[it].filter(|_| !visited[it] && fits(pattern, it)) {
                    visited[it] = true;
                    queue.push((owner, Some((next, it))));
                }
            }
            next += 1;
        }
    }
    owners
}

#[test]
fn loose_patterns_yield_to_strict_ones() {
    let fits: [&[usize]; 4] = [&[0, 1], &[1, 2], &[0], &[0]];
    assert_eq!(pair(4, 4, &|pattern, it| fits[pattern].contains(&it)), [Some(2), Some(0), Some(1), None]);
}
