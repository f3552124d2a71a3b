//! Which PodDisruptionBudget holds a pod. The API's refusal does not name it.

use serde_json::Value;

use super::selector::{expressions_select, label};
use crate::cluster::api::{count, is_ready, items, text};

pub(crate) const ALL: &str = "/apis/policy/v1/poddisruptionbudgets";

/// An empty selector matches every pod, and a missing one none.
fn selects(pdb: &Value, pod: &Value) -> bool {
    let Some(selector) = pdb
        .pointer("/spec/selector")
        .filter(|value| value.is_object())
    else {
        return false;
    };
    let labels = selector.get("matchLabels").and_then(Value::as_object);
    text(pdb, "/metadata/namespace") == text(pod, "/metadata/namespace")
        && labels
            .into_iter()
            .flatten()
            .all(|(key, value)| label(pod, key) == Some(value))
        && expressions_select(selector, pod)
}

/// Why `pdbs` forbid evicting `pod` now, if they do.
pub(crate) fn obstacle(pod: &Value, pdbs: &[Value]) -> Option<String> {
    let matching: Vec<&Value> = pdbs.iter().filter(|pdb| selects(pdb, pod)).collect();
    let names: Vec<&str> = matching
        .iter()
        .map(|pdb| text(pdb, "/metadata/name"))
        .collect();
    let names = names.join(", ");
    match matching.as_slice() {
        [] => None,
        [only] => (count(only, "/status/disruptionsAllowed") == 0).then(|| {
            format!(
                "the PodDisruptionBudget {names} allows no eviction ({} healthy, {} required)",
                count(only, "/status/currentHealthy"),
                count(only, "/status/desiredHealthy"),
            )
        }),
        _ => Some(format!(
            "more than one PodDisruptionBudget selects it ({names}), so Kubernetes never evicts it"
        )),
    }
}

/// Whether any of `nodes` but its own has no taint that keeps `pod` away. Errs towards yes.
fn has_elsewhere(pod: &Value, nodes: &[Value]) -> bool {
    let keeps_away = |taint: &Value| {
        let key = text(taint, "/key");
        let mut tolerated = items(pod, "/spec/tolerations")
            .iter()
            .map(|toleration| text(toleration, "/key"));
        // Kubernetes sets and lifts these itself.
        text(taint, "/effect") != "PreferNoSchedule"
            && !key.starts_with("node.kubernetes.io/")
            && !tolerated.any(|other| other.is_empty() || other == key)
    };
    let mut others = nodes
        .iter()
        .filter(|node| text(node, "/metadata/name") != text(pod, "/spec/nodeName"));
    others.any(|node| !items(node, "/spec/taints").iter().any(keeps_away))
}

/// [`obstacle`], where waiting cannot help: it stands even with every pod healthy.
pub(crate) fn lasting_obstacle(pod: &Value, pdbs: &[Value], nodes: &[Value]) -> Option<String> {
    let mut matching = pdbs.iter().filter(|pdb| selects(pdb, pod));
    let first = matching.next()?;
    let (expected, desired) = (
        count(first, "/status/expectedPods"),
        count(first, "/status/desiredHealthy"),
    );
    if matching.next().is_some() || (expected > 0 && desired >= expected && is_ready(pod)) {
        return obstacle(pod, pdbs);
    }
    (desired > 0 && is_ready(pod) && !has_elsewhere(pod, nodes)).then(|| {
        let name = text(first, "/metadata/name");
        format!(
            "the PodDisruptionBudget {name} needs {desired} healthy, and no other node takes the pod"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pdb(name: &str, selector: Value, allowed: u64) -> Value {
        json!({"metadata": {"namespace": "a", "name": name}, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}})
    }

    #[test]
    fn an_obstacle_is_lasting_only_if_waiting_cannot_help() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let pod =
            json!({"metadata": {"namespace": "a"}, "spec": {"nodeName": "own"}, "status": ready});
        for (desired, taint, lasting) in [
            (2, "node.kubernetes.io/unschedulable", true),
            (1, "node.kubernetes.io/unschedulable", false),
            (1, "node-role.kubernetes.io/control-plane", true),
            (0, "node-role.kubernetes.io/control-plane", false),
        ] {
            let mut tight = pdb("own", json!({}), 0);
            tight["status"] = json!({"expectedPods": 2, "desiredHealthy": desired});
            let taints = json!([{"key": taint, "effect": "NoSchedule"}]);
            let other = json!({"metadata": {"name": "other"}, "spec": {"taints": taints}});
            assert_eq!(
                lasting_obstacle(&pod, &[tight], &[other]).is_some(),
                lasting
            );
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
                selects(&pdb("b", selector.clone(), 0), &pod),
                matches,
                "{selector}"
            );
        }
        assert!(!selects(
            &pdb("b", json!({}), 0),
            &json!({"metadata": {"namespace": "other"}})
        ));

        let all = |name, allowed| pdb(name, json!({}), allowed);
        assert_eq!(obstacle(&pod, &[all("b", 1)]), None);
        assert!(
            obstacle(&pod, &[all("b", 0)])
                .unwrap()
                .contains("PodDisruptionBudget b ")
        );
        assert!(
            obstacle(&pod, &[all("b", 1), all("c", 1)])
                .unwrap()
                .contains("(b, c)")
        );
    }
}
