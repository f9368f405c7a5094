//! Walks a compiled expression over a run's data.

use std::cell::{Cell, RefCell};

use countersign_data::did_you_mean;

use super::{
    Bindings, Table,
    functions::{Call, Function, LastPattern, lists},
    meter::{Fault, Meter, Result},
    number::{Arithmetic, Num},
    operators,
    tree::{Access, Fold, Loop, Mode, Node},
    value::{Text, Val},
};

/// A loop may overlook thousands of missing fields, and looking for the nearest name is slow.
const MAX_SUGGESTIONS: usize = 16;
const MAX_CANDIDATES: usize = 500;
const MAX_CANDIDATE_BYTES: usize = 100;
/// What an overlooked error costs: its message has been written.
const ERROR_STEPS: usize = 20;

/// One evaluation of a template. All its expressions share the meter.
pub struct Evaluator<'a> {
    bindings: &'a dyn Bindings,
    pub meter: Meter,
    locals: RefCell<Vec<Val<'a>>>,
    last_pattern: LastPattern,
    suggestions: Cell<usize>,
}

impl<'a> Evaluator<'a> {
    pub fn new(bindings: &'a dyn Bindings) -> Self {
        let (meter, locals, last_pattern, suggestions) = Default::default();
        Self { bindings, meter, locals, last_pattern, suggestions }
    }

    pub fn value(&self, node: &'a Node) -> Result<Val<'a>> {
        self.meter.step(1)?;
        match node {
            Node::Constant(value) => Ok(Val::from(&**value)),
            Node::Bytes(bytes) => Val::bytes(&self.meter, bytes),
            Node::Type(name) => Ok(Val::Type(name)),
            Node::Pattern(pattern) => Ok(Val::Pattern(pattern)),
            Node::Local(slot) => Ok(self.locals.borrow()[*slot].clone()),
            Node::Variable(name) => (self.bindings.variable(name).map(Val::from))
                .ok_or_else(|| Fault::new(format!("there is no variable \"{name}\" here"))),
            Node::Table(table) => self.table(*table),
            Node::Access(access) => self.access(access),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Not(operand) => self.test(operand).map(|holds| Val::Bool(!holds)),
            Node::Negate(operand) => self.value(operand).and_then(negate),
            Node::Binary(operator, operands) => {
                operators::apply(&self.meter, *operator, &self.value(&operands[0])?, &self.value(&operands[1])?)
            }
            Node::Logic { decisive, terms } => self.decide(*decisive, terms.iter().map(|term| self.test(term))),
            Node::Conditional(parts) => self.value(&parts[if self.test(&parts[0])? { 1 } else { 2 }]),
            Node::Fallback { unwraps, operands } => self.fallback(*unwraps, operands),
            Node::Bind { optional, operands } => self.bind(*optional, operands),
            Node::Loop(repeat) => self.repeat(repeat),
            Node::Call(function, args) => self.call(function, args),
        }
    }

    pub fn test(&self, node: &'a Node) -> Result<bool> {
        self.value(node)?.as_bool()
    }

    /// CEL's `&&` and `||`: one decisive operand settles it, even beside operands that fail.
    fn decide(&self, decisive: bool, operands: impl Iterator<Item = Result<bool>>) -> Result<Val<'a>> {
        let mut first_error = None;
        for operand in operands {
            match operand {
                Ok(value) if value == decisive => return Ok(Val::Bool(decisive)),
                Ok(_) => {}
                Err(limit @ Fault::Limit(_)) => return Err(limit),
                Err(error) => {
                    self.meter.step(ERROR_STEPS)?;
                    self.meter.read(error.message().len())?;
                    first_error.get_or_insert(error);
                }
            }
        }
        first_error.map_or(Ok(Val::Bool(!decisive)), Err)
    }

    fn table(&self, table: Table) -> Result<Val<'a>> {
        let mut ids = self.bindings.ids(table);
        ids.sort_unstable();
        let entry = |id| Some(Ok((Text::Borrowed(id), self.bindings.entry(table, id)?.into())));
        Val::map(&self.meter, ids.into_iter().filter_map(entry))
    }

    fn access(&self, access: &'a Access) -> Result<Val<'a>> {
        let mut mode = access.mode;
        let mut target = None;
        let found = if let Node::Table(table) = access.target {
            self.bindings.entry(table, &self.key(&access.key)?).map(Val::from)
        } else {
            let target = target.insert(self.value(&access.target)?);
            if let Val::Optional(inner) = target {
                *target = inner.as_deref().cloned().unwrap_or(Val::Null);
                mode = if mode == Mode::Test { mode } else { Mode::Optional };
            }
            match target {
                Val::Map(map) => map.get(&self.key(&access.key)?),
                Val::List(list) if written_key(access).is_none() => {
                    self.value(&access.key)?.as_whole()?.try_into().ok().and_then(|index| list.get(index))
                }
                _ => None,
            }
        };
        match mode {
            Mode::Required => found.ok_or_else(|| self.missing(access, target.as_ref())),
            Mode::Optional => Ok(Val::optional(found)),
            Mode::Test => Ok(Val::Bool(found.is_some())),
        }
    }

    #[inline]
    fn key(&self, node: &'a Node) -> Result<Text<'a>> {
        let key = match node {
            Node::Constant(key) if let Some(key) = key.as_str() => Text::Borrowed(key),
            _ => self.value(node)?.as_key()?,
        };
        self.meter.read(key.len())?;
        Ok(key)
    }

    /// Names a key only if the author wrote it: a computed one is run data.
    #[cold]
    fn missing(&self, access: &Access, target: Option<&Val<'a>>) -> Fault {
        let place = access.place.as_deref().unwrap_or("the value");
        Fault::new(match (&access.target, target, written_key(access)) {
            (Node::Table(table), _, Some(id)) => {
                let cause =
                    if *table == Table::Nodes { "was skipped, failed or has not run" } else { "has not failed" };
                let meant = self.suggest(id, || self.bindings.ids(*table).into_iter().map(Text::Borrowed));
                format!("{place}.{id} is absent: that node {cause}{meant}")
            }
            (_, Some(Val::Map(map)), Some(key)) => {
                format!("{place} has no field \"{key}\"{}", self.suggest(key, || map.iter().map(|(key, _)| key)))
            }
            (_, None | Some(Val::Map(_)), _) => format!("{place} has no such key; test for it with `in`"),
            (_, Some(Val::List(_)), None) => format!("{place} has no item at that index"),
            (_, Some(other), Some(key)) => format!("{place} is {}, which has no field \"{key}\"", other.kind()),
            (_, Some(other), None) => format!("{place} is {}, which has no items", other.kind()),
        })
    }

    fn suggest<I: Iterator<Item = Text<'a>>>(&self, name: &str, candidates: impl FnOnce() -> I) -> String {
        if self.suggestions.replace(self.suggestions.get() + 1) >= MAX_SUGGESTIONS {
            return String::new();
        }
        let is_name = |key: &Text<'_>| {
            key.len() <= MAX_CANDIDATE_BYTES && key.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c))
        };
        let candidates: Vec<_> = candidates().take(MAX_CANDIDATES).filter(is_name).collect();
        did_you_mean(name, candidates.iter().map(|key| &**key))
    }

    /// An item or field of a literal; `None` for an optional one that is empty.
    fn element(&self, node: &'a Node, optional: bool) -> Result<Option<Val<'a>>> {
        let value = self.value(node)?;
        if optional { value.as_optional() } else { Ok(Some(value)) }
    }

    fn list(&self, items: &'a [(Node, bool)]) -> Result<Val<'a>> {
        Val::list(&self.meter, items.iter().filter_map(|(item, optional)| self.element(item, *optional).transpose()))
    }

    fn map(&self, entries: &'a [(Node, Node, bool)]) -> Result<Val<'a>> {
        let entries = entries.iter().filter_map(|(key, value, optional)| {
            Some(self.element(value, *optional).transpose()?.and_then(|value| Ok((self.key(key)?, value))))
        });
        Val::map(&self.meter, entries)
    }

    fn fallback(&self, unwraps: bool, [optional, other]: &'a [Node; 2]) -> Result<Val<'a>> {
        let value = self.value(optional)?.as_optional()?.map_or_else(|| self.value(other), Ok)?;
        Ok(if unwraps { value } else { Val::optional(Some(value)) })
    }

    fn bind(&self, optional: bool, [value, body]: &'a [Node; 2]) -> Result<Val<'a>> {
        let Some(value) = self.element(value, optional)? else { return Ok(Val::Optional(None)) };
        let result = self.within(None, value, || self.value(body))?;
        Ok(if optional { Val::optional(Some(result)) } else { result })
    }

    /// Runs `body` with one or two more locals.
    fn within<T>(&self, first: Option<Val<'a>>, last: Val<'a>, body: impl FnOnce() -> T) -> T {
        let outer = self.locals.borrow().len();
        self.locals.borrow_mut().extend(first.into_iter().chain([last]));
        let result = body();
        self.locals.borrow_mut().truncate(outer);
        result
    }

    fn repeat(&self, repeat: &'a Loop) -> Result<Val<'a>> {
        match self.value(&repeat.range)? {
            Val::List(list) => {
                self.fold(repeat, &mut list.iter().enumerate().map(|(index, item)| (Val::count(index), item)))
            }
            Val::Map(map) => self.fold(
                repeat,
                &mut map
                    .iter()
                    .map(|(key, value)| (Val::Text(key.clone()), if repeat.pairs { value } else { Val::Text(key) })),
            ),
            other => Err(other.is_not("a list or a map to loop over")),
        }
    }

    fn fold(&self, repeat: &'a Loop, entries: &mut dyn Iterator<Item = (Val<'a>, Val<'a>)>) -> Result<Val<'a>> {
        let meter = &self.meter;
        // Each of the body's values, with the item to sort or the key that it belongs to.
        let results = entries.filter_map(|(key, item)| {
            let result = self.within(repeat.pairs.then(|| key.clone()), item.clone(), || {
                let kept = repeat.filter.as_ref().map_or(Ok(true), |filter| self.test(filter))?;
                kept.then(|| self.value(&repeat.body)).transpose()
            });
            Some(result.transpose()?.map(|value| (value, if repeat.fold == Fold::Sort { item } else { key })))
        });
        let holds = |result: Result<(Val<'a>, _)>| result?.0.as_bool();
        match repeat.fold {
            Fold::All | Fold::Exists => self.decide(repeat.fold == Fold::Exists, results.map(holds)),
            Fold::ExistsOne => results
                .map(|result| holds(result).map(usize::from))
                .sum::<Result<usize>>()
                .map(|count| Val::Bool(count == 1)),
            Fold::List => Val::list(meter, results.map(|result| Ok(result?.0))),
            Fold::Values => {
                Val::map(meter, results.map(|result| result.and_then(|(value, key)| Ok((key.as_key()?, value)))))
            }
            Fold::Entries => Val::map(
                meter,
                results.flat_map(|result| {
                    result
                        .and_then(|(map, _)| Ok(map.as_map()?.iter().map(Ok).collect()))
                        .unwrap_or_else(|fault| vec![Err(fault)])
                }),
            ),
            Fold::Sort => lists::sorted(meter, results),
        }
    }

    fn call(&self, function: &Function, args: &'a [Node]) -> Result<Val<'a>> {
        let args = args.iter().map(|arg| self.value(arg)).collect::<Result<Vec<_>>>()?;
        let call = Call { args: &args, meter: &self.meter, bindings: self.bindings, last_pattern: &self.last_pattern };
        (function.run)(&call).map_err(|fault| match fault {
            Fault::Error(message) => Fault::new(format!("{}: {message}", function.name())),
            limit => limit,
        })
    }
}

fn written_key(access: &Access) -> Option<&str> {
    if let Node::Constant(key) = &access.key { key.as_str() } else { None }
}

fn negate(value: Val<'_>) -> Result<Val<'_>> {
    match value {
        Val::Duration(span) => Ok(Val::Duration(-span)),
        other => Num::Int(0).apply(Arithmetic::Subtract, other.as_num()?).map(Val::Num),
    }
}
