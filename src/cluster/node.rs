//! A Node object's labels, taints and pod CIDR.
//!
//! The Node records which labels and taints are ours. Only those are ever removed.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, NodeCondition, NodeSystemInfo, Taint};
use serde_json::{Map, Value, json};

use super::api::{self, Api, text};
use super::objects::{Meta, list_in, or_empty, text_in};
use crate::base::event::{Change, Failure};
use crate::config::Machine;
use crate::config::machine::CLOUD_PROVIDER;

pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// The taint with which a kubelet registers for an external cloud provider.
pub(crate) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const NO_BALANCER_TRAFFIC: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const OUR_LABELS: &str = "provision/labels";
const OUR_ANNOTATIONS: &str = "provision/annotations";
const OUR_TAINTS: &str = "provision/taints";

pub(crate) fn path(name: &str) -> String {
    format!("{NODES}/{name}")
}

pub(crate) async fn get(api: &Api, name: &str) -> Result<Option<Node>, api::Error> {
    api.get_as(&path(name)).await
}

pub(crate) async fn list(api: &Api) -> Result<Vec<Node>, api::Error> {
    api.list_as(NODES).await
}

pub(crate) fn taints(node: &Node) -> &[Taint] {
    list_in(&node.spec, |spec| &spec.taints)
}

pub(crate) fn pod_cidr(node: &Node) -> &str {
    text_in(&node.spec, |spec| &spec.pod_cidr)
}

pub(crate) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}

pub(crate) fn info(node: &Node) -> Option<&NodeSystemInfo> {
    node.status.as_ref()?.node_info.as_ref()
}

pub(crate) fn control_plane_taint() -> Value {
    json!({"key": CONTROL_PLANE, "effect": "NoSchedule"})
}

/// What we declare about a Node.
pub(crate) struct Declared {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Value>,
    pub pod_cidr: Option<IpNet>,
    pub pod_cidr6: Option<IpNet>,
}

/// What tells one taint from another on a Node.
fn taint_id(taint: &Value) -> String {
    format!("{}:{}", text(taint, "/key"), text(taint, "/effect"))
}

fn recorded<'a>(node: &'a Node, annotation: &str) -> BTreeSet<&'a str> {
    let list = node.annotation(annotation);
    list.unwrap_or_default()
        .split(',')
        .filter(|entry| !entry.is_empty())
        .collect()
}

impl Declared {
    pub(crate) fn of(machine: &Machine, pod_cidr: Option<IpNet>) -> Self {
        let (mut labels, mut taints) = (BTreeMap::new(), Vec::new());
        if machine.control_plane {
            labels.insert(CONTROL_PLANE.to_owned(), String::new());
        }
        if machine.control_plane && !machine.worker {
            labels.insert(NO_BALANCER_TRAFFIC.to_owned(), String::new());
            taints.push(control_plane_taint());
        }
        labels.extend(machine.labels.clone());
        for taint in &machine.taints {
            let taint = match taint.value.as_deref() {
                Some(value) if !value.is_empty() => {
                    json!({"key": taint.key, "value": value, "effect": taint.effect})
                }
                _ => json!({"key": taint.key, "effect": taint.effect}),
            };
            taints.retain(|earlier| taint_id(earlier) != taint_id(&taint));
            taints.push(taint);
        }
        Self {
            labels,
            annotations: machine.annotations.clone(),
            taints,
            pod_cidr,
            pod_cidr6: None,
        }
    }

    fn annotate(&self, node: &Node, changes: &mut Vec<String>) -> Map<String, Value> {
        let (ours, mut patch) = (recorded(node, OUR_ANNOTATIONS), Map::new());
        for (key, value) in &self.annotations {
            if node.annotation(key) != Some(value) || !ours.contains(key.as_str()) {
                changes.push(format!("set annotation {key}={value}"));
                patch.insert(key.clone(), json!(value));
            }
        }
        for key in ours
            .iter()
            .filter(|key| !self.annotations.contains_key(**key))
        {
            changes.push(format!("remove annotation {key}"));
            patch.insert((*key).to_owned(), Value::Null);
        }
        if !patch.is_empty() {
            let keys = Vec::from_iter(self.annotations.keys().map(String::as_str));
            patch.insert(OUR_ANNOTATIONS.to_owned(), json!(keys.join(",")));
        }
        patch
    }

    /// What differs on `node`, and the merge patch that mends it if nobody has written in between.
    pub(crate) fn patch(&self, node: &Node) -> (Vec<Change>, Value) {
        let mut changes = Vec::new();
        let mut labels = Map::new();
        for (key, value) in self
            .labels
            .iter()
            .filter(|(key, value)| node.label(key) != Some(value.as_str()))
        {
            changes.push(format!("set label {key}={value}"));
            labels.insert(key.clone(), json!(value));
        }
        let our_labels = recorded(node, OUR_LABELS);
        for key in our_labels
            .iter()
            .filter(|key| !self.labels.contains_key(**key) && node.label(key).is_some())
        {
            changes.push(format!("remove label {key}"));
            labels.insert((*key).to_owned(), Value::Null);
        }

        // A merge patch replaces the whole list, so the taints of others go back into it.
        let live = Vec::from_iter(taints(node).iter().map(|taint| json!(taint)));
        let our_taints = recorded(node, OUR_TAINTS);
        let declared: BTreeSet<String> = self.taints.iter().map(taint_id).collect();
        // No cloud controller is to come and lift its taint.
        let leaves_cloud = node.annotation(CLOUD_PROVIDER).is_some()
            && !self.annotations.contains_key(CLOUD_PROVIDER);
        let mut taints = Vec::new();
        for taint in &self.taints {
            let same = |other: &&Value| {
                taint_id(other) == taint_id(taint) && text(other, "/value") == text(taint, "/value")
            };
            taints.push(live.iter().find(same).cloned().unwrap_or_else(|| {
                changes.push(format!("set taint {}", taint_id(taint)));
                taint.clone()
            }));
        }
        for taint in live
            .iter()
            .filter(|taint| !declared.contains(&taint_id(taint)))
        {
            let is_orphaned = leaves_cloud && text(taint, "/key") == UNINITIALIZED;
            match is_orphaned || our_taints.contains(taint_id(taint).as_str()) {
                true => changes.push(format!("remove taint {}", taint_id(taint))),
                false => taints.push(taint.clone()),
            }
        }

        let mut spec = Map::from_iter([("taints".to_owned(), json!(taints))]);
        if let Some(cidr) = self.pod_cidr.filter(|_| pod_cidr(node).is_empty()) {
            changes.push(format!("assign pod CIDR {cidr}"));
            let all = Vec::from_iter([cidr].into_iter().chain(self.pod_cidr6));
            spec.insert("podCIDR".to_owned(), json!(cidr));
            spec.insert("podCIDRs".to_owned(), json!(all));
        }
        let mut annotations = self.annotate(node, &mut changes);
        let label_keys: Vec<&str> = self.labels.keys().map(String::as_str).collect();
        let taint_ids: Vec<&str> = declared.iter().map(String::as_str).collect();
        if changes.is_empty()
            && !(our_labels.iter().eq(&label_keys) && our_taints.iter().eq(&taint_ids))
        {
            changes.push("record which labels and taints come from the inventory".to_owned());
        }
        annotations.insert(OUR_LABELS.to_owned(), json!(label_keys.join(",")));
        annotations.insert(OUR_TAINTS.to_owned(), json!(taint_ids.join(",")));
        let metadata = json!({
            "resourceVersion": node.metadata.resource_version,
            "labels": labels,
            "annotations": annotations,
        });
        (
            changes.into_iter().map(Change::new).collect(),
            json!({"metadata": metadata, "spec": spec}),
        )
    }
}

/// Fails if a webhook would keep a kubelet from registering as `name`, which kubeadm takes minutes
/// to give up on, and without naming it.
pub(crate) async fn check_admission(api: &Api, name: &str) -> Result<(), Failure> {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
    match api.post(&format!("{NODES}?dryRun=All"), &node).await {
        // The kubelet's own request has another author and more fields, and may pass.
        Ok(_) | Err(api::Error::Refused { .. }) => Ok(()),
        Err(error) => Err(error.explains("the node cannot register")),
    }
}

pub(crate) fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    let mut all = list_in(&node.status, |status| &status.conditions).iter();
    all.find(|condition| condition.type_ == "Ready")
}

/// Whether the Node is Ready, or its kubelet's reason why not.
pub(crate) fn ready(node: &Node) -> Result<(), String> {
    match ready_condition(node) {
        Some(ready) if ready.status == "True" => Ok(()),
        Some(ready) => Err(or_empty(&ready.message).to_owned()),
        None => Err("its kubelet has not reported yet".to_owned()),
    }
}

pub(crate) fn is_ready(node: &Node) -> bool {
    ready(node).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_labels_and_taints_are_removed() {
        let foreign = json!({"key": "theirs", "effect": "NoSchedule"});
        let node = json!({
            "metadata": {
                "labels": {"kept": "1", "dropped": "1", "theirs": "1"},
                "annotations": {OUR_LABELS: "dropped,kept", OUR_TAINTS: "old:NoExecute"},
            },
            "spec": {"podCIDR": "10.0.0.0/24", "taints": [foreign, {"key": "old", "effect": "NoExecute"}]},
        });
        let new = json!({"key": "new", "value": "x", "effect": "NoSchedule"});
        let declared = Declared {
            labels: [("kept".into(), "2".into())].into(),
            taints: vec![new.clone()],
            pod_cidr: "10.0.0.0/24".parse().ok(),
            pod_cidr6: None,
            annotations: BTreeMap::new(),
        };
        let (changes, patch) = declared.patch(&api::parse(&node).unwrap());
        assert_eq!(
            Vec::from_iter(changes.iter().map(|change| change.summary.as_str())),
            [
                "set label kept=2",
                "remove label dropped",
                "set taint new:NoSchedule",
                "remove taint old:NoExecute"
            ]
        );
        assert_eq!(
            patch["metadata"]["labels"],
            json!({"kept": "2", "dropped": null})
        );
        assert_eq!(patch["spec"], json!({"taints": [new, foreign]}));

        let after = json!({"metadata": {"labels": {"kept": "2"}, "annotations": patch["metadata"]["annotations"]},
            "spec": {"podCIDR": "10.0.0.0/24", "taints": [foreign, new]}});
        assert!(declared.patch(&api::parse(&after).unwrap()).0.is_empty());
    }
}
