//! Lets a call be judged without its history for as long as no rule looks at it.
//!
//! Every `input` in a policy is replaced by [`WHOLE_INPUT`](super::WHOLE_INPUT), unless a constant key leads from it to
//! another field. Reaching that without a history ends the evaluation, so no rule ever sees that the history is missing.

use std::{cell::Cell, collections::BTreeSet};

use regorus::{
    Value,
    unstable::{Expr, Rule, Span},
};

use super::{
    Failure,
    syntax::{self, Node},
};

thread_local! {
    /// Whether the evaluation on this thread has reached the history.
    pub static REACHED: Cell<bool> = const { Cell::new(false) };
}

/// Each `input` in a rule through which the history can be seen.
pub fn openings(rule: &Rule) -> Vec<&Span> {
    let (mut closed, mut open) = (BTreeSet::new(), Vec::new());
    // A reference is visited before the variable that it starts at.
    syntax::walk_rule(rule, &mut |node| {
        match node {
            Node::Expr(Expr::Var { span, .. }) if span.text() == "input" && !closed.contains(&span.start) => {
                open.push(span);
            }
            Node::Expr(expr) if let Some((Expr::Var { span, .. }, key)) = constant_step(expr) => {
                closed.extend((key != "history").then_some(span.start));
            }
            _ => {}
        }
        true
    });
    open
}

/// The object that an expression looks into, and the first key, where that is a constant.
fn constant_step(expr: &Expr) -> Option<(&Expr, &str)> {
    match expr {
        Expr::RefDot { refr, field, .. } => Some((refr, field.0.text())),
        Expr::RefBrack { refr, index, .. } => Some((refr, syntax::string(index)?)),
        Expr::Call { fcn, params, .. } if let ("object.get", [object, key, _]) = (fcn.span().text(), &params[..]) => {
            let first = if let Expr::Array { items, .. } = key.as_ref() { items.first()? } else { key };
            Some((object, syntax::string(first)?))
        }
        _ => None,
    }
}

/// Gives `input` back if it holds a history.
pub fn reach(input: &Value) -> Result<Value, Failure> {
    REACHED.set(true);
    matches!(input["history"], Value::Array(_)).then(|| input.clone()).ok_or(Failure::NeedsHistory)
}
