//! Readies a template for minijinja's parser: strings get Python's escapes, and size is bounded.

use minijinja::machinery::{Token, tokenize};
use minijinja::{Error, ErrorKind};

use super::Syntax;
use super::value::R;

/// Templates are compiled by recursion, so their size must be bounded.
const MAX_OPERATORS: usize = 2000;
const MAX_BRACKET_DEPTH: usize = 24;
const MAX_BRANCHES: usize = 2000;

/// With `literal`, backslashes between `{{` and `}}` are kept: YAML has already unescaped them.
pub(crate) fn prepare(text: &str, syntax: &Syntax, literal: bool) -> R<String> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let [variable, block, comment] = &syntax.delimiters;
    let (mut out, mut rest) = (String::new(), text.as_str());
    while let Some(first) = rest.chars().next() {
        let opened = syntax
            .delimiters
            .iter()
            .filter(|[open, _]| rest.starts_with(open));
        let copied = match opened.max_by_key(|[open, _]| open.len()) {
            None => first.len_utf8(),
            Some(pair) if pair == comment => {
                rest.find(&pair[1]).unwrap_or(rest.len()).max(pair[0].len())
            }
            Some(pair @ [open, close]) => {
                let inner = rest.strip_prefix(open).unwrap_or_default();
                let word = inner.trim_start_matches(['-', '+']).trim_start();
                if pair == block && word.starts_with("raw") {
                    rest.find("endraw").unwrap_or(rest.len()).max(open.len())
                } else {
                    out.push_str(open);
                    rest = code(inner, close, literal && pair == variable, &mut out);
                    0
                }
            }
        };
        let (taken, after) = rest.split_at_checked(copied).unwrap_or((rest, ""));
        out.push_str(taken);
        rest = after;
    }
    check_size(&out, syntax).map(|()| out)
}

/// Copies the inside of a tag, and gives the text after it.
fn code<'a>(mut text: &'a str, close: &str, literal: bool, out: &mut String) -> &'a str {
    let mut depth = 0_usize;
    loop {
        if let Some(after) = text.strip_prefix(close).filter(|_| depth == 0) {
            out.push_str(close);
            return after;
        }
        let mut characters = text.chars();
        let Some(c) = characters.next() else {
            return text;
        };
        text = characters.as_str();
        out.push(c);
        depth =
            (depth + usize::from("([{".contains(c))).saturating_sub(usize::from(")]}".contains(c)));
        if c == '"' || c == '\'' {
            let Some((written, after)) = split_at_quote(text, c) else {
                out.push_str(text);
                return "";
            };
            let meant = if literal {
                written.to_owned()
            } else {
                unescape(written)
            };
            out.push_str(&escape(&meant));
            out.push(c);
            out.push_str(&"\n".repeat(written.matches('\n').count()));
            text = after;
        }
    }
}

/// The text before and after the first `quote` that no backslash escapes.
pub(crate) fn split_at_quote(text: &str, quote: char) -> Option<(&str, &str)> {
    let mut escaped = false;
    text.split_once(|c| {
        let closes = !escaped && c == quote;
        escaped = !escaped && c == '\\';
        closes
    })
}

/// The inside of a string on one line, as minijinja reads it.
pub(crate) fn escape(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        match c {
            '\\' | '"' | '\'' | '\n' | '\r' => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

/// Reads Python's escapes. One that it does not know stays as written.
pub(crate) fn unescape(text: &str) -> String {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        let coded = |from: usize, to: usize, radix| {
            let code = u32::from_str_radix(after.get(from..to)?, radix).ok()?;
            Some((Some(char::from_u32(code)?), to))
        };
        let read = match after.chars().next() {
            Some('\n') => Some((None, 1)),
            Some('x') => coded(1, 3, 16),
            Some('u') => coded(1, 5, 16),
            Some('U') => coded(1, 9, 16),
            Some('0'..='7') => coded(
                0,
                after.chars().take(3).take_while(|c| c.is_digit(8)).count(),
                8,
            ),
            Some(c) => "abfnrtv\\'\""
                .find(c)
                .map(|at| ("\x07\x08\x0c\n\r\t\x0b\\'\"".chars().nth(at), 1)),
            None => None,
        };
        let (meant, length) = read.unwrap_or((Some('\\'), 0));
        out.extend(meant);
        rest = after.get(length..).unwrap_or_default();
    }
    out + rest
}

fn check_size(text: &str, syntax: &Syntax) -> R<()> {
    let (mut depth, mut operators, mut branches) = (0_usize, 0, 0);
    // The parser reports what cannot be read.
    for (token, _) in tokenize(text, false, syntax.config()?).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart => (depth, operators) = (0, 0),
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                depth = depth.saturating_sub(1)
            }
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => {
                (depth, operators) = (depth + 1, operators + 1)
            }
            Token::Ident("elif") => branches += 1,
            Token::Ident("and" | "or" | "not" | "if" | "is" | "in") => operators += 1,
            Token::Ident(_)
            | Token::Str(_)
            | Token::String(_)
            | Token::Int(_)
            | Token::Float(_)
            | Token::Comma
            | Token::Colon => {}
            _ => operators += 1,
        }
        if operators > MAX_OPERATORS || depth > MAX_BRACKET_DEPTH || branches > MAX_BRANCHES {
            let limits = format!(
                "an expression may have {MAX_OPERATORS} operators and nest {MAX_BRACKET_DEPTH} \
                 deep, and a template {MAX_BRANCHES} `elif`s"
            );
            return Err(Error::new(ErrorKind::SyntaxError, limits));
        }
    }
    Ok(())
}
