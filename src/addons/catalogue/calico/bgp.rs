//! Calico's BGP: the mesh or route reflectors, routers, and what is advertised to them.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Encapsulation;
use super::objects::{default_resource, resource};
use crate::addons::catalogue::parts::{flag, network};
use crate::base::problem::{Problem, Problems};
use crate::config::machine::network_hosts::{REFLECTOR, as_number};
use crate::config::reader::Reader;
use crate::config::{Cluster, values};

pub(super) const SECTION: &str = "network.calico.bgp";
pub(super) const AS_NUMBER: &str = "network.calico.bgp.as_number";
pub(super) const MESH: &str = "network.calico.bgp.mesh";
pub(super) const PEERS: &str = "network.calico.bgp.peers";
pub(super) const PEER_ADDRESS: &str = "network.calico.bgp.peers.address";
pub(super) const PEER_AS_NUMBER: &str = "network.calico.bgp.peers.as_number";
pub(super) const PEER_NODES: &str = "network.calico.bgp.peers.nodes";
pub(super) const CLUSTER_IPS: &str = "network.calico.bgp.advertise_cluster_ips";
pub(super) const EXTERNAL_IPS: &str = "network.calico.bgp.advertise_external_ips";
pub(super) const LOAD_BALANCER_IPS: &str = "network.calico.bgp.advertise_load_balancer_ips";

const BGP_PORT: u16 = 179;

#[derive(Debug)]
pub(super) struct Bgp {
    pub is_written: bool,
    as_number: u32,
    mesh: Option<bool>,
    peers: Vec<Peer>,
    cluster_ips: bool,
    external_ips: Vec<IpNet>,
    load_balancer_ips: Vec<IpNet>,
}

#[derive(Debug)]
struct Peer {
    address: SocketAddr,
    as_number: u32,
    nodes: Option<String>,
}

impl Peer {
    /// From its address, so that the order of the list means nothing.
    fn name(&self) -> String {
        let address = match self.address.ip() {
            IpAddr::V4(address) => address.to_string().replace('.', "-"),
            IpAddr::V6(address) => hex::encode(address.octets()),
        };
        format!("router-{address}-{}", self.address.port())
    }

    fn object(&self) -> Value {
        let address = match self.address.port() {
            BGP_PORT => self.address.ip().to_string(),
            _ => self.address.to_string(),
        };
        let nodes = self.nodes.as_deref().unwrap_or("all()");
        let spec = json!({"peerIP": address, "asNumber": self.as_number, "nodeSelector": nodes});
        resource("BGPPeer", &self.name(), spec)
    }
}

fn peer_address(text: &str) -> Result<SocketAddr, Problem> {
    let bare = text.parse().map(|ip| SocketAddr::new(ip, BGP_PORT));
    let address = bare.or_else(|_| text.parse::<SocketAddr>()).ok();
    let usable = address.filter(|peer| peer.port() != 0 && !peer.ip().is_unspecified());
    usable.ok_or_else(|| {
        values::refuse(text, "is not a router's address").help("write 192.0.2.1, or 192.0.2.1:1179")
    })
}

fn cidr(text: &str) -> Result<IpNet, Problem> {
    let cidr = network(text);
    cidr.filter(|cidr| *cidr == cidr.trunc()).ok_or_else(|| {
        values::refuse(text, "is not a CIDR")
            .help("write its first address and a prefix length, as in 203.0.113.0/24")
    })
}

pub(super) fn has_reflectors(cluster: &Cluster) -> bool {
    let mut machines = cluster.machines.iter();
    machines.any(|machine| machine.labels.contains_key(REFLECTOR))
}

impl Bgp {
    pub(crate) fn read(reader: &Reader) -> Option<Self> {
        let mut peers: Vec<Peer> = Vec::new();
        for entry in reader.each(PEERS) {
            let address = entry.value(PEER_ADDRESS, peer_address);
            let as_number = entry.value(PEER_AS_NUMBER, as_number);
            let nodes = entry.value(PEER_NODES, values::line);
            if peers.iter().any(|earlier| Some(earlier.address) == address) {
                let problem = Problem::new("this router is listed twice");
                entry.refuse(PEER_ADDRESS, problem.help("join the selectors with `||`"));
            }
            peers.extend(address.zip(as_number).map(|(address, as_number)| Peer {
                address,
                as_number,
                nodes,
            }));
        }
        Some(Self {
            is_written: reader.node(SECTION).is_some(),
            mesh: reader.value(MESH, values::boolean),
            peers,
            cluster_ips: flag(reader, CLUSTER_IPS),
            external_ips: reader.values(EXTERNAL_IPS, cidr),
            load_balancer_ips: reader.values(LOAD_BALANCER_IPS, cidr),
            as_number: reader.value(AS_NUMBER, as_number)?,
        })
    }

    pub(crate) fn check(&self, cluster: &Cluster, encapsulation: Encapsulation) -> Problems {
        let mut problems = Problems::default();
        let has_no_peer = self.peers.is_empty() && !has_reflectors(cluster);
        if self.mesh == Some(false) && has_no_peer && encapsulation != Encapsulation::Vxlan {
            let cause = format!("{MESH}: without the mesh, no node would learn another's routes");
            let help = "add `peers`, or put hosts in the group `calico_rr`";
            problems.push(Problem::at(&cluster.location(MESH), cause).help(help));
        }
        problems
    }

    pub(crate) fn objects(&self, cluster: &Cluster) -> Vec<Value> {
        let (network, has_reflectors) = (&cluster.network, has_reflectors(cluster));
        let services = [network.services].into_iter();
        let services = services.chain(network.ipv6.map(|ipv6| ipv6.services));
        let cluster_ips = Vec::from_iter(services.filter(|_| self.cluster_ips));
        let mut spec = serde_json::Map::new();
        spec.insert("asNumber".into(), json!(self.as_number));
        let mesh = self.mesh.unwrap_or(!has_reflectors);
        spec.insert("nodeToNodeMeshEnabled".into(), json!(mesh));
        for (field, cidrs) in [
            ("serviceClusterIPs", &cluster_ips),
            ("serviceExternalIPs", &self.external_ips),
            ("serviceLoadBalancerIPs", &self.load_balancer_ips),
        ] {
            if !cidrs.is_empty() {
                let blocks = cidrs.iter().map(|cidr| json!({"cidr": cidr}));
                spec.insert(field.into(), blocks.collect());
            }
        }
        let mut all = vec![default_resource("BGPConfiguration", spec.into())];
        if has_reflectors {
            let spec =
                json!({"nodeSelector": "all()", "peerSelector": format!("has({REFLECTOR})")});
            all.push(resource("BGPPeer", "route-reflectors", spec));
        }
        all.extend(self.peers.iter().map(Peer::object));
        all
    }
}
