//! firewalld's policies. They apply in every zone, so the user's zones stay as they are.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::firewall::{Openings, Traffic, protocol_name, range_text};
use super::forwarding;
use crate::host::survey::Setup;

/// For what the host takes, and for what it forwards.
pub(crate) const POLICIES: [&str; 2] = ["provision-host", "provision-pods"];

fn family(cidr: IpNet) -> &'static str {
    if cidr.addr().is_ipv4() {
        "ipv4"
    } else {
        "ipv6"
    }
}

fn rule(family_of: IpNet, parts: &str) -> String {
    let family = family(family_of);
    format!(r#"<rule family="{family}">{parts}<accept/></rule>"#)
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

/// firewalld itself passes replies, and connections whose address was translated.
fn forwarded(openings: &Openings, nodes: &[IpNet], setup: &Setup) -> Vec<String> {
    let mut rules = Vec::new();
    for &pods in &openings.pods {
        let (family, to) = (family(pods), destination(pods));
        rules.push(rule(pods, &source(pods)));
        if openings.exposes_pods {
            rules.push(rule(pods, &to));
            continue;
        }
        let nodes = forwarding::same_family(nodes, pods);
        rules.extend(nodes.map(|node| rule(pods, &(source(node) + &to))));
        // 0.9 would go by the target of the zone that a packet is bound for, which is ours.
        if priority(setup) < 0 {
            rules.push(format!(
                r#"<rule family="{family}" priority="1">{to}<reject/></rule>"#
            ));
        }
    }
    rules
}

/// For the role `firewalld`: each policy's name, where its traffic goes, and its rules.
pub(crate) fn policies(openings: &Openings, nodes: &[IpNet], setup: &Setup) -> Value {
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
    with_rules(&incoming, &forwarded(openings, nodes, setup))
}

/// [`policies`], of rules that are written already.
pub(crate) fn with_rules(incoming: &[String], forwarded: &[String]) -> Value {
    let [host, pods] = POLICIES;
    json!([
        {"name": host, "to": "HOST", "rules": incoming},
        {"name": pods, "to": "ANY", "rules": forwarded},
    ])
}
