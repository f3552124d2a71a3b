//! The expressions of label selectors and node selectors.

use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::cluster::objects::Meta;

fn holds(value: Option<&str>, operator: &str, values: &Option<Vec<String>>) -> bool {
    let values = values.as_deref().unwrap_or_default();
    let listed = values.iter().any(|listed| value == Some(listed.as_str()));
    let number = |value: Option<&str>| value?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first().map(String::as_str)));
    match operator {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(actual, bound)| actual > bound),
        "Lt" => numbers.is_some_and(|(actual, bound)| actual < bound),
        _ => false,
    }
}

pub(crate) fn selects(selector: &LabelSelector, pod: &Pod) -> bool {
    let mut labels = selector.match_labels.iter().flatten();
    let mut rules = selector.match_expressions.iter().flatten();
    labels.all(|(key, value)| pod.label(key) == Some(value))
        && rules.all(|rule| holds(pod.label(&rule.key), &rule.operator, &rule.values))
}

/// A node's name is the only field that a term can ask for.
pub(crate) fn term_selects(term: &NodeSelectorTerm, node: &Node) -> bool {
    let mut labels = term.match_expressions.iter().flatten();
    let mut fields = term.match_fields.iter().flatten();
    labels.all(|rule| holds(node.label(&rule.key), &rule.operator, &rule.values))
        && fields.all(|rule| holds(Some(node.name()), &rule.operator, &rule.values))
}
