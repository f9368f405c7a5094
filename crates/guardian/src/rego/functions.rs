//! Runs every operator and built-in function of a hardened program, so that no failure passes for "undefined".

use std::{cell::Cell, cmp::Ordering, mem::discriminant, sync::LazyLock};

use regorus::{
    LimitError, Rc, Value,
    unstable::{ArithOp, BUILTINS, BuiltinFcn, Expr, Ref, Span},
};

use super::{Failure, formats, history, numbers, patterns};

/// The function that fails unless its two arguments are equal.
pub const AGREE: &str = "agree";
/// The function that gives `input` back, and fails unless it holds the history.
pub const REACH_HISTORY: &str = "reach_history";

// The machine takes plain function pointers, so what they share with an evaluation can live nowhere but on its thread.
thread_local! {
    /// How many more bytes of values the functions may build.
    pub static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
    /// Why a function ended the evaluation.
    pub static FAILURE: Cell<Option<Failure>> = const { Cell::new(None) };
}

enum Function {
    Agree,
    ReachHistory,
    Order(fn(Ordering) -> bool),
    Arithmetic(ArithOp),
    Builtin(BuiltinFcn),
}

static FUNCTIONS: LazyLock<Vec<(&str, Function)>> = LazyLock::new(|| {
    let own = [
        (AGREE, Function::Agree),
        (REACH_HISTORY, Function::ReachHistory),
        ("<", Function::Order(Ordering::is_lt)),
        ("<=", Function::Order(Ordering::is_le)),
        (">", Function::Order(Ordering::is_gt)),
        (">=", Function::Order(Ordering::is_ge)),
        ("+", Function::Arithmetic(ArithOp::Add)),
        ("-", Function::Arithmetic(ArithOp::Sub)),
        ("*", Function::Arithmetic(ArithOp::Mul)),
        ("/", Function::Arithmetic(ArithOp::Div)),
        ("%", Function::Arithmetic(ArithOp::Mod)),
    ];
    let builtins = BUILTINS.keys().map(|name| {
        // regorus's globs let `**` cross a delimiter only where it stands alone, so they are run as patterns.
        (*name, Function::Builtin(BUILTINS[if *name == "glob.match" { "regex.match" } else { name }]))
    });
    own.into_iter().chain(builtins).collect()
});

pub fn number(name: &str) -> Option<usize> {
    FUNCTIONS.iter().position(|(known, _)| *known == name)
}

/// An empty list has no least or greatest item. From any other function, "undefined" is how regorus reports an error.
pub fn may_be_undefined(name: &str) -> bool {
    matches!(name, "min" | "max")
}

/// Calls the function whose [`number`] is the first argument.
pub fn call(span: &Span, params: &[Ref<Expr>], args: &[Value], _strict: bool) -> anyhow::Result<Value> {
    let (name, function) = &FUNCTIONS[args[0].as_u64()? as usize];
    let args = &args[1..];
    let result = match (function, args) {
        (Function::Agree, [earlier, value]) if earlier == value => Ok(Value::Null),
        (Function::Agree, _) => Err(Failure::Error("this gives a second, different value to a rule or key".to_owned())),
        (Function::ReachHistory, [input]) => history::reach(input),
        (Function::Order(holds), [left, right]) if discriminant(left) == discriminant(right) => {
            Ok(holds(left.cmp(right)).into())
        }
        (Function::Arithmetic(ArithOp::Sub), [Value::Set(left), Value::Set(right)]) => {
            charge(left.difference(right).into())
        }
        (Function::Arithmetic(ArithOp::Div | ArithOp::Mod), [_, right]) if *right == Value::from(0) => {
            Err(Failure::Error("division by zero".to_owned()))
        }
        (Function::Arithmetic(op), [left, right]) => numbers::apply(op, left, right).ok_or_else(|| misuse(name, args)),
        (Function::Builtin((function, _)), _) => {
            builtin(name, args, |args| function(span, &params[..args.len()], args, true).ok())
        }
        _ => Err(misuse(name, args)),
    };
    result.map_err(|failure| {
        FAILURE.set(Some(failure));
        // The only kind of error that the machine does not swallow.
        LimitError::MemoryLimitExceeded { usage: 0, limit: 0 }.into()
    })
}

fn builtin(name: &str, args: &[Value], run: impl Fn(&[Value]) -> Option<Value>) -> Result<Value, Failure> {
    let with = |index: usize, text: String| {
        let mut args = args.to_vec();
        args[index] = text.into();
        args
    };
    let value = match (name, args) {
        // regorus counts UTF-16 units.
        ("count", [Value::String(text)]) => Some(text.chars().count().into()),
        ("sum", [list]) => items(list).and_then(|mut items| {
            items.try_fold(Value::from(0), |sum, item| numbers::apply(&ArithOp::Add, &sum, item))
        }),
        ("min" | "max", [list]) if mixed(list) => None,
        ("numbers.range" | "numbers.range_step" | "bits.lsh" | "net.cidr_expand", _)
            if foreseen_bytes(name, args) > ALLOWANCE.get() =>
        {
            return Err(Failure::Spent);
        }
        ("walk", [value]) => {
            charge_pairs(value)?;
            run(args)
        }
        (
            "regex.match" | "regex.split" | "regex.find_n" | "regex.find_all_string_submatch_n",
            [Value::String(pattern), ..],
        ) => run(&with(0, patterns::with_ascii_classes(pattern))),
        ("regex.replace", [_, Value::String(pattern), _]) => run(&with(1, patterns::with_ascii_classes(pattern))),
        ("glob.match", [Value::String(glob), delimiters, _]) => {
            patterns::from_glob(glob, delimiters).and_then(|pattern| run(&[pattern.into(), args[2].clone()]))
        }
        // regorus fails on `%d` with 5000.01, and a reason's wording must not turn an approval into a denial.
        ("sprintf", [Value::String(format), _]) => {
            run(&with(0, format.split("%%").map(|part| part.replace("%d", "%v")).collect::<Vec<_>>().join("%%")))
        }
        ("glob.match", _) => None,
        _ => formats::call(name, args, run),
    };
    value
        .filter(|value| *value != Value::Undefined || may_be_undefined(name))
        .map_or_else(|| Err(misuse(name, args)), charge)
}

/// Names the types and never the values, which may be private or huge.
fn misuse(name: &str, args: &[Value]) -> Failure {
    let types = args.iter().map(|value| match value {
        Value::Null | Value::Undefined => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Set(_) => "set",
        Value::Object(_) => "object",
    });
    let name = name.trim_start_matches("__builtin_");
    Failure::Error(format!(
        "`{name}` cannot take the values that it was given ({})",
        types.collect::<Vec<_>>().join(", ")
    ))
}

fn items(list: &Value) -> Option<Box<dyn Iterator<Item = &Value> + '_>> {
    match list {
        Value::Array(items) => Some(Box::new(items.iter())),
        Value::Set(items) => Some(Box::new(items.iter())),
        _ => None,
    }
}

fn mixed(list: &Value) -> bool {
    let mut types = items(list).into_iter().flatten().map(discriminant);
    types.next().is_some_and(|first| types.any(|other| other != first))
}

/// The size of a result that a few small numbers can make too large to build first and measure after.
fn foreseen_bytes(name: &str, args: &[Value]) -> usize {
    let number = |index: usize| args.get(index).and_then(|value| value.as_f64().ok()).unwrap_or(1.0);
    let items = match name {
        "bits.lsh" => number(1),
        // An address's text takes about twice the room of the value that points to it.
        "net.cidr_expand" => 3.0 * formats::addresses(&args[0]).unwrap_or(0.0),
        _ => (number(1) - number(0)).abs() / number(2).max(1.0),
    };
    (items as usize).saturating_mul(size_of::<Value>())
}

/// Pays ahead for what `walk` builds for each part of a value: a pair, and a copy of the path to it.
fn charge_pairs(value: &Value) -> Result<(), Failure> {
    let mut parts = vec![(value, 0)];
    while let Some((part, depth)) = parts.pop() {
        spend((2 + depth) * size_of::<Value>())?;
        let fields = if let Value::Object(fields) = part { Some(fields.values()) } else { None };
        parts.extend(
            items(part).into_iter().flatten().chain(fields.into_iter().flatten()).map(|inner| (inner, depth + 1)),
        );
    }
    Ok(())
}

fn spend(bytes: usize) -> Result<(), Failure> {
    ALLOWANCE.set(ALLOWANCE.get().checked_sub(bytes).ok_or(Failure::Spent)?);
    Ok(())
}

/// Takes a newly built value out of the allowance. One that is shared was only looked up.
fn charge(value: Value) -> Result<Value, Failure> {
    let (owners, bytes) = match &value {
        Value::String(text) => (Rc::strong_count(text), text.len()),
        Value::Array(items) => (Rc::strong_count(items), items.len() * size_of::<Value>()),
        Value::Set(items) => (Rc::strong_count(items), items.len() * size_of::<Value>()),
        Value::Object(fields) => (Rc::strong_count(fields), fields.len() * 2 * size_of::<Value>()),
        _ => return Ok(value),
    };
    if owners == 1 {
        spend(bytes)?;
    }
    Ok(value)
}
