//! Functions on lists and maps, and those that strings share with them.

use std::{
    cmp::Ordering,
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use super::{Call, Function, function, text};
use crate::expr::{
    meter::{BYTES_PER_STEP, Fault, Meter, Result},
    operators::{self, equal, order, position, text_len},
    value::{Fields, ITEM_BYTES, List, Val},
};

pub const FUNCTIONS: &[Function] = &[
    function("size(value)", size),
    function("<string or list>.contains(part)", |call| match &call.args[0] {
        Val::List(list) => Ok(Val::Bool(position(call.meter, list, &call.args[1])?.is_some())),
        _ => Ok(Val::Bool(call.text(0)?.contains(call.text(1)?))),
    }),
    function("<string or list>.indexOf(part, from?)", |call| index_of(call, false)),
    function("<string or list>.lastIndexOf(part, from?)", |call| index_of(call, true)),
    function("<string or list>.reverse()", |call| match &call.args[0] {
        Val::List(list) => Val::list(call.meter, list.iter().rev().map(Ok)),
        _ => call.made(&call.text(0)?.chars().rev().collect::<String>()),
    }),
    function("<list>.slice(start, end?)", |call| {
        let list = call.args[0].as_list()?;
        Val::list(call.meter, call.range(list.len())?.filter_map(|index| list.get(index)).map(Ok))
    }),
    function("<list>.first()", |call| Ok(Val::optional(call.args[0].as_list()?.iter().next()))),
    function("<list>.last()", |call| Ok(Val::optional(call.args[0].as_list()?.iter().next_back()))),
    function("<list>.flatten(depth?)", |call| {
        let mut items = Vec::new();
        flatten(call.meter, call.args[0].as_list()?, call.up_to(1, usize::MAX)?.unwrap_or(1), &mut items)?;
        Val::list(call.meter, items.into_iter().map(Ok))
    }),
    function("<list>.distinct()", |call| {
        let mut seen = Set::default();
        let first = |item| seen.insert(call.meter, &item).map(|new| new.then_some(item)).transpose();
        Val::list(call.meter, call.list(0)?.iter().filter_map(first))
    }),
    function("<list>.sort()", |call| sorted(call.meter, call.list(0)?.iter().map(|item| Ok((item.clone(), item))))),
    function("lists.range(count)", |call| {
        Val::list(call.meter, (0..call.up_to(0, usize::MAX)?.unwrap_or(0)).map(|index| Ok(Val::count(index))))
    }),
    function("sets.contains(list, items)", |call| each_is(call, 1, true).map(Val::Bool)),
    function("sets.intersects(list, other)", |call| each_is(call, 1, false).map(|apart| Val::Bool(!apart))),
    function("sets.equivalent(list, other)", |call| Ok(Val::Bool(each_is(call, 0, true)? && each_is(call, 1, true)?))),
    function("<map>.keys()", |call| {
        Val::list(call.meter, call.args[0].as_map()?.iter().map(|(key, _)| Ok(Val::Text(key))))
    }),
    function("<map>.values()", |call| Val::list(call.meter, call.args[0].as_map()?.iter().map(|(_, value)| Ok(value)))),
    function("<map>.merge(other)", |call| {
        let fields: Fields<'_> = call.args[0].as_map()?.iter().chain(call.args[1].as_map()?.iter()).collect();
        Val::map(call.meter, fields.into_iter().map(Ok))
    }),
];

fn size<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    Ok(Val::count(match &call.args[0] {
        Val::List(list) => list.len(),
        Val::Map(map) => map.len(),
        Val::Bytes(bytes) => bytes.len(),
        Val::Text(_) => call.text(0)?.chars().count(),
        other => return Err(other.is_not("a string, a list or a map")),
    }))
}

fn index_of<'a>(call: &Call<'_, 'a>, last: bool) -> Result<Val<'a>> {
    let found = if let Val::List(list) = &call.args[0] {
        let from = call.up_to(2, list.len())?;
        let mut indexes =
            if last { 0..from.map_or(list.len(), |from| from + 1) } else { from.unwrap_or(0)..list.len() };
        loop {
            let Some(index) = (if last { indexes.next_back() } else { indexes.next() }) else { break None };
            if list.get(index).map_or(Ok(false), |item| equal(call.meter, &item, &call.args[1]))? {
                break Some(index);
            }
        }
    } else {
        text::index_of(call, last)?
    };
    Ok(found.map_or(Val::int(-1), Val::count))
}

fn flatten<'a>(meter: &Meter, list: &List<'a>, depth: usize, items: &mut Vec<Val<'a>>) -> Result<()> {
    meter.step(list.len())?;
    list.iter().try_for_each(|item| match item {
        Val::List(inner) if depth > 0 => flatten(meter, &inner, depth - 1, items),
        item => meter.make(ITEM_BYTES).map(|()| items.push(item)),
    })
}

/// Takes pairs of a key and an item, and gives the items by rising key. Equal keys keep their order.
pub fn sorted<'a>(meter: &Meter, pairs: impl Iterator<Item = Result<(Val<'a>, Val<'a>)>>) -> Result<Val<'a>> {
    let mut pairs: Vec<_> = pairs.map(|pair| meter.make(2 * ITEM_BYTES).and(pair)).collect::<Result<_>>()?;
    let passes = pairs.len().max(2).ilog2() as usize;
    // Checked and paid for first: a sort whose comparisons start to fail half way may panic.
    for (key, _) in &pairs {
        meter.step(passes * (1 + text_len(key) / BYTES_PER_STEP))?;
        order(&pairs[0].0, key)?;
    }
    pairs.sort_by(|(a, _), (b, _)| order(a, b).unwrap_or(Ordering::Equal));
    Val::list(meter, pairs.into_iter().map(|(_, item)| Ok(item)))
}

/// Whether each item of one of the two lists is `present` in the other.
fn each_is(call: &Call<'_, '_>, items: usize, present: bool) -> Result<bool> {
    let mut set = Set::default();
    call.list(1 - items)?.iter().try_for_each(|item| set.insert(call.meter, &item).map(drop))?;
    operators::all(call.list(items)?.iter().map(|item| Ok(set.find(call.meter, &item)?.1 == present)))
}

/// Values by their fingerprints, which makes `distinct` linear.
#[derive(Default)]
struct Set<'a>(BTreeMap<u64, Vec<Val<'a>>>);

impl<'a> Set<'a> {
    /// What one look-up costs beside hashing the value.
    const STEPS: usize = 8;

    fn find(&self, meter: &Meter, value: &Val<'a>) -> Result<(u64, bool)> {
        meter.step(Self::STEPS)?;
        let print = fingerprint(meter, value)?;
        let differs = self.0.get(&print).into_iter().flatten().map(|held| equal(meter, held, value).map(|same| !same));
        Ok((print, !operators::all(differs)?))
    }

    /// Whether the value is new.
    fn insert(&mut self, meter: &Meter, value: &Val<'a>) -> Result<bool> {
        let (print, held) = self.find(meter, value)?;
        if !held {
            meter.make(2 * ITEM_BYTES)?;
            self.0.entry(print).or_insert_with(|| Vec::with_capacity(1)).push(value.clone());
        }
        Ok(!held)
    }
}

/// The same for values that are equal, such as 1 and `decimal("1.0")`, or maps in another order.
fn fingerprint(meter: &Meter, value: &Val<'_>) -> Result<u64> {
    fn hash(value: impl Hash) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
    }
    meter.step(1 + text_len(value) / BYTES_PER_STEP)?;
    Ok(match value {
        Val::Bool(value) => hash(value),
        Val::Num(number) => number.whole().map_or_else(|| number.nearest_float().to_bits(), hash),
        Val::Text(text) => hash(text),
        Val::Bytes(bytes) => hash(bytes),
        Val::Time(at) => hash(at),
        Val::Duration(span) => hash(span),
        Val::Optional(Some(inner)) => hash(fingerprint(meter, inner)?),
        Val::List(list) => {
            list.iter().try_fold(1, |print, item| fingerprint(meter, &item).map(|item| hash((print, item))))?
        }
        Val::Map(map) => map.iter().try_fold(2_u64, |print, (key, item)| {
            Ok::<_, Fault>(print.wrapping_add(hash((fingerprint(meter, &Val::Text(key))?, fingerprint(meter, &item)?))))
        })?,
        other => hash(other.type_name()),
    })
}
