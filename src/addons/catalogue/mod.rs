//! The addons and CNI plugins that one line of `cluster.yaml` enables.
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
//! `key`, `Reader` and the parsers are those of `config::{keys, reader, values}`. Every entry also has
//! the keys of `config::addons::COMMON`, such as `version`, `needs`, `wait` and `patches`. An addon
//! that says `manifests`, `url` or `chart` is the user's own whatever its name, so no entry has those.

#[cfg(test)]
mod addon_tests;
mod antrea;
mod calico;
mod cert_manager;
mod cilium;
mod cni;
mod egress;
mod flannel;
mod gateway_api;
#[cfg(test)]
mod host_tests;
mod kapp_controller;
pub(crate) mod kube_vip;
mod local_path;
mod metallb;
mod metrics_server;
mod multus;
#[cfg(test)]
mod network_tests;
mod node_local_dns;
mod parts;
mod peering;
mod scheduling;
pub(crate) mod tools;
mod traefik;

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::config::entry::{Entry, Facts, Schema};
use crate::config::{Machine, addresses};

pub(crate) use multus::Multus;

#[rustfmt::skip]
const ENTRIES: &[&Entry] = &[
    // CNI plugins.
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
    &traefik::ENTRY,
    &multus::ENTRY,
    &kapp_controller::ENTRY,
    &tools::HELM,
    &tools::KREW,
    &tools::COMPLETION,
];

/// What `cluster.yaml` may say, with these entries.
pub static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(ENTRIES));

impl Facts<'_> {
    /// `image` under `artifacts.image_registry`. Containers of rendered objects are moved anyway:
    /// this is for an image that is named elsewhere, as in a chart's values or a ConfigMap.
    pub fn image(&self, image: &str) -> String {
        super::images::relocate(image, self.cluster.image_registry.as_deref())
    }

    /// The variable `cluster` of every addon's templates.
    pub(crate) fn variables(&self) -> Value {
        let (cluster, network) = (self.cluster, &self.cluster.network);
        let names = |wanted: fn(&Machine) -> bool| {
            let nodes = self.nodes.iter().filter(|node| wanted(node));
            Vec::from_iter(nodes.map(|node| node.name.as_str()))
        };
        json!({
            "name": cluster.name,
            "kubernetes_version": cluster.kubernetes.version.to_string(),
            "api_endpoint": addresses::api_endpoint(cluster),
            "pods": network.pods,
            "services": network.services,
            "pods_ipv6": network.ipv6.map(|cidrs| cidrs.pods),
            "services_ipv6": network.ipv6.map(|cidrs| cidrs.services),
            "dns_domain": network.dns_domain,
            "dns_address": addresses::dns_address(network),
            "image_registry": cluster.image_registry,
            "nodes": names(|_| true),
            "control_planes": names(|machine| machine.control_plane),
        })
    }
}
