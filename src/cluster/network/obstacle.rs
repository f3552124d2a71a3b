//! The known causes of pods that do not work, as far as a host shows them.

use crate::config::{Network, Plugin};
use crate::host::survey::PodNetwork;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("forwarding is off: {0} is 0")]
    ForwardingOff(String),
    /// Harmless if the file hands over to the CNI plugin, as that of Multus does.
    #[error("the runtime uses /etc/cni/net.d/{file}, which sorts before {ours}")]
    ForeignCni { file: String, ours: &'static str },
    /// Harmless if an earlier rule accepts pod traffic.
    #[error("the iptables rule `-A FORWARD {0}` comes before rules that accept pod traffic")]
    ForwardRejects(String),
}

pub(crate) fn cni_config(plugin: Plugin) -> Option<&'static str> {
    match plugin {
        Plugin::Bridge => Some("10-provision.conflist"),
        Plugin::Flannel => Some("10-flannel.conflist"),
        Plugin::Calico => Some("10-calico.conflist"),
        Plugin::Cilium => Some("05-cilium.conflist"),
        Plugin::Antrea => Some("10-antrea.conflist"),
        Plugin::None => None,
    }
}

impl Obstacle {
    pub(crate) fn find(node: &PodNetwork, network: &Network) -> Vec<Self> {
        Self::find_for(node, network.plugin, network.ipv6.is_some())
    }

    fn find_for(node: &PodNetwork, plugin: Plugin, is_dual_stack: bool) -> Vec<Self> {
        let off = (node.forwarding_off.iter())
            .filter(|name| is_dual_stack || name.starts_with("net.ipv4."))
            .map(|name| Self::ForwardingOff(name.clone()));
        let foreign = (node.cni_configs.first().zip(cni_config(plugin)))
            .filter(|(file, ours)| file.as_str() < *ours)
            .map(|(file, ours)| Self::ForeignCni {
                file: file.clone(),
                ours,
            });
        // As the last rule, or after ours, it takes nothing that another would have accepted.
        let rules = (node.forward_rules.split_last()).map_or(&[][..], |(_, before)| before);
        let rejects = (rules.iter())
            .take_while(|rule| !rule.contains("--comment provision -j ") || rule.contains("REJECT"))
            .find(|rule| rule.starts_with("-j REJECT") || *rule == "-j DROP")
            .map(|rule| Self::ForwardRejects(rule.clone()));
        off.chain(foreign).chain(rejects).collect()
    }

    /// The others are in doubt until a pod has been tried.
    pub(crate) fn is_certain(&self) -> bool {
        matches!(self, Self::ForwardingOff(_))
    }

    /// The others stop a pod's traffic.
    pub(crate) fn stops_start(&self) -> bool {
        matches!(self, Self::ForeignCni { .. })
    }

    pub(crate) fn cure(&self) -> String {
        match self {
            Self::ForwardingOff(name) => format!(
                "take {name} out of /etc/sysctl.conf and the files of others in /etc/sysctl.d, then run `provision apply`"
            ),
            Self::ForeignCni { file, .. } => format!("move {file} out of /etc/cni/net.d"),
            Self::ForwardRejects(rule) => format!(
                "run `iptables -D FORWARD {rule}`, and take the rule out of the file that loads it at boot"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::survey::Facts;

    #[test]
    fn obstacles_are_told_from_what_is_harmless() {
        use Plugin::{Bridge, Cilium, Flannel};
        let ours = "cni_config 10-provision.conflist\n";
        let flannel = format!("{ours}cni_config 10-flannel.conflist");
        let podman = format!("{ours}cni_config 87-podman.conflist");
        let accept = "-A FORWARD -s 10.233.64.0/18 -j ACCEPT";
        let reject = "-A FORWARD -j REJECT --reject-with icmp-host-prohibited";
        let (early, last) = (format!("{reject}\n{accept}"), format!("{accept}\n{reject}"));
        let drop = format!("-A FORWARD -j DROP\n{accept}");
        let narrow = format!("-P FORWARD DROP\n-A FORWARD -i eth1 -j DROP\n{accept}");
        let marked = "-A FORWARD -m comment --comment provision -j PROVISION-FORWARD";
        let passed = format!("{marked}\n{reject}\n{accept}");
        let no_ipv6 = "forwarding_off ipv6/conf/all/forwarding";
        #[rustfmt::skip]
        let table = [
            (ours, Bridge, false, None),
            ("forwarding_off ipv4/ip_forward", Plugin::None, false, Some("net.ipv4.ip_forward is 0")),
            (no_ipv6, Bridge, false, None),
            (no_ipv6, Bridge, true, Some("net.ipv6.conf.all.forwarding is 0")),
            (&flannel, Bridge, false, Some("10-flannel.conflist, which sorts before 10-provision")),
            (&flannel, Flannel, false, None),
            (&flannel, Cilium, false, None),
            (&flannel, Plugin::None, false, None),
            (&podman, Bridge, false, None),
            (&early, Bridge, false, Some(reject)),
            (&drop, Flannel, false, Some("-A FORWARD -j DROP")),
            (&last, Bridge, false, None),
            (&passed, Bridge, false, None),
            (&narrow, Bridge, false, None),
        ];
        for (facts, plugin, is_dual_stack, expected) in table {
            let node = Facts::parse(facts).pod_network;
            let found = Obstacle::find_for(&node, plugin, is_dual_stack);
            assert_eq!(found.len(), expected.iter().count(), "{facts}");
            for (found, words) in found.iter().zip(expected) {
                assert!(found.to_string().contains(words), "{found}");
            }
        }
    }
}
