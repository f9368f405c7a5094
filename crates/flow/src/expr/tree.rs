//! A compiled expression: every function found, every local variable numbered.

use serde_json::Value;

use super::{Table, functions::Function, operators::Operator, pattern::Pattern};

#[derive(Debug)]
pub enum Node {
    Constant(Box<Value>),
    Bytes(Box<[u8]>),
    Type(&'static str),
    Pattern(Box<Pattern>),
    /// A macro's variable, counted from the outermost.
    Local(usize),
    Variable(Box<str>),
    Table(Table),
    Access(Box<Access>),
    /// Each item is an optional, left out when empty, if its flag is set.
    List(Vec<(Node, bool)>),
    /// Keys and values, with the same flag.
    Map(Vec<(Node, Node, bool)>),
    Not(Box<Node>),
    Negate(Box<Node>),
    Binary(Operator, Box<[Node; 2]>),
    /// `||` if the value that decides is true, and `&&` if it is false.
    Logic {
        decisive: bool,
        terms: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    /// An optional and its alternative: `orValue` if it unwraps, and otherwise `or`.
    Fallback {
        unwraps: bool,
        operands: Box<[Node; 2]>,
    },
    /// A value and a body that sees it as a local: `cel.bind`, or `optMap` if the value is optional.
    Bind {
        optional: bool,
        operands: Box<[Node; 2]>,
    },
    Loop(Box<Loop>),
    Call(&'static Function, Vec<Node>),
}

/// A field of a map or an item of a list.
#[derive(Debug)]
pub struct Access {
    pub target: Node,
    pub key: Node,
    pub mode: Mode,
    /// The target as a message names it, such as `input.customer`.
    pub place: Option<Box<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Required,
    Optional,
    Test,
}

/// A macro over a list or a map.
#[derive(Debug)]
pub struct Loop {
    pub fold: Fold,
    pub range: Node,
    /// Whether it binds the index or key and then the value, or only a list's item or a map's key.
    pub pairs: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

/// What a loop makes of its body's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    List,
    /// A map with the range's keys.
    Values,
    /// The maps, joined into one.
    Entries,
    /// The items, sorted by them.
    Sort,
}
