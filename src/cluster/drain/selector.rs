//! The expressions of label selectors and node selectors.

use serde_json::Value;

use crate::cluster::api::{items, text};

pub(crate) fn label<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    object.pointer("/metadata/labels")?.get(key)
}

fn holds(expression: &Value, value: Option<&Value>) -> bool {
    let values = items(expression, "/values");
    let listed = value.is_some_and(|value| values.contains(value));
    let number = |value: Option<&Value>| value?.as_str()?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match text(expression, "/operator") {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

pub(crate) fn expressions_select(selector: &Value, object: &Value) -> bool {
    let mut expressions = items(selector, "/matchExpressions").iter();
    expressions.all(|rule| holds(rule, label(object, text(rule, "/key"))))
}

/// A node's name is the only field that a term can ask for.
pub(crate) fn term_selects(term: &Value, node: &Value) -> bool {
    let mut fields = items(term, "/matchFields").iter();
    expressions_select(term, node) && fields.all(|rule| holds(rule, node.pointer("/metadata/name")))
}
