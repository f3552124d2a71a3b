//! Whether the CNI plugin can run on a host, and can become what the file says.

use super::Findings;
use crate::cluster::network::plugin;
use crate::config::entry::Protocol;
use crate::config::{Cluster, Encapsulation, Machine, Plugin};
use crate::host::bridge;
use crate::host::membership::Membership;
use crate::host::survey::Survey;

const PLUGIN: &str = "network.plugin";
/// Cilium's floor, and that of Calico's eBPF data plane.
const EBPF_KERNEL: (u32, u32) = (5, 10);

/// Records what is fixed at install. A membership that names no plugin is a `bridge` cluster's.
pub(crate) fn fix(
    cluster: &Cluster,
    recorded: &Membership,
    membership: &mut Membership,
    found: &mut Findings,
) {
    let (bridge, now) = (Plugin::Bridge.name(), cluster.network.plugin.name());
    let was = recorded.settings.get(PLUGIN).map_or(bridge, String::as_str);
    if !recorded.settings.is_empty() && was != now {
        let why = "every pod would lose its network";
        let help = format!("set it back to {was}; for another network, build a new cluster");
        return found.cannot_become(cluster, [PLUGIN, was, now], why, &help);
    }
    if now != bridge {
        membership
            .settings
            .insert(PLUGIN.to_owned(), now.to_owned());
    }
    if cluster.network.encapsulation == Encapsulation::Vxlan {
        bridge::forget_vxlan(membership);
    }
    let options = plugin::addon(cluster).and_then(|addon| addon.options.as_ref());
    for (key, value) in options.map(|options| options.fixed()).unwrap_or_default() {
        let was = membership.settings.insert(key.to_owned(), value.clone());
        if let Some(was) = was.filter(|was| *was != value) {
            let why = format!("{now} does not carry running pods through that change");
            let help = format!("set it back to {was}");
            // What follows from this one would only be noise.
            return found.cannot_become(cluster, [key, &was, &value], &why, &help);
        }
    }
}

pub(crate) fn check_host(
    cluster: &Cluster,
    machine: &Machine,
    survey: &Survey,
    found: &mut Findings,
) {
    let (facts, network) = (&survey.facts, &cluster.network);
    let needs_ebpf = network.plugin == Plugin::Cilium
        || (network.plugin == Plugin::Calico && network.replaces_proxy);
    // Red Hat's 4.18 has backports of what they need.
    let is_red_hat = facts.os.iter().any(|id| id == "rhel");
    if let Some((major, minor)) = facts.kernel.filter(|kernel| *kernel < EBPF_KERNEL)
        && needs_ebpf
        && machine.is_node()
        && !is_red_hat
    {
        let name = network.plugin.name();
        let message = format!("the host runs Linux {major}.{minor}, and {name}'s eBPF needs 5.10");
        found.fault(machine, message, "install a newer kernel");
    }
    // The survey lists no member's sockets, since its own pods hold them.
    for port in cluster.host_needs(machine).ports {
        let (taken, protocol, flag) = match port.protocol {
            Protocol::Tcp => (&facts.listening, "TCP", 't'),
            Protocol::Udp => (&facts.bound, "UDP", 'u'),
        };
        let (number, purpose) = (port.number, port.purpose);
        if taken.contains(&number) {
            let message = format!("{protocol} port {number} is in use, and {purpose} needs it");
            let help =
                format!("stop what listens there; `ss -l{flag}np sport = :{number}` names it");
            found.fault(machine, message, &help);
        }
    }
}
