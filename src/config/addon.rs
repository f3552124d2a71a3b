//! What an addon is made of. Plain data: nothing here reads a file or asks the cluster.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Chart;
use crate::ansible::template::Vars;
use crate::base::problem::Location;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Addon {
    pub name: String,
    /// Shown by `status`. Empty if it has none.
    pub version: String,
    /// Addons that are ready before this one is applied, and are removed after it.
    pub needs: Vec<String>,
    /// Where objects that name no namespace go; `default` without it. It is created if it is missing.
    pub(crate) namespace: Option<String>,
    /// Its pods break Pod Security's `baseline`, so a namespace that is created for it is exempt.
    pub(crate) is_privileged: bool,
    /// Applied in order. Neighbours that are not charts are sorted and applied as one set, and what
    /// comes before or is a chart is ready before the next begins.
    pub(crate) sources: Vec<Source>,
    /// Applied in order to the objects of every source but charts. One that matches nothing is an
    /// error. Each document is one of:
    ///
    /// ```yaml
    /// # Merged into the object. `null` removes a field. Lists of maps are joined by `name` (or
    /// # `mountPath`, `containerPort`, `port`), where an item with `$patch: delete` goes and the
    /// # item `{$patch: replace}` drops the old ones. Other lists are replaced.
    /// {kind: DaemonSet, metadata: {name: speaker}, spec: {minReadySeconds: 5}}
    /// ---
    /// # Leaves the object out.
    /// {kind: DaemonSet, metadata: {name: speaker}, $patch: delete}
    /// ---
    /// # A JSON patch. A target has any of kind, name and namespace, and may match many objects.
    /// {target: {kind: DaemonSet}, json: [{op: add, path: /spec/template/spec/containers/0/args/-, value: -v}]}
    /// ---
    /// {target: {kind: Deployment}, merge: {spec: {replicas: 2}}}
    /// ```
    pub(crate) patches: Vec<Manifest>,
    /// Templates see each as `values.NAME` and as `NAME`, beside `addon.{name,version,namespace}`
    /// and `cluster` (see [`super::entry::Facts::variables`]).
    pub(crate) values: Vars,
    pub(crate) start: Start,
    pub policy: Policy,
    /// Where `cluster.yaml` asks for it.
    pub(crate) location: Option<Location>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Manifests(Manifest),
    /// Another project's manifest, which is not a template. With no checksum, `cluster.lock` pins one.
    Upstream {
        url: String,
        sha256: Option<String>,
    },
    Chart(Box<Chart>),
}

/// YAML documents: objects, or patches.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Manifest {
    /// A template, by its path below `templates/`: `addons/metallb/pools.yaml.j2`.
    Embedded(&'static str),
    /// A template of the user's, or a folder of them.
    Path(PathBuf),
    /// One document of `cluster.yaml`, whose strings are templates.
    Inline(Value, Location),
    /// One document, taken as it is.
    Value(Value),
}

/// When an addon is applied. Readiness is judged once the nodes are Ready, in both cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Start {
    /// As soon as the API answers, since nodes are not Ready without it. It can need only such addons.
    WithApi,
    #[default]
    WithNodes,
}

/// What the user allows, and how long they wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub wait: bool,
    /// Without it, the run's.
    pub(crate) timeout: Option<Duration>,
    /// Take over objects that exist and are not ours.
    pub(crate) adopt: bool,
    /// Delete and create an object whose change cannot be made in place.
    pub(crate) replace: bool,
    pub delete: Vec<Protected>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            wait: true,
            timeout: None,
            adopt: false,
            replace: false,
            delete: Vec::new(),
        }
    }
}

/// Kinds whose deletion takes data with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protected {
    Crds,
    Namespaces,
    Volumes,
}

impl Protected {
    pub(crate) const ALL: [Self; 3] = [Self::Crds, Self::Namespaces, Self::Volumes];

    pub fn name(self) -> &'static str {
        match self {
            Self::Crds => "crds",
            Self::Namespaces => "namespaces",
            Self::Volumes => "volumes",
        }
    }
}

/// A key, and the addon that follows from it. No addon of a user's can have a dot in its name.
pub(crate) const NETWORK_POLICY: &str = "network.policy";

/// The addon of the RuntimeClasses. Unlike a built-in one, it takes over no object of someone else's.
pub(crate) const RUNTIME_CLASSES: &str = "runtime.handlers";

/// The addons that the file does not list.
pub(crate) const BUILT_IN: [&str; 4] = ["access", "kube-proxy", "coredns", NETWORK_POLICY];
