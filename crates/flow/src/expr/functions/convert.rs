//! Conversions between types, and optionals.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::SecondsFormat;
use countersign_data::json;
use rust_decimal::{Decimal, RoundingStrategy};
use serde_json::Value;

use super::{Call, Function, function, time};
use crate::expr::{
    meter::{Fault, Meter, Result},
    number::Num,
    operators::text_len,
    output::Output,
    value::{Text, Val},
};

pub const FUNCTIONS: &[Function] = &[
    function("int(value)", |call| Num::int(integer(call)?).map(Val::Num)),
    function("uint(value)", |call| match integer(call)? {
        ..0 => Err(Fault::new("the number is negative")),
        value => Num::int(value).map(Val::Num),
    }),
    function("double(value)", double),
    function("decimal(value)", decimal),
    function("string(value)", string),
    function("bool(value)", boolean),
    function("bytes(value)", |call| Val::bytes(call.meter, bytes(call)?)),
    function("dyn(value)", |call| Ok(call.args[0].clone())),
    function("type(value)", |call| Ok(Val::Type(call.args[0].type_name()))),
    function("base64.encode(value)", |call| call.made(&BASE64_STANDARD.encode(bytes(call)?))),
    function("base64.decode(string)", |call| {
        let decoded = BASE64_STANDARD.decode(call.text(0)?);
        Val::bytes(call.meter, &decoded.map_err(|_| Fault::new("the string is not padded, standard base64"))?)
    }),
    function("json.encode(value)", |call| {
        // A limit, because the work done before the failure has not been paid for.
        let value =
            Output::whole(&call.args[0]).map_err(|error| Fault::Limit(format!("json.encode: {error}").into()))?;
        let text = value.to_string();
        call.meter.step(text.len()).and_then(|()| call.made(&text))
    }),
    function("json.decode(string)", |call| {
        let text = call.text(0)?;
        call.meter.step(text.len())?;
        adopt(call.meter, &json::parse(text.as_bytes()).map_err(|error| Fault::new(error.message))?)
    }),
    function("optional.of(value)", |call| Ok(Val::optional(Some(call.args[0].clone())))),
    function("optional.ofNonZeroValue(value)", |call| {
        Ok(Val::optional(call.args.first().filter(|arg| !is_zero(arg)).cloned()))
    }),
    function("optional.none()", |_| Ok(Val::Optional(None))),
    function("<optional>.hasValue()", |call| Ok(Val::Bool(call.args[0].as_optional()?.is_some()))),
    function("<optional>.value()", |call| {
        call.args[0].as_optional()?.ok_or_else(|| Fault::new("the optional is empty"))
    }),
];

fn integer(call: &Call<'_, '_>) -> Result<i128> {
    match &call.args[0] {
        Val::Text(_) => call.text(0)?.parse().map_err(|_| Fault::new("the string is not a whole number")),
        Val::Time(at) => Ok(at.timestamp().into()),
        other => Val::Num(other.as_num()?.round(0, RoundingStrategy::ToZero)?).as_whole(),
    }
}

fn double<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    let number = match &call.args[0] {
        Val::Text(_) => {
            let number = json::number(call.text(0)?);
            Num::from(&number.map_err(|_| Fault::new("the string is not a number that fits in 64 bits"))?)
        }
        other => match other.as_num()? {
            exact @ Num::Decimal(_) => exact.whole().map_or_else(|| Num::float(exact.nearest_float()), Num::int)?,
            number => number,
        },
    };
    Ok(Val::Num(number))
}

fn decimal<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    let decimal = match &call.args[0] {
        Val::Text(_) => (Some(call.text(0)?).filter(|text| text.len() <= 64))
            .and_then(|text| Decimal::from_str_exact(text).ok())
            .ok_or_else(|| Fault::new("the string is not a number like 1234.50 of up to 28 digits"))?,
        other => other.as_num()?.decimal()?,
    };
    Ok(Val::Num(Num::Decimal(decimal)))
}

fn string<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    match &call.args[0] {
        text @ Val::Text(_) => Ok(text.clone()),
        Val::Bool(value) => call.made(&value.to_string()),
        Val::Num(number) => call.made(&number.to_string()),
        Val::Bytes(_) => call.made(str::from_utf8(bytes(call)?).map_err(|_| Fault::new("the bytes are not UTF-8"))?),
        other => call.made(&json_text(other)?),
    }
}

/// The string that stands in JSON for a type that JSON lacks.
pub fn json_text(value: &Val<'_>) -> Result<String> {
    match value {
        Val::Bytes(bytes) => Ok(BASE64_STANDARD.encode(bytes)),
        Val::Time(at) => Ok(at.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
        Val::Duration(span) => Ok(time::in_seconds(*span)),
        Val::Type(name) => Ok((*name).to_owned()),
        other => Err(Fault::new(format!("{} has no plain text; use json.encode()", other.kind()))),
    }
}

fn boolean<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    match &call.args[0] {
        Val::Text(text) => match &**text {
            "true" | "True" | "TRUE" | "t" | "1" => Ok(true),
            "false" | "False" | "FALSE" | "f" | "0" => Ok(false),
            _ => Err(Fault::new("the string is neither true nor false")),
        },
        other => other.as_bool(),
    }
    .map(Val::Bool)
}

fn bytes<'c>(call: &Call<'c, '_>) -> Result<&'c [u8]> {
    match &call.args[0] {
        Val::Bytes(bytes) => call.meter.read(bytes.len()).map(|()| &**bytes),
        _ => call.text(0).map(str::as_bytes),
    }
}

fn is_zero(value: &Val<'_>) -> bool {
    match value {
        Val::Null | Val::Bool(false) => true,
        Val::Num(number) => number.is_zero(),
        Val::Text(_) | Val::Bytes(_) => text_len(value) == 0,
        Val::List(list) => list.len() == 0,
        Val::Map(map) => map.len() == 0,
        Val::Duration(span) => span.is_zero(),
        _ => false,
    }
}

/// Copies JSON that does not live as long as the evaluation.
fn adopt<'a>(meter: &Meter, value: &Value) -> Result<Val<'a>> {
    match value {
        Value::Null => Ok(Val::Null),
        Value::Bool(value) => Ok(Val::Bool(*value)),
        Value::Number(number) => Ok(Val::Num(number.into())),
        Value::String(text) => Val::text(meter, text),
        Value::Array(items) => Val::list(meter, items.iter().map(|item| adopt(meter, item))),
        Value::Object(fields) => {
            Val::map(meter, fields.iter().map(|(key, item)| Ok((Text::Made(key.as_str().into()), adopt(meter, item)?))))
        }
    }
}
