//! Compact JSON, and YAML that every reader takes alike, for the files that provision writes.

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

pub(super) fn json(value: &Value) -> String {
    match value {
        Value::String(text) => double_quoted(text),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(json)).join(", ")),
        Value::Object(map) => {
            let entry = |(k, v): (&String, _)| format!("{}: {}", double_quoted(k), json(v));
            format!("{{{}}}", Vec::from_iter(map.iter().map(entry)).join(", "))
        }
        scalar => scalar.to_string(),
    }
}

/// YAML with no final newline.
pub(super) fn yaml(value: &Value) -> String {
    if let Some(line) = one_line(value) {
        return line;
    }
    let hang = |text: String| text.replace('\n', "\n  ");
    let mut lines = Vec::new();
    for item in value.as_array().into_iter().flatten() {
        lines.push(format!("- {}", hang(yaml(item))));
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        let key = yaml_string(key);
        lines.push(match one_line(value) {
            Some(line) => format!("{key}: {line}"),
            None if value.is_array() => format!("{key}:\n{}", yaml(value)),
            None => hang(format!("{key}:\n{}", yaml(value))),
        });
    }
    lines.join("\n")
}

fn one_line(value: &Value) -> Option<String> {
    match value {
        Value::Array(items) if !items.is_empty() => None,
        Value::Object(map) if !map.is_empty() => None,
        Value::String(text) => Some(yaml_string(text)),
        other => Some(other.to_string()),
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
