//! A node's kernel modules and parameters, its swap, and what its network daemons must leave alone.

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::config::{Cluster, Machine, Plugin, ProxyMode, kubelet_overrides, layout};
use crate::host::survey::Facts;

/// What kube-proxy would set, were it allowed to.
const CONNECTIONS_PER_CPU: u64 = 32_768;
/// The kernel's largest default, which a survey cannot read before the module is loaded.
const LEAST_CONNECTIONS: u64 = 262_144;

/// On cgroup v2 each container takes inotify instances, and the default 128 run out near 55 pods.
const INOTIFY_LIMITS: [(&str, u64); 2] = [
    ("fs.inotify.max_user_instances", 8192),
    ("fs.inotify.max_user_watches", 524_288),
];

/// A kubelet sets these itself, but with `protectKernelDefaults` it refuses to start without them.
const KUBELETS_SYSCTLS: [(&str, u64); 6] = [
    ("kernel.keys.root_maxbytes", 25_000_000),
    ("kernel.keys.root_maxkeys", 1_000_000),
    ("kernel.panic", 10),
    ("kernel.panic_on_oops", 1),
    ("vm.overcommit_memory", 1),
    ("vm.panic_on_oom", 0),
];

/// How the names of the CNI plugin's devices begin.
fn devices(plugin: Plugin) -> &'static [&'static str] {
    match plugin {
        Plugin::Bridge => &["cni0", "provision.vx"],
        other => other.devices(),
    }
}

fn sysctls(cluster: &Cluster, facts: &Facts) -> IndexMap<String, u64> {
    let switches = [
        "net.bridge.bridge-nf-call-ip6tables",
        "net.bridge.bridge-nf-call-iptables",
        "net.ipv4.ip_forward",
    ];
    let mut sysctls = IndexMap::from(switches.map(|name| (name.to_owned(), 1)));
    if !facts.container {
        let connections = facts.cpus.saturating_mul(CONNECTIONS_PER_CPU);
        let connections = (
            "net.netfilter.nf_conntrack_max",
            connections.max(LEAST_CONNECTIONS),
        );
        for (name, least) in [connections].into_iter().chain(INOTIFY_LIMITS) {
            // A higher limit is the owner's or the kernel's choice, and our file would override it.
            if facts.limits.get(name).is_none_or(|limit| *limit <= least) {
                sysctls.insert(name.into(), least);
            }
        }
    }
    if cluster.network.ipv6.is_some() {
        // First, or forwarding would take away the default route that a router gave the host.
        let with_ipv6 = (facts.addresses.iter()).filter(|addr| addr.network.addr().is_ipv6());
        let of_pods = |device: &str| {
            let mut prefixes = devices(cluster.network.plugin).iter();
            device == "cni0" || prefixes.any(|prefix| device.starts_with(prefix))
        };
        for addr in with_ipv6
            .filter(|addr| facts.router_advertised.contains(&addr.device) && !of_pods(&addr.device))
        {
            let device = addr.device.replace('.', "/");
            sysctls.insert(format!("net.ipv6.conf.{device}.accept_ra"), 2);
        }
        sysctls.insert("net.ipv6.conf.all.forwarding".into(), 1);
    }
    sysctls
}

fn modules(cluster: &Cluster, machine: &Machine) -> Vec<&'static str> {
    let mut modules = vec!["overlay", "br_netfilter", "nf_conntrack"];
    if cluster.network.proxy.mode == ProxyMode::Ipvs {
        modules.extend(["ip_vs", "ip_vs_rr"]);
    }
    for module in cluster.host_needs(machine).modules {
        if !modules.contains(&module) {
            modules.push(module);
        }
    }
    modules
}

/// The variable `host` of the built-in roles.
pub(crate) fn preparation(cluster: &Cluster, machine: &Machine, facts: &Facts) -> Value {
    let kubelet = kubelet_overrides::users_kubelet(cluster, machine.name.as_str());
    let keeps_swap = kubelet.get("failSwapOn") == Some(&json!(false));
    let mut sysctls = sysctls(cluster, facts);
    if !facts.container && kubelet.get("protectKernelDefaults") == Some(&json!(true)) {
        sysctls.extend(KUBELETS_SYSCTLS.map(|(name, value)| (name.to_owned(), value)));
    }
    let plugin = cluster.network.plugin;
    let pattern = |prefix: &&str| match *prefix {
        // Not LXC's own `lxcbr0`.
        "lxc" => vec!["lxc????????????".to_owned(), "lxc_health".to_owned()],
        prefix => vec![format!("{prefix}*")],
    };
    let mut patterns = Vec::from_iter(devices(plugin).iter().flat_map(pattern));
    if matches!(plugin, Plugin::Bridge | Plugin::Flannel) {
        // The ports of cni0. A shorter name is someone else's.
        patterns.push("veth????????".to_owned());
    }
    json!({
        "own_kernel": !facts.container,
        "modules": modules(cluster, machine),
        "sysctls": sysctls,
        "swap": facts.swap,
        "forbid_swap": !facts.container && !keeps_swap,
        "allow_swap_again": keeps_swap && facts.has(layout::SWAP_BAN),
        "devices": patterns,
        "has_network_manager": facts.has_network_manager(),
        "has_networkd": facts.has_networkd(),
    })
}
