//! A release is a bill of materials: each component's version, files and images.
//!
//! It says what to install, by content. Where the bytes come from is up to the rest of `artifacts`.

pub(crate) mod catalogue;
mod choose;
mod fields;
mod marks;
mod parse;
pub mod rules;
mod runtimes;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use semver::Version;

use crate::base::problem::Location;

pub use catalogue::Catalogue;
pub(crate) use choose::pin;
pub(crate) use fields::{digest_hex, document};
pub(crate) use marks::Marks;
pub(crate) use runtimes::RUNTIMES;

/// What scheduled backups are encrypted with, and sent to S3 with. A cluster has only those that it uses.
pub(crate) const BACKUP_TOOLS: [&str; 2] = ["age", "s5cmd"];

/// Where files are staged on a host, by content. Roles link to them.
pub(crate) const STAGING_FOLDER: &str = "/opt/provision/bin";

/// The files that every release has, by component, unless it has another runtime in their place.
const REQUIRED_FILES: [(&str, &[&str]); 7] = [
    ("kubeadm", &["kubeadm"]),
    ("kubelet", &["kubelet"]),
    ("kubectl", &["kubectl"]),
    (
        "containerd",
        &["containerd", "containerd-shim-runc-v2", "ctr"],
    ),
    ("runc", &["runc"]),
    (
        "cni-plugins",
        &["bridge", "host-local", "loopback", "portmap"],
    ),
    ("etcd", &["etcd", "etcdctl", "etcdutl"]),
];

fn required_files(has: impl Fn(&str) -> bool) -> Vec<runtimes::Files> {
    let required = |usual| runtimes::required(usual, &has);
    REQUIRED_FILES.into_iter().flat_map(required).collect()
}

/// The components that have an image in every release.
const REQUIRED_IMAGES: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "pause",
    "coredns",
    "haproxy",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// The version of Kubernetes.
    pub version: Version,
    pub components: BTreeMap<String, Component>,
    pub(crate) marks: Marks,
    pub(crate) location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Component {
    pub version: Version,
    pub files: Vec<File>,
    pub images: Vec<Image>,
}

/// A binary that runs on the host itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub name: String,
    pub(crate) arch: Arch,
    /// 64 hex digits in lower case. With an `origin` it is that download's, and empty until known.
    pub sha256: String,
    pub size: u64,
    /// Relative to the bundle, and inside it.
    pub path: PathBuf,
    /// Only for a file that is in no bundle. It then has no `size` or `path`.
    pub(crate) origin: Option<Arc<Origin>>,
    pub(crate) location: Location,
}

/// A download at a project's own server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub url: String,
    /// Where the project publishes its checksum.
    pub checksums: Option<String>,
    /// The binaries' paths in it, if it is a `.tar.gz`.
    pub members: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The full reference, with registry and tag.
    pub name: String,
    pub arch: Arch,
    /// `sha256:` and the hash of the manifest for this architecture. Empty until it is pinned.
    pub digest: String,
    pub location: Location,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Arch {
    Amd64,
    Arm64,
}

impl Arch {
    pub(crate) const ALL: [Arch; 2] = [Arch::Amd64, Arch::Arm64];

    fn named(text: &str) -> Option<Arch> {
        Self::ALL.into_iter().find(|arch| arch.to_string() == text)
    }

    /// From the output of `uname -m`.
    pub(crate) fn from_uname(machine: &str) -> Option<Arch> {
        match machine.trim() {
            "x86_64" | "amd64" => Some(Arch::Amd64),
            "aarch64" | "arm64" => Some(Arch::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Arch::Amd64 => "amd64",
            Arch::Arm64 => "arm64",
        })
    }
}

impl Release {
    pub fn component(&self, name: &str) -> Option<&Component> {
        self.components.get(name)
    }

    pub fn image(&self, component: &str, arch: Arch) -> Option<&Image> {
        let images = &self.component(component)?.images;
        images.iter().find(|image| image.arch == arch)
    }

    pub fn files(&self, component: &str, arch: Arch) -> impl Iterator<Item = &File> + use<'_> {
        let files = self.component(component).into_iter().flat_map(|c| &c.files);
        files.filter(move |file| file.arch == arch)
    }

    /// The registry and path under which kubeadm finds the control plane's images.
    pub(crate) fn image_repository(&self) -> Option<&str> {
        let image = self.component("kube-apiserver")?.images.first()?;
        Some(image.name.rsplit_once('/')?.0)
    }

    /// Why nobody may newly install it or move to it.
    pub(crate) fn withdrawn(&self) -> Option<String> {
        self.marks.withdrawn(&self.version)
    }

    /// Why a host cannot take it, given its `uname -m` and the `ID` and `ID_LIKE` of its system.
    pub(crate) fn objections(&self, machine: &str, os: &[String]) -> Vec<String> {
        let mut objections = self.marks.objections(&self.version, machine, os);
        if !Arch::from_uname(machine).is_some_and(|arch| self.supports(arch)) {
            let version = &self.version;
            objections.push(format!("release {version} has no files for {machine}"));
        }
        objections
    }

    /// Where it departs from what upstream recommends.
    pub(crate) fn advice(&self) -> Vec<String> {
        let components = self.components.iter();
        components
            .filter_map(|(name, part)| rules::advice(&self.version, name, &part.version))
            .collect()
    }

    /// Whether a host of this architecture can play any part in a cluster.
    pub(crate) fn supports(&self, arch: Arch) -> bool {
        self.lacks(arch).is_empty()
    }

    /// What `supports` finds missing, as phrases such as "the file ctr of containerd".
    pub(crate) fn lacks(&self, arch: Arch) -> Vec<String> {
        let mut lacking = Vec::new();
        for (component, names) in required_files(|name| self.component(name).is_some()) {
            for name in names {
                if !self.files(component, arch).any(|file| file.name == *name) {
                    lacking.push(format!("the file {name} of {component}"));
                }
            }
        }
        for component in REQUIRED_IMAGES {
            if self.image(component, arch).is_none() {
                lacking.push(format!("the image of {component}"));
            }
        }
        lacking
    }
}

impl Image {
    /// Whether a host's image is this one. Until a digest is pinned, the name decides.
    pub(crate) fn is(&self, name: &str, digest: &str) -> bool {
        self.name == name && (self.digest.is_empty() || self.digest == digest)
    }
}

impl File {
    /// Its path in the archive that it is downloaded in.
    pub(crate) fn member(&self) -> Option<&str> {
        let mut members = self.origin.as_ref()?.members.iter().map(String::as_str);
        members.find(|member| member.rsplit('/').next() == Some(&self.name))
    }

    /// Named by content, so that two versions lie side by side and a link chooses between them.
    pub fn staged_path(&self) -> String {
        format!("{}/{}", self.staged_folder(), self.name)
    }

    pub(crate) fn staged_folder(&self) -> String {
        format!("{STAGING_FOLDER}/{:.16}", self.sha256)
    }
}
