//! Whether the network carries packets with pods' addresses. Most clouds drop them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::{join_all, select_ok};
use ipnet::IpNet;

use crate::base::shell::Script;
use crate::config::{Cluster, Plugin, addresses, layout};
use crate::host::bridge;
use crate::host::membership::{MemberRecord, Membership};
use crate::{sh, ssh};

/// Outlasts a lost packet.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);

/// What a node that answered has done so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    New,
    /// It has joined, and has no plain route to another node's pods.
    Joined,
    Routes,
}

/// A subnet on which nodes would route to each other, and none does yet.
pub(crate) struct Untried<'a> {
    pub subnet: IpNet,
    /// Two of them that answered.
    pub pair: Option<[&'a MemberRecord; 2]>,
    /// Their pods run already, with VXLAN between them.
    pub is_tunnelled: bool,
}

/// `stage` gives `None` for a host that did not answer.
pub(crate) fn untried<'a>(
    cluster: &Cluster,
    membership: &'a Membership,
    stage: impl Fn(&MemberRecord) -> Option<Stage>,
) -> Vec<Untried<'a>> {
    let network = &cluster.network;
    if network.plugin != Plugin::Bridge || bridge::always_tunnels(membership, network.encapsulation)
    {
        return Vec::new();
    }
    let mut subnets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in membership.nodes() {
        subnets.entry(node.subnet).or_default().push(node);
    }
    let judge = |(subnet, nodes): (IpNet, Vec<&'a MemberRecord>)| {
        let has = |wanted| nodes.iter().any(|node| stage(node) == Some(wanted));
        let pair_of = |counts: fn(Option<Stage>) -> bool| {
            let nodes = Vec::from_iter(nodes.iter().copied().filter(|node| counts(stage(node))));
            let mut pairs = nodes.windows(2).flat_map(<[_; 2]>::try_from);
            pairs.find(|[first, second]| bridge::share_a_subnet(first, second))
        };
        let pair = pair_of(|stage| stage.is_some());
        let is_tunnelled =
            has(Stage::Joined) && pair_of(|stage| stage != Some(Stage::New)).is_some();
        (!has(Stage::Routes) && (pair.is_some() || is_tunnelled)).then_some(Untried {
            subnet,
            pair,
            is_tunnelled,
        })
    };
    subnets.into_iter().filter_map(judge).collect()
}

/// A refusal is an answer too. `None` if SSH itself has failed.
async fn answers(from: &ssh::Host, address: IpAddr, ports: [u16; 2]) -> Option<bool> {
    let address = &address.to_string();
    let dials = ports.map(|port| {
        Box::pin(async move {
            match from.dial_within(address, port, DIAL_TIMEOUT).await {
                Err(error) if error.kind != ssh::ErrorKind::Refused => Err(error.kind),
                _ => Ok(()),
            }
        })
    });
    match select_ok(dials).await {
        Ok(_) => Some(true),
        Err(kind) => (kind == ssh::ErrorKind::Dial).then_some(false),
    }
}

/// Lends each host the address of its future bridge, and dials from the one to the other.
/// `None` if that shows nothing.
pub(crate) async fn drops_pod_traffic(pair: [(&MemberRecord, &ssh::Host); 2]) -> Option<bool> {
    let [(first, from), (second, to)] = pair;
    let [here, there] = [first.pod_block?, second.pod_block?].map(addresses::gateway);
    let ends = [
        (from, here, there, second.address),
        (to, there, here, first.address),
    ];
    // After a kill the address expires, and the route goes with it or with the next timer.
    let lend = ends.map(|(host, address, peer, via)| {
        let [address, peer, via] = [address, peer, via].map(|address| address.to_string());
        let script = sh!(
            "ip address replace {address}/32 dev lo scope host valid_lft 20 preferred_lft 20 &&
ip route replace {peer}/32 via {via} src {address} proto 233",
            address = address,
            peer = peer,
            via = via
        );
        (host, script)
    });
    let take_back = ends.map(|(host, address, peer, _)| {
        let (address, peer) = (address.to_string(), peer.to_string());
        let script = sh!(
            "ip route delete {}/32 proto 233; ip address delete {}/32 dev lo",
            peer,
            address
        );
        (host, script)
    });
    let on_both = async |scripts: &[(&ssh::Host, Script); 2]| {
        let runs = (scripts.iter()).map(|(host, script)| host.run(&ssh::User::Root, script));
        let outputs = join_all(runs).await.into_iter();
        outputs.flatten().flat_map(|ran| ran.checked("")).count() == 2
    };
    // A host's own firewall most likely spares one of these.
    let ports = [layout::KUBELET_PORT, to.target().port.unwrap_or(22)];
    // Twice, since a joined node's timer takes away a route that it does not know.
    let mut drops = None;
    for _ in 0..2 {
        if drops != Some(false) && on_both(&lend).await {
            drops = answers(from, there, ports).await.map(|has| !has).or(drops);
        }
    }
    on_both(&take_back).await;
    // Silence says something only if the host's own address answers.
    match drops? {
        true => answers(from, second.address, ports).await?.then_some(true),
        false => Some(false),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::{Overrides, load};
    use crate::host::membership::tests::member;

    #[test]
    fn a_subnet_is_tried_until_one_of_its_nodes_routes() {
        let mut membership = Membership::new("id".into());
        let addresses = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.1.1", "10.0.1.2"];
        let names = ["a", "b", "c", "d", "e"];
        membership.members = Vec::from_iter(names.iter().zip(addresses).map(|(n, a)| member(n, a)));
        // A capital marks a subnet that has tunnels now.
        for (network, is_remembered, joined, routing, silent, expected) in [
            ("{}", false, "", "", "", "ab de"),
            ("{}", false, "ad", "", "", "ab de"),
            ("{}", false, "", "ac", "", "de"),
            ("{}", false, "", "", "ae", "bc"),
            ("{}", false, "", "bde", "a", ""),
            ("{}", false, "abcde", "", "", "AB DE"),
            ("{}", false, "bc", "ade", "", ""),
            ("{}", false, "ad", "", "be", "AC --"),
            ("{}", true, "", "", "", ""),
            ("{encapsulation: vxlan}", false, "", "", "", ""),
            ("{plugin: calico}", false, "", "", "", ""),
        ] {
            let file = format!(
                "apiVersion: provision/v1\nname: a\ninventory: hosts.ini\nkubernetes: {{version: 1.34.3}}\nnetwork: {network}"
            );
            let hosts = "[kube_control_plane]\na\n[kube_node]\na";
            let folder = folder_of(&[("cluster.yaml", &file), ("hosts.ini", hosts)]);
            let path = folder.path().join("cluster.yaml");
            let cluster =
                load(&crate::config::tests::SCHEMA, &path, &Overrides::default()).unwrap();
            let mut membership = membership.clone();
            if is_remembered {
                bridge::remember_vxlan(&mut membership);
            }
            let untried = untried(&cluster, &membership, |node| match &node.name {
                name if silent.contains(name) => None,
                name if routing.contains(name) => Some(Stage::Routes),
                name if joined.contains(name) => Some(Stage::Joined),
                _ => Some(Stage::New),
            });
            let pairs = Vec::from_iter(untried.iter().map(|subnet| {
                let pair = (subnet.pair).map_or("--".into(), |[a, b]| a.name.clone() + &b.name);
                match subnet.is_tunnelled {
                    true => pair.to_uppercase(),
                    false => pair,
                }
            }));
            assert_eq!(pairs.join(" "), expected, "{network} {joined} {silent}");
        }
    }
}
