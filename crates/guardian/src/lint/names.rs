//! Finds rules that look like decisions but that nothing reads.

use regorus::unstable::{Rule, RuleHead};

use super::Reads;
use crate::{
    PolicyProblem,
    rego::{ALLOW, DECISIONS, DENY, NEEDS_APPROVAL, PACKAGE, Policy, syntax},
};

/// Other words for each decision, in lower case and with no underscores.
const SYNONYMS: [(&str, &[&str]); 3] = [
    (DENY, &["deny", "denied", "denies", "denial", "disallow", "forbid", "reject", "block", "violation"]),
    (
        NEEDS_APPROVAL,
        &["needsapproval", "requireapproval", "approvalneeded", "approvalrequired", "approval", "needsreview"],
    ),
    (ALLOW, &["allow", "allowed", "permit"]),
];

/// A rule that one of `readers` uses is a helper, whatever its name.
pub fn near_misses(policies: &[Policy], readers: &[&Reads], faults: &mut Vec<PolicyProblem>) {
    for policy in policies {
        let package = policy.package();
        for rule in policy.rules() {
            let head = syntax::head(rule);
            let Some(name) = syntax::path(head).and_then(|path| path[0]) else { continue };
            let message = match (package == [PACKAGE], DECISIONS.contains(&name)) {
                (true, false) if let Some(meant) = resembles(name, rule) => {
                    format!("nothing reads the rule {name:?}, so it decides nothing; did you mean {meant:?}?")
                }
                (false, true) => {
                    let package = package.join(".");
                    format!("{name:?} decides nothing in package {package}; write `package {PACKAGE}`")
                }
                _ => continue,
            };
            let path: Vec<_> = ["data"].iter().chain(&package).chain([&name]).map(|step| Some(*step)).collect();
            if !readers.iter().flat_map(|reads| &reads.all).any(|read| read.path.starts_with(&path)) {
                faults.push(PolicyProblem::at(head.span(), message));
            }
        }
    }
}

fn resembles(name: &str, rule: &Rule) -> Option<&'static str> {
    let plain = name.to_lowercase().replace('_', "");
    // A set of messages with such a word anywhere in its name, like `deny_large`, was meant to decide.
    let collects = matches!(rule, Rule::Spec { head: RuleHead::Set { .. }, .. });
    let close =
        |word: &&str| strsim::osa_distance(&plain, word) <= 1 + word.len() / 8 || collects && plain.contains(word);
    SYNONYMS.iter().find(|(_, words)| words.iter().any(close)).map(|(decision, _)| *decision)
}
