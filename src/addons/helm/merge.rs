//! What a live object becomes when a chart's fields are put into it.

use serde_json::{Map, Value, json};

use crate::base::json::merge;
use crate::cluster::api::{items, text};

/// What tells the items of a list apart, if all of them have it.
const ITEM_KEYS: [&str; 5] = ["mountPath", "name", "containerPort", "port", "topologyKey"];

/// The fields of `object` that a chart has a say in, as the API stores them.
pub(super) fn declared(object: &Value) -> Value {
    use base64::Engine;
    let mut object = object.clone();
    let is_secret = text(&object, "/kind") == "Secret" && text(&object, "/apiVersion") == "v1";
    let Some(fields) = object.as_object_mut() else {
        return object;
    };
    fields.shift_remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, _| matches!(key.as_str(), "name" | "labels" | "annotations"));
    }
    if is_secret && let Some(Value::Object(plain)) = fields.shift_remove("stringData") {
        let encoded = plain.iter().map(|(key, value)| {
            let value = value.as_str().unwrap_or_default();
            (
                key.clone(),
                base64::prelude::BASE64_STANDARD.encode(value).into(),
            )
        });
        merge(&mut object, &json!({"data": Map::from_iter(encoded)}));
    }
    // Helm sets it, whatever the chart says.
    if let Some(Value::Object(labels)) = object.pointer_mut("/metadata/labels") {
        labels.shift_remove("app.kubernetes.io/managed-by");
    }
    object
}

/// Charts write these where a controller fills the field in, or where nothing is meant.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

fn item_key(lists: [&[Value]; 3]) -> Option<&'static str> {
    let tells_apart = |key: &str, list: &[Value]| {
        let keys = list.iter().map(|item| Some(item.get(key)?.to_string()));
        let keys: Option<std::collections::BTreeSet<_>> = keys.collect();
        keys.is_some_and(|keys| keys.len() == list.len())
    };
    (ITEM_KEYS.into_iter()).find(|key| lists.iter().all(|list| tells_apart(key, list)))
}

/// `live` with the fields of `new`, and without those that only `old` had. What others added stays.
/// The only merge of three sides: Helm's, in which a blank value says nothing.
pub(super) fn merged(live: &Value, old: &Value, new: &Value) -> Value {
    match (live, new) {
        (Value::Object(live), Value::Object(new)) => {
            let mut result = live.clone();
            for (key, was) in old.as_object().into_iter().flatten() {
                if is_blank(was) && new.contains_key(key)
                    || new.get(key).is_some_and(|value| !value.is_null())
                {
                    continue;
                }
                match (key.as_str(), live.get(key)) {
                    ("labels" | "annotations", Some(current)) => {
                        result.insert(key.clone(), merged(current, was, &json!({})))
                    }
                    _ if is_blank(was) && !was.is_object() => None,
                    _ => result.shift_remove(key),
                };
            }
            for (key, value) in new.iter().filter(|(_, value)| !value.is_null()) {
                let was = old.get(key).unwrap_or(&Value::Null);
                let is_unsaid = is_blank(value) && was == value;
                let current = match live.get(key) {
                    _ if is_unsaid => continue,
                    Some(current) if is_blank(value) && is_blank(was) => current.clone(),
                    Some(current) => merged(current, was, value),
                    None => without_nulls(value),
                };
                result.insert(key.clone(), current);
            }
            result.into()
        }
        (Value::Array(live), Value::Array(new)) => merged_list(live, items(old, ""), new).into(),
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => live.clone(),
        _ => without_nulls(new),
    }
}

fn merged_list(live: &[Value], old: &[Value], new: &[Value]) -> Vec<Value> {
    let Some(key) = item_key([live, old, new]) else {
        let item = |(index, item): (usize, &Value)| match live.get(index) {
            Some(current) if live.len() == new.len() => {
                merged(current, old.get(index).unwrap_or(&Value::Null), item)
            }
            _ => without_nulls(item),
        };
        return new.iter().enumerate().map(item).collect();
    };
    let place =
        |list: &[Value], item: &Value| list.iter().position(|v| v.get(key) == item.get(key));
    let is_dropped = |item: &Value| place(old, item).is_some() && place(new, item).is_none();
    let mut result = Vec::from_iter(live.iter().filter(|item| !is_dropped(item)).cloned());
    let mut next = 0;
    for item in new {
        let was = place(old, item).and_then(|index| old.get(index));
        let found = place(&result, item);
        match found.and_then(|index| result.get_mut(index)) {
            Some(current) => *current = merged(current, was.unwrap_or(&Value::Null), item),
            None => result.insert(next, without_nulls(item)),
        }
        next = found.unwrap_or(next) + 1;
    }
    result
}

pub(super) fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(map) => {
            let given = map.iter().filter(|(_, field)| !field.is_null());
            Value::Object((given.map(|(key, field)| (key.clone(), without_nulls(field)))).collect())
        }
        other => other.clone(),
    }
}

/// The JSON merge patch that turns `from` into `to`.
pub(super) fn patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return to.clone();
    };
    let gone = from.keys().filter(|key| !to.contains_key(*key));
    let differing = to.iter().filter_map(|(key, value)| match from.get(key) {
        Some(old) if old == value => None,
        old => Some((key.clone(), patch(old.unwrap_or(&Value::Null), value))),
    });
    Value::Object((gone.map(|key| (key.clone(), Value::Null)).chain(differing)).collect())
}

/// Marks in `shown` the texts in which two renderings of one object differ.
pub(super) fn mark_random(shown: &mut Value, first: &Value, second: &Value) {
    match (shown, first) {
        _ if first == second => {}
        (Value::Object(shown), Value::Object(first)) => {
            for (key, value) in first {
                if let Some((shown, other)) = shown.get_mut(key).zip(second.get(key)) {
                    mark_random(shown, value, other);
                }
            }
        }
        (Value::Array(shown), Value::Array(first)) => {
            for ((shown, value), other) in shown.iter_mut().zip(first).zip(items(second, "")) {
                mark_random(shown, value, other);
            }
        }
        (shown, _) if shown == first => *shown = "(the chart makes a new one each time)".into(),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_fields_are_restored_and_others_stay() {
        let (a, b) = (json!({"name": "a", "v": 1}), json!({"name": "b", "v": 1}));
        let injected = json!({"name": "sidecar"});
        #[rustfmt::skip]
        let cases = [
            // Live, old, new, and the result.
            (json!({"n": 5, "d": 1}), json!({"n": 2}), json!({"n": 2}), json!({"n": 2, "d": 1})),
            (json!({"n": 2, "d": 1}), json!({"n": 2}), json!({}), json!({"d": 1})),
            (json!({"n": 2}), json!({"n": 2}), json!({"n": null}), json!({})),
            (json!({"n": 2}), json!({"n": null}), json!({"n": null}), json!({"n": 2})),
            (json!({"ca": "x"}), json!({"ca": ""}), json!({"ca": ""}), json!({"ca": "x"})),
            (json!({"t": "x"}), json!({"t": "x"}), json!({"t": ""}), json!({"t": ""})),
            (json!({"rules": [1]}), json!({"rules": []}), json!({"rules": []}), json!({"rules": [1]})),
            (json!({"emptyDir": {}}), json!({"emptyDir": {}}), json!({"x": 1}), json!({"x": 1})),
            (json!({"labels": {"a": 1, "b": 1}}), json!({"labels": {"a": 1}}), json!({}), json!({"labels": {"b": 1}})),
            (json!([injected, a]), json!([a]), json!([a]), json!([injected, a])),
            (json!([injected, a]), json!([a]), json!([b]), json!([b, injected])),
            (json!([a]), json!([a, b]), json!([a, b]), json!([a, b])),
            (json!(["-a", "-b"]), json!(["-a"]), json!(["-a"]), json!(["-a"])),
            (json!([{"k": 1, "d": 1}]), json!([{"k": 1}]), json!([{"k": 1}]), json!([{"k": 1, "d": 1}])),
            (json!(1), json!(1.0), json!(1.0), json!(1)),
        ];
        for (mut live, old, new, expected) in cases {
            let result = merged(&live, &old, &new);
            assert_eq!(result, expected, "{live} {old} {new}");
            assert_eq!(merged(&result, &new, &new), result, "{new} again");
            let patch = patch(&live, &result);
            json_patch::merge(&mut live, &patch);
            assert_eq!(live, result);
        }
    }
}
