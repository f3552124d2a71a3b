//! What the user has set for one node's kubelet.

use serde_json::{Value, json};

use super::{Cluster, Machine};
use crate::base::json::merge;

/// What the user set for one node: the cluster's gates and fields, then the host's own.
pub(crate) fn users_kubelet(cluster: &Cluster, node: &str) -> Value {
    let (kubernetes, machines) = (&cluster.kubernetes, &cluster.machines);
    let mut config = json!({});
    if !kubernetes.feature_gates.is_empty() {
        config = json!({"featureGates": kubernetes.feature_gates});
    }
    merge(&mut config, &json!(kubernetes.kubelet.config));
    let place = machines.binary_search_by(|machine| machine.name.as_str().cmp(node));
    if let Some(machine) = place.ok().and_then(|place| machines.get(place)) {
        merge(&mut config, &json!(machine.kubelet_config));
    }
    config
}

/// The flags that `cluster.yaml` and the inventory give one node, each as one argument.
pub(crate) fn kubelet_arguments(cluster: &Cluster, machine: &Machine) -> Vec<String> {
    let mut flags = cluster.kubernetes.kubelet.extra_args.clone();
    flags.extend(machine.kubelet_extra_args.clone());
    if cluster.kubernetes.has_external_cloud {
        flags.insert("cloud-provider".to_owned(), "external".to_owned());
    }
    Vec::from_iter(
        flags
            .iter()
            .map(|(name, value)| format!("--{name}={value}")),
    )
}

/// Whether the user lets this node's kubelet run on cgroup v1. `kubeadm join` gets the same field
/// as a patch, and skips its own check of the system.
pub(crate) fn allows_cgroup_v1(cluster: &Cluster, node: &str) -> bool {
    users_kubelet(cluster, node).get("failCgroupV1") == Some(&json!(false))
}

/// Whether the cluster signs what the node's kubelet serves: the user has chosen nothing else.
pub(crate) fn signs_kubelet(cluster: &Cluster, node: &str) -> bool {
    let users = users_kubelet(cluster, node);
    users.get("tlsCertFile").is_none() && users.get("serverTLSBootstrap") != Some(&json!(false))
}
