//! Which PodDisruptionBudget holds a pod. The API's refusal does not name it.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, Pod, Taint};
use k8s_openapi::api::policy::v1::{
    PodDisruptionBudget as Pdb, PodDisruptionBudgetStatus as Status,
};

use super::selector;
use crate::base::event::Failure;
use crate::base::problem::suggest;
use crate::cluster::api::{Api, Error};
use crate::cluster::node;
use crate::cluster::objects::{Meta, PodExt, list_in, or_empty};

pub(crate) async fn list(api: &Api) -> Result<Vec<Pdb>, Error> {
    api.list_as("/apis/policy/v1/poddisruptionbudgets").await
}

fn count(pdb: &Pdb, field: fn(&Status) -> i32) -> i32 {
    pdb.status.as_ref().map_or(0, field)
}

/// An empty selector matches every pod, and a missing one none.
fn selects(pdb: &Pdb, pod: &Pod) -> bool {
    let labels = pdb.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    pdb.namespace() == pod.namespace() && labels.is_some_and(|it| selector::selects(it, pod))
}

fn title(pdb: &Pdb) -> String {
    format!("{}/{}", pdb.namespace(), pdb.name())
}

pub(super) fn check_known(pdbs: &[Pdb], named: &BTreeSet<String>) -> Result<(), Failure> {
    let known = BTreeSet::from_iter(pdbs.iter().map(title));
    let Some(name) = named.difference(&known).next() else {
        return Ok(());
    };
    let help = suggest(name, known.iter().map(String::as_str));
    let help = help.unwrap_or_else(|| "`kubectl get pdb -A` lists them".into());
    Err(failure!("--ignore-pdb: the cluster has no PodDisruptionBudget {name}").with_help(help))
}

/// Whether some of `pdbs` select `pod`, and all of those are `named`.
pub(super) fn are_ignored(pod: &Pod, pdbs: &[Pdb], named: &BTreeSet<String>) -> bool {
    let matching = BTreeSet::from_iter(pdbs.iter().filter(|pdb| selects(pdb, pod)).map(title));
    !matching.is_empty() && matching.is_subset(named)
}

/// Why `pdbs` forbid evicting `pod` now, if they do.
pub(crate) fn obstacle(pod: &Pod, pdbs: &[Pdb]) -> Option<String> {
    let matching: Vec<&Pdb> = pdbs.iter().filter(|pdb| selects(pdb, pod)).collect();
    let names = Vec::from_iter(matching.iter().map(|pdb| pdb.name())).join(", ");
    match matching.as_slice() {
        [] => None,
        [only] => (count(only, |status| status.disruptions_allowed) == 0).then(|| {
            format!(
                "the PodDisruptionBudget {names} allows no eviction ({} healthy, {} required)",
                count(only, |status| status.current_healthy),
                count(only, |status| status.desired_healthy),
            )
        }),
        _ => Some(format!(
            "more than one PodDisruptionBudget selects it ({names}), so Kubernetes never evicts it"
        )),
    }
}

/// Whether any of `nodes` but its own has no taint that keeps `pod` away. Errs towards yes.
fn has_elsewhere(pod: &Pod, nodes: &[Node]) -> bool {
    let tolerations = list_in(&pod.spec, |spec| &spec.tolerations);
    let keeps_away = |taint: &Taint| {
        let mut tolerated = tolerations.iter().map(|it| or_empty(&it.key));
        // Kubernetes sets and lifts these itself.
        taint.effect != "PreferNoSchedule"
            && !taint.key.starts_with("node.kubernetes.io/")
            && !tolerated.any(|key| key.is_empty() || key == taint.key)
    };
    let mut others = nodes.iter().filter(|node| node.name() != pod.node());
    others.any(|node| !node::taints(node).iter().any(keeps_away))
}

/// [`obstacle`], where waiting cannot help: it stands even with every pod healthy.
pub(crate) fn lasting_obstacle(pod: &Pod, pdbs: &[Pdb], nodes: &[Node]) -> Option<String> {
    let mut matching = pdbs.iter().filter(|pdb| selects(pdb, pod));
    let first = matching.next()?;
    let expected = count(first, |status| status.expected_pods);
    let desired = count(first, |status| status.desired_healthy);
    if matching.next().is_some() || (expected > 0 && desired >= expected && pod.is_ready()) {
        return obstacle(pod, pdbs);
    }
    (desired > 0 && pod.is_ready() && !has_elsewhere(pod, nodes)).then(|| {
        let name = first.name();
        format!(
            "the PodDisruptionBudget {name} needs {desired} healthy, and no other node takes the pod"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::api::parse;

    fn pdb(name: &str, selector: Value, allowed: u64) -> Pdb {
        let pdb = json!({"metadata": {"namespace": "a", "name": name}, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}});
        parse(&pdb).unwrap()
    }

    #[test]
    fn an_obstacle_is_lasting_only_if_waiting_cannot_help() {
        let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let pod =
            json!({"metadata": {"namespace": "a"}, "spec": {"nodeName": "own"}, "status": ready});
        let pod = parse(&pod).unwrap();
        for (desired, taint, lasting) in [
            (2, "node.kubernetes.io/unschedulable", true),
            (1, "node.kubernetes.io/unschedulable", false),
            (1, "node-role.kubernetes.io/control-plane", true),
            (0, "node-role.kubernetes.io/control-plane", false),
        ] {
            let mut tight = pdb("own", json!({}), 0);
            tight.status = parse(&json!({"expectedPods": 2, "desiredHealthy": desired})).ok();
            let taints = json!([{"key": taint, "effect": "NoSchedule"}]);
            let other = json!({"metadata": {"name": "other"}, "spec": {"taints": taints}});
            assert_eq!(
                lasting_obstacle(&pod, &[tight], &[parse(&other).unwrap()]).is_some(),
                lasting
            );
        }
    }

    #[test]
    fn only_a_pod_whose_every_pdb_is_named_passes() {
        let pod = parse(&json!({"metadata": {"namespace": "a"}})).unwrap();
        for (present, named, passes, is_known) in [
            ("", "", false, true),
            ("one", "", false, true),
            ("one", "a/one", true, true),
            ("one", "b/one", false, false),
            ("one two", "a/one", false, true),
            ("one two", "a/one a/two", true, true),
        ] {
            let present = present.split_whitespace();
            let pdbs = Vec::from_iter(present.map(|name| pdb(name, json!({}), 0)));
            let named = BTreeSet::from_iter(named.split_whitespace().map(str::to_owned));
            assert_eq!(are_ignored(&pod, &pdbs, &named), passes, "{named:?}");
            assert_eq!(check_known(&pdbs, &named).is_ok(), is_known, "{named:?}");
        }
    }

    #[test]
    fn selectors_match_as_in_kubernetes() {
        let pod = json!({"metadata": {"namespace": "a", "labels": {"app": "web"}}});
        let pod = parse(&pod).unwrap();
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
            &parse(&json!({"metadata": {"namespace": "other"}})).unwrap()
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
