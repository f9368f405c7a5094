//! Turns the parser's tree into ours, finding every mistake that needs no data.

use std::cmp::Ordering;

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators as op};
use countersign_data::{did_you_mean, json};
use serde_json::Value;

use super::{
    Table, functions,
    number::Arithmetic,
    operators::Operator,
    pattern::Pattern,
    syntax,
    tree::{Access, Fold, Loop, Mode, Node},
};

/// The calls that are not plain functions, and how each is written.
pub const MACROS: &[(&str, &str)] = &[
    ("has", "has(map.field)"),
    ("all", "list.all(x, test)"),
    ("exists", "list.exists(x, test)"),
    ("exists_one", "list.exists_one(x, test)"),
    ("existsOne", "list.existsOne(x, test)"),
    ("map", "list.map(x, value)"),
    ("filter", "list.filter(x, test)"),
    ("sortBy", "list.sortBy(x, key)"),
    ("transformList", "list.transformList(index, x, value)"),
    ("transformMap", "map.transformMap(key, x, value)"),
    ("transformMapEntry", "list.transformMapEntry(index, x, {key: value})"),
    ("cel.bind", "cel.bind(name, value, body)"),
    ("or", "optional.or(other)"),
    ("orValue", "optional.orValue(default)"),
    ("optMap", "optional.optMap(x, value)"),
    ("optFlatMap", "optional.optFlatMap(x, optional)"),
];

/// A variable that the expression does not bind, and the field that it reads there.
pub type Free = (String, Option<String>);

pub fn compile(source: &str) -> Result<(Node, Vec<Free>), Vec<String>> {
    let parsed = syntax::parse(source).map_err(|error| vec![error])?;
    let mut lowering = Lowering::default();
    let node = lowering.node(&parsed);
    if lowering.errors.is_empty() { Ok((node, lowering.free)) } else { Err(lowering.errors) }
}

#[derive(Default)]
struct Lowering<'e> {
    locals: Vec<&'e str>,
    free: Vec<Free>,
    errors: Vec<String>,
}

impl<'e> Lowering<'e> {
    fn refuse(&mut self, message: String) -> Node {
        if !self.errors.contains(&message) {
            self.errors.push(message);
        }
        constant(Value::Null)
    }

    fn node(&mut self, expr: &'e IdedExpr) -> Node {
        match &expr.expr {
            Expr::Literal(value) => literal(value),
            Expr::Ident(name) => self.name(name),
            Expr::Select(select) => {
                let mode = if select.test { Mode::Test } else { Mode::Required };
                self.access(&select.operand, constant(select.field.as_str()), mode)
            }
            Expr::Call(call) => self.operator(call).unwrap_or_else(|| self.call(call)),
            Expr::Comprehension(expansion) => self.standard_macro(expansion),
            Expr::List(list) => self.list(&list.elements, &list.optional_indices),
            Expr::Map(map) => self.map(map.entries.iter().map(|entry| &entry.expr)),
            Expr::Struct(_) | Expr::Unspecified => {
                self.refuse("there are no message types; write a map, like {\"name\": value}".to_owned())
            }
        }
    }

    fn name(&mut self, name: &str) -> Node {
        if let Some(slot) = self.locals.iter().rposition(|local| *local == name) {
            return Node::Local(slot);
        }
        let types = ["bool", "bytes", "duration", "list", "map", "string", "timestamp", "type"];
        let node = match name {
            "int" | "uint" | "double" | "number" => return Node::Type("number"),
            "null_type" => return Node::Type("null"),
            "optional_type" => return Node::Type("optional"),
            _ if let Some(name) = types.iter().find(|known| **known == name) => return Node::Type(name),
            "nodes" => Node::Table(Table::Nodes),
            "errors" => Node::Table(Table::Errors),
            _ => Node::Variable(name.into()),
        };
        self.free.push((name.to_owned(), None));
        node
    }

    fn access(&mut self, from: &'e IdedExpr, key: Node, mode: Mode) -> Node {
        let target = self.node(from);
        self.note_field(&target, &key);
        Node::Access(Box::new(Access { target, key, mode, place: path(from).map(Into::into) }))
    }

    /// Records the field that `key` names, if `target` is the free variable that was just lowered.
    fn note_field(&mut self, target: &Node, key: &Node) {
        if let (Node::Variable(_) | Node::Table(_), Node::Constant(key)) = (target, key)
            && let Some((_, field)) = self.free.last_mut()
        {
            *field = key.as_str().map(str::to_owned);
        }
    }

    fn list(&mut self, items: &'e [IdedExpr], optional: &[usize]) -> Node {
        let items =
            items.iter().enumerate().map(|(index, item)| (self.node(item), optional.binary_search(&index).is_ok()));
        let items: Vec<_> = items.collect();
        // Made once, so that `x in [...]` inside a loop allocates nothing.
        let values: Option<Vec<_>> = items.iter().map(|(item, optional)| known(item).filter(|_| !optional)).collect();
        values.map_or(Node::List(items), constant)
    }

    fn map(&mut self, entries: impl Iterator<Item = &'e EntryExpr>) -> Node {
        let entries = entries.filter_map(|entry| match entry {
            EntryExpr::MapEntry(entry) => Some((self.node(&entry.key), self.node(&entry.value), entry.optional)),
            EntryExpr::StructField(_) => None,
        });
        let entries: Vec<_> = entries.collect();
        let fields = entries.iter().map(|(key, value, optional)| {
            Some((known(key)?.as_str()?.to_owned(), known(value).filter(|_| !optional)?))
        });
        match fields.collect::<Option<serde_json::Map<_, _>>>() {
            Some(fields) if fields.len() == entries.len() => constant(fields),
            Some(_) => self.refuse("a map is given the same key twice".to_owned()),
            None => Node::Map(entries),
        }
    }

    fn operator(&mut self, call: &'e CallExpr) -> Option<Node> {
        Some(match (call.func_name.as_str(), call.args.as_slice()) {
            (name @ (op::LOGICAL_AND | op::LOGICAL_OR), terms) => Node::Logic {
                decisive: name == op::LOGICAL_OR,
                terms: terms.iter().map(|term| self.node(term)).collect(),
            },
            (op::CONDITIONAL, [test, yes, no]) => {
                Node::Conditional(Box::new([self.node(test), self.node(yes), self.node(no)]))
            }
            (op::LOGICAL_NOT, [operand]) => Node::Not(Box::new(self.node(operand))),
            (op::NEGATE, [operand]) => Node::Negate(Box::new(self.node(operand))),
            (name @ (op::INDEX | op::OPT_INDEX | op::OPT_SELECT), [target, key]) => {
                let key = self.node(key);
                self.access(target, key, if name == op::INDEX { Mode::Required } else { Mode::Optional })
            }
            (op::IN, [key, target]) => {
                let (key, target) = (self.node(key), self.node(target));
                self.note_field(&target, &key);
                match target {
                    Node::Table(_) => Node::Access(Box::new(Access { target, key, mode: Mode::Test, place: None })),
                    _ => Node::Binary(Operator::In, Box::new([key, target])),
                }
            }
            (name, [a, b]) => Node::Binary(binary(name)?, Box::new([self.node(a), self.node(b)])),
            _ => return None,
        })
    }

    /// Lowers `body` with `names` in scope.
    fn within(&mut self, names: &[&'e str], body: &'e IdedExpr) -> Node {
        self.locals.extend(names);
        let node = self.node(body);
        self.locals.truncate(self.locals.len() - names.len());
        node
    }

    fn repeat(
        &mut self,
        fold: Fold,
        range: &'e IdedExpr,
        names: &[&'e str],
        filter: Option<&'e IdedExpr>,
        body: &'e IdedExpr,
    ) -> Node {
        let range = self.node(range);
        let filter = filter.map(|filter| self.within(names, filter));
        Node::Loop(Box::new(Loop { fold, range, pairs: names.len() == 2, filter, body: self.within(names, body) }))
    }

    /// The parser expands these into folds, where `map` would copy its list at every item. This takes them apart again.
    fn standard_macro(&mut self, expansion: &'e ComprehensionExpr) -> Node {
        let parts = || {
            let Expr::Call(step) = &expansion.loop_step.expr else { return None };
            let appended = |sum: &'e IdedExpr| match &sum.expr {
                Expr::Call(sum) if let Expr::List(list) = &sum.args.get(1)?.expr => list.elements.first(),
                _ => None,
            };
            Some(match (step.func_name.as_str(), &expansion.accu_init.expr, step.args.as_slice()) {
                (op::LOGICAL_AND, _, [_, test]) => (Fold::All, None, test),
                (op::LOGICAL_OR, _, [_, test]) => (Fold::Exists, None, test),
                (op::CONDITIONAL, Expr::Literal(_), [test, ..]) => (Fold::ExistsOne, None, test),
                (op::CONDITIONAL, _, [test, sum, _]) => (Fold::List, Some(test), appended(sum)?),
                _ => (Fold::List, None, appended(&expansion.loop_step)?),
            })
        };
        match parts() {
            Some((fold, filter, body)) => {
                self.repeat(fold, &expansion.iter_range, &[&expansion.iter_var], filter, body)
            }
            None => self.refuse("this macro is not supported".to_owned()),
        }
    }

    /// A macro that the parser leaves as a call, if it is written as it must be.
    fn extra_macro(&mut self, name: &str, args: &[&'e IdedExpr]) -> Option<Node> {
        Some(match (name, args) {
            ("or" | "orValue", [optional, other]) => Node::Fallback {
                unwraps: name == "orValue",
                operands: Box::new([self.node(optional), self.node(other)]),
            },
            ("cel.bind", [local, value, body]) | ("optMap" | "optFlatMap", [value, local, body]) => {
                let local = identifier(local)?;
                Node::Bind {
                    optional: name != "cel.bind",
                    operands: Box::new([self.node(value), self.within(&[local], body)]),
                }
            }
            ("sortBy", [range, local, key]) => self.repeat(Fold::Sort, range, &[identifier(local)?], None, key),
            (_, [range, first, second, filter @ .., body]) => {
                let fold = match (name, filter.len()) {
                    ("all", 0) => Fold::All,
                    ("exists", 0) => Fold::Exists,
                    ("exists_one" | "existsOne", 0) => Fold::ExistsOne,
                    ("transformList", 0 | 1) => Fold::List,
                    ("transformMap", 0 | 1) => Fold::Values,
                    ("transformMapEntry", 0 | 1) => Fold::Entries,
                    _ => return None,
                };
                self.repeat(fold, range, &[identifier(first)?, identifier(second)?], filter.first().copied(), body)
            }
            _ => return None,
        })
    }

    /// `x.f(y)` and `f(x, y)` are the same call.
    fn call(&mut self, call: &'e CallExpr) -> Node {
        let namespace = call.target.as_deref().and_then(identifier).filter(|name| {
            !self.locals.contains(name)
                && names().any(|known| known.split_once('.').is_some_and(|(space, _)| space == *name))
        });
        let name = namespace.map_or_else(|| call.func_name.clone(), |space| format!("{space}.{}", call.func_name));
        let receiver = call.target.as_deref().filter(|_| namespace.is_none());
        let args: Vec<_> = receiver.into_iter().chain(&call.args).collect();
        if let Some((_, usage)) = MACROS.iter().find(|(known, _)| *known == name) {
            return self.extra_macro(&name, &args).unwrap_or_else(|| self.refuse(format!("write {name} as {usage}")));
        }
        let args = args.into_iter().map(|arg| self.node(arg)).collect();
        self.function(&name, args, receiver.is_some())
    }

    fn function(&mut self, name: &str, mut args: Vec<Node>, has_receiver: bool) -> Node {
        let Some(function) = functions::all().find(|function| function.name() == name) else {
            let meant = if name == "length" || name == "len" { "size" } else { name };
            return self.refuse(format!("unknown function \"{name}\"{}", did_you_mean(meant, names())));
        };
        if !function.takes(args.len()) {
            let given = args.len() - usize::from(has_receiver);
            let plural = if given == 1 { "" } else { "s" };
            return self.refuse(format!("{name} is given {given} argument{plural}; write {}", function.usage));
        }
        if let Some(slot) = function.pattern_position().and_then(|position| args.get_mut(position))
            && let Some(Value::String(source)) = known(slot)
        {
            *slot = Pattern::new(&source).map_or_else(|error| self.refuse(error), |made| Node::Pattern(Box::new(made)));
        }
        Node::Call(function, args)
    }
}

fn names() -> impl Iterator<Item = &'static str> {
    functions::all().map(functions::Function::name).chain(MACROS.iter().map(|(name, _)| *name))
}

fn constant(value: impl Into<Value>) -> Node {
    Node::Constant(Box::new(value.into()))
}

fn known(node: &Node) -> Option<Value> {
    if let Node::Constant(value) = node { Some((**value).clone()) } else { None }
}

fn literal(value: &LiteralValue) -> Node {
    match value {
        LiteralValue::Null => constant(Value::Null),
        LiteralValue::Boolean(value) => constant(**value),
        LiteralValue::Int(value) => constant(**value),
        LiteralValue::UInt(value) => constant(**value),
        LiteralValue::Double(value) => constant(json::float(**value)),
        LiteralValue::String(text) => constant(text.inner()),
        LiteralValue::Bytes(bytes) => Node::Bytes(bytes.inner().into()),
    }
}

fn binary(name: &str) -> Option<Operator> {
    Some(match name {
        op::ADD => Operator::Arithmetic(Arithmetic::Add),
        op::SUBSTRACT => Operator::Arithmetic(Arithmetic::Subtract),
        op::MULTIPLY => Operator::Arithmetic(Arithmetic::Multiply),
        op::DIVIDE => Operator::Arithmetic(Arithmetic::Divide),
        op::MODULO => Operator::Arithmetic(Arithmetic::Remainder),
        op::LESS => Operator::Order(Ordering::is_lt),
        op::LESS_EQUALS => Operator::Order(Ordering::is_le),
        op::GREATER => Operator::Order(Ordering::is_gt),
        op::GREATER_EQUALS => Operator::Order(Ordering::is_ge),
        op::EQUALS => Operator::Equal,
        op::NOT_EQUALS => Operator::NotEqual,
        _ => return None,
    })
}

fn identifier(expr: &IdedExpr) -> Option<&str> {
    if let Expr::Ident(name) = &expr.expr { Some(name) } else { None }
}

/// How a chain of fields and items is written, if the expression is one.
fn path(expr: &IdedExpr) -> Option<String> {
    match &expr.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Literal(LiteralValue::Int(index)) => Some(index.inner().to_string()),
        Expr::Literal(LiteralValue::String(key)) => Some(format!("{:?}", key.inner())),
        Expr::Select(select) if !select.test => Some(path(&select.operand)? + "." + &select.field),
        Expr::Call(call) if let (op::INDEX, [target, key]) = (call.func_name.as_str(), call.args.as_slice()) => {
            Some(format!("{}[{}]", path(target)?, path(key)?))
        }
        _ => None,
    }
}
