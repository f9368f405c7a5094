//! Parses one Rego file into a form that needs nothing from its own header.
//!
//! regorus shares one file's imports with its whole package, and evaluates all of an imported package to read one rule.
//! So each use of an import is written out in full. Every rewrite here keeps each rule on its own line.

use std::{
    collections::BTreeMap,
    fmt::Display,
    num::{NonZeroU32, NonZeroUsize},
    ops::Range,
};

use regorus::{
    Engine, PolicyLengthConfig,
    unstable::{AssignOp, Expr, Module, Ref, Rule, Span},
};

use super::{
    DECISIONS, PACKAGE, WALK, WHOLE_INPUT, history,
    syntax::{self, Node},
};
use crate::PolicyProblem;

/// Some bytes of a file, and the text to put in their place.
type Edit = (Range<usize>, String);

/// One parsed file, with no imports.
pub struct Policy(Ref<Module>);

impl Policy {
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Self, PolicyProblem> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            PolicyProblem::new(file, line, "not UTF-8 text; save the file as UTF-8")
        })?;
        let written = Self::read(file, text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))?;
        let rules = written.rules_text(written.expansions()?);
        Self::read(file, format!("package {} {rules}", written.0.package.refr.span().text()))
    }

    fn read(file: &str, text: String) -> Result<Self, PolicyProblem> {
        let mut engine = engine();
        engine.add_policy(file.to_owned(), text).map_err(|error| {
            let (place, message) = explain(&error);
            PolicyProblem::new(file, place.map_or(1, |(_, line)| line), message)
        })?;
        Ok(Self(engine.get_modules()[0].clone()))
    }

    pub fn file(&self) -> &str {
        self.0.package.span.source.file()
    }

    pub fn package(&self) -> Vec<&str> {
        syntax::path(&self.0.package.refr).into_iter().flatten().flatten().collect()
    }

    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.policy.iter().map(AsRef::as_ref)
    }

    /// A rule's path under `data`, as far as it is constant.
    pub fn path_of<'a>(&'a self, rule: &'a Rule) -> Vec<&'a str> {
        let name = syntax::path(syntax::head(rule)).into_iter().flatten().map_while(|step| step);
        self.package().into_iter().chain(name).collect()
    }

    /// The names in the heads of this file's decision rules.
    pub fn decisions(&self) -> impl Iterator<Item = &Span> {
        let decides = self.package() == [PACKAGE];
        self.rules()
            .map(|rule| syntax::head(rule).span())
            .filter(move |name| decides && DECISIONS.contains(&name.text()))
    }

    /// The file's rules, ready to join the rest of their package. With `lent`, its decision rules get other names.
    pub fn to_compile(&self, lent: bool) -> String {
        let hidden = self.decisions().filter(|_| lent).map(|name| (range(name), format!("__lent_{}", name.text())));
        let mut edits: Vec<_> = hidden.collect();
        for rule in self.rules() {
            syntax::walk_rule(rule, &mut |node| {
                // regorus puts off `y := x` and the tests that need `y`, and so runs the statements that they guard.
                // It keeps `y := [x][0]` in its place.
                if let Node::Expr(Expr::AssignExpr { op: AssignOp::ColEq, rhs, .. }) = node
                    && let Expr::Var { span, .. } | Expr::Array { span, .. } | Expr::Object { span, .. } = rhs.as_ref()
                {
                    let Range { start, end } = range(span);
                    edits.extend([(start..start, "[".to_owned()), (end..end, "][0]".to_owned())]);
                }
                if let Node::Expr(Expr::Call { fcn, .. }) = node
                    && fcn.span().text() == "walk"
                {
                    edits.push((range(fcn.span()), WALK.to_owned()));
                }
                true
            });
            edits.extend(history::openings(rule).into_iter().map(|input| (range(input), WHOLE_INPUT.to_owned())));
        }
        self.rules_text(edits)
    }

    /// The file without its package and imports, and with each of `edits` made.
    fn rules_text(&self, mut edits: Vec<Edit>) -> String {
        let text = self.0.package.span.source.contents();
        let line_ends = |text: &str| "\n".repeat(text.matches('\n').count());
        let mut done = self.rules().next().map_or(text.len(), |rule| rule.span().start as usize);
        let mut rules = line_ends(&text[..done]);
        edits.sort_by_key(|(range, _)| range.start);
        for (Range { start, end }, edit) in edits {
            rules.extend([&text[done..start], &edit, &line_ends(&text[start..end])]);
            done = end;
        }
        rules + &text[done..]
    }

    fn expansions(&self) -> Result<Vec<Edit>, PolicyProblem> {
        let mut imports = BTreeMap::new();
        for import in &self.0.imports {
            let path = syntax::path(&import.refr).unwrap_or_default();
            if let [Some("input" | "data"), ..] = path[..]
                && let Some(name) = import.r#as.as_ref().map(Span::text).or(path[path.len() - 1])
                && imports.insert(name, import.refr.span().text()).is_some()
            {
                return Err(PolicyProblem::at(&import.span, format!("\"{name}\" is imported twice; rename one")));
            }
        }
        let mut edits = Vec::new();
        for rule in self.rules() {
            let declared = syntax::declared(rule);
            syntax::walk_rule(rule, &mut |node| match node {
                // Printing would put a call's arguments in the log.
                Node::Expr(Expr::Call { span, fcn, .. }) if fcn.span().text() == "print" => {
                    edits.push((range(span), "true".to_owned()));
                    false
                }
                // The machine has no function with many results, so `walk(x, pair)` becomes `walk(x)[_] = pair`.
                Node::Expr(Expr::Call { span, fcn, params, .. }) if fcn.span().text() == "walk" => {
                    let end = range(span).end;
                    match &params[..] {
                        [value, pair] => {
                            let (value, pair) = (range(value.span()), range(pair.span()));
                            edits.extend([
                                (value.end..pair.start, ")[_] = ".to_owned()),
                                (pair.end..end, String::new()),
                            ]);
                        }
                        _ => edits.push((end..end, "[_]".to_owned())),
                    }
                    true
                }
                Node::Expr(Expr::Var { span, .. }) if !declared.contains(span.text()) => {
                    edits.extend(imports.get(span.text()).map(|path| (range(span), (*path).to_owned())));
                    false
                }
                _ => true,
            });
        }
        Ok(edits)
    }
}

fn range(span: &Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

/// An engine that takes a long list on one line, and a package's files as one text.
pub fn engine() -> Engine {
    let mut engine = Engine::new();
    let (max_col, most) = (NonZeroU32::MAX, NonZeroUsize::MAX);
    engine.set_policy_length_config(PolicyLengthConfig { max_col, max_file_bytes: most, max_lines: most });
    engine
}

/// Takes the source's name, the line and the sentence out of regorus's drawing of an error, and adds the mend.
pub fn explain(error: &impl Display) -> (Option<(String, usize)>, String) {
    const NO_IO: &str = "rules cannot reach outside; put the facts in a data.json, or in the call's arguments";
    const MENDS: &[(&str, &str)] = &[
        ("keyword is required", "this is Rego v1: write `deny contains \"why\" if { … }`"),
        ("expecting `package`", "start the file with `package countersign`"),
        ("_schema'", "it is not available; give the tool an `input_schema`, which is checked before any rule"),
        ("function: 'json.patch", "it is not available; use `object.union` and `json.remove`"),
        ("function: 'net.cidr_", "it is not available; use `net.cidr_contains` on each range"),
        ("function: 'yaml.", "it is not available; put YAML in a data.yaml, or pass JSON to `json.unmarshal`"),
        ("function: 'uuid.", "it is not available; test an id with `regex.match`"),
        ("function: 'io.jwt.", "it is not available; the caller is in `input.sub`, `input.azp` and `input.scopes`"),
        ("function: 'crypto.", "it is not available; compare the values themselves, or have a tool do the work"),
        ("function: 'http.", NO_IO),
        ("function: 'net.lookup", NO_IO),
        ("function: 'opa.runtime", NO_IO),
        ("Unknown function", "check its spelling, and the list of built-in functions in docs/policies.md"),
        ("Undefined variable", "check its spelling, or give it a value with `:=`"),
        ("is unsafe", "check its spelling, or give it a value with `:=`"),
        ("`with` keyword", "pass the value to a function, and keep `with` for *_test.rego files"),
        ("Register overflow", "split the rule into smaller ones, or move its long list into data.json"),
        ("partial object rules", "write the object whole, like `limits := {\"eur\": 5000}`"),
        ("recursion", "Rego allows no rule to depend on itself"),
        ("already defined", "give the variable another name, or work out the rule's value inside its body"),
        ("before definition", "give the variable another name, or define it first"),
        ("should have been hoisted", "give the collection a name with `:=` first"),
        ("unary -", "write `0 - x`"),
    ];
    let text = format!("{error:#}");
    let place = text.split_once("--> ").and_then(|(_, rest)| {
        let mut parts = rest.lines().next()?.rsplitn(3, ':').skip(1);
        let line = parts.next()?.parse().ok()?;
        Some((parts.next()?.to_owned(), line))
    });
    let sentence = text.rsplit_once("\nerror: ").map_or(text.as_str(), |(_, sentence)| sentence);
    let sentence = sentence.trim().lines().next().unwrap_or_default().trim_end_matches('.');
    let mend = MENDS.iter().find(|(sign, _)| sentence.contains(sign));
    (place, format!("{sentence}; {}", mend.map_or("check this line and the one before it", |(_, mend)| mend)))
}
