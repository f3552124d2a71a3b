//! The versions that a cluster runs, and what a release would change of them.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;

use super::ComponentChange;
use crate::artifacts::release::rules::{ENFORCER, plain};
use crate::artifacts::release::{Arch, Release};
use crate::host::installed::{Installed, Unit};
use crate::host::membership::MemberRecord;
use crate::host::survey::Facts;

/// The static pods, whose manifests name their images.
const PODS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
/// The components that a host links to, under the name of one of their files.
const BINARIES: [(&str, &str); 10] = [
    ("kubelet", "kubelet"),
    ("kubeadm", "kubeadm"),
    ("kubectl", "kubectl"),
    ("etcd", "etcd"),
    ("containerd", "containerd"),
    ("cri-o", "crio"),
    ("crictl", "crictl"),
    ("runc", "runc"),
    ("crun", "crun"),
    ("cni-plugins", "bridge"),
];
/// No survey shows these, so they count as those of the recorded release.
const UNSEEN: [&str; 5] = ["kube-proxy", "coredns", "pause", "haproxy", ENFORCER];

/// A member that answered.
pub(crate) struct Host {
    pub record: MemberRecord,
    pub facts: Facts,
    pub installed: Installed,
    pub units: BTreeMap<String, Unit>,
    pub allows_cgroup_v1: bool,
}

pub(crate) struct Running {
    /// The version in the membership.
    pub recorded: Version,
    pub hosts: Vec<Host>,
    /// The members that did not answer.
    pub silent: Vec<String>,
}

impl Host {
    /// What a static pod's manifest or a unit's binary says.
    pub(crate) fn version(&self, component: &str) -> Option<Version> {
        let of_unit = || self.units.get(component)?.version.clone();
        self.installed.image_version(component).or_else(of_unit)
    }

    fn links_to(&self, release: &Release, component: &str) -> bool {
        Arch::from_uname(&self.facts.machine).is_some_and(|arch| {
            release.supports(arch) && self.installed.links_to(release, component, arch)
        })
    }
}

impl Running {
    pub(crate) fn versions<'a>(&'a self, component: &'a str) -> impl Iterator<Item = Version> + 'a {
        self.hosts.iter().filter_map(|host| host.version(component))
    }

    pub(crate) fn current(&self) -> Version {
        let oldest = self.versions("kube-apiserver").min();
        oldest.unwrap_or_else(|| self.recorded.clone())
    }

    pub(crate) fn is_unfinished(&self) -> bool {
        let recorded = plain(&self.recorded);
        let parts = PODS.into_iter().chain(["kubelet"]);
        let mut versions = parts.flat_map(|part| self.versions(part));
        versions.any(|version| plain(&version) != recorded)
            || self.hosts.iter().any(|host| host.installed.mark.is_some())
    }

    /// The recorded version, if it is a build of the one that the API servers' images name.
    pub(crate) fn current_build(&self) -> Version {
        let current = self.current();
        match current == plain(&self.recorded) {
            true => self.recorded.clone(),
            false => current,
        }
    }

    /// What moving to the versions `to` would change. With `release`, other builds count too.
    pub(crate) fn changes(
        &self,
        to: &BTreeMap<String, Version>,
        release: Option<&Release>,
        bundled: &[Release],
    ) -> Vec<ComponentChange> {
        let recorded = bundled.iter().find(|other| other.version == self.recorded);
        let version_in = |release: &Release, name| Some(release.component(name)?.version.clone());
        // Of each that would be replaced, its version if that is known.
        let mut replaced: Vec<(&str, Vec<Option<Version>>)> = Vec::new();
        for name in PODS {
            let others = self
                .versions(name)
                .filter(|runs| Some(runs) != to.get(name));
            replaced.push((name, others.map(Some).collect()));
        }
        for (name, file) in BINARIES {
            let of_host = |host: &Host| {
                let mut sources = recorded.into_iter().chain(bundled);
                let linked = sources.find(|other| host.links_to(other, name));
                let linked = linked.and_then(|other| version_in(other, name));
                // A binary states no build, and one that still runs may be older than its link.
                let version = match (host.version(name), linked) {
                    (Some(stated), Some(linked)) if stated == plain(&linked) => Some(linked),
                    (stated, linked) => stated.or(linked),
                };
                let stays = version.as_ref().map(plain) == to.get(name).map(plain)
                    && release.is_none_or(|release| host.links_to(release, name));
                // A host that runs only etcd keeps its kubeadm.
                let moves = name != "kubeadm" || host.record.is_node();
                (host.installed.links.contains_key(file) && moves && !stays).then_some(version)
            };
            replaced.push((name, self.hosts.iter().filter_map(of_host).collect()));
        }
        for name in UNSEEN {
            let version = recorded.and_then(|other| version_in(other, name));
            let version = version.or_else(|| (name == "kube-proxy").then(|| self.recorded.clone()));
            if version.as_ref() != to.get(name) {
                replaced.push((name, vec![version]));
            }
        }
        let change = |(name, from): (&str, Vec<Option<Version>>)| {
            Some(ComponentChange {
                component: name.to_owned(),
                to: to.get(name).filter(|_| !from.is_empty())?.clone(),
                from: BTreeSet::from_iter(from.into_iter().flatten()),
            })
        };
        replaced.into_iter().filter_map(change).collect()
    }
}
