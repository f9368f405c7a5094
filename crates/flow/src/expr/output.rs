//! Turns values into JSON, within the limits that hold for all run data.

use countersign_data::{DataError, MAX_BYTES, MAX_DEPTH, json};
use serde_json::{Map, Value};

use super::{
    functions::convert,
    meter::Fault,
    value::{Val, too_deep},
};

/// How far the count can fall short: one byte stands for up to 24 of a number and 4 of punctuation.
const MAX_UNDERCOUNT: usize = 28;

/// Builds one JSON value.
#[derive(Default)]
pub struct Output {
    /// A lower bound on its size, which stops a huge value before it is built.
    least_bytes: usize,
}

impl Output {
    pub fn value(&mut self, value: &Val<'_>, depth: usize) -> Result<Value, DataError> {
        if let Val::Optional(Some(inner)) = value {
            return self.value(inner, depth);
        }
        self.count(1)?;
        Ok(match value {
            Val::Null | Val::Optional(_) => Value::Null,
            Val::Bool(value) => Value::Bool(*value),
            Val::Num(number) => Value::Number(number.to_json()?),
            Val::Text(text) => self.count(text.len()).map(|()| Value::String(str::to_owned(text)))?,
            Val::List(list) => self.list(list.iter(), depth, |output, item| output.value(&item, depth + 1))?,
            Val::Map(map) => self.object(map.iter(), depth, |output, item| output.field(&item, depth + 1))?,
            other => {
                let text = convert::json_text(other)?;
                self.count(text.len()).map(|()| Value::String(text))?
            }
        })
    }

    /// The value of an object's field. An empty optional leaves its field out.
    pub fn field(&mut self, value: &Val<'_>, depth: usize) -> Result<Option<Value>, DataError> {
        if matches!(value, Val::Optional(None)) { Ok(None) } else { self.value(value, depth).map(Some) }
    }

    pub fn list<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        depth: usize,
        mut build: impl FnMut(&mut Self, T) -> Result<Value, DataError>,
    ) -> Result<Value, DataError> {
        if depth == MAX_DEPTH {
            return Err(too_deep().into());
        }
        items.enumerate().map(|(index, item)| build(self, item).map_err(|error| error.in_item(index))).collect()
    }

    pub fn object<T>(
        &mut self,
        entries: impl Iterator<Item = (impl std::ops::Deref<Target = str>, T)>,
        depth: usize,
        mut build: impl FnMut(&mut Self, T) -> Result<Option<Value>, DataError>,
    ) -> Result<Value, DataError> {
        if depth == MAX_DEPTH {
            return Err(too_deep().into());
        }
        let mut fields = Map::with_capacity(entries.size_hint().0);
        for (key, item) in entries {
            json::check_key(&key)?;
            let value = build(self, item).map_err(|error| error.in_key(&key))?;
            // A field that is left out counts too, or a shared map of them could be walked without end.
            self.count(if value.is_some() { key.len() } else { 1 })?;
            fields.extend(value.map(|value| (key.to_owned(), value)));
        }
        Ok(Value::Object(fields))
    }

    fn count(&mut self, bytes: usize) -> Result<(), DataError> {
        self.least_bytes += bytes;
        if self.least_bytes > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }

    /// Holds the finished value to the exact limit. Only a large one is measured.
    pub fn finish(self, value: Value) -> Result<Value, DataError> {
        let over = self.least_bytes * MAX_UNDERCOUNT > MAX_BYTES && json::to_vec(&value).len() > MAX_BYTES;
        if over { Err(too_large()) } else { Ok(value) }
    }

    /// One value on its own.
    pub fn whole(value: &Val<'_>) -> Result<Value, DataError> {
        let mut output = Self::default();
        let value = output.value(value, 0)?;
        output.finish(value)
    }
}

fn too_large() -> DataError {
    DataError::new(0, format!("the result is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

impl From<Fault> for DataError {
    fn from(fault: Fault) -> Self {
        Self::new(0, fault.message())
    }
}
