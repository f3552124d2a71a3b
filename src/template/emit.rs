//! JSON and YAML laid out as Python lays them out, so that files match those Ansible wrote.

use serde_json::Value;

/// A string in double quotes that JSON, YAML and TOML all read alike.
fn double_quoted(text: &str) -> String {
    let json = Value::from(text).to_string();
    // Characters past U+FFFF stay as they are: YAML and TOML refuse JSON's surrogate pairs.
    let escape = |c: char| match u32::from(c) {
        code @ 0x7f..=0xffff => format!("\\u{code:04x}"),
        _ => c.to_string(),
    };
    json.chars().map(escape).collect()
}

pub(super) fn json(value: &Value, indent: Option<usize>) -> String {
    let (open, close, parts): (_, _, Vec<String>) = match value {
        Value::String(text) => return double_quoted(text),
        Value::Array(items) => ('[', ']', items.iter().map(|v| json(v, indent)).collect()),
        Value::Object(map) => {
            let entry = |(k, v): (&String, _)| format!("{}: {}", double_quoted(k), json(v, indent));
            ('{', '}', map.iter().map(entry).collect())
        }
        scalar => return scalar.to_string(),
    };
    match indent {
        Some(width) if !parts.is_empty() => {
            let body = hang(&format!("\n{}", parts.join(",\n")), width);
            format!("{open}{body}\n{close}")
        }
        _ => format!("{open}{}{close}", parts.join(", ")),
    }
}

/// Indents every line but the first.
fn hang(text: &str, width: usize) -> String {
    text.replace('\n', &format!("\n{:width$}", ""))
}

/// YAML with no final newline. With `compact`, a collection of scalars takes one line.
pub(super) fn yaml(value: &Value, indent: usize, compact: bool) -> String {
    if let Some(line) = one_line(value, compact) {
        return line;
    }
    let mut lines = Vec::new();
    for item in value.as_array().into_iter().flatten() {
        let width = if one_line(item, compact).is_some() {
            2
        } else {
            indent
        };
        let item = hang(&yaml(item, indent, compact), width);
        lines.push(format!("{:width$}{item}", "-"));
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        let key = yaml_string(key);
        let width = if value.is_array() { 0 } else { indent };
        lines.push(match one_line(value, compact) {
            Some(line) => format!("{key}: {line}"),
            None => hang(&format!("{key}:\n{}", yaml(value, indent, compact)), width),
        });
    }
    lines.join("\n")
}

fn one_line(value: &Value, compact: bool) -> Option<String> {
    let scalar = |value: &Value| match value {
        Value::Array(_) | Value::Object(_) => None,
        Value::String(text) => Some(yaml_string(text)),
        other => Some(other.to_string()),
    };
    match value {
        Value::Array(items) if compact || items.is_empty() => {
            let items: Vec<String> = items.iter().map(scalar).collect::<Option<_>>()?;
            Some(format!("[{}]", items.join(", ")))
        }
        Value::Object(map) if compact || map.is_empty() => {
            let entry = |(k, v): (&String, _)| Some(format!("{}: {}", yaml_string(k), scalar(v)?));
            let entries: Vec<String> = map.iter().map(entry).collect::<Option<_>>()?;
            Some(format!("{{{}}}", entries.join(", ")))
        }
        other => scalar(other),
    }
}

/// Bare only where no version of YAML could read it as anything but this text.
fn yaml_string(text: &str) -> String {
    let words = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./=@+ ".contains(c))
        && !text.ends_with(' ')
        && !words.contains(&text.to_lowercase().as_str());
    if is_plain {
        text.to_owned()
    } else if text.chars().all(|c| (' '..='~').contains(&c)) {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        double_quoted(text)
    }
}
