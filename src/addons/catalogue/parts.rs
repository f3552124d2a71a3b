//! What several entries are built from.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

pub(crate) use super::cni::{chosen, flag, into_vars, refuse_idle, tcp, udp, upstream};
use crate::base::problem::Problem;
use crate::base::yaml::Node;
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::keys::{Key, Shape, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, values};

/// An addon of one of our own templates.
pub(crate) fn templated(template: &'static str, values: Value) -> Addon {
    Addon {
        sources: vec![Source::Manifests(Manifest::Embedded(template))],
        values: into_vars(values),
        ..Addon::default()
    }
}

pub(crate) fn patches(documents: impl IntoIterator<Item = Value>) -> Vec<Manifest> {
    documents.into_iter().map(Manifest::Value).collect()
}

/// A patch that adds to the arguments of the first container. Of a repeated flag, the last counts.
pub(crate) fn more_arguments(kind: &str, name: &str, arguments: &[String]) -> Option<Value> {
    let add = |argument| json!({"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": argument});
    let operations = Vec::from_iter(arguments.iter().map(add));
    (!operations.is_empty())
        .then(|| json!({"target": {"kind": kind, "name": name}, "json": operations}))
}

#[rustfmt::skip]
pub(crate) const fn extra_args(path: &'static str) -> Key {
    key(path, Shape::Texts, "More arguments for its container.").example("[--v=4]")
}

/// `text` if its rule `holds`, or else its refusal.
pub(crate) fn valid(text: &str, holds: bool, cause: &str, help: &str) -> Result<String, Problem> {
    (holds.then(|| text.to_owned())).ok_or_else(|| values::refuse(text, cause).help(help))
}

pub(crate) fn object_name(text: &str) -> Result<String, Problem> {
    let is_valid = values::is_dns_subdomain(text);
    let help = "use lower-case letters, digits, `-` and `.`";
    valid(text, is_valid, "is not an object's name", help)
}

pub(crate) fn device(text: &str) -> Result<String, Problem> {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_valid = (1..=15).contains(&text.len()) && text.chars().all(fits);
    let help = "write it as `ip link` shows it: eth0";
    valid(text, is_valid, "is not a network device's name", help)
}

/// A CIDR, or one address as the smallest.
pub(crate) fn network(text: &str) -> Option<IpNet> {
    (text.parse().ok()).or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// Refuses those of the keys that every addon has which mean nothing to this one.
pub(crate) fn refuse_keys(reader: &Reader, section: &str, keys: &[&str]) {
    for path in keys.iter().map(|name| format!("{section}.{name}")) {
        refuse_idle(reader, &path, "on this addon");
    }
}

/// A required list is of no use without an item.
pub(crate) fn refuse_empty(reader: &Reader, path: &str) {
    if (reader.node(path).and_then(Node::as_seq)).is_some_and(<[Node]>::is_empty) {
        reader.refuse(
            path,
            Problem::new("the list is empty").help("give at least one"),
        );
    }
}

/// The part of the cluster that the files give an address from `first` to `last`.
pub(crate) fn user_of(cluster: &Cluster, first: IpAddr, last: IpAddr) -> Option<String> {
    let network = &cluster.network;
    let cidrs = [
        ("pods", Some(network.pods)),
        ("services", Some(network.services)),
        ("pods_ipv6", network.ipv6.map(|cidrs| cidrs.pods)),
        ("services_ipv6", network.ipv6.map(|cidrs| cidrs.services)),
    ];
    let cidr = cidrs.into_iter().find(|(_, cidr)| {
        cidr.is_some_and(|cidr| cidr.network() <= last && first <= cidr.broadcast())
    });
    let machine = cluster.machines.iter().find(|machine| {
        let target = cluster.targets.get(&machine.inventory_name);
        let reached_at = target.and_then(|target| target.address.parse().ok());
        let addresses = [machine.ip, machine.access_ip, machine.ip6, reached_at];
        (addresses.into_iter().flatten()).any(|address| (first..=last).contains(&address))
    });
    (cidr.map(|(name, _)| format!("`network.{name}`")))
        .or(machine.map(|machine| format!("the host `{}`", machine.inventory_name)))
}

/// Under IPVS every node has every Service's address, and would answer ARP in place of the chosen one.
pub(crate) fn demand_strict_arp(reader: &Reader, who: &str) {
    const PATH: &str = "network.proxy.strict_arp";
    let text = |path| reader.node(path).and_then(Node::as_text);
    if text("network.proxy.mode") == Some("ipvs")
        && text(PATH).is_some_and(|text| values::boolean(text).is_ok_and(|strict| !strict))
    {
        let problem = problem!("{who} needs strict ARP in the mode `ipvs`");
        reader.refuse(PATH, problem.help("remove the key: it is then switched on"));
    }
}
