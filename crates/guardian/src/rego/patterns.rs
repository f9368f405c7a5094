//! Turns Rego's regular expressions and globs into patterns that mean the same to Rust's `regex`.

use regorus::Value;

/// In Rego `\d`, `\w`, `\s` and `\b` are ASCII. In Rust they take in all of Unicode, so `^\d+$` would pass more.
pub fn with_ascii_classes(pattern: &str) -> String {
    let (mut ascii, mut letters) = (String::with_capacity(pattern.len()), pattern.chars());
    while let Some(letter) = letters.next() {
        match (letter == '\\').then(|| letters.next()).flatten() {
            Some('d') => ascii.push_str("[0-9]"),
            Some('D') => ascii.push_str("[^0-9]"),
            Some('w') => ascii.push_str("[0-9A-Za-z_]"),
            Some('W') => ascii.push_str("[^0-9A-Za-z_]"),
            Some('s') => ascii.push_str(r"[\t\n\f\r ]"),
            Some('S') => ascii.push_str(r"[^\t\n\f\r ]"),
            Some('b') => ascii.push_str(r"(?-u:\b)"),
            Some('B') => ascii.push_str(r"(?-u:\B)"),
            escaped => ascii.extend([letter].into_iter().chain(escaped)),
        }
    }
    ascii
}

/// `None` unless the delimiters are null or a list of strings. An unclosed bracket gives a pattern that fails.
pub fn from_glob(glob: &str, delimiters: &Value) -> Option<String> {
    let literal = |letter: char| format!(r"\x{{{:x}}}", u32::from(letter));
    let one = match delimiters {
        Value::Null => ".".to_owned(),
        Value::Array(list) if list.is_empty() => "[^.]".to_owned(),
        Value::Array(list) => {
            let letters = list.iter().map(|text| text.as_string().ok()?.parse().ok().map(literal));
            format!("[^{}]", letters.collect::<Option<String>>()?)
        }
        _ => return None,
    };
    let (mut pattern, mut letters) = ("(?s)^".to_owned(), glob.chars().peekable());
    let (mut in_class, mut open_braces) = (false, 0);
    while let Some(letter) = letters.next() {
        pattern += &match letter {
            '\\' => literal(letters.next()?),
            '-' | ']' if in_class => {
                in_class = letter == '-';
                letter.into()
            }
            _ if in_class => literal(letter),
            '[' => {
                in_class = true;
                if letters.next_if_eq(&'!').is_some() { "[^" } else { "[" }.into()
            }
            '*' if letters.next_if_eq(&'*').is_some() => ".*".into(),
            '*' => format!("{one}*"),
            '?' => one.clone(),
            '{' => {
                open_braces += 1;
                "(?:".into()
            }
            ',' if open_braces > 0 => "|".into(),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                ")".into()
            }
            _ => literal(letter),
        };
    }
    Some(pattern + "$")
}
