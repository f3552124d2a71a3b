//! Values as Python prints them: `str`, `repr`, `%` and `format`.

use minijinja::Value;
use minijinja::formatting::{self, FormatStyle};

use super::budget;
use super::convert::{is_omit, to_jinja, to_json};
use super::value::{R, View, entries, is_tuple, items, view};
use crate::base::vault;

/// Python's `str`.
pub(crate) fn text(value: &Value) -> R<String> {
    match view(value)? {
        View::Text(text) => budget::spend(text.len()).map(|()| text.to_owned()),
        _ => repr(value),
    }
}

pub(crate) fn repr(value: &Value) -> R<String> {
    let mut out = String::new();
    write(value, &mut out, 0, true).map(|()| out)
}

/// As [`repr`], with the keys of dictionaries in order.
pub(crate) fn sorted_repr(value: &Value) -> R<String> {
    let mut plain = to_json(value)?;
    plain.sort_all_objects();
    repr(&to_jinja(&plain))
}

/// As [`text`], for a template's output, in which Ansible makes lists of tuples.
pub(crate) fn output(value: &Value) -> R<String> {
    if value.as_object().is_none() {
        return text(value);
    }
    let mut out = String::new();
    write(value, &mut out, 0, false).map(|()| out)
}

/// Adds to a text that must stay within the limit.
pub(crate) fn append(out: &mut String, more: &str) -> R<()> {
    budget::text_fits(out.len() + more.len())?;
    budget::spend(more.len()).map(|()| out.push_str(more))
}

pub(crate) fn join(parts: &[Value], separator: &str) -> R<String> {
    let mut out = String::new();
    for (index, part) in parts.iter().enumerate() {
        append(&mut out, if index == 0 { "" } else { separator })?;
        append(&mut out, &text(part)?)?;
    }
    Ok(out)
}

pub(crate) fn repeat(text: &str, times: usize) -> R<String> {
    budget::spend_text(text.len().saturating_mul(times)).map(|()| text.repeat(times))
}

fn write(value: &Value, out: &mut String, depth: usize, has_tuples: bool) -> R<()> {
    let depth = budget::descend(depth)?;
    let scalar = match view(value)? {
        View::Text(text) => quoted(text),
        View::Float(number) => float(number),
        View::List => {
            let mut items = items(value)?;
            items.retain(|item| !is_omit(item));
            let (open, close) = match (has_tuples && is_tuple(value), items.len()) {
                (true, 1) => ("(", ",)"),
                (true, _) => ("(", ")"),
                _ => ("[", "]"),
            };
            out.push_str(open);
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write(item, out, depth, has_tuples)?;
            }
            close.to_owned()
        }
        View::Dict => {
            out.push('{');
            let entries = entries(value)?.into_iter().filter(|(_, v)| !is_omit(v));
            for (index, (key, item)) in entries.enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write(&key, out, depth, has_tuples)?;
                out.push_str(": ");
                write(&item, out, depth, has_tuples)?;
            }
            "}".to_owned()
        }
        _ => value.to_string(),
    };
    append(out, &scalar)
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let mut out = String::from(quote);
    for c in text.chars() {
        match (c, u32::from(c)) {
            ('\n' | '\r' | '\t' | '\\', _) => out.extend(c.escape_default()),
            _ if c == quote => out.extend(['\\', c]),
            (_, code @ (..0x20 | 0x7f..=0xa0 | 0xad)) => out += &format!("\\x{code:02x}"),
            (_, code @ (0x2000..=0x200f | 0x2028..=0x202f | 0xfeff)) => {
                out += &format!("\\u{code:04x}")
            }
            _ => out.push(c),
        }
    }
    out.push(quote);
    if out.len() > text.len() + 2 {
        vault::mask_derived(text, &out);
    }
    out
}

pub(crate) fn float(number: f64) -> String {
    let shortest = format!("{number:?}").to_lowercase();
    match shortest.split_once('e') {
        Some((digits, power)) => match power.strip_prefix('-') {
            Some(power) => format!("{digits}e-{power:0>2}"),
            None => format!("{digits}e+{power:0>2}"),
        },
        None => shortest,
    }
}

/// `pattern % values`, or `pattern.format(values)`.
pub(crate) fn format(style: FormatStyle, pattern: &str, values: &[Value]) -> R<String> {
    let opener = if matches!(style, FormatStyle::Printf) {
        '%'
    } else {
        '{'
    };
    let mut widest = 0;
    for value in values {
        widest = widest.max(text(value)?.len());
    }
    let mut size = pattern.len();
    for field in pattern.split(opener).skip(1) {
        let end = match opener {
            '{' => field.find('}'),
            _ => field
                .find(')')
                .filter(|_| field.starts_with('('))
                .map(|_| field.len())
                .or(field.find(char::is_alphabetic)),
        };
        let spec = field.get(..end.unwrap_or(field.len())).unwrap_or_default();
        let numbers = spec
            .split(|c: char| !c.is_ascii_digit())
            .filter(|n| !n.is_empty());
        let width = numbers
            .map(|n| n.parse().unwrap_or(usize::MAX))
            .max()
            .unwrap_or(0);
        // Rust cannot format with a greater width or precision.
        if width > 60_000 {
            return Err(super::value::invalid("a width in the format is too large"));
        }
        size = size.saturating_add(widest + width);
    }
    budget::spend(size)?;
    let formatted = formatting::format(style, pattern, values)?;
    budget::text_fits(formatted.len()).map(|()| formatted)
}

/// The `%` operator on text.
pub(crate) fn percent(pattern: &str, values: &Value) -> R<String> {
    let mut values = if is_tuple(values) {
        items(values)?
    } else {
        vec![values.clone()]
    };
    // minijinja has no `%r`, and gives `%d` no fractions.
    let (mut plain, mut in_field, mut next) = (String::new(), false, values.iter_mut());
    let is_by_name = pattern.contains("%(");
    for mut c in pattern.chars() {
        if c == '%' {
            in_field = !in_field;
        } else if in_field && c.is_ascii_alphabetic() && !is_by_name {
            in_field = false;
            if let Some(value) = next.next() {
                if c == 'r' {
                    *value = repr(value)?.into();
                    c = 's';
                } else if let ('d' | 'i', View::Float(number)) = (c, view(value)?) {
                    *value = super::value::int(number as i128);
                }
            }
        }
        plain.push(c);
    }
    format(FormatStyle::Printf, &plain, &values)
}
