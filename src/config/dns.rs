//! The settings of CoreDNS.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::addon::Manifest;
use super::reader::Reader;
use super::{addons, values};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::Node;

/// The limit of CoreDNS's `forward`.
const MAX_SERVERS: usize = 15;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dns {
    pub zones: BTreeMap<String, Vec<SocketAddr>>,
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
    pub replicas: Option<u64>,
    pub patches: Vec<Manifest>,
}

fn server(text: &str, services: Option<IpNet>) -> Result<SocketAddr, Problem> {
    let cluster_dns = services.and_then(|cidr| cidr.hosts().nth(9));
    match values::dns_server(text)? {
        server if server.ip().is_loopback() || Some(server.ip()) == cluster_dns => {
            Err(values::refuse(text, "would make cluster DNS ask itself")
                .help("name a server outside the cluster, and not on a loopback address"))
        }
        server => Ok(server),
    }
}

fn limit(reader: &Reader, path: &str, at: &Location, servers: &[SocketAddr]) {
    if servers.len() > MAX_SERVERS {
        let help = format!("CoreDNS takes at most {MAX_SERVERS}");
        reader.accept::<()>(path, at, Err(Problem::new("too many servers").help(help)));
    }
}

pub(super) fn upstreams(reader: &Reader, services: Option<IpNet>) -> Vec<SocketAddr> {
    const PATH: &str = "network.dns_upstreams";
    let upstreams = reader.values(PATH, |text| server(text, services));
    limit(reader, PATH, &reader.location(PATH), &upstreams);
    upstreams
}

fn name(text: &str) -> Result<String, Problem> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    match values::is_dns_subdomain(&name) {
        true => Ok(name),
        false => Err(values::refuse(text, "is not a DNS name").help("write corp.example")),
    }
}

fn is_within(name: &str, zone: &str) -> bool {
    name == zone || name.ends_with(&format!(".{zone}"))
}

/// CoreDNS gives a name to the longest zone that holds it, and the cluster's are in the root's.
fn zone(text: &str, domain: &str) -> Result<String, Problem> {
    let zone = name(text)?;
    let is_below = |part: &&str| is_within(&zone, &format!("{part}.{domain}"));
    match is_within(domain, &zone) || ["svc", "pod"].iter().any(is_below) {
        true => Err(
            values::refuse(text, "would take the cluster's own names away")
                .help(format!("name zones that are apart from {domain}")),
        ),
        false => Ok(zone),
    }
}

/// A map from a name to one value or several.
fn by_name<T>(
    reader: &Reader,
    path: &str,
    key: impl Fn(&str) -> Result<String, Problem>,
    parse: impl Fn(&str) -> Result<T, Problem>,
) -> BTreeMap<String, Vec<T>> {
    let mut all = BTreeMap::new();
    for (text, at, node) in reader.entries(path) {
        let items = node.as_seq().unwrap_or(std::slice::from_ref(node));
        let is_single = |item: &Node| item.as_text().is_some() && !item.is_null();
        let name = key(text).and_then(|name| {
            if all.contains_key(&name) {
                Err(values::refuse(text, "is given twice").help("keep one of the two"))
            } else if items.is_empty() || !items.iter().all(is_single) {
                Err(values::refuse(text, "has no address").help("give one, or a list of them"))
            } else {
                Ok(name)
            }
        });
        if let Some(name) = reader.accept(path, at, name) {
            let read = |item: &Node| reader.accept(path, &item.location, parse(item.as_text()?));
            all.insert(name, Vec::from_iter(items.iter().filter_map(read)));
        }
    }
    all
}

fn address(text: &str) -> Result<IpAddr, Problem> {
    (text.parse()).map_err(|_| values::refuse(text, "is not an IP address").help("write 192.0.2.7"))
}

pub(super) fn read(reader: &Reader, services: Option<IpNet>, domain: &str) -> Dns {
    const ZONES: &str = "network.dns_zones";
    let zones = by_name(
        reader,
        ZONES,
        |text| zone(text, domain),
        |text| server(text, services),
    );
    for servers in zones.values() {
        limit(reader, ZONES, &reader.location(ZONES), servers);
    }
    Dns {
        zones,
        hosts: by_name(reader, "network.dns_hosts", name, address),
        replicas: reader.value("network.dns_replicas", |text| {
            values::integer(text, 1..=1000)
        }),
        patches: addons::patches(reader, "network.dns_patches"),
    }
}
