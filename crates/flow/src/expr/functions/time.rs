//! Timestamps and durations.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike, Utc};
use chrono_tz::Tz;
use rust_decimal::Decimal;

use super::{Call, Function, function};
use crate::expr::{
    meter::{Fault, Result},
    value::Val,
};

const MAX_YEAR: i32 = 9999;

pub const FUNCTIONS: &[Function] = &[
    function("now()", |call| timestamp(Some(call.bindings.now().utc()))),
    function("timestamp(value)", to_timestamp),
    function("duration(value)", to_duration),
    function("<timestamp>.getFullYear(zone?)", |call| Ok(Val::int(local(call)?.year()))),
    function("<timestamp>.getMonth(zone?)", |call| Ok(Val::int(local(call)?.month0()))),
    function("<timestamp>.getDate(zone?)", |call| Ok(Val::int(local(call)?.day()))),
    function("<timestamp>.getDayOfMonth(zone?)", |call| Ok(Val::int(local(call)?.day0()))),
    function("<timestamp>.getDayOfWeek(zone?)", |call| Ok(Val::int(local(call)?.weekday().num_days_from_sunday()))),
    function("<timestamp>.getDayOfYear(zone?)", |call| Ok(Val::int(local(call)?.ordinal0()))),
    function("<time>.getHours(zone?)", |call| clock(call, TimeDelta::num_hours, NaiveDateTime::hour)),
    function("<time>.getMinutes(zone?)", |call| clock(call, TimeDelta::num_minutes, NaiveDateTime::minute)),
    function("<time>.getSeconds(zone?)", |call| clock(call, TimeDelta::num_seconds, NaiveDateTime::second)),
    function("<time>.getMilliseconds(zone?)", |call| {
        clock(call, |span| span.subsec_millis().into(), |at| at.nanosecond() / 1_000_000)
    }),
];

/// The result of a calculation, if RFC 3339 can write it.
pub fn timestamp<'a>(at: Option<DateTime<Utc>>) -> Result<Val<'a>> {
    let at = at.filter(|at| (1..=MAX_YEAR).contains(&at.year()));
    at.map(Val::Time).ok_or_else(|| Fault::new(format!("the timestamp is outside the years 1 to {MAX_YEAR}")))
}

/// The result of a calculation, if it could lie between two timestamps.
pub fn duration<'a>(span: Option<TimeDelta>) -> Result<Val<'a>> {
    let span = span.filter(|span| span.num_days().abs() <= 366 * i64::from(MAX_YEAR));
    span.map(Val::Duration).ok_or_else(|| Fault::new("the duration is longer than 10,000 years"))
}

/// A duration as CEL writes it, such as `90.5s`.
pub fn in_seconds(span: TimeDelta) -> String {
    format!("{}s", (Decimal::from(span.num_seconds()) + Decimal::new(span.subsec_nanos().into(), 9)).normalize())
}

fn to_timestamp<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    timestamp(match &call.args[0] {
        Val::Time(at) => Some(*at),
        seconds @ Val::Num(_) => seconds.as_whole()?.try_into().ok().and_then(DateTime::from_timestamp_secs),
        _ => {
            let text = call.text(0)?;
            let midnight = |_| text.parse::<NaiveDate>().map(|date| date.and_time(NaiveTime::MIN).and_utc());
            let at = DateTime::parse_from_rfc3339(text).map(|at| at.to_utc()).or_else(midnight).ok();
            // The library would read 31-01-30 as a day of the year 31.
            let at = at.filter(|_| text.find('-') == Some(4));
            Some(at.ok_or_else(|| Fault::new("the string is not like 2030-01-31T09:00:00Z or 2030-01-31"))?)
        }
    })
}

fn to_duration<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    if let Val::Duration(span) = call.args[0] {
        return Ok(Val::Duration(span));
    }
    let text = call.text(0)?;
    let (sign, length) = text.strip_prefix('-').map_or((1, text), |length| (-1, length));
    // The library reads a capital M as months, which people write for minutes as often.
    let length = humantime::parse_duration(length).ok().filter(|_| !text.contains('M'));
    let length = length.ok_or_else(|| Fault::new("the string is not like 30s, 1h30m or 7d"))?;
    duration(TimeDelta::from_std(length).ok().and_then(|span| span.checked_mul(sign)))
}

/// The first argument on the clocks of the zone in the second, or in UTC.
fn local(call: &Call<'_, '_>) -> Result<NaiveDateTime> {
    let Val::Time(at) = call.args[0] else { return Err(call.args[0].is_not("a timestamp")) };
    if call.args.len() == 1 {
        return Ok(at.naive_utc());
    }
    let zone = call.text(1)?;
    let named = zone.parse::<Tz>().map(|zone| at.with_timezone(&zone).naive_local());
    (named.or_else(|_| zone.parse::<FixedOffset>().map(|offset| at.with_timezone(&offset).naive_local())))
        .map_err(|_| Fault::new("the time zone is not like Europe/Paris or +02:00"))
}

fn clock<'a>(
    call: &Call<'_, 'a>,
    of_span: fn(&TimeDelta) -> i64,
    of_time: fn(&NaiveDateTime) -> u32,
) -> Result<Val<'a>> {
    if let [Val::Duration(span)] = call.args {
        Ok(Val::int(of_span(span)))
    } else {
        Ok(Val::int(of_time(&local(call)?)))
    }
}
