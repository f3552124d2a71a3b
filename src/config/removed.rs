//! The user's flags and feature gates that a minor of Kubernetes no longer knows.

use super::Cluster;
use crate::artifacts::release::rules::{self, Minor};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::Node;

const COMPONENTS: [(&str, &str); 3] = [
    ("apiserver", "kube-apiserver"),
    ("controller_manager", "kube-controller-manager"),
    ("scheduler", "kube-scheduler"),
];

impl Cluster {
    /// Each setting with which a component of `minor` would not start.
    pub(crate) fn removed_settings(&self, minor: Minor) -> Vec<Problem> {
        let removed = |at: &Location, what: String, since: Minor| {
            problem!(at, "{what} was removed in Kubernetes {since}")
                .help("remove it: the component would not start")
        };
        let gate = |name: &str, whose: &str, at: &Location| {
            let since = rules::gate_removed(minor, name)?;
            Some(removed(
                at,
                format!("the feature gate {name}{whose}"),
                since,
            ))
        };
        let mut found = Vec::new();
        for path in ["feature_gates", "kubelet.config.featureGates"] {
            found.extend(
                self.written(path)
                    .filter_map(|(name, at, _)| gate(name, "", at)),
            );
        }
        for (section, component) in COMPONENTS {
            for (name, at, value) in self.written(&format!("{section}.extra_args")) {
                let flag = name.trim_start_matches('-').replace('_', "-");
                if let Some(since) = rules::flag_removed(minor, component, &flag) {
                    found.push(removed(
                        at,
                        format!("the flag --{flag} of {component}"),
                        since,
                    ));
                }
                let gates = value.as_text().filter(|_| flag == "feature-gates");
                for setting in gates.unwrap_or_default().split(',') {
                    let name = setting.split('=').next().unwrap_or_default().trim();
                    found.extend(gate(name.trim_start_matches("kube:"), "", at));
                }
            }
        }
        for machine in self.machines.iter().filter(|machine| machine.is_node()) {
            let gates = machine.kubelet_config.get("featureGates");
            for (name, _) in gates.and_then(|map| map.as_object()).into_iter().flatten() {
                let whose = format!(" in the kubelet_config of {}", machine.inventory_name);
                found.extend(gate(name, &whose, &machine.location));
            }
        }
        found.sort_by(|a, b| a.location.cmp(&b.location));
        found
    }

    /// The entries of the map at `path` below `kubernetes`.
    fn written<'a>(
        &'a self,
        path: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Location, &'a Node)> + use<'a> {
        let mut steps = ["kubernetes"].into_iter().chain(path.split('.'));
        let node = steps.try_fold(&self.source, Node::get);
        node.into_iter().flat_map(Node::entries)
    }
}
