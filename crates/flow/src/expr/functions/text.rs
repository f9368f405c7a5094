//! Functions on strings. Positions count characters, not bytes.

use regex::Regex;

use super::{Call, Function, function};
use crate::expr::{
    meter::{Fault, Result},
    pattern::Pattern,
    value::{Text, Val},
};

/// What a pattern from run data costs if it does not compile: the attempt may have run to the size limit.
const BAD_PATTERN_STEPS: usize = 1_000_000;

pub const FUNCTIONS: &[Function] = &[
    function("<string>.startsWith(prefix)", |call| Ok(Val::Bool(call.args[0].as_text()?.starts_with(call.text(1)?)))),
    function("<string>.endsWith(suffix)", |call| Ok(Val::Bool(call.args[0].as_text()?.ends_with(call.text(1)?)))),
    function("<string>.lowerAscii()", |call| call.made(&call.text(0)?.to_ascii_lowercase())),
    function("<string>.upperAscii()", |call| call.made(&call.text(0)?.to_ascii_uppercase())),
    function("<string>.trim()", |call| call.made(call.text(0)?.trim())),
    function("<string>.charAt(index)", |call| {
        let text = call.text(0)?;
        let rest = &text[offset(text, call.range(text.chars().count())?.start)..];
        call.made(&rest[..offset(rest, 1)])
    }),
    function("<string>.substring(start, end?)", |call| {
        let text = call.text(0)?;
        let range = call.range(text.chars().count())?;
        call.made(&text[offset(text, range.start)..offset(text, range.end)])
    }),
    function("<string>.split(separator, limit?)", split),
    function("<string>.replace(old, new, limit?)", replace),
    function("<list>.join(separator?)", join),
    function("<string>.matches(pattern)", |call| search(call, |regex, text| Ok(Val::Bool(regex.is_match(text))))),
    function("regex.extract(string, pattern)", |call| {
        search(call, |regex, text| {
            let found = regex.captures(text).and_then(|groups| groups.get(usize::from(groups.len() > 1)));
            Ok(Val::optional(found.map(|found| call.made(found.as_str())).transpose()?))
        })
    }),
];

/// Where the character at `index` starts.
fn offset(text: &str, index: usize) -> usize {
    text.char_indices().nth(index).map_or(text.len(), |(offset, _)| offset)
}

/// An optional limit, where a negative one is none.
fn limit(call: &Call<'_, '_>, position: usize) -> Result<usize> {
    Ok(call.args.get(position).map_or(Ok(-1), Val::as_whole)?.try_into().unwrap_or(usize::MAX))
}

pub fn index_of(call: &Call<'_, '_>, last: bool) -> Result<Option<usize>> {
    let (text, part) = (call.text(0)?, call.text(1)?);
    let from = call.up_to(2, text.chars().count())?.map(|from| offset(text, from));
    let found = if last {
        text[..from.map_or(text.len(), |from| text.floor_char_boundary(from + part.len()))].rfind(part)
    } else {
        text[from.unwrap_or(0)..].find(part).map(|found| found + from.unwrap_or(0))
    };
    Ok(found.map(|found| text[..found].chars().count()))
}

fn split<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    let (text, separator, limit) = (call.text(0)?, call.text(1)?, limit(call, 2)?);
    if separator.is_empty() {
        // Rust finds an empty piece before the first character and after the last.
        let chars = text.splitn(limit.saturating_add(1), "").filter(|piece| !piece.is_empty()).take(limit);
        return Val::list(call.meter, chars.map(|piece| call.made(piece)));
    }
    match call.args[0] {
        Val::Text(Text::Borrowed(text)) => {
            Val::list(call.meter, text.splitn(limit, separator).map(|piece| Ok(Val::Text(Text::Borrowed(piece)))))
        }
        _ => Val::list(call.meter, text.splitn(limit, separator).map(|piece| call.made(piece))),
    }
}

fn replace<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    let (text, old, new, limit) = (call.text(0)?, call.text(1)?, call.text(2)?, limit(call, 3)?);
    let count = text.matches(old).take(limit).count();
    call.meter.step(count)?;
    call.meter.make(count.saturating_mul(new.len()))?;
    call.made(&text.replacen(old, new, limit))
}

fn join<'a>(call: &Call<'_, 'a>) -> Result<Val<'a>> {
    let separator = call.args.get(1).map_or(Ok(""), Val::as_text)?;
    let mut joined = String::new();
    for (index, item) in call.list(0)?.iter().enumerate() {
        let item = item.as_text()?;
        call.meter.make(separator.len() + item.len())?;
        joined.extend([if index == 0 { "" } else { separator }, item]);
    }
    Ok(Val::Text(Text::Made(joined.into())))
}

/// Runs one search of the first argument for the pattern in the second.
fn search<'a>(call: &Call<'_, 'a>, run: impl FnOnce(&Regex, &str) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let text = call.args[0].as_text()?;
    if let Val::Pattern(literal) = call.args[1] {
        return run(literal.for_search(call.meter, text)?, text);
    }
    let source = call.text(1)?;
    let latest = match call.last_pattern.take().filter(|(latest, _)| latest == source) {
        Some(latest) => latest,
        None => {
            let pattern = Pattern::new(source);
            call.meter
                .step(pattern.as_ref().map_or(BAD_PATTERN_STEPS, |made| made.compiled_bytes + 20 * source.len()))?;
            (source.to_owned(), pattern.map_err(Fault::new)?)
        }
    };
    run(call.last_pattern.borrow_mut().insert(latest).1.for_search(call.meter, text)?, text)
}
