//! JSON as Python writes it.

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::convert::{key_text, to_jinja};
use crate::ansible::template::operators::sorted;
use crate::ansible::template::value::{
    R, View, entries, invalid, is_dict, items, ok, string, view,
};
use crate::ansible::template::{budget, print, strings};

pub(crate) const FILTERS: Table = &[
    ("to_json", |value, args| ok(dump(value, args, None, false)?)),
    ("to_nice_json", |value, args| {
        ok(dump(value, args, Some(4), true)?)
    }),
    // Jinja's own, for use in HTML.
    ("tojson", |value, args| {
        let escapes = [
            ("<", r"\u003c"),
            (">", r"\u003e"),
            ("&", r"\u0026"),
            ("'", r"\u0027"),
        ];
        let json = dump(value, args, None, true)?;
        ok(strings::replace_each(json, &escapes)?)
    }),
    ("from_json", |value, _| {
        budget::spend(string(value)?.len() * 16)?;
        serde_json::from_str(string(value)?)
            .map(|parsed| to_jinja(&parsed))
            .map_err(invalid)
    }),
];

struct Writer {
    out: String,
    indent: Option<String>,
    comma: String,
    colon: String,
    sorts: bool,
    is_ascii: bool,
    /// Without them, characters past U+FFFF stay as they are: YAML and TOML refuse the pairs.
    has_surrogates: bool,
}

pub(crate) fn dump(value: &Value, mut args: Args, indent: Option<usize>, sorts: bool) -> R<String> {
    for ignored in [
        "vault_to_text",
        "preprocess_unsafe",
        "allow_nan",
        "check_circular",
        "skipkeys",
    ] {
        args.take(ignored);
    }
    let [separators, is_ascii, has_surrogates] =
        ["separators", "ensure_ascii", "surrogates"].map(|name| args.take(name));
    let [width, sort_keys] = args.bind(["indent", "sort_keys"])?;
    let indent = match width.given().and_then(Value::as_str) {
        Some(text) => Some(text.to_owned()),
        None if width.or(indent).is_none() => None,
        None => Some(print::repeat(" ", width.size_or(indent.unwrap_or(0))?)?),
    };
    let (comma, colon) = match separators.given().map(items).transpose()?.as_deref() {
        Some([comma, colon]) => (print::text(comma)?, print::text(colon)?),
        Some(_) => return Err(invalid("`separators` must be a pair")),
        None => (
            if indent.is_some() { "," } else { ", " }.to_owned(),
            ": ".to_owned(),
        ),
    };
    let mut writer = Writer {
        out: String::new(),
        indent,
        comma,
        colon,
        sorts: sort_keys.flag_or(sorts),
        is_ascii: is_ascii.flag_or(true),
        has_surrogates: has_surrogates.flag_or(true),
    };
    writer.value(value, 0).map(|()| writer.out)
}

impl Writer {
    fn put(&mut self, text: &str) -> R<()> {
        print::append(&mut self.out, text)
    }

    fn text(&mut self, text: &str) -> R<()> {
        let mut quoted = String::new();
        for c in serde_json::Value::from(text).to_string().chars() {
            if c <= '~' || !self.is_ascii || (c > '\u{ffff}' && !self.has_surrogates) {
                quoted.push(c);
            } else {
                quoted.extend(
                    c.encode_utf16(&mut [0; 2])
                        .iter()
                        .map(|unit| format!("\\u{unit:04x}")),
                );
            }
        }
        self.put(&quoted)
    }

    fn line(&mut self, depth: usize) -> R<()> {
        match &self.indent {
            Some(indent) => self.put(&format!("\n{}", print::repeat(indent, depth)?)),
            None => Ok(()),
        }
    }

    fn value(&mut self, value: &Value, depth: usize) -> R<()> {
        let inner = budget::descend(depth)?;
        let members: Vec<(Option<Value>, Value)> = match view(value)? {
            View::Text(_) | View::Other => return self.text(&print::text(value)?),
            View::Float(number) => {
                return self.put(
                    &print::float(number)
                        .replace("inf", "Infinity")
                        .replace("nan", "NaN"),
                );
            }
            View::None | View::Bool(_) | View::Int(_) => return self.put(&key_text(value)?),
            View::List => items(value)?.into_iter().map(|item| (None, item)).collect(),
            View::Dict => {
                let mut entries = Vec::from_iter(entries(value)?);
                if self.sorts {
                    entries = sorted(entries, false)?;
                }
                entries.into_iter().map(|(k, v)| (Some(k), v)).collect()
            }
        };
        self.put(if is_dict(value) { "{" } else { "[" })?;
        for (index, (key, item)) in members.iter().enumerate() {
            print::append(&mut self.out, if index == 0 { "" } else { &self.comma })?;
            self.line(inner)?;
            if let Some(key) = key {
                self.text(&key_text(key)?)?;
                print::append(&mut self.out, &self.colon)?;
            }
            self.value(item, inner)?;
        }
        if !members.is_empty() {
            self.line(depth)?;
        }
        self.put(if is_dict(value) { "}" } else { "]" })
    }
}
