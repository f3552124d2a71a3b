//! The `bridge` network: how each node reaches the pods of every other.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::Serialize;

use super::membership::{Ipv6, MemberRecord, Membership};
use crate::config::Encapsulation;

pub(crate) const VXLAN_PORT: u16 = 4789;
pub(super) const VXLAN_OVERHEAD: u32 = 50;
/// In the membership's settings, once the network has been seen to drop routed pod traffic.
const ENCAPSULATION: &str = "network.encapsulation";

#[derive(Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Peer {
    pub name: String,
    pub block: IpNet,
    pub address: IpAddr,
    pub tunnel: bool,
    /// Its end of the tunnel. Derived from its pod CIDR, so that nothing needs to be exchanged.
    pub mac: String,
    pub ipv6: Option<Ipv6>,
    /// What IPv6 routes through the tunnel name it by. No device has this address.
    pub tunnel_hop: Ipv6Addr,
}

fn tunnel_hop(cidr: IpNet) -> Ipv6Addr {
    let tail = match cidr.network() {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits() >> 64,
    };
    Ipv6Addr::from_bits((0xfe80 << 112) | tail)
}

pub(crate) fn tunnel_mac(cidr: IpNet) -> String {
    let [a, b, c, d] = match cidr.network() {
        IpAddr::V4(address) => address.octets(),
        IpAddr::V6(address) => {
            let [a, b, c, d, ..] = address.octets();
            [a, b, c, d]
        }
    };
    format!("02:70:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// Both must see the other on their own link, or replies would take another way than requests.
pub(crate) fn share_a_subnet(first: &MemberRecord, second: &MemberRecord) -> bool {
    let sees = |from: &MemberRecord, to: &MemberRecord| {
        to.access == to.address && from.subnet.contains(&to.address)
    };
    let both = first.ipv6.zip(second.ipv6);
    sees(first, second)
        && sees(second, first)
        && both.is_none_or(|(a, b)| a.subnet.contains(&b.address) && b.subnet.contains(&a.address))
}

pub(crate) fn remember_vxlan(membership: &mut Membership) {
    (membership.settings).insert(ENCAPSULATION.to_owned(), "vxlan".to_owned());
    membership.serial = membership.serial.saturating_add(1);
}

/// So that `auto` tries again after a spell of `vxlan`.
pub(crate) fn forget_vxlan(membership: &mut Membership) {
    membership.settings.remove(ENCAPSULATION);
}

pub(crate) fn always_tunnels(membership: &Membership, encapsulation: Encapsulation) -> bool {
    encapsulation == Encapsulation::Vxlan || membership.settings.contains_key(ENCAPSULATION)
}

pub(crate) fn peers(
    node: &MemberRecord,
    membership: &Membership,
    encapsulation: Encapsulation,
) -> Vec<Peer> {
    let always = always_tunnels(membership, encapsulation);
    let peer = |other: &MemberRecord| {
        let block = other.pod_block?;
        Some(Peer {
            name: other.name.clone(),
            block,
            address: other.access,
            tunnel: always || !share_a_subnet(node, other),
            mac: tunnel_mac(block),
            ipv6: other.ipv6,
            tunnel_hop: tunnel_hop(block),
        })
    };
    membership
        .nodes()
        .filter(|other| other.name != node.name)
        .filter_map(peer)
        .collect()
}

pub(crate) fn pod_mtu(link_mtu: u32, peers: &[Peer]) -> u32 {
    match peers.iter().any(|peer| peer.tunnel) {
        true => link_mtu.saturating_sub(VXLAN_OVERHEAD),
        false => link_mtu,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;

    #[test]
    fn neighbours_in_one_family_alone_are_not_routed_directly() {
        let dual = |address: &str, address6: &str| MemberRecord {
            ipv6: Some(Ipv6 {
                address: address6.parse().unwrap(),
                subnet: format!("{address6}/64").parse().unwrap(),
                pod_block: "fd00::/64".parse().unwrap(),
            }),
            ..member("a", address)
        };
        let node = dual("10.0.0.1", "fd01::1");
        assert!(share_a_subnet(&node, &dual("10.0.0.2", "fd01::2")));
        assert!(!share_a_subnet(&node, &dual("10.0.0.2", "fd02::2")));
        let gateway =
            |block: &str| crate::config::addresses::gateway(block.parse().unwrap()).to_string();
        assert_eq!(
            [gateway("10.1.0.0/24"), gateway("fd00::/64")],
            ["10.1.0.1", "fd00::1"]
        );
    }

    #[test]
    fn only_neighbours_are_routed_directly() {
        let wide = MemberRecord {
            subnet: "10.0.0.0/16".parse().unwrap(),
            ..member("b", "10.0.1.2")
        };
        let behind_nat = MemberRecord {
            access: "192.0.2.9".parse().unwrap(),
            ..member("b", "10.0.0.2")
        };
        for (other, encapsulation, tunnel) in [
            (member("b", "10.0.0.2"), Encapsulation::Auto, false),
            (member("b", "10.0.0.2"), Encapsulation::Vxlan, true),
            (member("b", "10.0.1.2"), Encapsulation::Auto, true),
            (wide, Encapsulation::Auto, true),
            (behind_nat, Encapsulation::Auto, true),
        ] {
            let mut membership = Membership::new("id".into());
            membership.members = vec![
                MemberRecord {
                    pod_block: "10.233.64.0/24".parse().ok(),
                    ..member("a", "10.0.0.1")
                },
                MemberRecord {
                    pod_block: "10.233.65.0/24".parse().ok(),
                    ..other
                },
            ];
            for node in &membership.members {
                let peers = peers(node, &membership, encapsulation);
                assert_eq!(
                    peers.iter().map(|peer| peer.tunnel).collect::<Vec<_>>(),
                    [tunnel]
                );
                assert_eq!(pod_mtu(1500, &peers), if tunnel { 1450 } else { 1500 });
            }
        }
    }
}
