//! The steps that `apply` has for a host.

use std::collections::BTreeMap;

use crate::base::graph::StepId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostStep {
    Survey,
    Record,
    Access,
    Prepare,
    Files,
    Etcd,
    Backups,
    Runtime,
    Images,
    Network,
    Kubelet,
    Balancer,
    ControlPlane,
    KubeVip,
    Tools,
    Join,
    Node,
    Proxy,
    Verify,
    DnsCache,
    Versions,
    Renewal,
}

/// Those that one host has.
pub type Steps = BTreeMap<HostStep, StepId>;

impl HostStep {
    /// Those that a user's role can be put before or after, in their order.
    pub const ANCHORS: [Self; 12] = [
        Self::Prepare,
        Self::Files,
        Self::Etcd,
        Self::Runtime,
        Self::Images,
        Self::Network,
        Self::Kubelet,
        Self::Balancer,
        Self::ControlPlane,
        Self::Join,
        Self::Node,
        Self::Verify,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Survey => "survey",
            Self::Record => "record",
            Self::Access => "access",
            Self::Prepare => "prepare",
            Self::Files => "files",
            Self::Etcd => "etcd",
            Self::Backups => "backups",
            Self::Runtime => "runtime",
            Self::Images => "images",
            Self::Network => "network",
            Self::Kubelet => "kubelet",
            Self::Balancer => "balancer",
            Self::ControlPlane => "control-plane",
            Self::KubeVip => "kube-vip",
            Self::Tools => "tools",
            Self::Join => "join",
            Self::Node => "node",
            Self::Proxy => "proxy",
            Self::Verify => "verify",
            Self::DnsCache => "dns-cache",
            Self::Versions => "versions",
            Self::Renewal => "renewal",
        }
    }
}
