//! Turns Ansible's Jinja into minijinja's, line for line, and lists the filters and tests it uses.

use minijinja::{Error, ErrorKind};

use super::engine::Form;

/// The variable that receives the value of a template that is one expression.
pub(super) const RESULT: &str = "native_result__";
/// The filter that takes one step into a value that may be undefined.
pub(super) const STEP: &str = "__step";

/// Expressions are compiled by recursion, so their size must be bounded.
const MOST_OPERATORS: usize = 200;
const DEEPEST_BRACKETS: usize = 24;

pub(super) struct Use {
    /// "filter" or "test".
    pub kind: &'static str,
    pub name: String,
    pub line: usize,
}

#[derive(Default)]
pub(super) struct Prepared {
    pub source: String,
    pub uses: Vec<Use>,
}

struct Token<'a> {
    /// The white space before it.
    space: &'a str,
    text: &'a str,
}

pub(super) fn prepare(form: Form, text: &str) -> Result<Prepared, Error> {
    let mut prepared = Prepared::default();
    let only = match form {
        Form::File => None,
        Form::Value => only_expression(text),
        Form::Expression => only_expression(text.trim()).or(Some(text)),
    };
    if let Some(expression) = only {
        let (tokens, rest) = tokenize(expression, "%}");
        let code = prepared.rewrite(&tokens, form == Form::Value, 1)?;
        // Printing an undefined result raises the error that names it.
        prepared.source = format!(
            "{{% set {RESULT} = ({code}{rest}) %}}\
             {{% if {RESULT} is undefined %}}{{{{ {RESULT} }}}}{{% endif %}}"
        );
        return Ok(prepared);
    }
    let (mut rest, mut line) = (text, 1);
    while let Some((before, tag)) = rest.find('{').map(|at| rest.split_at(at)) {
        prepared.source.push_str(before);
        line += before.matches('\n').count();
        let after = prepared.tag(tag, form, line)?;
        let taken = tag.strip_suffix(after).unwrap_or_default();
        line += taken.matches('\n').count();
        rest = after;
    }
    prepared.source.push_str(rest);
    Ok(prepared)
}

fn only_expression(text: &str) -> Option<&str> {
    let inner = text.strip_prefix("{{")?;
    let (_, rest) = tokenize(inner, "}}");
    let inner = inner
        .strip_suffix("}}")
        .filter(|_| rest.trim_start() == "}}")?;
    let inner = inner.strip_prefix(['-', '+']).unwrap_or(inner);
    Some(inner.strip_suffix('-').unwrap_or(inner))
}

/// The tokens up to `end`, and the text from there on.
fn tokenize<'a>(mut text: &'a str, end: &str) -> (Vec<Token<'a>>, &'a str) {
    let (mut tokens, mut depth) = (Vec::new(), 0_usize);
    loop {
        let (space, rest) = text.split_at(text.len() - text.trim_start().len());
        let length = match rest.chars().next() {
            None => return (tokens, text),
            Some(_) if depth == 0 && rest.starts_with(end) => return (tokens, text),
            Some(quote @ ('"' | '\'')) => {
                let mut escaped = false;
                let closing = rest.char_indices().skip(1).find(|(_, c)| {
                    let closes = !escaped && *c == quote;
                    escaped = !escaped && *c == '\\';
                    closes
                });
                closing.map_or(rest.len(), |(at, _)| at + 1)
            }
            Some(c) if is_word(c) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            Some(c) => {
                depth = (depth + usize::from("([{".contains(c)))
                    .saturating_sub(usize::from(")]}".contains(c)));
                c.len_utf8()
            }
        };
        let (token, after) = rest.split_at(length);
        tokens.push(Token { space, text: token });
        text = after;
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

fn text_at<'a>(tokens: &[Token<'a>], at: usize) -> &'a str {
    tokens.get(at).map_or("", |token| token.text)
}

impl Prepared {
    /// Copies what starts with the `{` of `text`, and returns the text after it.
    fn tag<'a>(&mut self, text: &'a str, form: Form, line: usize) -> Result<&'a str, Error> {
        let mut copy = |length: Option<usize>| {
            let (copied, rest) = text.split_at(length.unwrap_or(text.len()));
            self.source.push_str(copied);
            Ok(rest)
        };
        let (open, inner, end) = match text.split_at_checked(2) {
            Some(("{{", inner)) => ("{{", inner, "}}"),
            Some(("{%", inner)) => ("{%", inner, "%}"),
            Some(("{#", _)) => return copy(text.find("#}")),
            _ => return copy(Some(1)),
        };
        let (tokens, rest) = tokenize(inner, end);
        if open == "{%" && tokens.iter().map(|t| t.text).find(|t| is_name(t)) == Some("raw") {
            return copy(text.find("endraw"));
        }
        let code = self.rewrite(&tokens, form == Form::Value && open == "{{", line)?;
        self.source.extend([open, &code]);
        Ok(rest)
    }

    fn rewrite(
        &mut self,
        tokens: &[Token],
        literal: bool,
        mut line: usize,
    ) -> Result<String, Error> {
        check_size(tokens)?;
        let mut words: Vec<String> = tokens.iter().map(|token| token.text.to_owned()).collect();
        for (at, token) in tokens.iter().enumerate() {
            line += token.space.matches('\n').count() + token.text.matches('\n').count();
            let mut set = |at: usize, text: String| words.get_mut(at).map(|word| *word = text);
            if literal && token.text.starts_with(['"', '\'']) {
                set(at, keep_backslashes(token.text));
            }
            let (kind, mut name_at) = match (token.text, text_at(tokens, at + 1)) {
                ("|", _) => ("filter", at + 1),
                ("is", "not") => ("test", at + 2),
                ("is", _) => ("test", at + 1),
                _ => continue,
            };
            // `ansible.builtin.quote` is `quote`.
            while text_at(tokens, name_at + 1) == "." {
                set(name_at, String::new());
                set(name_at + 1, String::new());
                name_at += 2;
            }
            let name = text_at(tokens, name_at).to_owned();
            if ["default", "d", "defined", "undefined"].contains(&name.as_str()) {
                soften_path(tokens, at, &mut words);
            }
            self.uses.push(Use { kind, name, line });
        }
        let spaced = tokens.iter().zip(&words);
        Ok(spaced
            .flat_map(|(token, word)| [token.space, word])
            .collect())
    }
}

fn check_size(tokens: &[Token]) -> Result<(), Error> {
    let (mut depth, mut deepest, mut operators) = (0_usize, 0, 0);
    for token in tokens {
        match token.text {
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            "(" | "[" | "{" => (depth, operators) = (depth + 1, operators + 1),
            "and" | "or" | "not" | "if" | "is" | "in" => operators += 1,
            text if text.starts_with(|c| is_word(c) || "\"',:".contains(c)) => {}
            _ => operators += 1,
        }
        deepest = deepest.max(depth);
    }
    if operators > MOST_OPERATORS || deepest > DEEPEST_BRACKETS {
        let limits = format!(
            "an expression may have {MOST_OPERATORS} operators and nest {DEEPEST_BRACKETS} deep"
        );
        return Err(Error::new(ErrorKind::SyntaxError, limits));
    }
    Ok(())
}

/// YAML has had its turn at the backslashes, so Ansible does not give Jinja another.
fn keep_backslashes(string: &str) -> String {
    let quote = string.chars().next().unwrap_or('"');
    let (mut kept, mut characters) = (String::new(), string.chars());
    while let Some(c) = characters.next() {
        kept.push(c);
        if c == '\\' {
            match characters.next() {
                Some(next) if next == quote => kept.push(next),
                Some('\\') => kept.push_str(r"\\\"),
                next => kept.extend(Some('\\').into_iter().chain(next)),
            }
        }
    }
    kept
}

/// In Ansible `a.b[c] | default(1)` works when `a` is undefined, where strict minijinja fails at
/// `.b`. This turns the steps of the path that ends before `end` into filters that do not fail.
fn soften_path(tokens: &[Token], end: usize, words: &mut [String]) {
    let before = |at: usize, n: usize| at.checked_sub(n).map_or("", |at| text_at(tokens, at));
    let (mut at, mut edits) = (end, Vec::new());
    loop {
        let last = before(at, 1);
        if is_name(last) && before(at, 2) == "." {
            edits.push((at - 2, format!("|{STEP}(")));
            edits.push((at - 1, format!("'{last}')")));
            at -= 2;
        } else if let Some(open) = (last == "]").then(|| subscript(tokens, at - 1)).flatten() {
            edits.push((open, format!("|{STEP}(")));
            edits.push((at - 1, ")".to_owned()));
            at = open;
        } else {
            break;
        }
    }
    let keywords = ["in", "if", "else", "elif", "and", "or", "not"];
    if is_name(before(at, 1)) && !keywords.contains(&before(at, 1)) {
        for (at, text) in edits {
            if let Some(word) = words.get_mut(at) {
                *word = text;
            }
        }
    }
}

/// Where the `[` of the `]` at `close` is, unless they hold a slice.
fn subscript(tokens: &[Token], close: usize) -> Option<usize> {
    let mut depth = 0;
    for at in (0..=close).rev() {
        match text_at(tokens, at) {
            "]" => depth += 1,
            "[" if depth == 1 => return Some(at),
            "[" => depth -= 1,
            ":" => return None,
            _ => {}
        }
    }
    None
}
