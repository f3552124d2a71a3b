//! Reading the fields of an object, any of which the API may leave out.

use std::collections::BTreeMap;

use serde_json::Value;

/// The string at a JSON pointer, or the empty string.
pub(crate) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// The list at a JSON pointer, or the empty list.
pub(crate) fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object
        .pointer(pointer)
        .and_then(Value::as_array)
        .map_or(&[], Vec::as_slice)
}

/// The number at a JSON pointer, or 0, which the API leaves out.
pub(crate) fn count(object: &Value, pointer: &str) -> u64 {
    object
        .pointer(pointer)
        .and_then(Value::as_u64)
        .unwrap_or_default()
}

/// [`label_query`] of the labels at a JSON pointer.
pub(crate) fn selector(object: &Value, pointer: &str) -> String {
    let labels = object.pointer(pointer).and_then(|at| super::parse(at).ok());
    label_query(&labels.unwrap_or_default())
}

/// The labels as the value of `labelSelector` in a query.
pub(crate) fn label_query(labels: &BTreeMap<String, String>) -> String {
    let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
    super::escape(&Vec::from_iter(pairs).join(","))
}

pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(object, "/status/conditions")
        .iter()
        .find(|condition| text(condition, "/type") == kind)
}

/// Whether the status speaks of an earlier generation. Some kinds never say which.
pub(crate) fn is_outdated(object: &Value, always_says: bool) -> bool {
    let observed = object
        .pointer("/status/observedGeneration")
        .and_then(Value::as_u64);
    observed.map_or(always_says, |observed| {
        observed < count(object, "/metadata/generation")
    })
}

pub(crate) fn is_terminating(live: &Value) -> bool {
    !text(live, "/metadata/deletionTimestamp").is_empty()
}
