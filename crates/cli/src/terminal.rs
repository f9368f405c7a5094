//! The one way to the terminal. Users' and tools' text cannot move the cursor, start a line or hide itself.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const COMMAND: Style = AnsiColor::Cyan.on_default();

/// A wider cell pushes its own row out of line, and no other.
const MAX_COLUMN: usize = 80;

/// Controls, and the invisible characters that reorder or conceal text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{feff}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
}

/// Escapes as JSON does, so that escaped JSON is still the same JSON.
fn escape(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => safe.push_str("\\n"),
            c if is_unsafe(c) => safe.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            c => safe.push(c),
        }
    }
    safe
}

/// The start of a text that may be long.
pub fn brief(text: impl Display, most: usize) -> String {
    let text = text.to_string();
    text.char_indices().nth(most).map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

/// Text that is safe to print. Colours are dropped where the stream is not a terminal, or `NO_COLOR` is set.
#[derive(Default, Clone)]
#[must_use]
pub struct Text(String);

impl Text {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(mut self, style: Style, text: impl Display) -> Self {
        self.0 += &format!("{style}{}{style:#}", escape(&text.to_string()));
        self
    }

    /// Adds text and ends the line.
    pub fn line(self, style: Style, text: impl Display) -> Self {
        self.add(style, text).end()
    }

    pub fn end(mut self) -> Self {
        self.0.push('\n');
        self
    }

    pub fn then(mut self, more: Self) -> Self {
        self.0.push_str(&more.0);
        self
    }

    /// A message that may span lines. Later ones are indented, so that none can pass for a message of its own.
    pub fn message(self, style: Style, text: impl Display) -> Self {
        let text = text.to_string().replace('\t', " ");
        let mut lines = text.lines();
        let first = self.line(style, lines.next().unwrap_or_default());
        lines.fold(first, |all, line| all.line(style, format_args!("  {line}")))
    }

    /// A line to paste into a shell.
    pub fn command(self, command: impl Display) -> Self {
        self.line(COMMAND, format_args!("  {command}"))
    }

    /// A labelled value, unless it is empty.
    pub fn field(self, label: &str, value: impl Display) -> Self {
        let value = value.to_string();
        if value.is_empty() { self } else { self.add(DIM, format_args!("  {label:<10} ")).line(PLAIN, value) }
    }

    /// A labelled JSON value in full: on one line where it is short.
    pub fn json_field(self, label: &str, value: &impl Serialize) -> Self {
        match compact(value) {
            short if short == "null" => self,
            short if short.len() <= 80 => self.field(label, short),
            _ => {
                let labels = std::iter::once(label).chain(std::iter::repeat(""));
                pretty(value).lines().zip(labels).fold(self, |all, (line, label)| all.field(label, line))
            }
        }
    }

    pub fn json(self, value: &impl Serialize) -> Self {
        pretty(value).lines().fold(self, |all, line| all.line(PLAIN, line))
    }

    pub fn table<const N: usize>(self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let rows = rows.into_iter().map(|row| (PLAIN, row.map(|cell| escape(&cell))));
        let rows: Vec<_> = [(DIM, header.map(str::to_owned))].into_iter().chain(rows).collect();
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|(_, row)| row[column].chars().count()).max().unwrap_or(0));
        rows.iter().fold(self, |all, (style, row)| {
            let cells: Vec<_> =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(MAX_COLUMN))).collect();
            all.line(*style, cells.join("  ").trim_end())
        })
    }

    /// Prints a command's result.
    pub fn out(self) -> io::Result<()> {
        let mut stdout = anstream::stdout().lock();
        stdout.write_all(self.0.as_bytes())?;
        stdout.flush()
    }

    /// Prints progress or a question. Work goes on if nobody reads it.
    pub fn err(self) {
        let _ = anstream::stderr().write_all(self.0.as_bytes());
    }
}

/// Users' data arrives as text and is parsed to be indented. What is too deep for that stays on one line.
fn pretty(value: &impl Serialize) -> String {
    serde_json::to_value(value).map_or_else(|_| compact(value), |value| format!("{value:#}"))
}

pub fn compact(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys")
}

/// A value that may be absent, as an empty text.
pub fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// `1 problem`, `2 problems`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A word as a POSIX shell must be given it.
pub fn quoted(word: impl Display) -> String {
    let word = word.to_string();
    shlex::try_quote(&word).map(Into::into).unwrap_or_default()
}

/// This program as the user can call it again, which may be by a path that is not on `PATH`.
pub fn program() -> String {
    let called = std::path::PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let by_path = called.components().count() > 1;
    quoted(std::path::absolute(&called).ok().filter(|_| by_path).unwrap_or(called).display())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn escaped_json_is_the_same_json_with_no_hidden_character() {
        let value = json!({"to\u{1b}[2K": "a\r\nb\u{9b}31m\u{7f}\u{202e}\u{e0041} é 😀"});
        let Text(shown) = Text::new().json(&value);
        assert!(!shown.chars().any(|c| c != '\n' && is_unsafe(c)), "{shown:?}");
        assert!(shown.contains("é 😀"));
        assert_eq!(serde_json::from_str::<Value>(&shown).unwrap(), value);
    }

    #[test]
    fn a_value_cannot_forge_a_line() {
        let Text(shown) = Text::new().field("reason", "fine\n  args       {}");
        assert_eq!(shown.lines().count(), 1);
    }
}
