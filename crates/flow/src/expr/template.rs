//! A JSON value with expressions in it.

use std::sync::Arc;

use countersign_data::DataError;
use serde_json::Value;

use super::{
    Bindings, ExprError, Reference, TemplateError, evaluate::Evaluator, lower, output::Output, syntax, tree::Node,
    value::Val,
};

/// How much of an expression an error repeats.
const SHOWN_CHARS: usize = 120;

/// A JSON value in which a string that starts with `=` is an expression, and `\=` starts a literal `=`.
///
/// Only what is compiled is evaluated: a string that comes from a run stays a string, whatever it starts with.
#[derive(Debug)]
pub struct Template {
    root: Part,
    references: Vec<Reference>,
}

#[derive(Debug)]
enum Part {
    Constant(Arc<Value>),
    Expression { node: Node, shown: Box<str> },
    List(Vec<Part>),
    Object(Vec<(String, Part)>),
}

impl Template {
    /// Compiles every expression, and reports all that are wrong.
    pub fn compile(value: &Value) -> Result<Self, Vec<TemplateError>> {
        let mut compiler = Compiler::default();
        let mut root = compiler.part(value);
        if let Part::Constant(constant) = &mut root {
            match Output::whole(&Val::from(&**constant)) {
                Ok(checked) => *constant = Arc::new(checked),
                Err(error) => {
                    compiler.errors.push(TemplateError { pointer: String::new(), message: error.to_string() })
                }
            }
        }
        if compiler.errors.is_empty() {
            Ok(Self { root, references: compiler.references })
        } else {
            Err(compiler.errors)
        }
    }

    /// The value, if it holds no expression.
    pub fn constant(&self) -> Option<&Value> {
        self.root.constant()
    }

    /// The variables that the expressions read. They are not checked here: which exist depends on the node.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// The value with each expression replaced by its result.
    pub fn evaluate(&self, bindings: &dyn Bindings) -> Result<Arc<Value>, ExprError> {
        if let Part::Constant(value) = &self.root {
            return Ok(Arc::clone(value));
        }
        let mut output = Output::default();
        let value = self.root.fill(&Evaluator::new(bindings), &mut output, 0)?;
        Ok(Arc::new(output.finish(value.unwrap_or_default()).map_err(|error| self.root.blame(error))?))
    }

    /// The template as a condition. Anything but `true` or `false` is an error.
    pub fn holds(&self, bindings: &dyn Bindings) -> Result<bool, ExprError> {
        let holds = match &self.root {
            Part::Expression { node, .. } => Evaluator::new(bindings).test(node),
            _ => Val::from(&*self.evaluate(bindings)?).as_bool(),
        };
        holds.map_err(|fault| self.root.blame(fault.into()).into())
    }
}

impl Part {
    fn constant(&self) -> Option<&Value> {
        if let Self::Constant(value) = self { Some(value) } else { None }
    }

    /// `None` for an expression that gives an empty optional.
    fn fill<'a>(
        &'a self,
        evaluator: &Evaluator<'a>,
        output: &mut Output,
        depth: usize,
    ) -> Result<Option<Value>, DataError> {
        match self {
            Self::Constant(value) => output.field(&Val::from(&**value), depth),
            Self::Expression { node, .. } => (evaluator.value(node).map_err(DataError::from))
                .and_then(|value| output.field(&value, depth))
                .map_err(|error| self.blame(error)),
            Self::List(items) => output
                .list(items.iter(), depth, |output, item| {
                    Ok(item.fill(evaluator, output, depth + 1)?.unwrap_or_default())
                })
                .map(Some),
            Self::Object(fields) => {
                let fields = fields.iter().map(|(key, part)| (key.as_str(), part));
                output.object(fields, depth, |output, part| part.fill(evaluator, output, depth + 1)).map(Some)
            }
        }
    }

    fn blame(&self, mut error: DataError) -> DataError {
        if let Self::Expression { shown, .. } = self {
            error.message = format!("in `={shown}`: {}", error.message);
        }
        error
    }
}

impl From<DataError> for ExprError {
    fn from(error: DataError) -> Self {
        Self { message: error.to_string() }
    }
}

#[derive(Default)]
struct Compiler {
    pointer: String,
    references: Vec<Reference>,
    errors: Vec<TemplateError>,
}

impl Compiler {
    fn part(&mut self, value: &Value) -> Part {
        let constant = match value {
            Value::String(text) if let Some(source) = text.strip_prefix('=') => return self.expression(source),
            Value::String(text) if text.starts_with("\\=") => text[1..].into(),
            Value::Array(items) => {
                let parts: Vec<_> =
                    items.iter().enumerate().map(|(index, item)| self.under(&index.to_string(), item)).collect();
                if parts.iter().any(|part| part.constant().is_none()) {
                    return Part::List(parts);
                }
                parts.iter().filter_map(|part| part.constant().cloned()).collect()
            }
            Value::Object(fields) => {
                let parts: Vec<_> = fields.iter().map(|(key, item)| (key.clone(), self.under(key, item))).collect();
                if parts.iter().any(|(_, part)| part.constant().is_none()) {
                    return Part::Object(parts);
                }
                parts.into_iter().filter_map(|(key, part)| Some((key, part.constant()?.clone()))).collect()
            }
            other => other.clone(),
        };
        Part::Constant(Arc::new(constant))
    }

    fn under(&mut self, step: &str, value: &Value) -> Part {
        let outer = self.pointer.len();
        self.pointer += &format!("/{}", step.replace('~', "~0").replace('/', "~1"));
        let part = self.part(value);
        self.pointer.truncate(outer);
        part
    }

    fn expression(&mut self, source: &str) -> Part {
        let pointer = &self.pointer;
        match lower::compile(source) {
            Ok((node, free)) => {
                let free: indexmap::IndexSet<_> = free.into_iter().collect();
                let references =
                    free.into_iter().map(|(variable, field)| Reference { pointer: pointer.clone(), variable, field });
                self.references.extend(references);
                Part::Expression { node, shown: syntax::excerpt(source, SHOWN_CHARS).into() }
            }
            Err(messages) => {
                self.errors
                    .extend(messages.into_iter().map(|message| TemplateError { pointer: pointer.clone(), message }));
                Part::Constant(Arc::default())
            }
        }
    }
}
