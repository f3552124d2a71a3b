//! Which disruption budget holds a pod. The API's refusal does not name it.

use serde_json::Value;

use super::selector::{expressions_select, label};
use crate::cluster::api::{count, is_ready, items, text};

pub const ALL: &str = "/apis/policy/v1/poddisruptionbudgets";

/// An empty selector matches every pod, and a missing one none.
fn selects(budget: &Value, pod: &Value) -> bool {
    let Some(selector) = budget
        .pointer("/spec/selector")
        .filter(|own| own.is_object())
    else {
        return false;
    };
    let labels = selector.get("matchLabels").and_then(Value::as_object);
    text(budget, "/metadata/namespace") == text(pod, "/metadata/namespace")
        && labels
            .into_iter()
            .flatten()
            .all(|(key, value)| label(pod, key) == Some(value))
        && expressions_select(selector, pod)
}

/// Why `budgets` forbid evicting `pod` now, if they do.
pub fn obstacle(pod: &Value, budgets: &[Value]) -> Option<String> {
    let own: Vec<&Value> = budgets
        .iter()
        .filter(|budget| selects(budget, pod))
        .collect();
    let names: Vec<&str> = own
        .iter()
        .map(|budget| text(budget, "/metadata/name"))
        .collect();
    let names = names.join(", ");
    match own.as_slice() {
        [] => None,
        [one] => (count(one, "/status/disruptionsAllowed") == 0).then(|| {
            format!(
                "the disruption budget {names} allows no eviction ({} healthy, {} required)",
                count(one, "/status/currentHealthy"),
                count(one, "/status/desiredHealthy"),
            )
        }),
        _ => Some(format!(
            "more than one disruption budget selects it ({names}), so Kubernetes never evicts it"
        )),
    }
}

/// Whether any of `nodes` but its own has no taint that keeps `pod` away. Errs towards yes.
fn has_elsewhere(pod: &Value, nodes: &[Value]) -> bool {
    let keeps_away = |taint: &Value| {
        let key = text(taint, "/key");
        let mut tolerated = items(pod, "/spec/tolerations")
            .iter()
            .map(|own| text(own, "/key"));
        // Kubernetes sets and lifts these itself.
        text(taint, "/effect") != "PreferNoSchedule"
            && !key.starts_with("node.kubernetes.io/")
            && !tolerated.any(|own| own.is_empty() || own == key)
    };
    let mut others = nodes
        .iter()
        .filter(|node| text(node, "/metadata/name") != text(pod, "/spec/nodeName"));
    others.any(|node| !items(node, "/spec/taints").iter().any(keeps_away))
}

/// [`obstacle`], where waiting cannot help: it stands even with every pod healthy.
pub fn lasting_obstacle(pod: &Value, budgets: &[Value], nodes: &[Value]) -> Option<String> {
    let mut own = budgets.iter().filter(|budget| selects(budget, pod));
    let first = own.next()?;
    let (expected, desired) = (
        count(first, "/status/expectedPods"),
        count(first, "/status/desiredHealthy"),
    );
    if own.next().is_some() || (expected > 0 && desired >= expected && is_ready(pod)) {
        return obstacle(pod, budgets);
    }
    (desired > 0 && is_ready(pod) && !has_elsewhere(pod, nodes)).then(|| {
        let name = text(first, "/metadata/name");
        format!(
            "the disruption budget {name} needs {desired} healthy, and no other node takes the pod"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn budget(name: &str, selector: Value, allowed: u64) -> Value {
        json!({"metadata": {"namespace": "a", "name": name}, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}})
    }

    #[test]
    fn only_what_waiting_cannot_cure_is_lasting() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let pod =
            json!({"metadata": {"namespace": "a"}, "spec": {"nodeName": "own"}, "status": ready});
        for (desired, taint, lasting) in [
            (2, "node.kubernetes.io/unschedulable", true),
            (1, "node.kubernetes.io/unschedulable", false),
            (1, "node-role.kubernetes.io/control-plane", true),
            (0, "node-role.kubernetes.io/control-plane", false),
        ] {
            let mut own = budget("own", json!({}), 0);
            own["status"] = json!({"expectedPods": 2, "desiredHealthy": desired});
            let taints = json!([{"key": taint, "effect": "NoSchedule"}]);
            let other = json!({"metadata": {"name": "other"}, "spec": {"taints": taints}});
            assert_eq!(lasting_obstacle(&pod, &[own], &[other]).is_some(), lasting);
        }
    }

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let pod = json!({"metadata": {"namespace": "a", "labels": {"app": "web"}}});
        let expression = |key, operator| json!({"matchExpressions": [{"key": key, "operator": operator, "values": ["web"]}]});
        for (selector, matches) in [
            (Value::Null, false),
            (json!({}), true),
            (json!({"matchLabels": {"app": "web"}}), true),
            (json!({"matchLabels": {"app": "web", "tier": "x"}}), false),
            (expression("app", "In"), true),
            (expression("app", "NotIn"), false),
            (expression("tier", "NotIn"), true),
            (expression("tier", "Exists"), false),
            (expression("tier", "DoesNotExist"), true),
        ] {
            assert_eq!(
                selects(&budget("b", selector.clone(), 0), &pod),
                matches,
                "{selector}"
            );
        }
        assert!(!selects(
            &budget("b", json!({}), 0),
            &json!({"metadata": {"namespace": "other"}})
        ));

        let all = |name, allowed| budget(name, json!({}), allowed);
        assert_eq!(obstacle(&pod, &[all("b", 1)]), None);
        assert!(
            obstacle(&pod, &[all("b", 0)])
                .unwrap()
                .contains("budget b ")
        );
        assert!(
            obstacle(&pod, &[all("b", 1), all("c", 1)])
                .unwrap()
                .contains("(b, c)")
        );
    }
}
