//! What an entry of the addons' catalogue tells the rest of the file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use super::addon::Addon;
use super::keys::{Key, Keys};
use super::reader::Reader;
use super::{Cluster, Machine};
use crate::base::problem::{Problem, Problems};

pub(crate) struct Entry {
    pub name: &'static str,
    pub role: Role,
    /// One sentence, for the schema.
    pub about: &'static str,
    /// What a new cluster gets, with no `v`. [`Facts::version`] is the one to install.
    pub version: &'static str,
    /// Its options, by full path: below `addons.NAME`, or `network.NAME` for a CNI plugin.
    pub keys: &'static [Key],
    /// Reads the options by full path. `None` only after a fault has been reported to the reader.
    pub read: fn(&Reader) -> Option<Arc<dyn Options>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Enabled by `addons.NAME`.
    Addon,
    /// Enabled by `network.plugin: NAME`, and always applied as soon as the API answers.
    Network,
}

impl Entry {
    /// The section of `cluster.yaml` that holds its options.
    pub(crate) fn section(&self) -> String {
        match self.role {
            Role::Addon => format!("addons.{}", self.name),
            Role::Network => format!("network.{}", self.name),
        }
    }
}

/// An entry's options, once read. `Cluster::options::<T>()` finds them again by their type.
pub(crate) trait Options: std::any::Any + Debug + Send + Sync {
    /// A pure function. The name, version, location and the user's policy, needs and patches are filled
    /// in afterwards. It is also called offline, for `validate` and to draw the graph, so `needs` and
    /// `start` must not depend on what only the hosts tell.
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem>;

    /// What is wrong between the options and the rest of the file. `Cluster::location` gives lines.
    fn check(&self, _cluster: &Cluster) -> Problems {
        Problems::default()
    }

    /// What this node must have.
    fn host_needs(&self, _cluster: &Cluster, _machine: &Machine) -> HostNeeds {
        HostNeeds::default()
    }

    /// Of a CNI plugin: each key that a running cluster cannot change, with its value.
    fn fixed(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Sets the fields of `cluster` that follow from these options, so that no lower layer asks the
    /// catalogue. It comes before every [`Self::check`].
    fn resolve(&self, _cluster: &mut Cluster) {}
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HostNeeds {
    /// A binary, and the package to install where it is missing. `survey/facts.sh` must look for it.
    pub packages: Vec<(&'static str, &'static str)>,
    pub modules: Vec<&'static str>,
    pub ports: Vec<Port>,
}

/// A port that an addon listens on, in the node's own network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Port {
    pub number: u16,
    pub protocol: Protocol,
    /// Such as `Calico's BGP`.
    pub purpose: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

/// What an addon may depend on.
#[derive(Clone)]
pub struct Facts<'a> {
    pub cluster: &'a Cluster,
    /// The addon's own.
    pub version: &'a str,
    /// Each entry's, once the cluster has been asked.
    pub(crate) versions: BTreeMap<String, String>,
    /// Sorted by name.
    pub(crate) nodes: Vec<&'a Machine>,
}

impl<'a> Facts<'a> {
    /// What the files alone tell.
    pub fn offline(cluster: &'a Cluster) -> Self {
        let nodes = cluster.machines.iter().filter(|machine| machine.is_node());
        Self {
            cluster,
            version: "",
            versions: BTreeMap::new(),
            nodes: nodes.collect(),
        }
    }
}

/// The keys of `cluster.yaml`, with the catalogue entries that bring some of them.
pub struct Schema {
    pub(crate) entries: &'static [&'static Entry],
    pub keys: Keys,
}

impl Schema {
    pub(crate) fn with_role(&self, role: Role) -> impl Iterator<Item = &'static Entry> {
        self.entries
            .iter()
            .copied()
            .filter(move |entry| entry.role == role)
    }

    pub(crate) fn entry(&self, role: Role, name: &str) -> Option<&'static Entry> {
        self.with_role(role).find(|entry| entry.name == name)
    }
}
