//! The CNI plugins, by name. Those that are addons keep their options in the catalogue.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Plugin {
    Bridge,
    Flannel,
    Calico,
    Cilium,
    Antrea,
    None,
}

impl Plugin {
    pub(crate) const ALL: [Self; 6] = [
        Self::Bridge,
        Self::Flannel,
        Self::Calico,
        Self::Cilium,
        Self::Antrea,
        Self::None,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bridge => "bridge",
            Self::Flannel => "flannel",
            Self::Calico => "calico",
            Self::Cilium => "cilium",
            Self::Antrea => "antrea",
            Self::None => "none",
        }
    }

    /// Whether it is known to enforce no NetworkPolicy.
    pub(crate) fn lacks_policies(self) -> bool {
        matches!(self, Self::Bridge | Self::Flannel)
    }

    /// How the names of the devices begin that the plugin's pods make on a host.
    pub(crate) fn devices(self) -> &'static [&'static str] {
        match self {
            Self::Bridge | Self::None => &[],
            Self::Flannel => &["flannel", "cni0"],
            Self::Calico => &[
                "cali",
                "tunl0",
                "vxlan.calico",
                "vxlan-v6.calico",
                "wireguard.cali",
                "wg-v6.cali",
            ],
            Self::Cilium => &["cilium_", "lxc"],
            Self::Antrea => &["antrea-", "ovs-system"],
        }
    }

    /// The key that makes it serve Services.
    pub(super) fn replacement_key(self) -> Option<&'static str> {
        match self {
            Self::Calico => Some("network.calico.ebpf"),
            Self::Cilium => Some("network.cilium.kube_proxy_replacement"),
            Self::Antrea => Some("network.antrea.kube_proxy_replacement"),
            Self::Bridge | Self::Flannel | Self::None => None,
        }
    }
}
