//! What must pass a host's firewall, whichever program keeps it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::config::entry::Protocol;
use crate::config::{Cluster, Machine, Plugin, ProxyMode, layout};
use crate::host::bridge;
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Facts;

const DNS_PORT: u16 = 53;
const NODE_PORTS: (u16, u16) = (30000, 32767);
/// The health checks of flannel, Calico and Cilium, which only the node itself calls.
const OWN_TCP_PORTS: [u16; 6] = [8081, 9098, 9099, 9234, 9878, 9879];

/// The first and the last port of each range, in order.
pub(crate) type Ports = BTreeSet<(u16, u16)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Ports(Protocol, Ports),
    Ipip,
    /// Anything for this CIDR, whose addresses the host holds.
    To(IpNet),
    Any,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Openings {
    /// What the host itself takes, and from where. A prefix length of 0 means anywhere.
    pub incoming: Vec<(IpNet, Traffic)>,
    /// The CIDRs whose traffic it forwards.
    pub pods: Vec<IpNet>,
    /// It forwards to them from anywhere, as earlier releases had it.
    pub exposes_pods: bool,
}

/// Whether a run opens this host's firewall.
pub(crate) fn is_managed(cluster: &Cluster, facts: &Facts) -> bool {
    cluster.system.opens_firewall && (facts.setup.ufw || facts.setup.firewalld)
}

pub(crate) fn protocol_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
    }
}

pub(crate) fn range_text((first, last): (u16, u16), separator: char) -> String {
    match first == last {
        true => first.to_string(),
        false => format!("{first}{separator}{last}"),
    }
}

/// A private subnet counts whole, so that a new node changes nothing. A public one may hold others' hosts.
pub(crate) fn members(membership: &Membership) -> Vec<IpNet> {
    let source = |address: IpAddr, subnet: IpNet| {
        let is_private = match address {
            IpAddr::V4(address) => address.is_private(),
            IpAddr::V6(address) => address.is_unique_local(),
        };
        match is_private && subnet.contains(&address) {
            true => subnet.trunc(),
            false => address.into(),
        }
    };
    let of_member = |member: &MemberRecord| {
        let ipv4 = [member.address, member.access].map(|ip| source(ip, member.subnet));
        (ipv4.into_iter()).chain(member.ipv6.map(|ipv6| source(ipv6.address, ipv6.subnet)))
    };
    IpNet::aggregate(&membership.members.iter().flat_map(of_member).collect())
}

fn node_ports(cluster: &Cluster) -> (u16, u16) {
    let flags = &cluster.kubernetes.apiserver.extra_args;
    let custom = flags.get("service-node-port-range").and_then(|range| {
        let (first, last) = range.split_once('-')?;
        Some((first.trim().parse().ok()?, last.trim().parse().ok()?))
    });
    custom.unwrap_or(NODE_PORTS)
}

impl Openings {
    pub(crate) fn of(
        cluster: &Cluster,
        membership: &Membership,
        machine: &Machine,
        member: &MemberRecord,
    ) -> Self {
        let (network, needs) = (&cluster.network, cluster.host_needs(machine));
        let single = |port: u16| (port, port);
        let (mut tcp, mut udp) = (Ports::new(), Ports::new());
        tcp.extend(member.control_plane.then_some(single(layout::API_PORT)));
        let mut public = (tcp.clone(), Ports::new());
        for port in &needs.ports {
            match port.protocol {
                Protocol::Tcp if OWN_TCP_PORTS.contains(&port.number) => {}
                Protocol::Tcp => tcp.extend([single(port.number)]),
                Protocol::Udp => udp.extend([single(port.number)]),
            }
        }
        let mut openings = Self::default();
        if member.etcd.is_some() {
            let metrics =
                Ports::from_iter(cluster.etcd.flags.metrics_ports.iter().copied().map(single));
            // Prometheus runs in a pod. A node admits pods below.
            if !member.is_node() {
                openings.admit(network.pods, &metrics, &Ports::new());
            }
            tcp.extend(metrics);
        }
        if member.is_node() {
            tcp.insert(single(layout::KUBELET_PORT));
            public.0.insert(node_ports(cluster));
            public.1.insert(node_ports(cluster));
            let tunnels = network.plugin == Plugin::Bridge
                && (bridge::peers(member, membership, network.encapsulation).iter())
                    .any(|peer| peer.tunnel);
            udp.extend(tunnels.then_some(single(bridge::VXLAN_PORT)));
            openings.admit_pods(cluster, &tcp);
        }
        if member.etcd.is_some() {
            tcp.extend([layout::ETCD_CLIENT_PORT, layout::ETCD_PEER_PORT].map(single));
        }
        for from in members(membership) {
            openings.admit(from, &tcp, &udp);
            if needs.modules.contains(&"ipip") && from.addr().is_ipv4() {
                openings.incoming.push((from, Traffic::Ipip));
            }
        }
        let ipv6 = network.ipv6.map(|_| Ipv6Net::default().into());
        for anywhere in [Ipv4Net::default().into()].into_iter().chain(ipv6) {
            openings.admit(anywhere, &public.0, &public.1);
        }
        openings
    }

    /// Without what is open to all.
    pub(crate) fn internal(mut self) -> Self {
        self.incoming.retain(|(from, _)| from.prefix_len() > 0);
        self
    }

    fn admit_pods(&mut self, cluster: &Cluster, tcp: &Ports) {
        let network = &cluster.network;
        let has_cache = cluster.network.dns_cache.is_some();
        let dns = Ports::from_iter(has_cache.then_some((DNS_PORT, DNS_PORT)));
        let ipv6 = network.ipv6.map(|ipv6| (ipv6.pods, ipv6.services));
        for (pods, services) in [(network.pods, network.services)].into_iter().chain(ipv6) {
            self.pods.push(pods);
            // Its proxies for DNS and HTTP listen on ports of their own choice.
            if network.plugin == Plugin::Cilium {
                self.incoming.push((pods, Traffic::Any));
                continue;
            }
            self.admit(pods, &(tcp | &dns), &dns);
            if network.proxy.mode == ProxyMode::Ipvs {
                self.incoming.push((pods, Traffic::To(services)));
            }
        }
    }

    fn admit(&mut self, from: IpNet, tcp: &Ports, udp: &Ports) {
        for (protocol, ports) in [(Protocol::Tcp, tcp), (Protocol::Udp, udp)] {
            if !ports.is_empty() {
                (self.incoming).push((from, Traffic::Ports(protocol, ports.clone())));
            }
        }
    }
}
