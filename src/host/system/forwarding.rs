//! What a node forwards where its firewall refuses the rest: traffic from pods, replies, connections
//! to a NodePort, hostPort or load balancer, and what the other nodes send to pods.

use std::iter::once;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::{Cluster, Plugin};
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Facts;

/// The addresses as which the nodes masquerade. The kernel picks one of the link's primary addresses,
/// and that need not be the node's own.
pub(crate) fn node_addresses<'a>(
    membership: &Membership,
    facts_of: impl Fn(&str) -> Option<&'a Facts>,
) -> Vec<IpNet> {
    let mut all: Vec<IpAddr> = Vec::new();
    for node in membership.nodes() {
        let ipv6 = node.ipv6.map(|ipv6| (ipv6.address, ipv6.subnet));
        for (address, subnet) in once((node.address, node.subnet)).chain(ipv6) {
            let held = facts_of(&node.name).into_iter().flat_map(|f| &f.addresses);
            let primary = held.filter(|held| held.primary && held.network.trunc() == subnet);
            all.extend(primary.map(|held| held.network.addr()).chain([address]));
        }
    }
    IpNet::aggregate(&all.into_iter().map(IpNet::from).collect())
}

pub(crate) fn same_family(nodes: &[IpNet], pods: IpNet) -> impl Iterator<Item = IpNet> {
    let nodes = nodes.iter().copied();
    nodes.filter(move |node| node.addr().is_ipv4() == pods.addr().is_ipv4())
}

/// The text of forwarding.conf. Rules are spelled as `iptables -S` lists them.
pub(crate) fn conf(
    cluster: &Cluster,
    member: &MemberRecord,
    nodes: &[IpNet],
    exposes_pods: bool,
) -> String {
    let network = &cluster.network;
    let mut lines = vec!["# Managed by provision.".to_owned()];
    // Other plugins accept their own traffic, once it has passed their network policies.
    if let Some(block) = member
        .pod_block
        .filter(|_| network.plugin == Plugin::Bridge)
    {
        lines.push("otherwise end".to_owned());
        // Matches only before kube-proxy knows the Service. Sent on, a pod's first connection
        // would hang until it timed out.
        lines.push(format!(
            "iptables -s {block} -d {} -j REJECT --reject-with icmp-port-unreachable",
            network.services.trunc()
        ));
    }
    let ipv4 = ("iptables", "ipv4/ip_forward", network.pods);
    let ipv6 = (network.ipv6).map(|ipv6| ("ip6tables", "ipv6/conf/all/forwarding", ipv6.pods));
    for (program, switch, pods) in once(ipv4).chain(ipv6) {
        let pods = pods.trunc();
        lines.extend([
            format!("sysctl net/{switch} net/bridge/bridge-nf-call-{program}"),
            format!("{program} -s {pods} -j ACCEPT"),
            format!(
                "{program} -d {pods} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT"
            ),
        ]);
        let from_node = |node| format!("{program} -s {node} -d {pods} -j ACCEPT");
        lines.extend(same_family(nodes, pods).map(from_node));
        lines.extend(exposes_pods.then(|| format!("{program} -d {pods} -j ACCEPT")));
        // ufw drops by the chain's policy, which a rule that flannel or Calico appends would forestall.
        if cluster.system.opens_firewall {
            lines.push(format!("ufw {program} -d {pods} -j DROP"));
        }
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;

    #[test]
    fn only_the_addresses_that_a_node_may_masquerade_as_count() {
        let mut membership = Membership::new("id".into());
        membership.members = vec![member("a", "10.0.0.2"), member("b", "10.0.0.3")];
        let facts = Facts::parse(
            "address eth0 10.0.0.9/24 primary 1500\naddress eth0 10.0.0.2/24 secondary 1500
address eth0 10.0.0.7/24 secondary 1500\naddress eth0 10.0.0.8/32 primary 1500
address eth1 192.0.2.1/24 primary 1500",
        );
        let found = node_addresses(&membership, |name| (name == "a").then_some(&facts));
        assert_eq!(format!("{found:?}"), "[10.0.0.2/31, 10.0.0.9/32]");
    }
}
