//! Multus: upstream's manifest of the thick plugin, with patches.

use std::sync::Arc;

use serde_json::json;

use super::parts;
use crate::base::problem::Problem;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, Options, Role};

pub(crate) const ENTRY: Entry = Entry {
    name: "multus",
    role: Role::Addon,
    about: "Gives pods further networks, beside that of the CNI plugin.",
    version: "4.3.0",
    keys: &[],
    read: |_| Some(Arc::new(Multus)),
};

const CHECKSUMS: &[(&str, &str)] = &[(
    "4.3.0",
    "2d622f697809644a12704497bbf5c3256adc1e7f5b5504655e4993743651b585",
)];

#[derive(Debug)]
pub(crate) struct Multus;

impl Options for Multus {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let version = facts.version;
        let url = format!(
            "https://raw.githubusercontent.com/k8snetworkplumbingwg/multus-cni/v{version}/deployments/multus-daemonset-thick.yml"
        );
        // Even a release's manifest names the image of the newest commit.
        let image = format!("ghcr.io/k8snetworkplumbingwg/multus-cni:v{version}-thick");
        // No pod starts on a node without the daemon, so it must not be killed or evicted first.
        let pod = json!({
            "priorityClassName": "system-node-critical",
            "containers": [{"name": "kube-multus", "image": image, "resources": {"limits": null}}],
            "initContainers": [{"name": "install-multus-binary", "image": image}],
        });
        let patch = json!({
            "kind": "DaemonSet", "metadata": {"name": "kube-multus-ds"},
            "spec": {"template": {"spec": pod}},
        });
        Ok(Addon {
            sources: vec![parts::upstream(url, version, CHECKSUMS)],
            patches: parts::patches([patch]),
            ..Addon::default()
        })
    }
}
