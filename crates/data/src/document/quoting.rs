//! Notices where YAML's punctuation has cut into an unquoted expression.

use crate::DataError;

pub fn advice(line: usize) -> DataError {
    let message = "YAML reads `: `, ` #`, and inside { } or [ ] also commas and brackets, as its own punctuation; \
                   quote the expression, like '=a > 1 ? \"x\" : \"y\"'";
    DataError::new(line, message)
}

/// Whether unquoted text is an expression, and not a sign such as `==`.
pub fn is_expression(text: &str) -> bool {
    text.starts_with('=') && text.contains(|c: char| c.is_alphanumeric() || matches!(c, '"' | '\'' | '(' | '{' | '['))
}

/// Whether an expression stops inside a string or a bracket.
pub fn is_unfinished(expression: &str) -> bool {
    let (mut open, mut quote) = (0_usize, None);
    let mut chars = expression.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(_), '\\') => drop(chars.next()),
            (Some(opening), _) if opening == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, '(' | '[' | '{') => open += 1,
            (None, ')' | ']' | '}') => open = open.saturating_sub(1),
            _ => {}
        }
    }
    open > 0 || quote.is_some()
}

/// Whether an unquoted expression starts in this first part of a line.
pub fn starts_in(line: &[char]) -> bool {
    let mut before = ':';
    line.iter().filter(|c| !c.is_whitespace()).any(|&c| {
        let starts = c == '=' && matches!(before, ':' | '-' | '[' | ',');
        before = c;
        starts
    })
}
