//! Puts a call's arguments into a URL, where they stay text: none can change the host or climb the path.

use std::{borrow::Cow, fmt::Write};

use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::{Map, Value};
use url::{Url, form_urlencoded};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What the operator may have typed that a URL cannot carry.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'\\').add(b'^').add(b'|');

pub(crate) fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// Which arguments join the query string.
pub(crate) enum Query {
    Named(Vec<String>),
    /// All that fill no placeholder.
    Rest,
}

/// A tool's URL. No error about it quotes it, since its query may hold a key.
pub(crate) struct UrlTemplate {
    /// The URL up to its first placeholder.
    start: String,
    /// Each placeholder's argument, and the text that follows it.
    slots: Vec<(String, String)>,
    query: Query,
    /// The parameters that the operator wrote, which no argument may repeat.
    written: Vec<String>,
    /// The URL with every placeholder left empty.
    pub base: Uri,
}

impl UrlTemplate {
    pub fn parse(url: &str, query: Query) -> Result<Self, String> {
        let url = url.trim();
        let host = url.find("://").map_or(0, |scheme| scheme + 3);
        let (origin, rest) = url.split_at(url[host..].find(['/', '?', '#']).map_or(url.len(), |end| host + end));
        if origin.contains(['{', '}']) {
            return Err("a {placeholder} may stand only in the path or the query".to_owned());
        }
        let origin = (Url::parse(origin).ok())
            .filter(|origin| host > 0 && matches!(origin.scheme(), "http" | "https") && origin.path() == "/")
            .ok_or("write it like https://host/path")?;
        if !origin.username().is_empty() || origin.password().is_some() {
            return Err("keep credentials out of the URL; send them in a header, from a variable".to_owned());
        }
        if rest.contains('#') {
            return Err("what follows # is never sent; remove it, or write %23".to_owned());
        }

        let unpaired = || "write each placeholder like {name}, and a plain brace as %7B or %7D".to_owned();
        let plain = |text: &str| match text.contains('}') {
            true => Err(unpaired()),
            false => Ok(utf8_percent_encode(text, UNFIT).to_string()),
        };
        let mut pieces = rest.strip_prefix('/').unwrap_or(rest).split('{');
        let start = format!("{origin}{}", plain(pieces.next().unwrap_or_default())?);
        let slots = pieces.map(|piece| {
            let (name, text) = piece.split_once('}').filter(|(name, _)| !name.is_empty()).ok_or_else(unpaired)?;
            Ok((name.to_owned(), plain(text)?))
        });
        let slots = slots.collect::<Result<Vec<_>, String>>()?;
        let base = uri(slots.iter().fold(start.clone(), |url, (_, text)| url + text))?;
        let written = form_urlencoded::parse(base.query().unwrap_or_default().as_bytes());
        Ok(Self { start, slots, query, written: written.map(|(name, _)| name.into_owned()).collect(), base })
    }

    /// Whether every call goes to [`Self::base`].
    pub fn is_fixed(&self) -> bool {
        self.slots.is_empty() && matches!(&self.query, Query::Named(names) if names.is_empty())
    }

    /// Whether the argument goes into the URL, and so not into the body.
    pub fn takes(&self, argument: &str) -> bool {
        self.has_slot(argument)
            || match &self.query {
                Query::Named(names) => names.iter().any(|name| name == argument),
                Query::Rest => true,
            }
    }

    fn has_slot(&self, argument: &str) -> bool {
        self.slots.iter().any(|(name, _)| name == argument)
    }

    pub fn fill(&self, args: &Map<String, Value>) -> Result<Uri, String> {
        if self.is_fixed() {
            return Ok(self.base.clone());
        }
        let mut url = self.start.clone();
        let mut in_query = url.contains('?');
        for (name, after) in &self.slots {
            let value = args.get(name).filter(|value| !value.is_null());
            let text = scalar(name, value.ok_or_else(|| format!("the tool's URL needs the argument {name:?}"))?)?;
            if !in_query && climbs(&text) {
                return Err(format!("argument {name:?} goes into the URL's path, so it cannot be empty, . or .."));
            }
            let _ = write!(url, "{}{after}", encode(&text));
            in_query |= after.contains('?');
        }
        for (name, value) in args.iter().filter(|(name, _)| self.takes(name) && !self.has_slot(name)) {
            if self.written.contains(name) {
                return Err(format!("argument {name:?} would repeat a parameter that the tool's URL sets"));
            }
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            for item in items.iter().filter(|item| !item.is_null()) {
                let lead = if std::mem::replace(&mut in_query, true) { '&' } else { '?' };
                let _ = write!(url, "{lead}{}={}", encode(name), encode(&scalar(name, item)?));
            }
        }
        uri(url)
    }
}

fn uri(url: String) -> Result<Uri, String> {
    Uri::try_from(url).map_err(|error| format!("the URL cannot be sent ({error}); its limit is 65,534 bytes"))
}

fn scalar<'a>(name: &str, value: &'a Value) -> Result<Cow<'a, str>, String> {
    match value {
        Value::String(text) => Ok(text.into()),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string().into()),
        _ => Err(format!("argument {name:?} goes into the URL, which holds no nested value; give text or a number")),
    }
}

/// Slashes are encoded, but some proxies decode them before they resolve dots.
fn climbs(text: &str) -> bool {
    let steps = || text.split(['/', '\\']);
    steps().all(str::is_empty) || steps().any(|step| step == "." || step == "..")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fill(url: &str, args: Value) -> Result<String, String> {
        UrlTemplate::parse(url, Query::Rest)?.fill(args.as_object().unwrap()).map(|uri| uri.to_string())
    }

    #[test]
    fn arguments_stay_text_in_the_path_and_the_query() {
        let args = json!({"id": "a/b?c#d@e%2e", "q": "", "n": u64::MAX, "t&": ["x y", true], "none": null});
        assert_eq!(
            fill("http://h.test/é/{id}?q={q}", args).unwrap(),
            "http://h.test/%C3%A9/a%2Fb%3Fc%23d%40e%252e?q=&n=18446744073709551615&t%26=x%20y&t%26=true"
        );
        assert_eq!(fill("HTTP://H.test:80", json!({"a": 1})).unwrap(), "http://h.test/?a=1");
    }

    #[test]
    fn an_argument_that_could_reach_another_resource_is_refused_by_name() {
        for id in
            [json!(""), json!("."), json!(".."), json!("../x"), json!("a\\..\\b"), json!("/"), json!(null), json!([1])]
        {
            assert!(fill("http://h.test/a/{id}", json!({"id": id})).unwrap_err().contains("\"id\""), "{id}");
        }
        assert!(fill("http://h.test/?account=1", json!({"account": 2})).unwrap_err().contains("repeat"));
        assert!(fill("http://h.test/", json!({"filter": {"a": 1}})).unwrap_err().contains("nested"));
        assert!(fill("http://h.test/", json!({"q": "x".repeat(70_000)})).unwrap_err().contains("65,534"));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_quoted() {
        for url in [
            "http://{host}/hush",
            "http://h.test{path}?hush",
            "http://me:hush@h.test/",
            "ftp://h.test/hush",
            "h.test/hush",
            "http://h.test/{id?hush",
            "http://h.test/id}?hush",
            "http://h.test/#hush",
        ] {
            assert!(!fill(url, json!({})).unwrap_err().contains("hush"), "{url}");
        }
    }
}
