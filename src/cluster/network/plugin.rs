//! What the rest of a run must know about the CNI plugin that the file chose.

use k8s_openapi::api::core::v1::Node;

use crate::cluster::node;
use crate::cluster::objects::or_empty;
use crate::config::{Cluster, Declared, Plugin};

pub(crate) const BRING_YOUR_OWN: &str = "network.plugin is none, so nodes stay NotReady and cluster DNS Pending until you install a CNI plugin: add it under `addons` or `roles`, or apply it with kubectl; then run apply again to check it";

/// The CNI plugin's addon, unless it is `bridge` or `none`.
pub(crate) fn addon(cluster: &Cluster) -> Option<&Declared> {
    cluster.addons.iter().find(|addon| addon.is_network)
}

/// Whether a run waits for the CNI plugin to come up.
pub(crate) fn is_awaited(cluster: &Cluster) -> bool {
    let waits = addon(cluster).is_some_and(|addon| addon.policy.wait);
    cluster.network.plugin == Plugin::Bridge || waits
}

/// Whether the CNI plugin is all that keeps the Node from being Ready. A kubelet that has several
/// reasons puts them in brackets.
pub(crate) fn lacks_only_network(node: &Node) -> bool {
    node::ready_condition(node).is_some_and(|ready| {
        ready.status == "False"
            && or_empty(&ready.message).starts_with("container runtime network not ready")
    })
}

/// [`node::ready`], but for the CNI plugin.
pub(crate) fn ready_for_network(node: &Node) -> Result<(), String> {
    match lacks_only_network(node) {
        true => Ok(()),
        false => node::ready(node),
    }
}

/// The test for a node that is as well as a run can make it.
pub(crate) fn readiness(cluster: &Cluster) -> fn(&Node) -> Result<(), String> {
    match is_awaited(cluster) {
        true => node::ready,
        false => ready_for_network,
    }
}

/// The path of the DaemonSet that runs the plugin on each node.
pub(crate) fn agent(plugin: Plugin) -> Option<String> {
    let (namespace, name) = match plugin {
        Plugin::Bridge | Plugin::None => return None,
        Plugin::Flannel => ("kube-flannel", "kube-flannel-ds"),
        Plugin::Calico => ("kube-system", "calico-node"),
        Plugin::Cilium => ("kube-system", "cilium"),
        Plugin::Antrea => ("kube-system", "antrea-agent"),
    };
    Some(format!(
        "/apis/apps/v1/namespaces/{namespace}/daemonsets/{name}"
    ))
}

/// The lists of policies that can drop the traffic of pods in kube-system.
pub(crate) fn policy_lists(plugin: Plugin) -> Vec<&'static str> {
    let of_calico = [
        "/apis/crd.projectcalico.org/v1/globalnetworkpolicies",
        "/apis/crd.projectcalico.org/v1/namespaces/kube-system/networkpolicies",
    ];
    let of_cilium = [
        "/apis/cilium.io/v2/ciliumclusterwidenetworkpolicies",
        "/apis/cilium.io/v2/namespaces/kube-system/ciliumnetworkpolicies",
    ];
    let of_antrea = [
        "/apis/crd.antrea.io/v1beta1/clusternetworkpolicies",
        "/apis/crd.antrea.io/v1beta1/namespaces/kube-system/networkpolicies",
    ];
    let mut lists = match plugin {
        Plugin::Bridge | Plugin::Flannel => Vec::new(),
        Plugin::Calico => of_calico.to_vec(),
        Plugin::Cilium => of_cilium.to_vec(),
        Plugin::Antrea => of_antrea.to_vec(),
        Plugin::None => [of_calico, of_cilium, of_antrea].concat(),
    };
    lists.push("/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies");
    lists
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_network_is_excused() {
        let network = "container runtime network not ready: NetworkReady=false";
        for (status, message, excused) in [
            ("True", "kubelet is posting ready status", true),
            ("False", network, true),
            ("False", &format!("[{network}, PLEG is not healthy]"), false),
            ("False", "container runtime is down", false),
            ("Unknown", network, false),
        ] {
            let ready = json!({"type": "Ready", "status": status, "message": message});
            let node = json!({"status": {"conditions": [ready]}});
            let node = crate::cluster::api::parse(&node).unwrap();
            assert_eq!(ready_for_network(&node).is_ok(), excused, "{message}");
        }
    }
}
