//! Variables written as `ansible-inventory` writes them: as JSON, as YAML and as Python does.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::base::problem::Problem;
use crate::base::vault;
use crate::base::yaml::{self, UNSAFE_KEY, VAULT_KEY, emit};

fn tagged<'a>(value: &'a Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

fn plain(value: &Value) -> Option<&str> {
    value.as_str().or(tagged(value, UNSAFE_KEY))
}

/// Sorted, and indented by four.
pub(crate) fn to_json(mut value: Value) -> String {
    value.sort_all_objects();
    let mut bytes = Vec::new();
    let mut writer = Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    "));
    // Neither a value nor memory can fail to be written.
    let _ = value.serialize(&mut writer);
    String::from_utf8(bytes).unwrap_or_default() + "\n"
}

/// With `!unsafe` texts as plain ones, which is how `--host` shows them.
pub(super) fn untagged(value: &mut Value) {
    if let Some(text) = tagged(value, UNSAFE_KEY) {
        *value = text.into();
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(untagged),
        Value::Object(map) => map.values_mut().for_each(untagged),
        _ => {}
    }
}

/// Sorted, in block style, with `!vault` values still encrypted.
pub(crate) fn to_yaml(mut value: Value) -> String {
    value.sort_all_objects();
    emit::block(&value, spell) + "\n"
}

fn spell(value: &Value) -> Option<String> {
    if let Some(encrypted) = tagged(value, VAULT_KEY) {
        return Some(Vec::from_iter(["!vault |"].into_iter().chain(encrypted.lines())).join("\n"));
    }
    match value {
        // YAML 1.1 reads a number with an exponent only if it has a point.
        Value::Number(number) if number.is_f64() && !number.to_string().contains('.') => {
            Some(number.to_string().replace('e', ".0e"))
        }
        _ => plain(value).map(scalar),
    }
}

/// Bare only where it reads back as the same text.
pub(super) fn scalar(text: &str) -> String {
    let is_simple = text.starts_with(|c: char| c.is_alphanumeric() || "/_~-".contains(c))
        && !text.contains(is_unprintable);
    let read = || yaml::parse(text, Path::new("")).map(|node| node.to_value());
    match is_simple && read().is_ok_and(|value| value == text) {
        true => text.into(),
        false => quoted(text),
    }
}

fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn quoted(text: &str) -> String {
    match text.contains(is_unprintable) {
        true => escaped(text, '"'),
        false => format!("'{}'", text.replace('\'', "''")),
    }
}

/// With the escapes that Python and YAML share.
fn escaped(text: &str, quote: char) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' | '\\' => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c.is_control() => format!("\\x{:02x}", u32::from(c)),
        _ if is_unprintable(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!(
        "{quote}{}{quote}",
        String::from_iter(text.chars().map(escape))
    )
}

/// Python's `str`, which decrypts.
pub(super) fn text(value: &Value) -> Result<String, Problem> {
    string(value)?.map_or_else(|| literal(value), Ok)
}

fn string(value: &Value) -> Result<Option<String>, Problem> {
    match tagged(value, VAULT_KEY) {
        Some(encrypted) => vault::reveal(encrypted, None).map(Some),
        None => Ok(plain(value).map(String::from)),
    }
}

/// Python's `repr`.
fn literal(value: &Value) -> Result<String, Problem> {
    if let Some(text) = string(value)? {
        let is_double = text.contains('\'') && !text.contains('"');
        return Ok(escaped(&text, if is_double { '"' } else { '\'' }));
    }
    Ok(match value {
        Value::Null => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        Value::Array(items) => {
            let items: Vec<String> = items.iter().map(literal).collect::<Result<_, _>>()?;
            format!("[{}]", items.join(", "))
        }
        Value::Object(map) => {
            let entry = |(key, value): (&String, &Value)| {
                let key = literal(&key.as_str().into())?;
                Ok(format!("{key}: {}", literal(value)?))
            };
            let entries: Vec<String> = map.iter().map(entry).collect::<Result<_, Problem>>()?;
            format!("{{{}}}", entries.join(", "))
        }
        _ => value.to_string(),
    })
}
