//! The functions that expressions can call, and how they receive their arguments.

pub mod convert;
pub mod lists;
mod math;
mod text;
pub mod time;

use std::cell::RefCell;

use super::{
    Bindings,
    meter::{Fault, Meter, Result},
    pattern::Pattern,
    value::{List, Val},
};

type Run = for<'a> fn(&Call<'_, 'a>) -> Result<Val<'a>>;

#[derive(Debug)]
pub struct Function {
    /// How it is written, which also fixes its name and arity.
    ///
    /// A receiver is in angle brackets, `?` marks an argument that may be left out and `...` any number more.
    pub usage: &'static str,
    pub run: Run,
}

const fn function(usage: &'static str, run: Run) -> Function {
    Function { usage, run }
}

pub fn all() -> impl Iterator<Item = &'static Function> {
    [convert::FUNCTIONS, lists::FUNCTIONS, math::FUNCTIONS, text::FUNCTIONS, time::FUNCTIONS].into_iter().flatten()
}

impl Function {
    pub fn name(&self) -> &'static str {
        let head = self.usage.split_once('(').map_or(self.usage, |(head, _)| head);
        head.split_once('>').map_or(head, |(_, method)| &method[1..])
    }

    /// The receiver, if there is one, and then the arguments.
    fn parameters(&self) -> impl Iterator<Item = &'static str> {
        let (head, list) = self.usage.trim_end_matches(')').split_once('(').unwrap_or_default();
        head.starts_with('<').then_some(head).into_iter().chain(list.split_terminator(", "))
    }

    pub fn takes(&self, count: usize) -> bool {
        let least = self.parameters().filter(|name| !name.ends_with(['?', '.'])).count();
        count >= least && (count <= self.parameters().count() || self.usage.ends_with("...)"))
    }

    pub fn pattern_position(&self) -> Option<usize> {
        self.parameters().position(|name| name == "pattern")
    }
}

/// The latest pattern that came from run data, so that a loop compiles it once.
pub type LastPattern = RefCell<Option<(String, Pattern)>>;

/// One call. The compiler has checked the number of arguments.
pub struct Call<'c, 'a> {
    pub args: &'c [Val<'a>],
    pub meter: &'c Meter,
    pub bindings: &'c dyn Bindings,
    pub last_pattern: &'c LastPattern,
}

impl<'c, 'a> Call<'c, 'a> {
    /// A string argument, with one reading of it paid for.
    fn text(&self, position: usize) -> Result<&'c str> {
        let text = self.args[position].as_text()?;
        self.meter.read(text.len()).map(|()| text)
    }

    /// A list argument, with one pass over it paid for.
    fn list(&self, position: usize) -> Result<&'c List<'a>> {
        let list = self.args[position].as_list()?;
        self.meter.step(list.len()).map(|()| list)
    }

    /// A position or a count from 0 to `most`, if the argument is given.
    fn up_to(&self, position: usize, most: usize) -> Result<Option<usize>> {
        let Some(arg) = self.args.get(position) else { return Ok(None) };
        let within = usize::try_from(arg.as_whole()?).ok().filter(|value| *value <= most);
        within.map(Some).ok_or_else(|| Fault::new("a position or count is out of range"))
    }

    /// A start and an optional end within `len`, from the second argument on.
    fn range(&self, len: usize) -> Result<std::ops::Range<usize>> {
        let end = self.up_to(2, len)?.unwrap_or(len);
        Ok(self.up_to(1, end)?.unwrap_or(0)..end)
    }

    fn made(&self, text: &str) -> Result<Val<'a>> {
        Val::text(self.meter, text)
    }
}
