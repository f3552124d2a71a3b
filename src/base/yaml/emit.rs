//! Compact JSON, and YAML that every reader takes alike, for the files that provision writes.

use serde_json::Value;

use crate::base::secret::redact;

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

pub(crate) fn json(value: &Value) -> String {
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

/// A document that readers of YAML 1.1 and 1.2 understand alike. Its bytes lie on hosts, where any
/// change restarts what reads them, so no library's next version may choose them.
pub fn to_yaml(value: &Value) -> String {
    block(value, |value| value.as_str().map(yaml_string)) + "\n"
}

/// For a diff: as [`to_yaml`], but text of several lines keeps them, and secrets are masked.
pub(crate) fn by_lines(value: &Value) -> String {
    let spell = |value: &Value| {
        // Masked first: a secret of several lines is no longer recognised once it is indented.
        let text = redact(value.as_str()?);
        Some(match text.strip_suffix('\n') {
            Some(lines) => format!("|\n{lines}"),
            None if text.contains('\n') => format!("|-\n{text}"),
            None => yaml_string(&text),
        })
    };
    block(value, spell) + "\n"
}

/// Block style, with no final newline. `spell` writes keys, and any value that it knows better
/// than JSON does.
pub(crate) fn block(value: &Value, spell: fn(&Value) -> Option<String>) -> String {
    let leaf = |value: &Value| match value {
        Value::Array(items) if !items.is_empty() => None,
        Value::Object(map) if !map.is_empty() => spell(value),
        _ => spell(value).or_else(|| Some(value.to_string())),
    };
    if let Some(text) = leaf(value) {
        return text;
    }
    let hang = |text: String| text.replace('\n', "\n  ");
    let mut lines = Vec::new();
    for item in value.as_array().into_iter().flatten() {
        lines.push(hang(format!("- {}", block(item, spell))));
    }
    for (key, value) in value.as_object().into_iter().flatten() {
        let key = block(&key.as_str().into(), spell);
        lines.push(match leaf(value) {
            Some(text) => hang(format!("{key}: {text}")),
            None if value.is_array() => format!("{key}:\n{}", block(value, spell)),
            None => hang(format!("{key}:\n{}", block(value, spell))),
        });
    }
    lines.join("\n")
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
