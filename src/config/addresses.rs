//! The addresses that follow from the file: the API's, DNS's, and each node's pod CIDR.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Cluster, Network, Plugin, ProxyMode, layout};

fn service_address(network: &Network, nth: usize) -> IpAddr {
    // `network::read` refuses a CIDR that is too small for these.
    network
        .services
        .hosts()
        .nth(nth - 1)
        .unwrap_or(network.services.addr())
}

pub(crate) fn api_service_address(network: &Network) -> IpAddr {
    service_address(network, 1)
}

/// The tenth address, as kubeadm has it.
pub(crate) fn dns_address(network: &Network) -> IpAddr {
    service_address(network, 10)
}

/// Whether each node reaches the API through a balancer of its own.
pub(crate) fn balances_locally(cluster: &Cluster) -> bool {
    cluster.kubernetes.api.endpoint.is_none()
}

/// Whether the file says where outside names are resolved, so that the hosts need not.
pub(crate) fn sets_dns_upstream(cluster: &Cluster) -> bool {
    !cluster.network.dns_upstreams.is_empty()
        || cluster.kubernetes.kubelet.config.contains_key("resolvConf")
}

/// The host and port at which every node reaches the API.
pub(crate) fn api_endpoint(cluster: &Cluster) -> String {
    match &cluster.kubernetes.api.endpoint {
        Some(endpoint) => endpoint.to_string(),
        None => format!("127.0.0.1:{}", layout::BALANCER_PORT),
    }
}

/// [`api_endpoint`], as a host and a port.
pub(crate) fn api_address(cluster: &Cluster) -> (String, u16) {
    match &cluster.kubernetes.api.endpoint {
        Some(endpoint) => (endpoint.host.clone(), endpoint.port),
        None => ("127.0.0.1".to_owned(), layout::BALANCER_PORT),
    }
}

/// The nodes' pod CIDRs that are not `taken`, lowest first.
pub(crate) fn free_pod_cidrs(
    network: &Network,
    taken: BTreeSet<IpNet>,
) -> impl Iterator<Item = IpNet> + use<> {
    let cidrs = network
        .pods
        .subnets(network.node_prefix)
        .into_iter()
        .flatten();
    cidrs.filter(move |cidr| !taken.contains(cidr))
}

/// The node's own address in its pod CIDR.
pub(crate) fn gateway(cidr: IpNet) -> IpAddr {
    // For IPv6, `hosts` starts with the network's own address.
    let mut hosts = cidr.hosts();
    hosts
        .find(|host| *host != cidr.network())
        .unwrap_or(cidr.addr())
}

/// The pod CIDRs, as Kubernetes' flags take them.
pub(crate) fn pod_cidrs(network: &Network) -> String {
    both(network.pods, network.ipv6.map(|ipv6| ipv6.pods))
}

pub(crate) fn service_cidrs(network: &Network) -> String {
    both(network.services, network.ipv6.map(|ipv6| ipv6.services))
}

fn both(first: IpNet, second: Option<IpNet>) -> String {
    second.map_or(first.to_string(), |second| format!("{first},{second}"))
}

/// Whether node-local DNS also takes cluster DNS's own address, so that no pod or kubelet need change.
/// IPVS holds that address itself, and the project describes this only for iptables. Antrea and
/// Cilium send a pod's query to CoreDNS before the node's rules see it, even beside kube-proxy.
pub(crate) fn cache_intercepts_dns(cluster: &Cluster) -> bool {
    cluster.network.proxy.mode == ProxyMode::Iptables
        && !matches!(cluster.network.plugin, Plugin::Antrea | Plugin::Cilium)
}

/// The kubelet's `clusterDNS`. CoreDNS stays listed, for the time before the cache runs and after it has gone.
pub(crate) fn cluster_dns(cluster: &Cluster) -> Vec<IpAddr> {
    let cache = cluster.network.dns_cache;
    let mut servers = Vec::from_iter(cache.filter(|_| !cache_intercepts_dns(cluster)));
    servers.push(dns_address(&cluster.network));
    servers
}
