//! What the binary operators do to each pair of types.

use std::cmp::Ordering;

use super::{
    functions::time,
    meter::{Fault, Meter, Result},
    number::Arithmetic,
    value::{List, Val},
};

#[derive(Debug, Clone, Copy)]
pub enum Operator {
    Arithmetic(Arithmetic),
    Order(fn(Ordering) -> bool),
    Equal,
    NotEqual,
    In,
}

#[inline]
pub fn apply<'a>(meter: &Meter, operator: Operator, a: &Val<'a>, b: &Val<'a>) -> Result<Val<'a>> {
    Ok(Val::Bool(match operator {
        Operator::Arithmetic(operator) => return arithmetic(meter, operator, a, b),
        Operator::Order(holds) => meter.read(text_len(a).min(text_len(b))).and_then(|()| order(a, b)).map(holds)?,
        Operator::Equal => equal(meter, a, b)?,
        Operator::NotEqual => !equal(meter, a, b)?,
        Operator::In => match b {
            Val::List(list) => position(meter, list, a)?.is_some(),
            Val::Map(map) => meter.read(text_len(a)).and_then(|()| a.as_key()).map(|key| map.get(&key).is_some())?,
            _ => return Err(b.is_not("a list or a map after `in`")),
        },
    }))
}

pub fn arithmetic<'a>(meter: &Meter, operator: Arithmetic, a: &Val<'a>, b: &Val<'a>) -> Result<Val<'a>> {
    use Arithmetic::*;
    match (a, operator, b) {
        (Val::Num(a), _, Val::Num(b)) => a.apply(operator, *b).map(Val::Num),
        (Val::Text(a), Add, Val::Text(b)) => Val::text(meter, &[&**a, b].concat()),
        (Val::Bytes(a), Add, Val::Bytes(b)) => Val::bytes(meter, &[&**a, b].concat()),
        (Val::List(a), Add, Val::List(b)) => Val::list(meter, a.iter().chain(b.iter()).map(Ok)),
        (Val::Time(at), Add, Val::Duration(span)) | (Val::Duration(span), Add, Val::Time(at)) => {
            time::timestamp(at.checked_add_signed(*span))
        }
        (Val::Time(at), Subtract, Val::Duration(span)) => time::timestamp(at.checked_sub_signed(*span)),
        (Val::Time(a), Subtract, Val::Time(b)) => time::duration(Some(*a - *b)),
        (Val::Duration(a), Add, Val::Duration(b)) => time::duration(a.checked_add(b)),
        (Val::Duration(a), Subtract, Val::Duration(b)) => time::duration(a.checked_sub(b)),
        (Val::Duration(span), Multiply, times @ Val::Num(_)) | (times @ Val::Num(_), Multiply, Val::Duration(span)) => {
            time::duration(times.as_whole()?.try_into().ok().and_then(|times| span.checked_mul(times)))
        }
        _ => Err(mismatch(
            match operator {
                Add => "add",
                Subtract => "subtract",
                Multiply => "multiply",
                Divide | Remainder => "divide",
            },
            a,
            b,
        )),
    }
}

fn mismatch(verb: &str, a: &Val<'_>, b: &Val<'_>) -> Fault {
    let mend = match (a, b) {
        (Val::Text(_), Val::Num(_)) | (Val::Num(_), Val::Text(_)) => {
            "; convert one with string(), double() or decimal()"
        }
        (Val::Text(_), Val::Time(_) | Val::Duration(_)) | (Val::Time(_) | Val::Duration(_), Val::Text(_)) => {
            "; convert one with string(), timestamp() or duration()"
        }
        _ => "",
    };
    Fault::new(format!("cannot {verb} {} and {}{mend}", a.kind(), b.kind()))
}

/// How many bytes comparing this value may read.
pub fn text_len(value: &Val<'_>) -> usize {
    match value {
        Val::Text(text) => text.len(),
        Val::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// A total order within each type that has one. The caller pays for reading text.
pub fn order(a: &Val<'_>, b: &Val<'_>) -> Result<Ordering> {
    Ok(match (a, b) {
        (Val::Num(a), Val::Num(b)) => a.compare(*b),
        (Val::Text(a), Val::Text(b)) => str::cmp(a, b),
        (Val::Bytes(a), Val::Bytes(b)) => a.cmp(b),
        (Val::Bool(a), Val::Bool(b)) => a.cmp(b),
        (Val::Time(a), Val::Time(b)) => a.cmp(b),
        (Val::Duration(a), Val::Duration(b)) => a.cmp(b),
        _ => return Err(mismatch("order", a, b)),
    })
}

pub fn equal<'a>(meter: &Meter, a: &Val<'a>, b: &Val<'a>) -> Result<bool> {
    meter.step(1)?;
    Ok(match (a, b) {
        (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
        (Val::Type(a), Val::Type(b)) => a == b,
        (Val::Optional(Some(a)), Val::Optional(Some(b))) => equal(meter, a, b)?,
        (Val::Optional(_), Val::Optional(_)) => false,
        // `input.?country != "NO"` would otherwise hold whatever the country is.
        (Val::Optional(_), _) | (_, Val::Optional(_)) => return Err(mismatch("compare", a, b)),
        (Val::List(a), Val::List(b)) => {
            a.len() == b.len() && all(a.iter().zip(b.iter()).map(|(a, b)| equal(meter, &a, &b)))?
        }
        (Val::Map(a), Val::Map(b)) => {
            let in_both = a.iter().map(|(key, a)| {
                meter.read(key.len())?;
                b.get(&key).map_or(Ok(false), |b| equal(meter, &a, &b))
            });
            a.len() == b.len() && all(in_both)?
        }
        _ if std::mem::discriminant(a) != std::mem::discriminant(b) || text_len(a) != text_len(b) => false,
        _ => meter.read(text_len(a)).and_then(|()| order(a, b))?.is_eq(),
    })
}

/// Whether every test holds, stopping at the first that does not.
pub fn all(mut tests: impl Iterator<Item = Result<bool>>) -> Result<bool> {
    tests.find(|test| !matches!(test, Ok(true))).unwrap_or(Ok(true))
}

pub fn position<'a>(meter: &Meter, list: &List<'a>, wanted: &Val<'a>) -> Result<Option<usize>> {
    for (index, item) in list.iter().enumerate() {
        if equal(meter, &item, wanted)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
