//! A DNS cache on every node, in front of CoreDNS.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::parts;
use crate::base::problem::{Problem, Problems};
use crate::config::addon::{Addon, Start};
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Integer, Sections, Text, Texts};
use crate::config::keys::key;
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, addresses, kubelet_overrides, values};

const ZONES: &str = "addons.node-local-dns.zones";
/// Where node-cache serves the metrics of its setup errors.
const SETUP_METRICS_PORT: u16 = 9353;

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "node-local-dns",
    role: Role::Addon,
    about: "A DNS cache on every node.",
    version: "1.26.7",
    keys: &[
        key("addons.node-local-dns.address", Text, "An unused IPv4 address, which the cache has on every node.")
            .default("169.254.25.10").example("169.254.20.10"),
        key("addons.node-local-dns.health_port", Integer, "The port of its health check.").default("9254").example("9256"),
        key("addons.node-local-dns.metrics_port", Integer, "The port of its metrics.").default("9253").example("9255"),
        key(ZONES, Sections, "Domains that other servers answer for.").example("[{names: [corp.example], servers: [192.0.2.53]}]"),
        key("addons.node-local-dns.zones.names", Texts, "The domains.").required().example("[example.org]"),
        key("addons.node-local-dns.zones.servers", Texts, "Their servers.").required().example("['192.0.2.53:5353']"),
        key("addons.node-local-dns.zones.cache", Integer, "The most seconds for which an answer is kept.").default("30").example("5"),
    ],
    read,
};

#[derive(Debug)]
pub(crate) struct NodeLocalDns {
    address: IpAddr,
    health_port: u16,
    metrics_port: u16,
    zones: Vec<Zone>,
}

#[derive(Debug, Serialize)]
struct Zone {
    names: Vec<String>,
    servers: Vec<SocketAddr>,
    cache: u32,
}

fn address(text: &str) -> Result<IpAddr, Problem> {
    match text.parse() {
        Ok(IpAddr::V4(ip)) if ip.is_link_local() || values::is_routable(ip.into()) => Ok(ip.into()),
        _ => Err(
            values::refuse(text, "is not an IPv4 address that pods can send to")
                .help("write a link-local one, such as 169.254.25.10"),
        ),
    }
}

fn zone(entry: Reader) -> Option<Zone> {
    let names = entry.values("addons.node-local-dns.zones.names", |text| {
        let name = text.trim_end_matches('.').to_ascii_lowercase();
        match values::is_dns_subdomain(&name) {
            true => Ok(name),
            false => Err(values::refuse(text, "is not a domain").help("write corp.example")),
        }
    });
    let servers = entry.values("addons.node-local-dns.zones.servers", values::dns_server);
    for list in ["names", "servers"].map(|name| format!("{ZONES}.{name}")) {
        parts::refuse_empty(&entry, &list);
    }
    let cache = entry.value("addons.node-local-dns.zones.cache", |text| {
        values::integer(text, 0..=86_400)
    })?;
    Some(Zone {
        names,
        servers,
        cache,
    })
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let address = reader.value("addons.node-local-dns.address", address);
    let health_port = reader.value("addons.node-local-dns.health_port", values::port);
    Some(Arc::new(NodeLocalDns {
        zones: reader.each(ZONES).filter_map(zone).collect(),
        metrics_port: reader.value("addons.node-local-dns.metrics_port", values::port)?,
        address: address?,
        health_port: health_port?,
    }))
}

impl Options for NodeLocalDns {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let network = &facts.cluster.network;
        let mut addresses = vec![self.address];
        addresses.extend(
            addresses::cache_intercepts_dns(facts.cluster).then(|| addresses::dns_address(network)),
        );
        let mut of_coredns = vec![network.dns_domain.as_str(), "in-addr.arpa", "ip6.arpa"];
        for name in network.dns.zones.keys().chain(network.dns.hosts.keys()) {
            let has_server = self.zones.iter().any(|zone| zone.names.contains(name));
            if !has_server && !of_coredns.contains(&name.as_str()) {
                of_coredns.push(name);
            }
        }
        let values = json!({
            "image": format!("registry.k8s.io/dns/k8s-dns-node-cache:{}", facts.version),
            "addresses": addresses,
            "health_port": self.health_port,
            "metrics_port": self.metrics_port,
            "upstreams": network.dns_upstreams,
            "of_coredns": of_coredns,
            "zones": self.zones,
        });
        Ok(Addon {
            start: Start::WithApi,
            ..parts::templated("addons/node-local-dns/objects.yaml.j2", values)
        })
    }

    fn check(&self, cluster: &Cluster) -> Problems {
        let (network, mut problems) = (&cluster.network, Problems::default());
        let mut refuse = |key: &str, cause: String, help: &str| {
            let path = format!("addons.node-local-dns.{key}");
            problems.push(problem!(&cluster.location(&path), "{path}: {cause}").help(help));
        };
        if let Some(user) = parts::user_of(cluster, self.address, self.address) {
            refuse(
                "address",
                format!("{} belongs to {user}", self.address),
                "remove the key",
            );
        }
        if self.health_port == self.metrics_port {
            refuse(
                "health_port",
                "the metrics have this port".into(),
                "choose another",
            );
        }
        let mut seen = vec![network.dns_domain.as_str(), "in-addr.arpa", "ip6.arpa"];
        for name in self.zones.iter().flat_map(|zone| &zone.names) {
            if seen.contains(&name.as_str()) {
                refuse(
                    "zones",
                    format!("`{name}` has a server already"),
                    "remove it",
                );
            }
            seen.push(name);
        }
        let bypasses = |machine: &&Machine| {
            let settings = kubelet_overrides::users_kubelet(cluster, machine.name.as_str());
            let mut served = addresses::cluster_dns(cluster)
                .into_iter()
                .take(1)
                .chain([self.address]);
            let servers = settings.get("clusterDNS").filter(|_| machine.is_node());
            servers.is_some_and(|list| !served.any(|ip| list.get(0) == Some(&json!(ip))))
        };
        if let Some(machine) = cluster.machines.iter().find(bypasses) {
            let cause = format!(
                "the `clusterDNS` of the kubelet on `{}` bypasses the cache",
                machine.inventory_name
            );
            refuse(
                "address",
                cause,
                "remove `clusterDNS`, or put this address first in it",
            );
        }
        problems
    }

    fn resolve(&self, cluster: &mut Cluster) {
        cluster.network.dns_cache = Some(self.address);
    }

    fn host_needs(&self, _: &Cluster, _: &Machine) -> HostNeeds {
        HostNeeds {
            ports: [self.health_port, self.metrics_port, SETUP_METRICS_PORT]
                .map(|port| parts::tcp(port, "the DNS cache"))
                .into(),
            ..HostNeeds::default()
        }
    }
}
