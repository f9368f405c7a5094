//! Rounding, extremes and sums.

use std::cmp::Ordering;

use rust_decimal::{Decimal, RoundingStrategy};

use super::{Call, Function, function};
use crate::expr::{
    meter::{Fault, Result},
    number::{Arithmetic, Num},
    operators::{arithmetic, order, text_len},
    value::Val,
};

pub const FUNCTIONS: &[Function] = &[
    function("<number>.round(places?)", |call| round(call, RoundingStrategy::MidpointAwayFromZero)),
    function("<number>.roundHalfEven(places?)", |call| round(call, RoundingStrategy::MidpointNearestEven)),
    function("math.round(number, places?)", |call| round(call, RoundingStrategy::MidpointAwayFromZero)),
    function("math.floor(number, places?)", |call| round(call, RoundingStrategy::ToNegativeInfinity)),
    function("math.ceil(number, places?)", |call| round(call, RoundingStrategy::ToPositiveInfinity)),
    function("math.trunc(number, places?)", |call| round(call, RoundingStrategy::ToZero)),
    function("math.abs(number)", |call| match call.args[0].as_num()? {
        Num::Int(value) => Ok(Val::int(value.abs())),
        Num::Float(value) => Ok(Val::Num(Num::Float(value.abs()))),
        Num::Decimal(value) => Ok(Val::Num(Num::Decimal(value.abs()))),
    }),
    function("math.sign(number)", |call| Ok(Val::int(call.args[0].as_num()?.compare(Num::Int(0)) as i8))),
    function("math.sqrt(number)", |call| Num::float(call.args[0].as_num()?.nearest_float().sqrt()).map(Val::Num)),
    function("math.greatest(value, ...)", |call| extreme(call, Ordering::Greater)),
    function("math.least(value, ...)", |call| extreme(call, Ordering::Less)),
    function("max(value, ...)", |call| extreme(call, Ordering::Greater)),
    function("min(value, ...)", |call| extreme(call, Ordering::Less)),
    function("<list>.sum()", |call| {
        let mut items = call.list(0)?.iter();
        match items.next().unwrap_or(Val::int(0)) {
            first @ (Val::Num(_) | Val::Duration(_)) => {
                items.try_fold(first, |sum, item| arithmetic(call.meter, Arithmetic::Add, &sum, &item))
            }
            other => Err(other.is_not("numbers")),
        }
    }),
];

fn round<'a>(call: &Call<'_, 'a>, strategy: RoundingStrategy) -> Result<Val<'a>> {
    let places = call.up_to(1, Decimal::MAX_SCALE as usize)?.unwrap_or(0);
    call.args[0].as_num()?.round(places as u32, strategy).map(Val::Num)
}

/// Of the arguments, or of the items of a single list.
fn extreme<'a>(call: &Call<'_, 'a>, wanted: Ordering) -> Result<Val<'a>> {
    let values: &mut dyn Iterator<Item = Val<'a>> = match call.args {
        [Val::List(_)] => &mut call.list(0)?.iter(),
        args => &mut args.iter().cloned(),
    };
    let mut best = values.next().ok_or_else(|| Fault::new("the list is empty"))?;
    for value in values {
        call.meter.read(text_len(&value))?;
        if order(&value, &best)? == wanted {
            best = value;
        }
    }
    Ok(best)
}
