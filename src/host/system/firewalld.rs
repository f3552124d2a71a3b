//! firewalld's policies. They apply in every zone, so the user's zones stay as they are.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::firewall::{Openings, Traffic, protocol_name, range_text};
use crate::host::survey::Setup;

fn rule(family_of: IpNet, parts: &str) -> String {
    let version = if family_of.addr().is_ipv4() { 4 } else { 6 };
    format!(r#"<rule family="ipv{version}">{parts}<accept/></rule>"#)
}

fn source(cidr: IpNet) -> String {
    match cidr.prefix_len() {
        0 => String::new(),
        _ => format!(r#"<source address="{cidr}"/>"#),
    }
}

fn destination(cidr: IpNet) -> String {
    format!(r#"<destination address="{cidr}"/>"#)
}

/// Above 0 comes after a zone's own rules, and before its target. In firewalld 0.9, which the Red
/// Hat family's version 8 and Debian 11 have, it comes after the target too.
pub(crate) fn priority(setup: &Setup) -> i32 {
    match setup.os_major {
        Some(8 | 11) => -1,
        _ => 1000,
    }
}

/// The pod CIDRs, in halves: firewalld refuses a source that a zone of the user's has too.
pub(crate) fn sources(openings: &Openings) -> Vec<IpNet> {
    let halves = |pods: &IpNet| pods.subnets(pods.prefix_len() + 1).into_iter().flatten();
    openings.pods.iter().flat_map(halves).collect()
}

/// For the role `firewalld`: each policy's name, where its traffic goes, and its rules.
pub(crate) fn policies(openings: &Openings) -> Value {
    let mut incoming = Vec::new();
    for (from, traffic) in &openings.incoming {
        let matches = match traffic {
            Traffic::Ports(protocol, ports) => Vec::from_iter(ports.iter().map(|range| {
                let (port, protocol) = (range_text(*range, '-'), protocol_name(*protocol));
                format!(r#"<port port="{port}" protocol="{protocol}"/>"#)
            })),
            // Its name differs among the systems' lists of protocols.
            Traffic::Ipip => vec![r#"<protocol value="4"/>"#.to_owned()],
            Traffic::To(range) => vec![destination(*range)],
            Traffic::Any => vec![String::new()],
        };
        let rules = matches
            .iter()
            .map(|part| rule(*from, &(source(*from) + part)));
        incoming.extend(rules);
    }
    let pods = openings.pods.iter();
    let forwarded =
        pods.flat_map(|pods| [source(*pods), destination(*pods)].map(|part| rule(*pods, &part)));
    json!([
        {"name": "provision-host", "to": "HOST", "rules": incoming},
        {"name": "provision-pods", "to": "ANY", "rules": Vec::from_iter(forwarded)},
    ])
}
