//! Whether the UDP ports of the CNI plugin pass between a new node and the others.
//!
//! Nothing listens yet, and nothing has to. One host sends with util-linux's `logger`, and the other's
//! kernel counts the datagrams that have passed its firewall and found no socket.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use super::{Findings, Seen};
use crate::base::shell::Script;
use crate::base::wait;
use crate::cluster::network::plugin;
use crate::config::entry::{Port, Protocol};
use crate::config::{Cluster, Machine, Plugin};
use crate::host::bridge;
use crate::host::membership::{MemberRecord, Membership};
use crate::host::system::firewall;
use crate::{sh, ssh};

/// More than a port scan would send meanwhile.
const DATAGRAMS: u64 = 8;
/// Outlasts a few lost packets.
const TRIES: usize = 3;
const ARRIVAL: Duration = Duration::from_secs(1);
/// For each receiver, whose one counter can serve only one sender at a time.
const SENDERS: usize = 2;

fn ports(cluster: &Cluster, machine: &Machine) -> Vec<Port> {
    if cluster.network.plugin == Plugin::Bridge {
        return vec![Port {
            number: bridge::VXLAN_PORT,
            protocol: Protocol::Udp,
            purpose: "VXLAN",
        }];
    }
    let options = plugin::addon(cluster).and_then(|addon| addon.options.as_ref());
    let ports = options.map(|options| options.host_needs(cluster, machine).ports);
    let ports = ports.into_iter().flatten();
    ports
        .filter(|port| port.protocol == Protocol::Udp)
        .collect()
}

/// The senders of each receiver, by index. A new node and the next one that it would tunnel to try each other.
fn senders(
    count: usize,
    is_new: impl Fn(usize) -> bool,
    tunnels: impl Fn(usize, usize) -> bool,
) -> BTreeMap<usize, Vec<usize>> {
    let mut all: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for node in (0..count).filter(|node| is_new(*node)) {
        let partner = (node + 1..count)
            .chain(0..node)
            .find(|other| tunnels(node, *other));
        for (from, to) in partner
            .into_iter()
            .flat_map(|other| [(node, other), (other, node)])
        {
            let senders = all.entry(to).or_default();
            if senders.len() < SENDERS && !senders.contains(&from) {
                senders.push(from);
            }
        }
    }
    all
}

/// `NoPorts` of /proc/net/snmp. `None` if a socket has the port, since it would take the datagrams.
async fn unclaimed(host: &ssh::Host, port: u16) -> Option<u64> {
    let script = sh!(
        "! grep -Eqs {} /proc/net/udp /proc/net/udp6 && grep '^Udp: [0-9]' /proc/net/snmp",
        format!("^ *[0-9]+: [0-9A-F]+:{port:04X} ")
    );
    let line = host.run(&ssh::User::Root, &script).await.ok()?.text();
    line.split(' ').nth(2)?.parse().ok()
}

/// `None` if that cannot be told.
async fn passes(from: &ssh::Host, to: (&MemberRecord, &ssh::Host), port: u16) -> Option<bool> {
    let (address, to) = (to.0.access.to_string(), to.1);
    // A process for each, since a socket that has been refused sends no more.
    let one = sh!(
        "logger --udp --server {} --port {} provision",
        address,
        port
    );
    let all = Script::from_iter((0..DATAGRAMS).map(|_| one.clone()));
    let send = sh!("logger --help | grep -qe --udp || exit\n{}\ntrue", all);
    let before = unclaimed(to, port).await?;
    let has_arrived = async || Some(unclaimed(to, port).await?.saturating_sub(before) >= DATAGRAMS);
    for _ in 0..TRIES {
        let sent = from.run(&ssh::User::Root, &send).await.ok()?;
        sent.success().then_some(())?;
        let arrival = wait::until(ARRIVAL, || async {
            match has_arrived().await {
                Some(false) => Err(String::new()),
                known => Ok(known),
            }
        });
        if let Ok(answer) = arrival.await {
            return answer;
        }
    }
    has_arrived().await
}

pub(crate) async fn check_tunnels<'a>(
    cluster: &Cluster,
    membership: &Membership,
    seen: &[Seen<'a>],
    host_of: impl Fn(&Machine) -> Option<&'a ssh::Host>,
    found: &mut Findings,
) {
    let answers = BTreeMap::from_iter(seen.iter().map(|seen| (seen.0.name.as_str(), *seen)));
    let nodes = Vec::from_iter(membership.nodes().filter_map(|node| {
        let (machine, survey) = *answers.get(node.name.as_str())?;
        Some((node, machine, survey, host_of(machine)?))
    }));
    let network = &cluster.network;
    let always = network.plugin != Plugin::Bridge
        || bridge::always_tunnels(membership, network.encapsulation);
    let tunnels = |a: usize, b: usize| always || !bridge::share_a_subnet(nodes[a].0, nodes[b].0);
    let (nodes, mut tries) = (&nodes, Vec::new());
    for (to, senders) in senders(nodes.len(), |node| !nodes[node].2.joined(), tunnels) {
        let (receiver, machine, survey, host) = nodes[to];
        // Its firewall is about to be opened.
        if firewall::is_managed(cluster, &survey.facts) {
            continue;
        }
        tries.push(async move {
            let mut blocked = Vec::new();
            for port in ports(cluster, machine) {
                for from in &senders {
                    let (sender, _, _, from) = nodes[*from];
                    if passes(from, (receiver, host), port.number).await == Some(false) {
                        blocked.push((machine, sender, port));
                        break;
                    }
                }
            }
            blocked
        });
    }
    for (machine, sender, port) in join_all(tries).await.into_iter().flatten() {
        let (name, number, purpose) = (&sender.name, port.number, port.purpose);
        found.fault(
            machine,
            format!("{name} cannot reach UDP port {number} of the host, and {purpose} needs it"),
            "open the ports in docs/network.md, on the hosts and between them",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_new_node_is_tried_both_ways_and_no_host_by_many() {
        // Nodes tunnel if their letters differ, and a capital is a new one.
        for (nodes, expected) in [
            ("AAA", "{}"),
            ("abc", "{}"),
            ("AB", "{0: [1], 1: [0]}"),
            ("abCd", "{2: [3], 3: [2]}"),
            ("aabB", "{0: [3], 3: [0]}"),
            ("AAAb", "{0: [3], 1: [3], 2: [3], 3: [0, 1]}"),
        ] {
            let at = |node: usize| nodes.as_bytes()[node];
            let found = senders(
                nodes.len(),
                |node| at(node).is_ascii_uppercase(),
                |a, b| !at(a).eq_ignore_ascii_case(&at(b)),
            );
            assert_eq!(format!("{found:?}"), expected, "{nodes}");
        }
    }
}
