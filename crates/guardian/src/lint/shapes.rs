//! Refuses decision rules and defaults of the wrong shape.

use std::collections::BTreeMap;

use regorus::unstable::{Expr, Rule, RuleHead};

use crate::{
    PolicyProblem,
    rego::{
        ALLOW, DENY, NEEDS_APPROVAL, PACKAGE, Policy,
        syntax::{self, Node},
    },
};

/// Checks `policies`, which can see the rules of `lent`.
pub fn shapes(policies: &[Policy], lent: &[Policy], faults: &mut Vec<PolicyProblem>) {
    let is_default = |rule: &&Rule| matches!(rule, Rule::Default { .. });
    let mut defaults = BTreeMap::new();
    for policy in lent {
        defaults.extend(policy.rules().filter(is_default).map(|rule| (policy.path_of(rule), policy.file())));
    }
    // Each layer has an `allow` of its own.
    defaults.remove(&vec![PACKAGE, ALLOW]);
    for policy in policies {
        for rule in policy.rules() {
            let mut fault = (policy.package() == [PACKAGE]).then(|| decision_fault(rule)).flatten();
            if let Rule::Default { value, .. } = rule {
                if let Some(file) = defaults.insert(policy.path_of(rule), policy.file()) {
                    fault.get_or_insert(format!("this rule has a default in {file} as well; keep one of them"));
                }
                if syntax::terms(Node::Expr(value)).iter().any(|term| matches!(term, Expr::Var { .. })) {
                    fault.get_or_insert("a default must be a constant; use `else` for any other value".to_owned());
                }
            }
            faults.extend(fault.map(|message| PolicyProblem::at(rule.span(), message)));
        }
    }
}

fn decision_fault(rule: &Rule) -> Option<String> {
    let path = syntax::path(syntax::head(rule))?;
    let plain = path.len() == 1 && syntax::parameters(rule).next().is_none();
    let collects = matches!(rule, Rule::Spec { head: RuleHead::Set { .. }, .. });
    let other_type = |value: &Expr| {
        let collection = matches!(value, Expr::Array { .. } | Expr::Set { .. } | Expr::Object { .. });
        collection || syntax::string(value).is_some() || matches!(value, Expr::Number { .. } | Expr::Null { .. })
    };
    match path[0]? {
        name @ (DENY | NEEDS_APPROVAL) if !(plain && collects) => {
            Some(format!("{name:?} is a set of messages; write `{name} contains \"why\" if …`"))
        }
        ALLOW if !plain || collects || syntax::values(rule).into_iter().any(other_type) => {
            Some(format!("{ALLOW:?} is true or false; write `{ALLOW} if …`"))
        }
        _ => None,
    }
}
