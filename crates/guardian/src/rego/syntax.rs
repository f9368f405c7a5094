//! Walks regorus's syntax tree.

use std::collections::BTreeSet;

use regorus::{
    Value,
    unstable::{AssignOp, Expr, Literal, LiteralStmt, Query, Rule, RuleHead},
};

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Statement(&'a LiteralStmt),
    Expr(&'a Expr),
}

/// A reference such as `input.args.items[i]`: a variable, and then steps, which are `None` unless constant strings.
pub type Path<'a> = Vec<Option<&'a str>>;

/// The name that a rule defines, as written in its head.
pub fn head(rule: &Rule) -> &Expr {
    match rule {
        Rule::Default { refr, .. }
        | Rule::Spec {
            head: RuleHead::Compr { refr, .. } | RuleHead::Set { refr, .. } | RuleHead::Func { refr, .. },
            ..
        } => refr,
    }
}

pub fn parameters(rule: &Rule) -> impl Iterator<Item = &Expr> {
    let parameters: &[_] = match rule {
        Rule::Default { args, .. } | Rule::Spec { head: RuleHead::Func { args, .. }, .. } => args,
        Rule::Spec { .. } => &[],
    };
    parameters.iter().map(AsRef::as_ref)
}

/// The expressions that give a rule its value or its members, in its head and after each `else`.
pub fn values(rule: &Rule) -> Vec<&Expr> {
    match rule {
        Rule::Default { value, .. } => vec![value],
        Rule::Spec { head, bodies, .. } => {
            let first = match head {
                RuleHead::Set { key, .. } => key.as_ref(),
                RuleHead::Compr { assign, .. } | RuleHead::Func { assign, .. } => assign.as_ref().map(|it| &it.value),
            };
            let others = bodies.iter().filter_map(|body| Some(&body.assign.as_ref()?.value));
            first.into_iter().chain(others).map(AsRef::as_ref).collect()
        }
    }
}

/// Visits all of a rule but its name, bodies before values. It goes into a node where `visit` returns true.
pub fn walk_rule<'a>(rule: &'a Rule, visit: &mut impl FnMut(Node<'a>) -> bool) {
    if let Rule::Spec { bodies, .. } = rule {
        bodies.iter().flat_map(|body| statements(&body.query)).for_each(|node| walk(node, visit));
    }
    parameters(rule).chain(indexes(head(rule))).chain(values(rule)).for_each(|expr| walk(Node::Expr(expr), visit));
}

pub fn walk<'a>(node: Node<'a>, visit: &mut impl FnMut(Node<'a>) -> bool) {
    if visit(node) {
        children(node).into_iter().for_each(|child| walk(child, visit));
    }
}

fn statements(query: &Query) -> impl Iterator<Item = Node<'_>> {
    query.stmts.iter().map(Node::Statement)
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    let (query, exprs): (Option<&Query>, Vec<_>) = match node {
        Node::Statement(statement) => match &statement.literal {
            Literal::SomeVars { .. } => (None, vec![]),
            Literal::SomeIn { key, value, collection, .. } => (None, key.iter().chain([value, collection]).collect()),
            Literal::Expr { expr, .. } | Literal::NotExpr { expr, .. } => (None, vec![expr]),
            Literal::Every { domain, query, .. } => (Some(query), vec![domain]),
        },
        Node::Expr(expr) => match expr {
            Expr::String { .. } | Expr::RawString { .. } | Expr::Number { .. } => (None, vec![]),
            Expr::Bool { .. } | Expr::Null { .. } | Expr::Var { .. } => (None, vec![]),
            Expr::Array { items, .. } | Expr::Set { items, .. } => (None, items.iter().collect()),
            Expr::Object { fields, .. } => (None, fields.iter().flat_map(|(_, key, value)| [key, value]).collect()),
            Expr::ArrayCompr { term, query, .. } | Expr::SetCompr { term, query, .. } => (Some(query), vec![term]),
            Expr::ObjectCompr { key, value, query, .. } => (Some(query), vec![key, value]),
            Expr::Call { fcn, params, .. } => (None, [fcn].into_iter().chain(params).collect()),
            Expr::UnaryExpr { expr: inner, .. } | Expr::RefDot { refr: inner, .. } => (None, vec![inner]),
            Expr::RefBrack { refr: lhs, index: rhs, .. }
            | Expr::BinExpr { lhs, rhs, .. }
            | Expr::BoolExpr { lhs, rhs, .. }
            | Expr::ArithExpr { lhs, rhs, .. }
            | Expr::AssignExpr { lhs, rhs, .. } => (None, vec![lhs, rhs]),
            Expr::Membership { key, value, collection, .. } => (None, key.iter().chain([value, collection]).collect()),
        },
    };
    query.into_iter().flat_map(statements).chain(exprs.into_iter().map(|expr| Node::Expr(expr))).collect()
}

pub fn string(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::String { value: Value::String(text), .. } | Expr::RawString { value: Value::String(text), .. } => {
            Some(text)
        }
        _ => None,
    }
}

pub fn is_comprehension(expr: &Expr) -> bool {
    matches!(expr, Expr::ArrayCompr { .. } | Expr::SetCompr { .. } | Expr::ObjectCompr { .. })
}

/// The expressions in a node, itself included, leaving out those that are inside a comprehension.
pub fn terms(node: Node<'_>) -> Vec<&Expr> {
    let mut terms = Vec::new();
    walk(node, &mut |node| {
        let Node::Expr(expr) = node else { return true };
        terms.push(expr);
        !is_comprehension(expr)
    });
    terms
}

/// The path of a reference that starts at a variable.
pub fn path(expr: &Expr) -> Option<Path<'_>> {
    let (mut path, step) = match expr {
        Expr::Var { span, .. } => (Vec::new(), Some(span.text())),
        Expr::RefDot { refr, field, .. } => (path(refr)?, Some(field.0.text())),
        Expr::RefBrack { refr, index, .. } => (path(refr)?, string(index)),
        _ => return None,
    };
    path.push(step);
    Some(path)
}

/// What stands between a reference's brackets.
pub fn indexes(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::RefDot { refr, .. } => indexes(refr),
        Expr::RefBrack { refr, index, .. } => indexes(refr).into_iter().chain([index.as_ref()]).collect(),
        _ => Vec::new(),
    }
}

/// Every name that a rule declares as a variable, in any of its scopes.
pub fn declared(rule: &Rule) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    let mut patterns: Vec<&Expr> = parameters(rule).collect();
    walk_rule(rule, &mut |node| {
        match node {
            Node::Expr(Expr::AssignExpr { op: AssignOp::ColEq, lhs, .. }) => patterns.push(lhs),
            Node::Statement(statement) => match &statement.literal {
                Literal::SomeVars { vars, .. } => names.extend(vars.iter().map(|var| var.text())),
                Literal::SomeIn { key, value, .. } => patterns.extend(key.iter().chain([value]).map(AsRef::as_ref)),
                Literal::Every { key, value, .. } => names.extend(key.iter().chain([value]).map(|var| var.text())),
                _ => {}
            },
            Node::Expr(_) => {}
        }
        true
    });
    while let Some(pattern) = patterns.pop() {
        match pattern {
            Expr::Var { span, .. } => names.extend([span.text()]),
            Expr::Array { items, .. } => patterns.extend(items.iter().map(AsRef::as_ref)),
            Expr::Object { fields, .. } => patterns.extend(fields.iter().map(|(_, _, value)| value.as_ref())),
            _ => {}
        }
    }
    names
}
