//! The addons and pod networks that one line of `cluster.yaml` enables.
//!
//! An entry is one file, with its templates under `templates/addons/NAME/`, and a line in [`ENTRIES`]:
//!
//! ```text
//! pub const ENTRY: Entry = Entry {
//!     name: "example",
//!     role: Role::Addon,
//!     about: "What it is for.",
//!     version: "1.2.3",
//!     keys: &[key("addons.example.replicas", Integer, "How many pods.").default("1").example("2")],
//!     read: |reader| {
//!         let replicas = reader.value("addons.example.replicas", |text| values::integer(text, 1..=9));
//!         Some(Arc::new(Example { replicas: replicas? }))
//!     },
//! };
//! ```
//!
//! `key`, `Reader` and the parsers are those of `spec::{keys, reader, values}`. Every entry also has
//! the keys of `spec::addons::COMMON`, such as `version`, `needs`, `wait` and `patches`. An addon
//! that says `manifests`, `url` or `chart` is the user's own whatever its name, so no entry has those.

#[cfg(test)]
mod addon_tests;
mod antrea;
mod calico;
mod cert_manager;
mod cilium;
mod egress;
mod flannel;
mod gateway_api;
mod kapp_controller;
pub mod kube_vip;
mod local_path;
mod metallb;
mod metrics_server;
pub mod node_local_dns;
mod parts;
mod peering;
mod pod_network;
mod scheduling;
pub mod tools;

use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::Addon;
use crate::network;
use crate::problem::{Problem, Problems};
use crate::release::Arch;
use crate::spec::keys::Key;
use crate::spec::reader::Reader;
use crate::spec::{Cluster, Machine};

#[rustfmt::skip]
pub const ENTRIES: &[&Entry] = &[
    // Pod networks.
    &flannel::ENTRY,
    &calico::ENTRY,
    &cilium::ENTRY,
    &antrea::ENTRY,

    // Addons.
    &metrics_server::ENTRY,
    &metallb::ENTRY,
    &cert_manager::ENTRY,
    &local_path::ENTRY,
    &node_local_dns::ENTRY,
    &kube_vip::ENTRY,
    &gateway_api::ENTRY,
    &kapp_controller::ENTRY,
    &tools::HELM,
    &tools::KREW,
    &tools::COMPLETION,
];

pub struct Entry {
    pub name: &'static str,
    pub role: Role,
    /// One sentence, for the schema.
    pub about: &'static str,
    /// The pinned default, with no `v`. [`Facts::version`] is the one to install.
    pub version: &'static str,
    /// Its options, by full path: below `addons.NAME`, or `network.NAME` for a pod network.
    pub keys: &'static [Key],
    /// Reads the options by full path. `None` only after a fault has been reported to the reader.
    pub read: fn(&Reader) -> Option<Arc<dyn Options>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Enabled by `addons.NAME`.
    Addon,
    /// Enabled by `network.plugin: NAME`, and always applied as soon as the API answers.
    Network,
}

impl Entry {
    /// The section of `cluster.yaml` that holds its options.
    pub fn section(&self) -> String {
        match self.role {
            Role::Addon => format!("addons.{}", self.name),
            Role::Network => format!("network.{}", self.name),
        }
    }
}

pub fn find(role: Role, name: &str) -> Option<&'static Entry> {
    let mut entries = ENTRIES.iter().copied();
    entries.find(|entry| entry.role == role && entry.name == name)
}

/// An entry's options, once read. `Cluster::options::<T>()` finds them again by their type.
pub trait Options: std::any::Any + Debug + Send + Sync {
    /// A pure function. The name, version, place and the user's policy, needs and patches are filled
    /// in afterwards. It is also called offline, for `validate` and to draw the graph, so `needs` and
    /// `start` must not depend on what only the hosts tell.
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem>;

    /// What is wrong between the options and the rest of the file. `Cluster::location` gives places.
    fn check(&self, _cluster: &Cluster) -> Problems {
        Problems::default()
    }

    /// What this node must have.
    fn host_needs(&self, _cluster: &Cluster, _machine: &Machine) -> HostNeeds {
        HostNeeds::default()
    }

    /// Of a pod network: each key that a running cluster cannot change, with its value.
    fn fixed(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Whether it announces Services' addresses by ARP, which under IPVS switches strict ARP on.
    fn answers_arp(&self) -> bool {
        false
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostNeeds {
    /// A program, and the package to install where it is missing. `survey/facts.sh` must look for it.
    pub packages: Vec<(&'static str, &'static str)>,
    pub modules: Vec<&'static str>,
    pub ports: Vec<Port>,
}

/// A port that an addon listens on, in the node's own network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Port {
    pub number: u16,
    pub protocol: Protocol,
    /// Such as `Calico's BGP`.
    pub purpose: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
}

/// What an addon may depend on.
#[derive(Clone)]
pub struct Facts<'a> {
    pub cluster: &'a Cluster,
    /// The addon's own: the user's, or else the entry's.
    pub version: &'a str,
    /// Sorted by name.
    pub nodes: Vec<Node<'a>>,
}

/// Offline, and for a host that does not answer, some parts are unknown.
#[derive(Clone)]
pub struct Node<'a> {
    pub machine: &'a Machine,
    pub address: Option<IpAddr>,
    pub arch: Option<Arch>,
    pub pod_block: Option<IpNet>,
}

impl<'a> Facts<'a> {
    /// What the files alone tell.
    pub fn offline(cluster: &'a Cluster) -> Self {
        let nodes = cluster.machines.iter().filter(|machine| machine.is_node());
        let node = |machine: &'a Machine| Node {
            machine,
            address: machine.ip,
            arch: None,
            pod_block: None,
        };
        Self {
            cluster,
            version: "",
            nodes: nodes.map(node).collect(),
        }
    }

    /// `image` under `artifacts.image_registry`. Containers of rendered objects are moved anyway:
    /// this is for an image that is named elsewhere, as in a chart's values or a ConfigMap.
    pub fn image(&self, image: &str) -> String {
        super::images::relocate(image, self.cluster.image_registry.as_deref())
    }

    /// The variable `cluster` of every addon's templates.
    pub fn variables(&self) -> Value {
        let (cluster, own) = (self.cluster, &self.cluster.network);
        let names = |wanted: fn(&Machine) -> bool| {
            let nodes = self.nodes.iter().filter(|node| wanted(node.machine));
            Vec::from_iter(nodes.map(|node| node.machine.name.as_str()))
        };
        json!({
            "name": cluster.name,
            "kubernetes_version": cluster.kubernetes.version.to_string(),
            "api_endpoint": network::api_endpoint(cluster),
            "pods": own.pods,
            "services": own.services,
            "pods_ipv6": own.ipv6.map(|ranges| ranges.pods),
            "services_ipv6": own.ipv6.map(|ranges| ranges.services),
            "dns_domain": own.dns_domain,
            "dns_address": network::dns_address(own),
            "image_registry": cluster.image_registry,
            "nodes": names(|_| true),
            "control_planes": names(|machine| machine.control_plane),
        })
    }
}
