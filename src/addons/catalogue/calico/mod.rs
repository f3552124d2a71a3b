//! Calico: upstream's manifest without the operator, and the pools and settings as Calico's own objects.

mod bgp;
mod objects;

use std::sync::Arc;

use ipnet::IpNet;
use serde_json::Value;

use self::bgp::Bgp;
use super::cni::{chosen, flag, mtu, passed_on, refuse_idle, tcp, udp, upstream};
use crate::base::problem::{Problem, Problems};
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Map, Section, Sections, Text, Texts};
use crate::config::keys::{Key, choice, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, values};

pub(crate) const ENTRY: Entry = Entry {
    name: "calico",
    role: Role::Network,
    about: "Settings of Calico.",
    version: "3.32.1",
    keys: KEYS,
    read,
};

#[rustfmt::skip]
const CHECKSUMS: &[(&str, &str)] = &[
    ("v3.32.1/manifests/calico-vxlan.yaml", "c2ab4f9a4ecde01d66e6f040d6745cd7f174d5ded573164c809ffb9f40a9d566"),
    ("v3.32.1/manifests/calico-typha.yaml", "7ecc42a5ca2bd47764384f5c52b89b007c06cbf907fd3214c1cf4abc75ead76f"),
    ("v3.31.7/manifests/calico-vxlan.yaml", "324475bc90d0fc6b432092b91a011190fdaed47823fcc936762ea58507c6a5a3"),
    ("v3.31.7/manifests/calico-typha.yaml", "86bdaabf6098f98320773a257f3408f70a8654e9ccf26a48e717ef2d028d71b7"),
];

const ENCAPSULATION: &str = "network.calico.encapsulation";
const CROSS_SUBNET: &str = "network.calico.cross_subnet";
const BLOCK_SIZE: &str = "network.calico.block_size";
const NAT_OUTGOING: &str = "network.calico.nat_outgoing";
const MTU: &str = "network.calico.mtu";
const DETECTION: &str = "network.calico.address_detection";
const DETECTION_IPV6: &str = "network.calico.address_detection_ipv6";
const WIREGUARD: &str = "network.calico.wireguard";
const EBPF: &str = "network.calico.ebpf";
const METRICS: &str = "network.calico.metrics";
const FELIX: &str = "network.calico.felix";
const TYPHA: &str = "network.calico.typha.enabled";
const TYPHA_REPLICAS: &str = "network.calico.typha.replicas";
const TYPHA_METRICS: &str = "network.calico.typha.metrics";
const TYPHA_METRICS_PORT: &str = "network.calico.typha.metrics_port";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key(ENCAPSULATION, choice(&["vxlan", "ipip", "none"], &[]), "How pod traffic travels. `ipip` and `none` spread routes by BGP.")
        .default("vxlan").example("none"),
    key(CROSS_SUBNET, Boolean, "Whether nodes on one subnet route without the tunnel.").default("false").example("true"),
    key(BLOCK_SIZE, Integer, "The prefix length of the IPv4 blocks that nodes claim as they need them.").default("26").example("24"),
    key(NAT_OUTGOING, Boolean, "Whether traffic that leaves the pod CIDR is masqueraded.").default("true").example("false"),
    key(MTU, Integer, "The MTU of pods and tunnels. Without it, Calico works it out.").example("1400"),
    key(DETECTION, Text, "How a node's IPv4 address is found: also `first-found`, `interface=`, `skip-interface=`, `can-reach=` or `cidr=`.")
        .default("kubernetes-internal-ip").example("interface=eth1"),
    key(DETECTION_IPV6, Text, "The same for IPv6.").default("kubernetes-internal-ip").example("first-found"),
    key(WIREGUARD, Boolean, "Whether pod traffic between nodes is encrypted.").default("false").example("true"),
    key(EBPF, Boolean, "Whether the eBPF data plane runs, in place of kube-proxy.").default("false").example("true"),
    key(METRICS, Boolean, "Whether Felix serves metrics, on port 9091 of each node.").default("false").example("true"),
    key(FELIX, Map, "More fields for the FelixConfiguration `default`.").example("{logSeverityScreen: Warning}"),
    key("network.calico.typha", Section, "Typha, which spares the API servers in a large cluster."),
    key(TYPHA, Boolean, "Whether Typha runs. Without it: above 50 nodes, or if another of its keys is set.").example("true"),
    key(TYPHA_REPLICAS, Integer, "How many. Without it, one for every 200 nodes and at least 3, but no more than there are nodes.").example("1"),
    key(TYPHA_METRICS, Boolean, "Whether Typha serves metrics, with the Service `calico-typha-metrics`.").default("false").example("true"),
    key(TYPHA_METRICS_PORT, Integer, "Their port, on Typha's nodes.").default("9093").example("9094"),
    key(bgp::SECTION, Section, "BGP. With `vxlan` it runs only if this section is written or `calico_rr` has a host."),
    key(bgp::AS_NUMBER, Integer, "The nodes' AS. A host's `local_as` wins.").default("64512").example("65001"),
    key(bgp::MESH, Boolean, "Whether every node peers with every other. Without it, they do unless there are route reflectors.").example("false"),
    key(bgp::PEERS, Sections, "Routers to peer with.").example("[{address: 192.0.2.1, as_number: 65000}]"),
    key(bgp::PEER_ADDRESS, Text, "The router's address, with a port if it is not 179.").required().example("192.0.2.2"),
    key(bgp::PEER_AS_NUMBER, Integer, "Its AS.").required().example("65002"),
    key(bgp::PEER_NODES, Text, "A Calico selector of the nodes that peer with it. Without it, all.").example("rack == 'a'"),
    key(bgp::CLUSTER_IPS, Boolean, "Whether the Service CIDRs are advertised.").default("false").example("true"),
    key(bgp::EXTERNAL_IPS, Texts, "CIDRs in which Services' external addresses are advertised.").example("[198.51.100.0/24]"),
    key(bgp::LOAD_BALANCER_IPS, Texts, "CIDRs in which LoadBalancer addresses are advertised.").example("[203.0.113.0/24]"),
];

/// Upstream advises Typha above this many nodes.
const MOST_NODES_WITHOUT_TYPHA: usize = 50;
const NODES_PER_TYPHA: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encapsulation {
    Vxlan,
    Ipip,
    None,
}

#[derive(Debug)]
struct Calico {
    encapsulation: Encapsulation,
    cross_subnet: bool,
    block_size: u8,
    nat_outgoing: bool,
    mtu: Option<u16>,
    detection: String,
    detection_ipv6: String,
    wireguard: bool,
    ebpf: bool,
    metrics: bool,
    felix: Value,
    typha: Option<bool>,
    typha_replicas: Option<usize>,
    typha_metrics_port: Option<u16>,
    bgp: Bgp,
}

fn detection(text: &str) -> Result<String, Problem> {
    let is_valid = match text.split_once('=') {
        None => ["kubernetes-internal-ip", "first-found"].contains(&text),
        Some(("interface" | "skip-interface", patterns)) => {
            let mut each = patterns.split(',').map(str::trim);
            each.all(|part| !part.is_empty() && fancy_regex::Regex::new(part).is_ok())
        }
        Some(("can-reach", host)) => values::host(host).is_some(),
        Some(("cidr", cidrs)) => {
            (cidrs.split(',')).all(|part| part.trim().parse::<IpNet>().is_ok())
        }
        Some(_) => false,
    };
    match is_valid {
        true => values::line(text),
        false => Err(values::refuse(text, "is not one of Calico's methods").help(
            "write kubernetes-internal-ip, first-found, interface=PATTERN, skip-interface=PATTERN, can-reach=HOST or cidr=CIDR",
        )),
    }
}

fn read_typha(reader: &Reader) -> (Option<bool>, Option<usize>, Option<u16>) {
    let enabled = reader.value(TYPHA, values::boolean);
    let replicas = reader.value(TYPHA_REPLICAS, |text| values::integer(text, 1..=100));
    let metrics = flag(reader, TYPHA_METRICS);
    let port = reader.value(TYPHA_METRICS_PORT, values::port);
    if !metrics {
        refuse_idle(reader, TYPHA_METRICS_PORT, "without `metrics: true`");
    }
    for (path, is_set) in [(TYPHA_REPLICAS, true), (TYPHA_METRICS, metrics)] {
        if enabled == Some(false) && is_set {
            refuse_idle(reader, path, "without Typha");
        }
    }
    let implied = (metrics || replicas.is_some()).then_some(true);
    (enabled.or(implied), replicas, port.filter(|_| metrics))
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    use Encapsulation::{Ipip, None, Vxlan};
    let encapsulation = reader.choice(ENCAPSULATION, &[Vxlan, Ipip, None]);
    let cross_subnet = flag(reader, CROSS_SUBNET);
    if encapsulation == Some(None) && cross_subnet {
        refuse_idle(reader, CROSS_SUBNET, "without encapsulation");
    }
    match reader.node("network.pods_ipv6") {
        Some(_) if encapsulation == Some(Ipip) => {
            let problem = Problem::new("Calico's `ipip` cannot carry the IPv6 of dual stack");
            reader.refuse(ENCAPSULATION, problem.help("use `vxlan` or `none`"));
        }
        Some(_) => {}
        Option::None => refuse_idle(reader, DETECTION_IPV6, "without dual stack"),
    }
    let block_size = reader.value(BLOCK_SIZE, |text| values::integer(text, 20..=32));
    let detections = [DETECTION, DETECTION_IPV6].map(|path| reader.value(path, detection));
    let (typha, typha_replicas, typha_metrics_port) = read_typha(reader);
    let owned = [
        ("bpfEnabled", EBPF),
        ("wireguardEnabled", WIREGUARD),
        ("wireguardEnabledV6", WIREGUARD),
        ("prometheusMetricsEnabled", METRICS),
    ];
    let (felix, bgp) = (passed_on(reader, FELIX, &owned), Bgp::read(reader));
    let [nat_outgoing, wireguard, ebpf, metrics] =
        [NAT_OUTGOING, WIREGUARD, EBPF, METRICS].map(|path| flag(reader, path));
    let ([detection, detection_ipv6], mtu) = (detections, mtu(reader, MTU));
    Some(Arc::new(Calico {
        encapsulation: encapsulation?,
        cross_subnet,
        block_size: block_size?,
        nat_outgoing,
        mtu,
        detection: detection?,
        detection_ipv6: detection_ipv6?,
        wireguard,
        ebpf,
        metrics,
        felix,
        typha,
        typha_replicas,
        typha_metrics_port,
        bgp: bgp?,
    }))
}

fn node_count(cluster: &Cluster) -> usize {
    cluster.machines.iter().filter(|m| m.is_node()).count()
}

impl Calico {
    fn runs_bgp(&self, cluster: &Cluster) -> bool {
        self.encapsulation != Encapsulation::Vxlan
            || self.bgp.is_written
            || bgp::has_reflectors(cluster)
    }

    /// How many replicas of Typha run among `nodes`, if any do. Each takes a port of its node.
    fn typhas(&self, nodes: usize) -> Option<usize> {
        let advised = nodes.div_ceil(NODES_PER_TYPHA).max(3).min(nodes);
        (self.typha.unwrap_or(nodes > MOST_NODES_WITHOUT_TYPHA))
            .then(|| self.typha_replicas.unwrap_or(advised))
    }
}

impl Options for Calico {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let (cluster, typhas) = (facts.cluster, self.typhas(facts.nodes.len()));
        let flavour = if typhas.is_some() { "typha" } else { "vxlan" };
        let file = format!("v{}/manifests/calico-{flavour}.yaml", facts.version);
        let url = format!("https://raw.githubusercontent.com/projectcalico/calico/{file}");
        let objects = [self.resources(cluster), self.bgp.objects(cluster)].concat();
        let mut sources = vec![upstream(url, &file, CHECKSUMS)];
        let manifests = objects.into_iter().map(Manifest::Value);
        sources.extend(manifests.map(Source::Manifests));
        let patches = self.patches(cluster, facts.version, typhas).into_iter();
        Ok(Addon {
            sources,
            patches: patches.map(Manifest::Value).collect(),
            ..Addon::default()
        })
    }

    fn check(&self, cluster: &Cluster) -> Problems {
        let (pods, nodes) = (cluster.network.pods, node_count(cluster));
        let mut problems = self.bgp.check(cluster, self.encapsulation);
        let mut refuse = |path: &str, cause: String, help: &str| {
            let problem = problem!(&cluster.location(path), "{path}: {cause}");
            problems.push(problem.help(help));
        };
        let bits = self.block_size.checked_sub(pods.prefix_len());
        let blocks = bits.map_or(0, |bits| 1_u64 << bits);
        if blocks < nodes as u64 {
            let size = self.block_size;
            let cause = format!("{pods} has {blocks} blocks of /{size}, for {nodes} nodes");
            refuse(BLOCK_SIZE, cause, "raise it, or widen `network.pods`");
        }
        if let Some(replicas) = self.typha_replicas.filter(|replicas| *replicas > nodes) {
            let cause = format!("{replicas} replicas do not fit on {nodes} nodes");
            refuse(TYPHA_REPLICAS, cause, "each needs a node of its own");
        }
        problems
    }

    fn host_needs(&self, cluster: &Cluster, _: &Machine) -> HostNeeds {
        let (has_ipv6, has_typha) = (
            cluster.network.ipv6.is_some(),
            self.typhas(node_count(cluster)).is_some(),
        );
        // The eBPF data plane forwards NodePorts by VXLAN, whatever the pools use.
        let has_vxlan = self.encapsulation == Encapsulation::Vxlan || self.ebpf;
        let modules = [
            (true, "ip_set"),
            (has_vxlan, "vxlan"),
            (self.encapsulation == Encapsulation::Ipip, "ipip"),
            (self.wireguard, "wireguard"),
        ];
        let typha_metrics = self.typha_metrics_port;
        let port = |field: &str, usual: u16| {
            let given = self.felix.get(field).and_then(Value::as_u64);
            (given.and_then(|port| u16::try_from(port).ok()))
                .filter(|port| *port > 0)
                .unwrap_or(usual)
        };
        let wireguard = |field, usual| udp(port(field, usual), "Calico's WireGuard");
        let ports = [
            (true, tcp(9099, "Calico's health check")),
            (self.runs_bgp(cluster), tcp(179, "Calico's BGP")),
            (has_vxlan, udp(port("vxlanPort", 4789), "Calico's VXLAN")),
            (self.wireguard, wireguard("wireguardListeningPort", 51820)),
            (
                self.wireguard && has_ipv6,
                wireguard("wireguardListeningPortV6", 51821),
            ),
            (
                self.metrics,
                tcp(port("prometheusMetricsPort", 9091), "Felix's metrics"),
            ),
            (has_typha, tcp(5473, "Typha")),
            (has_typha, tcp(9098, "Typha's health check")),
            (
                typha_metrics.is_some(),
                tcp(typha_metrics.unwrap_or_default(), "Typha's metrics"),
            ),
        ];
        HostNeeds {
            modules: chosen(modules),
            ports: chosen(ports),
            ..HostNeeds::default()
        }
    }

    fn fixed(&self) -> Vec<(&'static str, String)> {
        let encapsulation = format!("{:?}", self.encapsulation).to_lowercase();
        vec![
            (ENCAPSULATION, encapsulation),
            (BLOCK_SIZE, self.block_size.to_string()),
        ]
    }
}
