//! Lists what rules read, seen through the short names that they give to parts of `input` and `data`.

use std::collections::{BTreeMap, BTreeSet};

use regorus::unstable::{AssignOp, BoolOp, Expr, Literal, Rule, RuleHead, Span};

use crate::rego::{
    Policy,
    syntax::{self, Node, Path},
};

/// One reference. Its path starts at `input` or at `data`, where a rule of the same package is too.
pub struct Read<'a> {
    pub path: Path<'a>,
    pub span: &'a Span,
    /// Which rule it is in, by a number that only tells rules apart.
    pub rule: usize,
}

/// A test of whether what is read equals one of some constant strings.
pub struct Comparison<'a> {
    pub read: Read<'a>,
    pub texts: Vec<&'a str>,
    /// False for `!=`.
    pub selects: bool,
}

#[derive(Default)]
pub struct Reads<'a> {
    pub all: Vec<Read<'a>>,
    pub comparisons: Vec<Comparison<'a>>,
    /// What must exist under `data` for a statement to hold, each with the name of the rule that it is in.
    pub data: Vec<(&'a str, Read<'a>)>,
}

impl<'a> Reads<'a> {
    /// What `policies` read. They can see the rules of `lent`.
    pub fn of(policies: &'a [Policy], lent: &'a [Policy]) -> Self {
        let mut constants = BTreeMap::new();
        for policy in policies.iter().chain(lent) {
            for rule in policy.rules() {
                if let Rule::Spec { head: RuleHead::Compr { refr, assign: Some(assign), .. }, bodies, .. } = rule
                    && bodies.is_empty()
                {
                    constants.insert((policy.package(), refr.span().text()), assign.value.as_ref());
                }
            }
        }
        let mut reads = Self::default();
        let rules = policies.iter().flat_map(|policy| policy.rules().map(move |rule| (policy, rule)));
        for (number, (policy, rule)) in rules.enumerate() {
            let (package, declared) = (policy.package(), syntax::declared(rule));
            let (aliases, name) = (BTreeMap::new(), policy.path_of(rule).pop().unwrap_or_default());
            let mut reader =
                Reader { reads: &mut reads, constants: &constants, package, declared, aliases, number, name };
            syntax::walk_rule(rule, &mut |node| reader.visit(node));
        }
        reads
    }
}

struct Reader<'a, 'r> {
    reads: &'r mut Reads<'a>,
    /// The values of the rules that have no body, by package and name.
    constants: &'r BTreeMap<(Vec<&'a str>, &'a str), &'a Expr>,
    package: Vec<&'a str>,
    declared: BTreeSet<&'a str>,
    /// The part of `input` or `data` that a variable stands for. `None` once the name has stood for something else as well.
    aliases: BTreeMap<&'a str, Option<Path<'a>>>,
    number: usize,
    name: &'a str,
}

impl<'a> Reader<'a, '_> {
    fn visit(&mut self, node: Node<'a>) -> bool {
        match node {
            Node::Statement(statement) => match &statement.literal {
                Literal::SomeIn { value, collection, .. } => self.bind(value.span(), collection, &[None]),
                Literal::Every { value, domain, .. } => self.bind(value, domain, &[None]),
                _ => {}
            },
            Node::Expr(Expr::AssignExpr { op: AssignOp::ColEq, lhs, rhs, .. }) => self.bind(lhs.span(), rhs, &[]),
            Node::Expr(
                expr @ (Expr::AssignExpr { lhs, rhs, .. }
                | Expr::BoolExpr { op: BoolOp::Eq | BoolOp::Ne, lhs, rhs, .. }),
            ) => {
                let selects = !matches!(expr, Expr::BoolExpr { op: BoolOp::Ne, .. });
                self.compare(lhs, syntax::string(self.value(rhs)), selects);
                self.compare(rhs, syntax::string(self.value(lhs)), selects);
            }
            Node::Expr(Expr::Membership { value, collection, .. }) => {
                if let Expr::Array { items, .. } | Expr::Set { items, .. } = self.value(collection) {
                    self.compare(value, items.iter().filter_map(|item| syntax::string(item)), true);
                }
            }
            Node::Expr(expr) => {
                let Some((path, inner)) = reference(expr) else { return true };
                self.reads.all.extend(self.in_package(&path).map(|path| self.read(path, expr)));
                self.reads.all.extend(self.under("input", &path).map(|path| self.read(path, expr)));
                // `object.get` has a default for a missing key, and none for a missing object.
                let needed = if let Expr::Call { params, .. } = expr { &params[0] } else { expr };
                let needed = syntax::path(needed).and_then(|path| self.under("data", &path));
                self.reads.data.extend(needed.map(|path| (self.name, self.read(path, expr))));
                inner.into_iter().for_each(|expr| syntax::walk(Node::Expr(expr), &mut |node| self.visit(node)));
                return false;
            }
        }
        true
    }

    fn read(&self, path: Path<'a>, expr: &'a Expr) -> Read<'a> {
        Read { path, span: expr.span(), rule: self.number }
    }

    fn bind(&mut self, name: &'a Span, source: &'a Expr, steps: &[Option<&'a str>]) {
        let path = syntax::path(source).and_then(|path| self.resolve(&path)).map(|path| [&path, steps].concat());
        let known = self.aliases.entry(name.text()).or_insert_with(|| path.clone());
        known.take_if(|known| Some(&*known) != path.as_ref());
    }

    fn compare(&mut self, subject: &'a Expr, texts: impl IntoIterator<Item = &'a str>, selects: bool) {
        let read = self.input_of(subject).map(|path| self.read(path, subject));
        self.reads.comparisons.extend(read.map(|read| Comparison { read, texts: Vec::from_iter(texts), selects }));
    }

    fn constant(&self, name: &'a str) -> Option<&'a Expr> {
        self.constants.get(&(self.package.clone(), name)).copied().filter(|_| !self.declared.contains(name))
    }

    /// The expression, or the constant that it names.
    fn value(&self, expr: &'a Expr) -> &'a Expr {
        self.constant(expr.span().text()).unwrap_or(expr)
    }

    fn input_of(&self, expr: &'a Expr) -> Option<Path<'a>> {
        self.under("input", &syntax::path(expr)?)
    }

    fn under(&self, root: &str, path: &[Option<&'a str>]) -> Option<Path<'a>> {
        self.resolve(path).filter(|path| path[0] == Some(root))
    }

    /// The path from `input` or `data`, with any short name written out.
    fn resolve(&self, path: &[Option<&'a str>]) -> Option<Path<'a>> {
        let start = match path[0]? {
            "input" | "data" => vec![path[0]],
            "_" => return None,
            name if self.declared.contains(name) => self.aliases.get(name)?.clone()?,
            name => syntax::path(self.constant(name)?).filter(|path| matches!(path[0], Some("input" | "data")))?,
        };
        Some([&start, &path[1..]].concat())
    }

    fn in_package(&self, path: &[Option<&'a str>]) -> Option<Path<'a>> {
        match path[0]? {
            "data" => Some(path.to_vec()),
            name if name == "input" || self.declared.contains(name) => None,
            _ => Some(["data"].iter().chain(&self.package).map(|step| Some(*step)).chain(path.to_vec()).collect()),
        }
    }
}

/// The path that an expression reads, and the expressions inside it. `object.get` with constant keys is a path too.
fn reference(expr: &Expr) -> Option<(Path<'_>, Vec<&Expr>)> {
    if let Expr::Call { fcn, params, .. } = expr
        && let ("object.get", [object, key, default]) = (fcn.span().text(), &params[..])
    {
        let mut path = syntax::path(object)?;
        match key.as_ref() {
            Expr::Array { items, .. } => path.extend(items.iter().map(|item| syntax::string(item))),
            key => path.push(syntax::string(key)),
        }
        return Some((path, [syntax::indexes(object), vec![key, default]].concat()));
    }
    Some((syntax::path(expr)?, syntax::indexes(expr)))
}
