//! `-e`, in Ansible's three forms: `a=1 b=2`, JSON or YAML in braces, and `@FILE`.

use std::path::Path;

use serde_json::Value;

use super::values;
use crate::ansible::inventory::Vars;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::Document;

pub(super) const FLAG: &str = "--extra-vars";
const FORMS: &str = r#"write -e name=value, -e '{"name": "value"}' or -e @FILE"#;

/// Merges every `-e`. Later ones win.
pub(crate) fn parse_extra_vars(arguments: &[String]) -> Result<Vars, Problems> {
    let mut problems = Problems::default();
    let each = arguments
        .iter()
        .filter_map(|argument| problems.take(parse(argument.trim())));
    let vars = each.flatten().collect();
    problems.or(vars)
}

fn parse(argument: &str) -> Result<Vars, Problem> {
    let flag = Location::new(FLAG, 0);
    let document = if let Some(file) = argument.strip_prefix('@') {
        let file = values::path(file, Path::new(""))
            .map_err(|_| Problem::at(&flag, "`@` names no file").help(FORMS))?;
        Document::load(&file)?
    } else if argument.starts_with(['{', '[']) {
        Document::parse(argument, &flag.file)?
    } else if argument.starts_with(['/', '.']) && !argument.contains('=') {
        return Err(Problem::at(&flag, "a file's name needs `@` in front").help(FORMS));
    } else {
        // No word is shown: it may be a part of a password.
        return pairs(argument).ok_or_else(|| {
            Problem::at(
                &flag,
                "expected name=value, with quotes around a value that holds spaces",
            )
            .help(FORMS)
        });
    };
    let root = document.root;
    match root.to_value() {
        Value::Object(vars) => Ok(vars),
        Value::Null => Ok(Vars::new()),
        _ => Err(problem!(&root.location, "expected a map, found {}", root.describe()).help(FORMS)),
    }
}

/// The values stay text, as in Ansible.
fn pairs(text: &str) -> Option<Vars> {
    let (mut quote, mut braces, mut previous) = (None, 0_usize, ' ');
    let is_divider = |c: char| {
        match (c, quote) {
            ('"' | '\'', None) if previous != '\\' => quote = Some(c),
            (_, Some(open)) if c == open && previous != '\\' => quote = None,
            ('{' | '%', None) if previous == '{' => braces += 1,
            ('}', None) if matches!(previous, '}' | '%') => braces = braces.saturating_sub(1),
            _ => {}
        }
        previous = c;
        c.is_whitespace() && quote.is_none() && braces == 0
    };
    let words: Vec<&str> = text
        .split(is_divider)
        .filter(|word| !word.is_empty())
        .collect();
    let pair = |word: &str| {
        let (name, value) = word.split_once('=').filter(|(name, _)| !name.is_empty())?;
        let unquoted = ['"', '\'']
            .into_iter()
            .find_map(|q| value.strip_prefix(q)?.strip_suffix(q));
        Some((name.to_owned(), unescaped(unquoted.unwrap_or(value)).into()))
    };
    quote
        .is_none()
        .then(|| words.into_iter().map(pair).collect())?
}

/// Decodes Python's escapes, as Ansible does. Any other backslash stays.
fn unescaped(text: &str) -> String {
    let (mut plain, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        let (decoded, length) = escape(after).unwrap_or(('\\', 0));
        plain.extend(before.chars().chain([decoded]));
        rest = after.get(length..).unwrap_or_default();
    }
    plain + rest
}

/// The character that follows a backslash, and the length of its spelling.
fn escape(text: &str) -> Option<(char, usize)> {
    let letter = text.chars().next()?;
    let end = match letter {
        'x' => 3,
        'u' => 5,
        'U' => 9,
        _ => {
            let mut known = "\\'\"abfnrtv"
                .chars()
                .zip("\\'\"\x07\x08\x0c\n\r\t\x0b".chars());
            return known
                .find(|(name, _)| *name == letter)
                .map(|(_, meant)| (meant, 1));
        }
    };
    let digits = text.get(1..end).filter(|digits| !digits.starts_with('+'))?;
    Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, end))
}
