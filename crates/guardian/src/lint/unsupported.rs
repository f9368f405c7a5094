//! Refuses the few forms of Rego that regorus would take and then get wrong. Each has a plainer way to say it.

use std::collections::BTreeSet;

use regorus::unstable::{AssignOp, Expr, Literal, LiteralStmt, Rule, RuleHead, Span};

use super::Reads;
use crate::{
    PolicyProblem,
    rego::{
        Policy,
        syntax::{self, Node},
    },
};

const MAX_PARAMETERS: usize = 8;

/// Checks `policies`, which can see the rules of `lent`.
pub fn unsupported(policies: &[Policy], lent: &[Policy], reads: &Reads, faults: &mut Vec<PolicyProblem>) {
    // What leads to rules by dots, like `limits` to `limits.eur`, and is not yet the name of one.
    let (mut names, mut stems) = (BTreeSet::new(), BTreeSet::new());
    for policy in policies.iter().chain(lent) {
        let depth = policy.package().len();
        for path in policy.rules().map(|rule| policy.path_of(rule)) {
            names.insert(path[..=depth].to_vec());
            stems.extend((depth + 1..path.len()).map(|end| path[..end].to_vec()));
        }
    }
    for read in reads.all.iter().filter(|read| read.path[0] == Some("data")) {
        if stems.contains(&read.path[1..].iter().map_while(|step| *step).collect::<Vec<_>>()) {
            let message = "rules with dotted names cannot be read together or by a computed name; write one object";
            faults.push(PolicyProblem::at(read.span, message));
        }
    }
    for policy in policies {
        let is_rule = |name: &str| names.contains(&[&policy.package()[..], &[name]].concat());
        for rule in policy.rules() {
            let mut refuse =
                |span: &Span, fault: Option<&str>| faults.extend(fault.map(|it| PolicyProblem::at(span, it)));
            refuse(rule.span(), head_fault(rule));
            syntax::walk_rule(rule, &mut |node| {
                if let Node::Statement(statement) = node {
                    refuse(&statement.span, statement_fault(statement, rule, is_rule));
                }
                if let Node::Expr(Expr::Call { fcn, .. }) = node {
                    // One call could take longer than any limit, and cannot be stopped.
                    let fault = "graph.reachable_paths is not available; use `graph.reachable`";
                    refuse(fcn.span(), (fcn.span().text() == "graph.reachable_paths").then_some(fault));
                }
                for pattern in patterns(node) {
                    refuse(pattern.span(), pattern_fault(pattern));
                }
                true
            });
        }
    }
}

fn head_fault(rule: &Rule) -> Option<&'static str> {
    let head = syntax::head(rule);
    let gives_values = matches!(rule, Rule::Spec { head: RuleHead::Compr { .. }, .. });
    if syntax::parameters(rule).count() > MAX_PARAMETERS {
        Some("a function takes 8 parameters at most; pass an object")
    } else if matches!(head.span().text(), "walk" | "object.get") {
        Some("this is the name of a built-in function; choose another")
    } else if syntax::indexes(head).is_empty() || gives_values && matches!(head, Expr::RefBrack { .. }) {
        syntax::parameters(rule).find_map(pattern_fault)
    } else {
        Some("this form of rule head is not supported; build the object with a comprehension")
    }
}

/// What a node matches a value with, so that the variables in it may get their values there.
fn patterns(node: Node<'_>) -> Vec<&Expr> {
    match node {
        Node::Statement(LiteralStmt { literal: Literal::SomeIn { key, value, .. }, .. }) => {
            key.iter().chain([value]).map(AsRef::as_ref).collect()
        }
        Node::Expr(Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. }) => vec![lhs],
        Node::Expr(Expr::AssignExpr { lhs, rhs, .. }) => vec![lhs, rhs],
        Node::Expr(Expr::RefBrack { index, .. }) => vec![index],
        _ => Vec::new(),
    }
}

/// The parts of a pattern that are not arrays.
fn leaves(pattern: &Expr) -> Vec<&Expr> {
    match pattern {
        Expr::Array { items, .. } => items.iter().flat_map(|item| leaves(item)).collect(),
        other => vec![other],
    }
}

/// regorus lets an object pattern match an object that has more keys, and OPA does not.
fn pattern_fault(pattern: &Expr) -> Option<&'static str> {
    let has_object = leaves(pattern).iter().any(|leaf| matches!(leaf, Expr::Object { .. }));
    has_object.then_some("an object cannot be a pattern; read its fields with dots, or use `:=`, `==` or `in`")
}

fn statement_fault(statement: &LiteralStmt, rule: &Rule, is_rule: impl Fn(&str) -> bool) -> Option<&'static str> {
    match &statement.literal {
        Literal::SomeVars { vars, .. } if vars.iter().any(|var| is_rule(var.text())) => {
            Some("this variable has the name of a rule; rename it")
        }
        Literal::Expr { expr, .. } if let Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. } = expr.as_ref() => {
            (lhs.span().text() == "_").then_some("`_ := …` is not supported; write `_ = …`")
        }
        Literal::NotExpr { expr, .. } if expr.span().text().starts_with("walk(") => {
            Some("`walk` is not supported under `not`; put it in a helper rule, and negate that")
        }
        Literal::NotExpr { expr, .. } if matches_inside(expr) => {
            Some("matching by `=` or by a pattern is not supported under `not`; use `==`, or a helper rule")
        }
        Literal::NotExpr { expr, .. } => {
            let bound = bound_outside_not(rule);
            let mut keys = syntax::terms(Node::Expr(expr)).into_iter().flat_map(syntax::indexes).flat_map(leaves);
            keys.any(
                |key| matches!(key, Expr::Var { span, .. } if !bound.contains(span.text()) && !is_rule(span.text())),
            )
            .then_some("`not` cannot go through a collection; write `not x in list`, or negate a helper rule")
        }
        _ => None,
    }
}

/// Whether something in `expr` can fail to match, which regorus forgets to test anywhere under a `not`.
fn matches_inside(expr: &Expr) -> bool {
    let mut found = false;
    syntax::walk(Node::Expr(expr), &mut |node| {
        let has_constant = |pattern| leaves(pattern).iter().any(|leaf| !matches!(leaf, Expr::Var { .. }));
        found |= match node {
            Node::Expr(Expr::AssignExpr { op: AssignOp::Eq, .. }) => true,
            Node::Expr(Expr::RefBrack { .. }) => false,
            _ => patterns(node).into_iter().any(has_constant),
        };
        true
    });
    found
}

fn bound_outside_not(rule: &Rule) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    syntax::walk_rule(rule, &mut |node| {
        match node {
            Node::Expr(Expr::Var { span, .. }) => names.extend([span.text()]),
            Node::Statement(statement) => match &statement.literal {
                Literal::Every { key, value, .. } => names.extend(key.iter().chain([value]).map(Span::text)),
                // A comprehension under it still binds its own variables.
                Literal::NotExpr { .. } => return syntax::terms(node).into_iter().any(syntax::is_comprehension),
                _ => {}
            },
            Node::Expr(_) => {}
        }
        true
    });
    names.remove("_");
    names
}
