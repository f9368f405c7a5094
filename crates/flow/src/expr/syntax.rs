//! Parses CEL, after making sure that the text cannot overflow the parser's stack.

use cel::{
    common::ast::IdedExpr,
    parser::{
        PrattParser,
        pratt_parser::{Lexer, TokenKind},
    },
};
use countersign_data::json;

const MAX_SOURCE_BYTES: usize = 32 << 10;
const MAX_BRACKETS: usize = 32;
/// The most operations that may each work on the result of the one before.
const MAX_CHAIN: usize = 250;

pub fn parse(source: &str) -> Result<IdedExpr, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("the expression is longer than the limit of {} KiB", MAX_SOURCE_BYTES >> 10));
    }
    if source.trim().is_empty() || source.starts_with('=') {
        return Err("no expression follows the =; write \\= for text that starts with an equals sign".to_owned());
    }
    let source = screen(source)?;
    let parser = PrattParser::new().enable_optional_syntax(true).enable_ident_escape_syntax(true);
    // Errors after the first are the parser losing its place.
    parser.enable_variadic_operator_asts(true).parse(&source).map_err(|failure| {
        let Some(first) = failure.errors.first() else { return "syntax error".to_owned() };
        let (line, column) = (first.pos.0.max(1).unsigned_abs(), first.pos.1.max(1).unsigned_abs());
        let line_start: usize = source.split_inclusive('\n').take(line - 1).map(str::len).sum();
        let cause = first.msg.split_once("expecting ").map_or_else(
            || first.msg.clone(),
            |(_, wanted)| {
                format!("expected {}", wanted.replace("<EOF>", "an operator").replace("expression", "a value"))
            },
        );
        syntax_error(&source, line_start + column - 1, &cause)
    })
}

fn syntax_error(source: &str, offset: usize, cause: &str) -> String {
    match source[source.floor_char_boundary(offset)..].trim() {
        "" => format!("syntax error at the end: {cause}"),
        rest => format!("syntax error at `{}`: {cause}", excerpt(rest, 20)),
    }
}

/// The start of some source, on one line.
pub fn excerpt(source: &str, chars: usize) -> String {
    let line = source.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = line.collect::<Vec<_>>().join(" ");
    line.char_indices().nth(chars).map_or_else(|| line.clone(), |(end, _)| format!("{}…", &line[..end]))
}

/// An upper bound on the height of the tree for what lies between two brackets.
#[derive(Default)]
struct Height {
    /// Operations in a row so far, and the most seen: conditionals, then operators, then selections.
    runs: [(usize, usize); 3],
    tallest_inside: usize,
}

impl Height {
    const CONDITIONAL: usize = 0;
    const OPERATOR: usize = 1;
    const SELECTION: usize = 2;

    fn end_from(&mut self, rank: usize) {
        self.runs[rank..].iter_mut().for_each(|(run, _)| *run = 0);
    }

    fn extend(&mut self, rank: usize) {
        self.end_from(rank + 1);
        let (run, longest) = &mut self.runs[rank];
        *run += 1;
        *longest = (*longest).max(*run);
    }

    fn total(&self) -> usize {
        self.tallest_inside + self.runs.iter().map(|(_, longest)| longest).sum::<usize>()
    }
}

/// Holds the tokens to the limits, and respells long integers so that the parser neither refuses nor rounds them.
///
/// The parser bounds only brackets, and can panic on a character that it does not know.
fn screen(source: &str) -> Result<String, String> {
    use TokenKind::*;
    let (mut lexer, mut screened) = (Lexer::new(source), String::with_capacity(source.len()));
    let (mut height, mut outer, mut previous) = (Height::default(), Vec::<Height>::new(), TokEnd);
    loop {
        let token = lexer.lex();
        let refuse = |cause: &str| syntax_error(source, token.start, cause);
        match token.kind {
            TokEnd => break,
            TokError => return Err(refuse(lexer.get_error().map_or("unexpected character", |error| &error.message))),
            TokEqual => return Err(refuse("write == to compare")),
            TokLeftParen | TokLeftBracket | TokLeftBrace if outer.len() == MAX_BRACKETS => {
                return Err(format!("brackets are nested deeper than the limit of {MAX_BRACKETS}"));
            }
            TokLeftParen | TokLeftBracket | TokLeftBrace => {
                height.extend(Height::SELECTION);
                outer.push(std::mem::take(&mut height));
            }
            TokRightParen | TokRightBracket | TokRightBrace => {
                let inside = height.total();
                height = outer.pop().ok_or_else(|| refuse("no bracket is open"))?;
                height.tallest_inside = height.tallest_inside.max(inside);
            }
            TokComma => height.end_from(Height::CONDITIONAL),
            TokQuestion if previous == TokDot => {}
            TokQuestion => height.extend(Height::CONDITIONAL),
            TokLogicalAnd | TokLogicalOr | TokColon => height.end_from(Height::OPERATOR),
            TokPlus | TokMinus | TokAsterisk | TokSlash | TokPercent | TokExclamation | TokIn | TokEqualEqual
            | TokExclamationEqual | TokLess | TokLessEqual | TokGreater | TokGreaterEqual => {
                height.extend(Height::OPERATOR)
            }
            TokDot => height.extend(Height::SELECTION),
            _ => {}
        }
        if height.total() + outer.iter().map(Height::total).sum::<usize>() > MAX_CHAIN {
            return Err(format!("the expression chains more than the limit of {MAX_CHAIN} operations; split it up"));
        }
        if !matches!(token.kind, TokWhitespace | TokComment) {
            previous = token.kind;
        }
        let text = &source[token.start..token.end];
        let long = matches!(token.kind, TokInt | TokFloat) && text.len() > 15 && !text.contains(['x', 'X']);
        match long.then(|| json::number(text)).transpose().map_err(|cause| refuse(&cause))? {
            Some(number) if number.is_u64() => screened += &format!("{number}u"),
            _ => screened += text,
        }
    }
    Ok(screened)
}
