//! Comparing objects, and showing them without noise or secrets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::object::{BOOKKEEPING, OWNER, REVISION, put, take};
use super::{Id, Object};
use crate::ansible::modules;
use crate::base::secret::MASK;
use crate::base::yaml::emit;

const SHOWN_METADATA: [&str; 6] = [
    "name",
    "namespace",
    "labels",
    "annotations",
    "finalizers",
    "ownerReferences",
];
/// Masking anything shorter would garble ordinary words, and so give the secret away.
const SHORTEST_MASKED: usize = 4;

/// Whether `live` has every field of `declared`, with the same value.
pub(super) fn contains(live: &Value, declared: &Value) -> bool {
    match (live, declared) {
        (Value::Object(live), Value::Object(declared)) => declared
            .iter()
            .all(|(key, value)| contains(live.get(key).unwrap_or(&Value::Null), value)),
        (Value::Array(live), Value::Array(declared)) => {
            live.len() == declared.len()
                && (live.iter().zip(declared)).all(|(item, value)| contains(item, value))
        }
        _ => live == declared,
    }
}

/// An object without the fields that the server keeps for itself.
pub(super) fn trimmed(object: &Value, with_status: bool) -> Value {
    let mut object = object.clone();
    if !with_status {
        take(&mut object, "", "status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| SHOWN_METADATA.contains(&key.as_str()));
    }
    for name in BOOKKEEPING {
        take(&mut object, "/metadata/annotations", name);
    }
    object.sort_all_objects();
    object
}

/// The diff between two results of [`trimmed`]. It is empty if only our own marks differ.
pub(super) fn between(id: &Id, before: Option<Value>, mut after: Value) -> String {
    let shown = |mut object: Value| {
        for name in [REVISION, OWNER] {
            take(&mut object, "/metadata/annotations", name);
        }
        let annotations = object
            .pointer("/metadata/annotations")
            .and_then(Value::as_object);
        if annotations.is_some_and(serde_json::Map::is_empty) {
            take(&mut object, "/metadata", "annotations");
        }
        emit::by_lines(&object)
    };
    let mut before = before;
    if id.is("Secret") {
        for (key, value) in data(&after.clone()) {
            let old = before.as_ref().and_then(|old| old.get("data")?.get(key));
            let note = if old.is_some_and(|old| old != value) {
                " (changed)"
            } else {
                ""
            };
            put(&mut after, "/data", key, format!("{MASK}{note}"));
        }
        let old = before
            .as_mut()
            .and_then(|old| old.get_mut("data")?.as_object_mut());
        old.into_iter()
            .flatten()
            .for_each(|(_, value)| *value = MASK.into());
    }
    let before = before.map(shown).unwrap_or_default();
    modules::diff(&id.to_string(), &before, &shown(after))
}

fn data(secret: &Value) -> impl Iterator<Item = (&String, &Value)> {
    secret
        .get("data")
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
}

/// `text` without the values of the Secrets among `objects`, which a server or a pod may echo.
pub(super) fn without_secrets<'a>(text: &str, objects: impl Iterator<Item = &'a Object>) -> String {
    let secrets = objects.filter(|object| object.id().is("Secret"));
    let mut values = Vec::new();
    for encoded in secrets
        .flat_map(|secret| data(&secret.body))
        .filter_map(|(_, value)| value.as_str())
    {
        let plain = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        values.extend([
            encoded.to_owned(),
            String::from_utf8_lossy(&plain).trim().to_owned(),
        ]);
    }
    values.retain(|value| value.len() >= SHORTEST_MASKED);
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values
        .iter()
        .fold(text.to_owned(), |text, value| text.replace(value, MASK))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn embedded_text_differs_by_its_lines() {
        let map = |text: &str| json!({"kind": "ConfigMap", "data": {"Corefile": text}});
        let before = map(".:53 {\n  cache 30\n}\n");
        for (after, expected) in [
            (
                ".:53 {\n  cache 60\n}\n",
                ["-      cache 30", "+      cache 60"],
            ),
            (
                ".:53 {\n  cache 30\n}",
                ["-  Corefile: |", "+  Corefile: |-"],
            ),
        ] {
            let diff = between(&Id::of(&before), Some(before.clone()), map(after));
            let lines = diff.lines().skip(2);
            let changed = Vec::from_iter(lines.filter(|line| line.starts_with(['+', '-'])));
            assert_eq!(changed, expected, "{diff}");
        }
    }
}
