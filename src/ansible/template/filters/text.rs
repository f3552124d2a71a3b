//! Filters on text.

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::value::{R, View, dict, ok, tuple, view};
use crate::ansible::template::{print, strings};

pub(crate) const FILTERS: Table = &[
    ("string safe", |value, args| args.none(print::text(value)?)),
    ("lower", |value, args| method(value, "lower", args)),
    ("upper", |value, args| method(value, "upper", args)),
    ("capitalize", |value, args| {
        method(value, "capitalize", args)
    }),
    ("trim", |value, args| method(value, "strip", args)),
    ("replace", |value, args| method(value, "replace", args)),
    ("split", |value, args| method(value, "split", args)),
    ("title", |value, args| {
        let starts =
            |before: Option<char>| before.is_none_or(|c| c.is_whitespace() || "-({[<".contains(c));
        args.none(strings::recase(&print::text(value)?, starts))
    }),
    ("center", |value, args| {
        let [width] = args.bind(["width"])?;
        ok(strings::pad(
            &print::text(value)?,
            "center",
            width.size_or(80)?,
            " ",
        )?)
    }),
    ("wordcount", |value, args| {
        let text = print::text(value)?;
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
        args.none(words.filter(|word| !word.is_empty()).count())
    }),
    ("format", |value, args| {
        let values = if args.named.is_empty() {
            tuple(args.list)
        } else {
            dict(args.named)
        };
        ok(print::percent(&print::text(value)?, &values)?)
    }),
    ("pprint", |value, args| {
        args.none(print::sorted_repr(value)?)
    }),
    ("escape e forceescape", |value, args| {
        let escapes = [
            ("&", "&amp;"),
            ("<", "&lt;"),
            (">", "&gt;"),
            ("'", "&#39;"),
            ("\"", "&#34;"),
        ];
        args.none(strings::replace_each(print::text(value)?, &escapes)?)
    }),
    ("bool", |value, args| {
        args.none(match view(value)? {
            // `y` and `t` are for modules' arguments; Ansible's filter reads them as false.
            View::Text(text) => ["yes", "on", "true", "1"].contains(&text.to_lowercase().as_str()),
            other => other.float() == Some(1.0),
        })
    }),
    ("quote", |value, args| args.none(quote(&or_empty(value)?))),
    ("systemd_quote", |value, args| {
        let [is_command] = args.bind(["exec"])?;
        let word = systemd_quote(&or_empty(value)?);
        ok(if is_command.flag_or(true) {
            word
        } else {
            word.replace("$$", "$")
        })
    }),
];

fn method(value: &Value, name: &str, args: Args) -> R {
    ok(strings::method(&print::text(value)?, name, args)?)
}

fn or_empty(value: &Value) -> R<String> {
    if value.is_none() {
        Ok(String::new())
    } else {
        print::text(value)
    }
}

/// As Python's `shlex.quote`.
fn quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// `text` as one word of an `Exec` line, free of specifiers and variables.
pub(crate) fn systemd_quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_=:,./-".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '%' | '$' => format!("{c}{c}"),
        '"' | '\\' => format!("\\{c}"),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
