//! What a node says, without starting a pod, about whether one would work.

use std::collections::BTreeSet;

use super::Facts;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::config::layout;
use crate::ssh;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodNetwork {
    /// The forwarding sysctls that are 0.
    pub forwarding_off: Vec<String>,
    /// The files in /etc/cni/net.d that a runtime reads. It uses the first.
    pub cni_configs: BTreeSet<String>,
    /// Without `-A FORWARD`, in order.
    pub forward_rules: Vec<String>,
    /// A rule of ours lets anyone reach pods, past a policy that would drop the packets.
    pub exposes_pods: bool,
    /// With `bridge`: it reaches another node's pods without the tunnel.
    pub routes_directly: bool,
    /// systemd's ids for this start of the kubelet and of the runtime.
    pub invocations: Vec<String>,
    /// The line in [`layout::VERIFIED`].
    pub record: Option<String>,
}

impl PodNetwork {
    pub(super) fn probe() -> Script {
        crate::sh!(
            "kubeconfig={} verified={}\n{}",
            layout::KUBELET_KUBECONFIG,
            layout::VERIFIED,
            Script::code(include_str!("pod_network.sh"))
        )
    }

    /// For a run that may have changed the node since its survey.
    pub(crate) async fn read(host: &ssh::Host) -> Result<Self, Failure> {
        let output = host.run(&ssh::User::Root, &Self::probe()).await?;
        let text = output.checked("reading the node's network state")?.text();
        Ok(Facts::parse(&text).pod_network)
    }

    /// `None` for a key that is not its own.
    pub(super) fn note(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            "forwarding_off" => {
                (self.forwarding_off).push(format!("net.{}", value.replace('/', ".")))
            }
            "cni_config" => self.cni_configs.extend([value.to_owned()]),
            "-A" => (self.forward_rules).push(value.strip_prefix("FORWARD ")?.to_owned()),
            "exposes_pods" => self.exposes_pods = true,
            "routes_directly" => self.routes_directly = true,
            "InvocationID" => self.invocations.push(value.to_owned()),
            "verified" => self.record = Some(value.to_owned()),
            _ => return None,
        }
        Some(())
    }
}
