//! The variables that send a host's programs through the HTTP proxy, and the cluster around it.

use indexmap::IndexSet;
use ipnet::IpNet;

use crate::base::shell::Script;
use crate::config::Cluster;
use crate::host::membership::{MemberRecord, Membership};
use crate::sh;

/// Above this many members, workers are covered by their networks and not one by one.
const MOST_NAMED: usize = 100;
/// Above this many networks, neighbouring ones are merged. A variable holds at most 128 KiB.
const MOST_NETWORKS: usize = 256;

/// Names and values. A value may hold the proxy's login: keep it off command lines.
pub(crate) type Environment = Vec<(String, String)>;

/// For the host with this node name. Empty without a proxy.
pub(crate) fn environment(cluster: &Cluster, membership: &Membership, host: &str) -> Environment {
    with_exemptions(cluster, members(membership, host))
}

/// The part of [`environment`] that stays the same as hosts come and go.
pub(crate) fn settled(cluster: &Cluster) -> Environment {
    with_exemptions(cluster, Vec::new())
}

/// Shell code that puts `environment` in force.
pub(crate) fn exports(environment: &Environment) -> Script {
    let export = |(name, value): &(String, String)| sh!("export {}", format!("{name}={value}"));
    environment.iter().map(export).collect()
}

fn with_exemptions(cluster: &Cluster, members: Vec<String>) -> Environment {
    let Some(proxy) = cluster.proxy.as_ref().filter(|proxy| proxy.https.is_some()) else {
        return Vec::new();
    };
    let all = (proxy.no_proxy.iter().cloned()).chain(of_cluster(cluster));
    let all = Vec::from_iter(all.chain(members).collect::<IndexSet<_>>());
    // curl takes `*` only by itself.
    let no_proxy = match all.iter().any(|entry| entry == "*") {
        true => "*".to_owned(),
        false => all.join(","),
    };
    let values = [
        ("http_proxy", proxy.http.as_ref().map(|url| url.expose())),
        ("https_proxy", proxy.https.as_ref().map(|url| url.expose())),
        ("no_proxy", Some(no_proxy)),
    ];
    let given = (values.into_iter()).filter_map(|(name, value)| Some((name, value?)));
    given
        .flat_map(|(name, value)| {
            [name.to_owned(), name.to_uppercase()].map(|name| (name, value.clone()))
        })
        .collect()
}

fn of_cluster(cluster: &Cluster) -> Vec<String> {
    let network = &cluster.network;
    let mut entries = Vec::from(["localhost", "127.0.0.1", "::1", ".svc"].map(String::from));
    entries.push(format!(".{}", network.dns_domain));
    let ipv6 = network
        .ipv6
        .iter()
        .flat_map(|ipv6| [ipv6.pods, ipv6.services]);
    let cidrs = [network.pods, network.services].into_iter().chain(ipv6);
    entries.extend(cidrs.map(|cidr| cidr.to_string()));
    let api = &cluster.kubernetes.api;
    entries.extend(api.endpoint.iter().map(|endpoint| endpoint.host.clone()));
    entries
}

/// Single addresses too, since apt and curl before 7.86 read no CIDRs.
fn members(membership: &Membership, host: &str) -> Vec<String> {
    let is_small = membership.members.len() <= MOST_NAMED;
    let is_named = |member: &&MemberRecord| {
        is_small || member.is_control_plane_or_etcd() || member.name == host
    };
    let mut entries = Vec::from_iter(networks(membership).iter().map(IpNet::to_string));
    for member in membership.members.iter().filter(is_named) {
        let ipv6 = member.ipv6.map(|ipv6| ipv6.address);
        let addresses = [member.address, member.access].into_iter().chain(ipv6);
        entries.extend(addresses.map(|address| address.to_string()));
        entries.push(member.name.clone());
    }
    entries
}

fn networks(membership: &Membership) -> Vec<IpNet> {
    let of_member = |member: &MemberRecord| {
        let ipv6 = member.ipv6.map(|ipv6| ipv6.subnet);
        [member.subnet, member.access.into()]
            .into_iter()
            .chain(ipv6)
    };
    let mut networks = IpNet::aggregate(&membership.members.iter().flat_map(of_member).collect());
    while networks.len() > MOST_NETWORKS {
        let host_bits = |network: &IpNet| network.max_prefix_len() - network.prefix_len();
        let narrowest = networks.iter().map(host_bits).min();
        let widen = |network: &IpNet| match Some(host_bits(network)) == narrowest {
            true => network.supernet().unwrap_or(*network),
            false => *network,
        };
        networks = IpNet::aggregate(&networks.iter().map(widen).collect());
    }
    networks
}
