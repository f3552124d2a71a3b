//! YAML laid out as Ansible lays it out, so that files match those it wrote. That takes PyYAML's
//! folding, brackets and quotes, which `base::yaml::emit` does without.

mod scalar;

use std::path::Path;

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::convert::to_jinja;
use crate::ansible::template::operators::sorted;
use crate::ansible::template::value::{
    R, View, entries, invalid, is_dict, is_list, items, ok, try_list, view,
};
use crate::ansible::template::{budget, print};
use crate::base::yaml::Document;

pub(crate) const FILTERS: Table = &[
    ("to_yaml", |value, args| dump(value, args, 2, None)),
    ("to_nice_yaml", |value, args| {
        dump(value, args, 4, Some(false))
    }),
    ("from_yaml", |value, _| {
        value.as_str().map_or_else(|| Ok(value.clone()), load)
    }),
    ("from_yaml_all", |value, _| match view(value)? {
        View::Text(text) => try_list(documents(text).iter().map(|text| load(text))),
        View::None => try_list::<Value>([]),
        _ => Ok(value.clone()),
    }),
];

fn load(text: &str) -> R {
    budget::spend(text.len() * 16)?;
    let document = Document::parse(text, Path::new("the text")).map_err(invalid)?;
    let value = document.root.to_value();
    // Aliases can make a short text a large value.
    budget::spend(value.to_string().len() * 16).map(|()| to_jinja(&value))
}

fn documents(text: &str) -> Vec<String> {
    let mut documents: Vec<String> = Vec::new();
    for line in text.split_inclusive('\n') {
        let starts = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let is_blank = line.trim().is_empty() || line.trim_start().starts_with(['#', '%']);
        match documents.last_mut() {
            Some(last) if !starts => last.push_str(line),
            None if is_blank => {}
            _ => documents.push(line.to_owned()),
        }
    }
    documents
}

struct Writer {
    out: String,
    column: usize,
    step: usize,
    width: usize,
    sorts: bool,
    /// Whether collections are in brackets. With `None`, those that hold only scalars are.
    brackets: Option<bool>,
    /// The last thing written separates what follows.
    is_spaced: bool,
    /// The line holds nothing but indentation and dashes.
    is_margin: bool,
}

/// Where a value is written.
#[derive(Clone, Copy, Default)]
struct Place {
    indent: Option<usize>,
    depth: usize,
    in_brackets: bool,
    in_map: bool,
    is_short_key: bool,
}

fn dump(value: &Value, mut args: Args, step: usize, brackets: Option<bool>) -> R {
    let [width, sorts, flow, has_start, has_end] = [
        "width",
        "sort_keys",
        "default_flow_style",
        "explicit_start",
        "explicit_end",
    ]
    .map(|name| args.take(name));
    let [indent] = args.bind(["indent"])?;
    let step = Some(indent.size_or(step)?)
        .filter(|step| (2..10).contains(step))
        .unwrap_or(2);
    let width = match width.given() {
        Some(given)
            if view(given)?
                .float()
                .is_some_and(|width| !(0.0..1e9).contains(&width)) =>
        {
            usize::MAX
        }
        _ => Some(width.size_or(80)?)
            .filter(|width| *width > step * 2)
            .unwrap_or(80),
    };
    let mut writer = Writer {
        out: String::new(),
        column: 0,
        step,
        width,
        sorts: sorts.flag_or(true),
        brackets: Some(flow.or(brackets))
            .filter(|flow| !flow.is_none())
            .map(|flow| flow.is_true()),
        is_spaced: true,
        is_margin: true,
    };
    if has_start.flag() {
        writer.mark("---", true);
    }
    writer.value(value, Place::default())?;
    writer.margin(0);
    ok(writer.out + if has_end.flag() { "...\n" } else { "" })
}

impl Writer {
    fn put(&mut self, c: char) {
        self.out.push(c);
        self.column = if c == '\n' { 0 } else { self.column + 1 };
    }

    fn mark(&mut self, mark: &str, is_apart: bool) {
        if is_apart && !self.is_spaced {
            self.put(' ');
        }
        mark.chars().for_each(|c| self.put(c));
        (self.is_spaced, self.is_margin) = (matches!(mark, "[" | "{"), false);
    }

    /// A mark after which a nested collection may start on the same line.
    fn bullet(&mut self, mark: &str, indent: usize) {
        self.margin(indent);
        self.mark(mark, true);
        self.is_margin = true;
    }

    /// Moves to `indent`, on a new line unless this one is still empty.
    fn margin(&mut self, indent: usize) {
        if !self.is_margin || self.column > indent || (self.column == indent && !self.is_spaced) {
            self.put('\n');
        }
        while self.column < indent {
            self.put(' ');
        }
        (self.is_spaced, self.is_margin) = (true, true);
    }

    fn fold(&mut self, indent: usize) {
        if self.column > self.width {
            self.margin(indent);
        }
    }

    fn value(&mut self, value: &Value, at: Place) -> R<()> {
        budget::text_fits(self.out.len())?;
        let depth = budget::descend(at.depth)?;
        let members: Vec<(Option<Value>, Value)> = match view(value)? {
            View::List => items(value)?.into_iter().map(|item| (None, item)).collect(),
            View::Dict => {
                let entries = Vec::from_iter(entries(value)?);
                let ordered = self
                    .sorts
                    .then(|| sorted(entries.clone(), false).ok())
                    .flatten();
                ordered
                    .unwrap_or(entries)
                    .into_iter()
                    .map(|(key, item)| (Some(key), item))
                    .collect()
            }
            _ => return self.scalar(value, at),
        };
        let is_flat = members
            .iter()
            .all(|(_, item)| !is_list(item) && !is_dict(item));
        let in_brackets = at.in_brackets || members.is_empty() || self.brackets.unwrap_or(is_flat);
        let indent = match at.indent {
            None if in_brackets => self.step,
            None => 0,
            // A list under a key is not indented.
            Some(indent) if !in_brackets && is_list(value) && at.in_map && !self.is_margin => {
                indent
            }
            Some(indent) => indent + self.step,
        };
        let inner = Place {
            indent: Some(indent),
            depth,
            in_brackets,
            in_map: is_dict(value),
            is_short_key: false,
        };
        let (open, close) = if is_dict(value) {
            ("{", "}")
        } else {
            ("[", "]")
        };
        if in_brackets {
            self.mark(open, true);
        }
        for (index, (key, item)) in members.iter().enumerate() {
            match (in_brackets, key) {
                (true, _) if index == 0 => self.fold(indent),
                (true, _) => {
                    self.mark(",", false);
                    self.fold(indent);
                }
                (false, None) => self.bullet("-", indent),
                (false, Some(_)) => self.margin(indent),
            }
            if let Some(key) = key {
                self.key(key, inner, indent)?;
            }
            self.value(item, inner)?;
        }
        if in_brackets {
            self.mark(close, false);
        }
        Ok(())
    }

    fn key(&mut self, key: &Value, at: Place, indent: usize) -> R<()> {
        let text = print::text(key)?;
        if text.len() <= 128 && !text.contains(scalar::is_break) {
            self.value(
                key,
                Place {
                    is_short_key: true,
                    ..at
                },
            )?;
            self.mark(":", false);
        } else if at.in_brackets {
            self.mark("?", true);
            self.value(key, at)?;
            self.fold(indent);
            self.mark(":", true);
        } else {
            self.bullet("?", indent);
            self.value(key, at)?;
            self.bullet(":", indent);
        }
        Ok(())
    }
}
