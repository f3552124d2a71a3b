//! The `network` section, and whether its CIDRs fit each other and the machines.

use std::net::{IpAddr, SocketAddr};

use indexmap::IndexMap;
use ipnet::IpNet;
use serde::Serialize;

use super::dns::{self, Dns};
use super::reader::Reader;
use super::{Machine, Plugin, kube_proxy, names, values};
use crate::ansible::inventory::Vars;
use crate::base::problem::Problem;
use crate::ssh::Target;

/// kubeadm takes no more than 20 host bits, and gives the tenth address to cluster DNS.
const SERVICE_PREFIXES: std::ops::RangeInclusive<u8> = 12..=28;
/// kubeadm refuses a pod CIDR with more than 2^16 subnets for nodes.
const MAX_SUBNET_BITS: u8 = 16;
const LONGEST_NODE_PREFIX: u8 = 28;
const SEPARATE: &str = "give pods and services separate CIDRs";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Network {
    pub plugin: Plugin,
    /// Only if the file has the key, since a cluster that holds policies must choose.
    pub policy: Option<PolicyMode>,
    pub pods: IpNet,
    pub services: IpNet,
    /// The prefix length of each node's pod CIDR.
    pub node_prefix: u8,
    pub encapsulation: Encapsulation,
    pub dns_domain: String,
    /// Where cluster DNS sends other names. With none, it uses its node's resolver.
    pub dns_upstreams: Vec<SocketAddr>,
    pub dns: Dns,
    /// The address of node-local DNS, if that is enabled.
    pub dns_cache: Option<IpAddr>,
    pub proxy: Proxy,
    /// Merged over our KubeProxyConfiguration.
    pub proxy_config: Vars,
    /// Whether the plugin serves Services, in place of kube-proxy.
    pub replaces_proxy: bool,
    /// The second family of a dual-stack cluster.
    pub ipv6: Option<Ipv6Cidrs>,
}

impl Network {
    pub(crate) fn wants_enforcer(&self) -> bool {
        self.plugin.lacks_policies() && self.policy != Some(PolicyMode::Ignore)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PolicyMode {
    Enforce,
    Ignore,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ipv6Cidrs {
    pub pods: IpNet,
    pub services: IpNet,
}

impl Ipv6Cidrs {
    /// The prefix length of each node's pod CIDR.
    pub(crate) const NODE_PREFIX: u8 = 64;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Proxy {
    pub mode: ProxyMode,
    pub strict_arp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ProxyMode {
    Iptables,
    Nftables,
    Ipvs,
    None,
}

impl ProxyMode {
    pub(crate) const ALL: [Self; 4] = [Self::Iptables, Self::Nftables, Self::Ipvs, Self::None];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Iptables => "iptables",
            Self::Nftables => "nftables",
            Self::Ipvs => "ipvs",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Encapsulation {
    Auto,
    Vxlan,
}

pub(super) fn read(
    reader: &Reader,
    plugin: Option<Plugin>,
    machines: &[Machine],
    targets: &IndexMap<String, Target>,
) -> Option<Network> {
    let pods = reader.value("network.pods", values::cidr);
    let services = reader.value("network.services", service_cidr);
    let node_prefix = reader.value("network.node_prefix", |text| {
        values::integer(text, 8..=LONGEST_NODE_PREFIX)
    });
    let encapsulation = reader.choice(
        "network.encapsulation",
        &[Encapsulation::Auto, Encapsulation::Vxlan],
    );
    if encapsulation == Some(Encapsulation::Vxlan)
        && plugin.is_some_and(|plugin| plugin != Plugin::Bridge)
    {
        let problem = Problem::new("has an effect only with `bridge`");
        reader.refuse(
            "network.encapsulation",
            problem.help("remove it: another plugin's options are under its name"),
        );
    }
    let policy = policy(reader, plugin);
    let dns_domain = reader.value("network.dns_domain", names::dns_domain);
    let dns_upstreams = dns::upstreams(reader, services);
    let dns = dns::read(reader, services, dns_domain.as_deref().unwrap_or_default());
    let replacement = plugin.and_then(Plugin::replacement_key);
    let replacement = replacement.filter(|path| reader.flag(path));
    let proxy = proxy(reader, replacement);
    let mode = proxy.map_or(ProxyMode::Iptables, |proxy| proxy.mode);
    let proxy_config = kube_proxy::read(reader, mode.name());
    let nodes = machines.iter().filter(|machine| machine.is_node()).count();
    let avoid_hosts = |path: &str, cidr: Option<IpNet>| {
        if let Some(problem) = cidr.and_then(|cidr| host_overlap(cidr, machines, targets)) {
            reader.refuse(path, problem);
        }
    };
    let ipv6 = ipv6(reader, machines, nodes, &avoid_hosts);

    avoid_hosts("network.pods", pods);
    avoid_hosts("network.services", services);
    if let (Some(pods), Some(services)) = (pods, services) {
        check_overlap(reader, pods, services);
    }
    if let Some(problem) = pod_cidr_problem(pods?, node_prefix?, nodes) {
        reader.refuse("network.pods", problem);
    }
    Some(Network {
        plugin: plugin?,
        policy,
        pods: pods?,
        services: services?,
        node_prefix: node_prefix?,
        encapsulation: encapsulation?,
        dns_domain: dns_domain?,
        dns_upstreams,
        dns,
        dns_cache: None,
        proxy: proxy?,
        proxy_config,
        replaces_proxy: replacement.is_some(),
        ipv6,
    })
}

fn policy(reader: &Reader, plugin: Option<Plugin>) -> Option<PolicyMode> {
    const PATH: &str = "network.policy";
    let mode = reader.choice(PATH, &[PolicyMode::Enforce, PolicyMode::Ignore]);
    let mode = mode.filter(|_| reader.node(PATH).is_some())?;
    let cause = match (plugin?, mode) {
        (Plugin::None, PolicyMode::Enforce) => "only your own CNI plugin can enforce policies",
        (Plugin::Calico | Plugin::Cilium | Plugin::Antrea, PolicyMode::Ignore) => {
            "this CNI plugin enforces policies itself"
        }
        _ => return Some(mode),
    };
    let help = "remove it: it has an effect only with `bridge` and `flannel`";
    reader.refuse(PATH, Problem::new(cause).help(help));
    None
}

/// `replacement` is the key by which the plugin takes kube-proxy's place, if it does.
fn proxy(reader: &Reader, replacement: Option<&str>) -> Option<Proxy> {
    const MODE: &str = "network.proxy.mode";
    let strict_arp = reader.value("network.proxy.strict_arp", values::boolean);
    let mut mode = reader.choice(MODE, &ProxyMode::ALL)?;
    if let Some(key) = replacement {
        if mode != ProxyMode::None && reader.node(MODE).is_some() {
            let problem = problem!("`{key}` runs the cluster without kube-proxy");
            reader.refuse(MODE, problem.help("remove one of the two"));
        }
        mode = ProxyMode::None;
    }
    if strict_arp? && mode != ProxyMode::Ipvs {
        let problem = problem!("has no effect in the mode `{}`", mode.name())
            .help("remove it: only `ipvs` puts Service addresses on a device that answers ARP");
        reader.refuse("network.proxy.strict_arp", problem);
    }
    Some(Proxy {
        mode,
        strict_arp: strict_arp?,
    })
}

fn ipv6(
    reader: &Reader,
    machines: &[Machine],
    nodes: usize,
    avoid_hosts: &dyn Fn(&str, Option<IpNet>),
) -> Option<Ipv6Cidrs> {
    const PODS: &str = "network.pods_ipv6";
    const SERVICES: &str = "network.services_ipv6";
    let prefix = Ipv6Cidrs::NODE_PREFIX;
    let pods = reader.value(PODS, |text| {
        values::cidr6(text, prefix - MAX_SUBNET_BITS..=prefix)
    });
    let services = reader.value(SERVICES, |text| values::cidr6(text, 108..=124));
    for (path, cidr, other) in [(PODS, pods, SERVICES), (SERVICES, services, PODS)] {
        if reader.node(path).is_some() && reader.node(other).is_none() {
            let problem = Problem::new("dual stack needs a CIDR for pods and one for Services");
            reader.refuse(path, problem.help(format!("set `{other}` too")));
        }
        avoid_hosts(path, cidr);
    }
    if reader.node(PODS).is_none()
        && let Some(machine) = machines.iter().find(|machine| machine.ip6.is_some())
    {
        let problem = Problem::at(&machine.location, "`ip6` has no effect without dual stack");
        let help = format!("set `{PODS}` and `{SERVICES}` before the install, or remove it");
        reader.findings.warn(problem.help(help));
    }
    let (pods, services) = (pods?, services?);
    if pods.contains(&services) {
        let problem = problem!("{services} overlaps `{PODS}`, {pods}");
        reader.refuse(SERVICES, problem.help(SEPARATE));
    }
    if let Some(problem) = pod_cidr_problem(pods, prefix, nodes) {
        reader.refuse(PODS, problem.help("widen the CIDR"));
    }
    Some(Ipv6Cidrs { pods, services })
}

fn service_cidr(text: &str) -> Result<IpNet, Problem> {
    let cidr = values::cidr(text)?;
    let cause = match cidr.prefix_len() {
        length if SERVICE_PREFIXES.contains(&length) => return Ok(cidr),
        length if length < *SERVICE_PREFIXES.start() => "is larger than Kubernetes accepts",
        _ => "is too small to hold the address of cluster DNS",
    };
    Err(values::refuse(text, cause).help("use a prefix length from 12 to 28"))
}

fn check_overlap(reader: &Reader, pods: IpNet, services: IpNet) {
    if !pods.contains(&services) && !services.contains(&pods) {
        return;
    }
    let refuse = |path, problem: Problem| reader.refuse(path, problem.help(SEPARATE));
    if reader.node("network.services").is_some() {
        let problem = problem!("{services} overlaps `network.pods`, {pods}");
        refuse("network.services", problem);
    } else {
        let problem = problem!("{pods} overlaps the default `network.services`, {services}");
        refuse("network.pods", problem);
    }
}

fn host_overlap(
    cidr: IpNet,
    machines: &[Machine],
    targets: &IndexMap<String, Target>,
) -> Option<Problem> {
    let mut inside = machines.iter().filter_map(|machine| {
        let reached_at = targets
            .get(&machine.inventory_name)
            .and_then(|t| t.address.parse::<IpAddr>().ok());
        let mut addresses = [machine.ip, machine.access_ip, machine.ip6, reached_at]
            .into_iter()
            .flatten();
        Some((machine, addresses.find(|address| cidr.contains(address))?))
    });
    let (machine, address) = inside.next()?;
    let others = match inside.count() {
        0 => String::new(),
        count => format!(", and those of {count} more"),
    };
    let cause = format!(
        "{cidr} holds {address}, the address of `{}` ({}){others}",
        machine.inventory_name, machine.location
    );
    Some(Problem::new(cause).help("choose a CIDR that the hosts' networks do not use"))
}

fn pod_cidr_problem(pods: IpNet, node_prefix: u8, nodes: usize) -> Option<Problem> {
    let problem = match node_prefix.checked_sub(pods.prefix_len()) {
        None => problem!("{pods} is smaller than one node's /{node_prefix} pod CIDR"),
        Some(bits) if bits > MAX_SUBNET_BITS => {
            let cause = format!("{pods} has more than 65536 pod CIDRs of /{node_prefix}");
            return Some(
                Problem::new(cause).help("narrow the CIDR, or lower `network.node_prefix`"),
            );
        }
        Some(bits) if 1 << bits < nodes => problem!(
            "{pods} has a /{node_prefix} pod CIDR for only {} of the {nodes} nodes",
            1 << bits
        ),
        Some(_) => return None,
    };
    Some(problem.help("widen the CIDR, or raise `network.node_prefix`"))
}

impl Proxy {
    /// For an addon that announces Services' addresses by ARP, which IPVS would answer too.
    pub(crate) fn require_strict_arp(&mut self) {
        self.strict_arp |= self.mode == ProxyMode::Ipvs;
    }
}
