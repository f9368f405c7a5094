//! Makes regorus's functions on addresses, encodings and versions read a text as OPA's do.

use std::net::IpAddr;

use regorus::Value;

/// Calls the built-in function `name` through `run`. `None` where it cannot take its arguments.
pub fn call(name: &str, args: &[Value], run: impl Fn(&[Value]) -> Option<Value>) -> Option<Value> {
    match (name, args) {
        ("net.cidr_contains", [Value::String(range), Value::String(inner)]) => {
            run(&[unmapped(range)?.into(), unmapped(inner)?.into()])
        }
        ("base64.decode" | "base64.is_valid" | "base64url.decode", [Value::String(text)]) => {
            run(&[text.replace(['\r', '\n'], "").into()])
        }
        ("base64.is_valid" | "semver.is_valid" | "net.cidr_is_valid", [other]) if other.as_string().is_err() => {
            Some(false.into())
        }
        ("semver.compare" | "semver.is_valid", _) => {
            let bare = |version: &Value| version.as_string().ok().map(|it| it.strip_prefix('v').unwrap_or(it).into());
            run(&args.iter().map(bare).collect::<Option<Vec<_>>>()?)
        }
        ("urlquery.decode" | "urlquery.decode_object", [Value::String(text)]) if has_broken_escape(text) => None,
        ("urlquery.decode_object", [Value::String(text)]) if text.contains(';') => None,
        // regorus reads the text as part of a URL, which ends at `#` and loses blanks.
        ("urlquery.decode_object", [Value::String(text)]) => {
            let escape = |it: char| if it <= ' ' || it == '#' { format!("%{:02X}", it as u8) } else { it.into() };
            run(&[text.chars().map(escape).collect::<String>().into()])
        }
        ("urlquery.encode" | "urlquery.encode_object", _) => {
            Some(run(args)?.as_string().ok()?.replace("%7E", "~").replace('*', "%2A").into())
        }
        _ => run(args),
    }
}

/// An address or a range, with `::ffff:10.0.0.1` as `10.0.0.1`: the long spelling must not get past a blocked range.
fn unmapped(text: &str) -> Option<String> {
    let (address, prefix) = split(text)?;
    let short = address.to_canonical();
    Some(match prefix {
        None => short.to_string(),
        Some(prefix @ 96..) if short != address => format!("{short}/{}", prefix - 96),
        Some(_) => text.to_owned(),
    })
}

/// How many addresses a range holds.
pub fn addresses(range: &Value) -> Option<f64> {
    let (address, prefix) = split(range.as_string().ok()?)?;
    Some(2_f64.powi(if address.is_ipv4() { 32 } else { 128 } - i32::from(prefix?)))
}

fn split(text: &str) -> Option<(IpAddr, Option<u8>)> {
    Some(match text.split_once('/') {
        Some((address, prefix)) => (address.parse().ok()?, Some(prefix.parse().ok()?)),
        None => (text.parse().ok()?, None),
    })
}

fn has_broken_escape(text: &str) -> bool {
    text.split('%').skip(1).any(|rest| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() < 2)
}
