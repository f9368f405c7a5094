//! The values that expressions work on. Run data is borrowed and what is made is shared, so a clone copies nothing.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    ops::Deref,
    rc::Rc,
};

use chrono::{DateTime, TimeDelta, Utc};
use countersign_data::MAX_DEPTH;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    meter::{Fault, Meter, Result},
    number::Num,
    pattern::Pattern,
};

/// What a list's item counts as made. Fixed, so that the limit is the same on every machine.
pub const ITEM_BYTES: usize = 32;
/// Up to this many fields, comparing names is quicker than hashing one.
const FEW_FIELDS: usize = 8;

#[derive(Clone)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Num(Num),
    Text(Text<'a>),
    Bytes(Rc<[u8]>),
    List(List<'a>),
    Map(Map<'a>),
    Time(DateTime<Utc>),
    Duration(TimeDelta),
    Type(&'static str),
    /// Never holds another optional.
    Optional(Option<Rc<Val<'a>>>),
    /// A literal regular expression on its way to a function.
    Pattern(&'a Pattern),
}

#[derive(Clone)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Made(Rc<str>),
}

#[derive(Clone)]
pub enum List<'a> {
    Borrowed(&'a [Value]),
    /// With its depth.
    Made(Rc<Vec<Val<'a>>>, usize),
}

#[derive(Clone)]
pub enum Map<'a> {
    Borrowed(&'a serde_json::Map<String, Value>),
    /// With its depth.
    Made(Rc<Fields<'a>>, usize),
}

pub type Fields<'a> = IndexMap<Text<'a>, Val<'a>>;

impl<'a> From<&'a Value> for Val<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => Self::Num(number.into()),
            Value::String(text) => Self::Text(Text::Borrowed(text)),
            Value::Array(items) => Self::List(List::Borrowed(items)),
            Value::Object(fields) => Self::Map(Map::Borrowed(fields)),
        }
    }
}

impl<'a> Val<'a> {
    pub fn int(value: impl Into<i128>) -> Self {
        Self::Num(Num::Int(value.into()))
    }

    pub fn count(value: usize) -> Self {
        Self::int(value as u64)
    }

    pub fn text(meter: &Meter, text: &str) -> Result<Self> {
        meter.make(ITEM_BYTES + text.len())?;
        Ok(Self::Text(Text::Made(text.into())))
    }

    pub fn bytes(meter: &Meter, bytes: &[u8]) -> Result<Self> {
        meter.make(ITEM_BYTES + bytes.len())?;
        Ok(Self::Bytes(bytes.into()))
    }

    /// A list, paid for item by item as it grows.
    pub fn list(meter: &Meter, items: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        meter.make(ITEM_BYTES)?;
        let items: Vec<_> = items.into_iter().map(|item| meter.make(ITEM_BYTES).and(item)).collect::<Result<_>>()?;
        let depth = depth_around(items.iter())?;
        Ok(Self::List(List::Made(Rc::new(items), depth)))
    }

    /// A map, paid for as it grows. A key given twice is an error.
    pub fn map(meter: &Meter, entries: impl IntoIterator<Item = Result<(Text<'a>, Self)>>) -> Result<Self> {
        meter.make(2 * ITEM_BYTES)?;
        let mut fields = Fields::new();
        for entry in entries {
            let (key, value) = entry?;
            meter.make(2 * ITEM_BYTES)?;
            meter.read(key.len())?;
            if fields.insert(key, value).is_some() {
                return Err(Fault::new("a map is given the same key twice"));
            }
        }
        let depth = depth_around(fields.values())?;
        Ok(Self::Map(Map::Made(Rc::new(fields), depth)))
    }

    pub fn optional(value: Option<Self>) -> Self {
        match value {
            Some(optional @ Self::Optional(_)) => optional,
            other => Self::Optional(other.map(Rc::new)),
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::List(List::Made(_, depth)) | Self::Map(Map::Made(_, depth)) => *depth,
            Self::Optional(Some(inner)) => inner.depth(),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Num(_) => "number",
            Self::Text(_) | Self::Pattern(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Time(_) => "timestamp",
            Self::Duration(_) => "duration",
            Self::Type(_) => "type",
            Self::Optional(_) => "optional",
        }
    }

    /// The type as a message names it.
    pub fn kind(&self) -> String {
        match self {
            Self::Null | Self::Bytes(_) => self.type_name().to_owned(),
            Self::Optional(_) => "an optional (unwrap it with .orValue())".to_owned(),
            _ => format!("a {}", self.type_name()),
        }
    }

    pub fn is_not(&self, wanted: &str) -> Fault {
        Fault::new(format!("expected {wanted}, got {}", self.kind()))
    }

    pub fn as_bool(&self) -> Result<bool> {
        if let Self::Bool(value) = self { Ok(*value) } else { Err(self.is_not("true or false")) }
    }

    pub fn as_num(&self) -> Result<Num> {
        if let Self::Num(number) = self { Ok(*number) } else { Err(self.is_not("a number")) }
    }

    pub fn as_whole(&self) -> Result<i128> {
        self.as_num()?.whole().ok_or_else(|| Fault::new("expected a whole number, got a fraction"))
    }

    pub fn as_text(&self) -> Result<&str> {
        if let Self::Text(text) = self { Ok(text) } else { Err(self.is_not("a string")) }
    }

    pub fn as_list(&self) -> Result<&List<'a>> {
        if let Self::List(list) = self { Ok(list) } else { Err(self.is_not("a list")) }
    }

    pub fn as_map(&self) -> Result<&Map<'a>> {
        if let Self::Map(map) = self { Ok(map) } else { Err(self.is_not("a map")) }
    }

    pub fn as_optional(&self) -> Result<Option<Self>> {
        if let Self::Optional(inner) = self {
            Ok(inner.as_deref().cloned())
        } else {
            Err(self.is_not("an optional, such as a.?b"))
        }
    }

    /// JSON's keys are text, so the key 404 is the key "404".
    pub fn as_key(&self) -> Result<Text<'a>> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Bool(value) => Ok(Text::Borrowed(if *value { "true" } else { "false" })),
            Self::Num(_) => Ok(Text::Made(self.as_whole()?.to_string().into())),
            _ => Err(self.is_not("a string as the key")),
        }
    }
}

/// Bounds what is made, so that comparing or dropping a value cannot overflow the stack.
fn depth_around<'v, 'a: 'v>(values: impl Iterator<Item = &'v Val<'a>>) -> Result<usize> {
    let depth = 1 + values.map(Val::depth).max().unwrap_or(0);
    if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(depth) }
}

pub fn too_deep() -> Fault {
    Fault::Limit(format!("the value is nested deeper than the limit of {MAX_DEPTH} levels").into())
}

impl<'a> List<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Borrowed(items) => items.len(),
            Self::Made(items, _) => items.len(),
        }
    }

    pub fn get(&self, index: usize) -> Option<Val<'a>> {
        match self {
            Self::Borrowed(items) => items.get(index).map(Val::from),
            Self::Made(items, _) => items.get(index).cloned(),
        }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Val<'a>> {
        (0..self.len()).filter_map(|index| self.get(index))
    }
}

impl<'a> Map<'a> {
    pub fn len(&self) -> usize {
        match self {
            Self::Borrowed(fields) => fields.len(),
            Self::Made(fields, _) => fields.len(),
        }
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<Val<'a>> {
        match self {
            Self::Borrowed(fields) if fields.len() <= FEW_FIELDS => {
                fields.iter().find(|(name, _)| *name == key).map(|(_, value)| value.into())
            }
            Self::Borrowed(fields) => fields.get(key).map(Val::from),
            Self::Made(fields, _) => fields.get(key).cloned(),
        }
    }

    /// The entries in the order in which they were written.
    pub fn iter(&self) -> impl Iterator<Item = (Text<'a>, Val<'a>)> {
        let (borrowed, made) = match self {
            Self::Borrowed(fields) => (Some(*fields), None),
            Self::Made(fields, _) => (None, Some(&**fields)),
        };
        let borrowed = borrowed.into_iter().flatten().map(|(key, value)| (Text::Borrowed(key), value.into()));
        borrowed.chain(made.into_iter().flatten().map(|(key, value)| (key.clone(), value.clone())))
    }
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Made(text) => text,
        }
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

impl PartialEq for Text<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Text<'_> {}

impl Hash for Text<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}
