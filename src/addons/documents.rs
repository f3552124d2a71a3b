//! A stream of YAML documents, read as kubectl reads it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Number, Value};

use super::Object;
use crate::base::problem::Problems;
use crate::base::yaml::{Document, Kind, Node, Scalar};

/// Leaves out empty documents, and opens lists. The lines to name are those of `template`, if `text`
/// was rendered from one. Upstream's duplicate keys are not the user's to mend: the last one counts.
pub(super) fn read(
    text: &str,
    file: &Path,
    template: Option<&str>,
    is_upstream: bool,
) -> Result<Vec<Object>, Problems> {
    let lines = template.map(|source| source_lines(source, text));
    let written = |line: usize| {
        let found = lines.as_ref().and_then(|all| all.get(line).or(all.last()));
        found.copied().unwrap_or(line)
    };
    let (mut objects, mut problems) = (Vec::new(), Problems::default());
    for (offset, text) in split(text) {
        let mut faults = match Document::parse(&text, file) {
            Ok(Document {
                mut root,
                duplicates,
            }) => {
                renumber(&mut root, &|line| written(line + offset));
                collect(root, &mut objects);
                if is_upstream { Vec::new() } else { duplicates }
            }
            Err(problem) => vec![problem],
        };
        for at in faults
            .iter_mut()
            .filter_map(|fault| fault.location.as_mut())
        {
            at.line = written(at.line + offset);
        }
        problems.0.extend(faults);
    }
    problems.or(objects)
}

/// Each document, with the number of lines before it.
fn split(text: &str) -> Vec<(usize, String)> {
    let mut documents = vec![(0, String::new())];
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let after = line.strip_prefix("---");
        if after.is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace)) {
            documents.push((index, String::new()));
        }
        if let Some((_, document)) = documents.last_mut() {
            document.push_str(if line.starts_with("%YAML ") {
                "\n"
            } else {
                line
            });
        }
    }
    documents
}

/// For each line of `rendered`, the line of `source` that most likely gave it. Both count from 1.
fn source_lines(source: &str, rendered: &str) -> Vec<usize> {
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_millis(200))
        .diff_lines(source, rendered);
    let mut lines = vec![0];
    for operation in diff.ops() {
        let old = operation.old_range();
        // A line that holds only a statement leaves nothing.
        let texts = source.lines().enumerate().take(old.end).skip(old.start);
        let is_statement =
            |text: &str| text.trim().starts_with("{%") && text.trim().ends_with("%}");
        let giving = Vec::from_iter(texts.filter(|(_, text)| !is_statement(text)));
        lines.extend((0..operation.new_range().len()).map(|nth| {
            let found = giving.get(nth).or(giving.last());
            found.map_or(old.start.max(1), |(index, _)| index + 1)
        }));
    }
    lines
}

fn renumber(node: &mut Node, line: &dyn Fn(usize) -> usize) {
    node.location.line = line(node.location.line);
    match &mut node.kind {
        Kind::Scalar(_) => {}
        Kind::Seq(items) => items.iter_mut().for_each(|item| renumber(item, line)),
        Kind::Map(entries) => {
            for (key, value) in entries {
                renumber(key, line);
                renumber(value, line);
            }
        }
    }
}

fn collect(node: Node, objects: &mut Vec<Object>) {
    let kind = node.get("kind").and_then(Node::as_text);
    let is_list = kind.is_some_and(|kind| kind.ends_with("List"));
    let items = node.get("items").filter(|_| is_list);
    if let Some(items) = items.or(node.as_seq().map(|_| &node)) {
        for item in items.as_seq().unwrap_or_default() {
            collect(item.clone(), objects);
        }
    } else if !node.is_null() {
        let object = Object::new(typed(&node), node.location.clone());
        let source = Some(Arc::new(node));
        objects.push(Object { source, ..object });
    }
}

fn typed(node: &Node) -> Value {
    match &node.kind {
        _ if node.is_null() => Value::Null,
        Kind::Scalar(Scalar {
            text,
            plain: true,
            tag: None,
        }) => plain(text).unwrap_or_else(|| text.as_str().into()),
        Kind::Scalar(scalar) => match node.to_value() {
            Value::Object(_) => scalar.text.as_str().into(),
            tagged => tagged,
        },
        Kind::Seq(items) => items.iter().map(typed).collect(),
        Kind::Map(_) => {
            let entries = node.entries();
            Value::Object(
                entries
                    .map(|(key, _, value)| (key.to_owned(), typed(value)))
                    .collect(),
            )
        }
    }
}

/// Go's YAML 1.1, which differs from Ansible's: `y` is true, `1e3` is a number, `1:30` is text.
fn plain(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            return Some(true.into());
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            return Some(false.into());
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ => {}
    }
    let bare = text.replace('_', "");
    let (sign, size) = match bare.strip_prefix('-') {
        Some(size) => (-1, size),
        None => (1, bare.strip_prefix('+').unwrap_or(&bare)),
    };
    let prefixes = [
        ("0x", 16),
        ("0X", 16),
        ("0b", 2),
        ("0o", 8),
        ("0", 8),
        ("", 10),
    ];
    let whole = prefixes.into_iter().find_map(|(prefix, radix)| {
        let digits = size
            .strip_prefix(prefix)
            .filter(|rest| !rest.starts_with('+'))?;
        Number::from_i128(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
    });
    let fraction = || match bare.parse::<f64>().ok()? {
        round if round.fract() == 0.0 && round.abs() < 1e15 => Some((round as i64).into()),
        other => Number::from_f64(other),
    };
    whole.or_else(fraction).map(Value::Number)
}
