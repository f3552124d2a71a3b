//! Tools for whoever logs in to a control plane. They put nothing in the cluster.

use std::sync::Arc;

use super::parts;
use crate::artifacts::download::Source;
use crate::artifacts::release::Arch;
use crate::base::problem::Problem;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::{Shape, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine};

pub(crate) const HELM: Entry = Entry {
    name: "helm",
    role: Role::Addon,
    about: "The helm that installs charts, as a command on the control planes.",
    version: "",
    keys: &[],
    read: |reader| tool(reader, "addons.helm", &["version"], Helm),
};

pub(crate) const KREW: Entry = Entry {
    name: "krew",
    role: Role::Addon,
    about: "`kubectl krew`, the manager of kubectl's plugins, on the control planes.",
    version: "0.5.0",
    keys: &[],
    read: |reader| tool(reader, "addons.krew", &[], Krew),
};

#[rustfmt::skip]
pub(crate) const COMPLETION: Entry = Entry {
    name: "kubectl-completion",
    role: Role::Addon,
    about: "Bash completion for kubectl, and for helm if that is enabled, on the control planes.",
    version: "",
    keys: &[key("addons.kubectl-completion.alias", Shape::Text, "A short name for kubectl, which is completed too.").example("k")],
    read: |reader| {
        let alias = reader.value("addons.kubectl-completion.alias", alias);
        tool(reader, "addons.kubectl-completion", &["version"], Completion { alias })
    },
};

#[derive(Debug)]
pub(crate) struct Helm;

#[derive(Debug)]
pub(crate) struct Krew;

#[derive(Debug)]
pub(crate) struct Completion {
    pub alias: Option<String>,
}

impl Options for Helm {
    fn addon(&self, _: &Facts) -> Result<Addon, Problem> {
        Ok(Addon::default())
    }
}

impl Options for Completion {
    fn addon(&self, _: &Facts) -> Result<Addon, Problem> {
        Ok(Addon::default())
    }
}

impl Options for Krew {
    fn addon(&self, _: &Facts) -> Result<Addon, Problem> {
        Ok(Addon::default())
    }

    /// Its index of plugins is a Git repository.
    fn host_needs(&self, _: &Cluster, machine: &Machine) -> HostNeeds {
        HostNeeds {
            packages: Vec::from_iter(machine.control_plane.then_some(("git", "git"))),
            ..HostNeeds::default()
        }
    }
}

fn tool(
    reader: &Reader,
    section: &str,
    idle: &[&str],
    options: impl Options,
) -> Option<Arc<dyn Options>> {
    let of_objects = [
        "patches", "needs", "wait", "timeout", "adopt", "replace", "delete",
    ];
    parts::refuse_keys(reader, section, &[&of_objects, idle].concat());
    Some(Arc::new(options))
}

fn alias(text: &str) -> Result<String, Problem> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic());
    let is_valid = starts_well && text.chars().all(|c| c.is_ascii_alphanumeric());
    let help = "use letters and digits";
    parts::valid(text, is_valid, "is not a command's name", help)
}

/// krew's archive, and the binary's path in it.
pub(crate) fn krew_archive(version: &str, arch: Arch) -> (Source, String) {
    let name = format!("krew-linux_{arch}");
    let url = format!(
        "https://github.com/kubernetes-sigs/krew/releases/download/v{version}/{name}.tar.gz"
    );
    (Source { url, sha256: None }, name)
}
