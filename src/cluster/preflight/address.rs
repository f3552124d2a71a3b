//! Choosing the one address that a host's kubelet, API server and etcd all use.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::host::survey::{Address, Facts};

/// Devices that lead to containers or guests on the host, never to other hosts.
const INTERNAL_DEVICES: [&str; 10] = [
    "nodelocaldns",
    "cni",
    "provision",
    "kube-",
    "docker",
    "br-",
    "virbr",
    "lxcbr",
    "lxdbr",
    "podman",
];
const OUR_DEVICES: [&str; 4] = ["cni0", "provision", "kube-", "nodelocaldns"];

fn is_on(address: &Address, devices: &[&str]) -> bool {
    devices.iter().any(|name| address.device.starts_with(name))
}

/// The address that was `named` (in the inventory, or by an earlier run), or else the only one.
pub(crate) fn choose(facts: &Facts, named: Option<IpAddr>) -> Result<&Address, String> {
    choose_in(facts, named, true)
}

pub(crate) fn choose_ipv6(facts: &Facts, named: Option<IpAddr>) -> Result<&Address, String> {
    choose_in(facts, named, false)
}

fn candidates(facts: &Facts, ipv4: bool) -> Vec<&Address> {
    let outward = |address: &&Address| {
        let internal = is_on(address, &INTERNAL_DEVICES);
        address.primary && address.network.addr().is_ipv4() == ipv4 && !internal
    };
    facts.addresses.iter().filter(outward).collect()
}

/// Of a host that also has a public address: the one private address that leads to other hosts.
/// `all` holds the addresses that the hosts use, or may come to use.
pub(crate) fn private(facts: &Facts, all: &BTreeSet<IpAddr>) -> Option<IpAddr> {
    let networks = candidates(facts, true)
        .into_iter()
        .map(|found| found.network);
    let (mut private, public): (Vec<IpNet>, Vec<_>) =
        networks.partition(|net| matches!(net, IpNet::V4(net) if net.addr().is_private()));
    let is_foreign = |address: &IpAddr| facts.address(*address).is_none();
    let is_alone = !all.iter().any(is_foreign);
    private.retain(|net| {
        // Some clouds give a /32, and a route to the others.
        let routed = IpNet::new(net.addr(), 16)
            .ok()
            .filter(|_| net.prefix_len() == 32);
        let net = routed.unwrap_or(*net);
        is_alone || all.range(net.network()..=net.broadcast()).any(is_foreign)
    });
    match private.as_slice() {
        [only] if !public.is_empty() => Some(only.addr()),
        _ => None,
    }
}

fn choose_in(facts: &Facts, named: Option<IpAddr>, ipv4: bool) -> Result<&Address, String> {
    let family = if ipv4 { "IPv4" } else { "IPv6" };
    let candidates = candidates(facts, ipv4);
    let describe = |found: &&Address| format!("{} on {}", found.network.addr(), found.device);
    let listed = match candidates.is_empty() {
        true => format!("no {family} address"),
        false => Vec::from_iter(candidates.iter().map(describe)).join(", "),
    };
    match (named, candidates.as_slice()) {
        (Some(named), _) => facts
            .address(named)
            .ok_or_else(|| format!("{named} is not an address of the host, which has {listed}")),
        (None, [only]) => Ok(only),
        (None, []) => Err(format!("the host has {listed}")),
        (None, _) => Err(format!(
            "the host is on several networks, so its address is ambiguous: {listed}"
        )),
    }
}

/// A network of the host that `cidr` would hide.
pub(crate) fn overlapping(facts: &Facts, cidr: IpNet) -> Option<&Address> {
    let overlaps = |found: &&Address| {
        found.network.contains(&cidr.network()) || cidr.contains(&found.network.addr())
    };
    let mut all = facts.addresses.iter().filter(overlaps);
    all.find(|found| !is_on(found, &OUR_DEVICES))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "address eth0 10.0.0.5/24 primary 1500\n";
    const SECOND: &str = "address eth1 192.168.1.5/24 primary 1500\n";

    #[test]
    fn an_address_is_never_guessed() {
        let floating = "address eth0 10.0.0.99/24 secondary 1500\n";
        let internal = "address docker0 172.17.0.1/16 primary 1500\naddress eth0 2001:db8::5/64 primary 1500\n";
        for (output, named, expected) in [
            (FIRST.to_owned(), None, Ok("10.0.0.5")),
            (format!("{FIRST}{floating}{internal}"), None, Ok("10.0.0.5")),
            (
                format!("{FIRST}{SECOND}"),
                Some("192.168.1.5"),
                Ok("192.168.1.5"),
            ),
            (format!("{FIRST}{SECOND}"), None, Err("ambiguous")),
            (
                FIRST.to_owned(),
                Some("10.0.0.6"),
                Err("not an address of the host"),
            ),
            (String::new(), None, Err("no IPv4 address")),
        ] {
            let facts = Facts::parse(&output);
            match (
                choose(&facts, named.map(|text| text.parse().unwrap())),
                expected,
            ) {
                (Ok(chosen), Ok(expected)) => {
                    assert_eq!(chosen.network.addr().to_string(), expected)
                }
                (Err(reason), Err(expected)) => assert!(reason.contains(expected), "{reason}"),
                (got, _) => panic!("{output}: {got:?}"),
            }
        }
    }

    #[test]
    fn beside_a_public_address_the_shared_private_one_is_chosen() {
        let public = "address eth9 203.0.113.5/24 primary 1500\n";
        let routed = "address eth1 10.1.0.5/32 primary 1500\n";
        for (output, others, expected) in [
            (format!("{public}{FIRST}"), "10.0.0.6", Some("10.0.0.5")),
            (format!("{public}{FIRST}"), "", Some("10.0.0.5")),
            (format!("{public}{FIRST}"), "203.0.113.6", None),
            (format!("{public}{routed}"), "10.1.0.6", Some("10.1.0.5")),
            (format!("{public}{routed}"), "203.0.113.6", None),
            (
                format!("{public}{FIRST}{SECOND}"),
                "192.168.1.6",
                Some("192.168.1.5"),
            ),
            (
                format!("{public}{FIRST}{SECOND}"),
                "10.0.0.6 192.168.1.6",
                None,
            ),
            (format!("{FIRST}{SECOND}"), "10.0.0.6", None),
        ] {
            let facts = Facts::parse(&output);
            let mut all = BTreeSet::from_iter(others.split(' ').flat_map(str::parse));
            all.extend(facts.addresses.iter().map(|found| found.network.addr()));
            let chosen = private(&facts, &all).map(|address| address.to_string());
            assert_eq!(chosen.as_deref(), expected, "{output}{others}");
        }
    }

    #[test]
    fn the_clusters_own_devices_are_no_overlap() {
        let facts = Facts::parse(&format!(
            "{FIRST}address cni0 10.233.64.1/24 primary 1500\n"
        ));
        let overlaps = |cidr: &str| overlapping(&facts, cidr.parse().unwrap()).is_some();
        assert!(overlaps("10.0.0.0/8") && overlaps("10.0.0.128/25"));
        assert!(!overlaps("10.233.64.0/18"));
    }
}
