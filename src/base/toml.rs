//! Writing TOML. Its strings, numbers and booleans are written as JSON's are.

use serde_json::{Map, Value};

fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    match !name.is_empty() && name.chars().all(is_bare) {
        true => name.to_owned(),
        false => Value::from(name).to_string(),
    }
}

/// TOML has no null, so such a value is left out.
fn pair((name, value): (&String, &Value)) -> Option<String> {
    Some(format!("{} = {}", key(name), inline(value)?))
}

fn inline(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Array(items) => {
            format!(
                "[{}]",
                Vec::from_iter(items.iter().filter_map(inline)).join(", ")
            )
        }
        Value::Object(map) => {
            format!(
                "{{{}}}",
                Vec::from_iter(map.iter().filter_map(pair)).join(", ")
            )
        }
        single => single.to_string(),
    })
}

fn table(path: &str, map: &Map<String, Value>, text: &mut String) {
    let values = map.iter().filter(|(_, value)| !value.is_object());
    let lines = Vec::from_iter(values.filter_map(pair));
    if !path.is_empty() && (!lines.is_empty() || map.is_empty()) {
        text.push_str(&format!("\n[{path}]\n"));
    }
    for line in lines {
        text.push_str(&line);
        text.push('\n');
    }
    let dot = if path.is_empty() { "" } else { "." };
    for (name, value) in map {
        if let Value::Object(inner) = value {
            table(&format!("{path}{dot}{}", key(name)), inner, text);
        }
    }
}

/// Empty for anything but a map.
pub(crate) fn document(value: &Value) -> String {
    let mut text = String::new();
    if let Value::Object(map) = value {
        table("", map, &mut text);
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_come_before_tables_and_text_stays_text() {
        let value = json!({
            "a": {"b.c": {"d": "x\"\n[y]", "gone": null}, "e": {}},
            "f": [1, {"g": true}],
        });
        let expected = "f = [1, {g = true}]\n\n[a.\"b.c\"]\nd = \"x\\\"\\n[y]\"\n\n[a.e]\n";
        assert_eq!(document(&value), expected);
    }
}
