//! The releases that exist, whether or not a bundle has them: the built-in ones, then the user's.

mod built_in;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;

use jiff::civil::Date;
use semver::Version;

use super::fields::{component_version, sha256};
use super::rules::{self, Minor};
use super::{Arch, Marks, Release};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::Node;
use crate::base::yaml::reader::{Findings, Reader};

/// A year of releases. A minor further beyond the catalogue is more likely a typing error.
const MINORS_AHEAD: u64 = 3;

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    entries: BTreeMap<Version, Entry>,
    /// Of each built-in minor: the last day on which upstream supports it.
    ends_of_life: BTreeMap<Minor, Date>,
    /// Of upstream's downloads, by component and version.
    checksums: BTreeMap<(String, Version, Arch), String>,
    /// About the user's file.
    pub(crate) warnings: Vec<Problem>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub version: Version,
    pub components: BTreeMap<String, Version>,
    pub(crate) marks: Marks,
    /// The components whose version the user gave, and where. A bundle must agree with those.
    demanded: BTreeMap<String, Location>,
}

impl Entry {
    /// `others`, and Kubernetes' own components at `version`.
    fn new(version: Version, mut others: BTreeMap<String, Version>) -> Self {
        others.extend(rules::KUBERNETES_COMPONENTS.map(|name| (name.to_owned(), version.clone())));
        Self {
            version,
            components: others,
            marks: Marks::default(),
            demanded: BTreeMap::new(),
        }
    }

    /// Whether the user's catalogue gives this component's version.
    pub(crate) fn demands(&self, component: &str) -> bool {
        self.demanded.contains_key(component)
    }

    /// The name of upstream's image of `component`.
    pub fn image(&self, component: &str) -> Option<String> {
        rules::upstream_image(component, self.components.get(component)?)
    }
}

impl Catalogue {
    /// Oldest first. A vendor's builds follow upstream's release, and `acme.10` follows `acme.2`.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.values()
    }

    pub(crate) fn entry(&self, version: &Version) -> Option<&Entry> {
        self.entries.get(version)
    }

    /// SHA-256 of upstream's download, where it is known. A vendor's build has none.
    pub fn checksum(&self, component: &str, version: &Version, arch: Arch) -> Option<&str> {
        let key = (component.to_owned(), version.clone(), arch);
        self.checksums.get(&key).map(String::as_str)
    }

    /// Gives a bundle's release the catalogue's marks, and holds it to the versions that the user gave.
    pub(crate) fn mark(&self, release: &mut Release) -> Result<(), Problems> {
        let Some(entry) = self.entry(&release.version) else {
            return Ok(());
        };
        release.marks.overlay(&entry.marks);
        let mut problems = Problems::default();
        for (name, at) in &entry.demanded {
            if let Some((wanted, held)) = entry.components.get(name).zip(release.component(name))
                && *wanted != held.version
            {
                let message = format!(
                    "release {} has {name} {wanted} here, but {} in the bundle ({})",
                    release.version, held.version, release.location
                );
                problems.push(Problem::at(at, message).help("correct this line, or the bundle"));
            }
        }
        problems.or(())
    }

    /// The release from which a new one of `minor` inherits its other components.
    fn nearest(&self, minor: Minor) -> Option<&Entry> {
        (self.entries())
            .rfind(|entry| Minor::of(&entry.version) <= minor && entry.version.build.is_empty())
    }

    /// Adds a release that it does not know.
    pub(crate) fn admit(&mut self, version: &Version) {
        let minor = Minor::of(version);
        if let Some(nearest) = self.nearest(minor)
            && minor <= Minor::of(&nearest.version).plus(MINORS_AHEAD)
            && *version == rules::plain(version)
        {
            let entry = Entry::new(version.clone(), nearest.components.clone());
            self.entries.entry(version.clone()).or_insert(entry);
        }
    }

    /// A warning if `minor` is past its end of life, or newer than every built-in one.
    pub(crate) fn support_warning(&self, minor: Minor, today: Date) -> Option<Problem> {
        let (newest, _) = self.ends_of_life.last_key_value()?;
        if minor > *newest {
            let help = format!(
                "it gets the etcd, runtime and CoreDNS of {newest}, unless your catalogue or bundle names others"
            );
            let problem = problem!("Kubernetes {minor} is newer than this provision knows");
            return Some(problem.help(help));
        }
        let end = self.ends_of_life.get(&minor).filter(|end| **end < today)?;
        let problem = problem!("Kubernetes {minor} reached its end of life on {end}");
        Some(problem.help("it gets no more security fixes, so move to a later minor"))
    }

    /// From a map by component, version and architecture.
    fn add_checksums(&mut self, components: &Node, findings: &Findings) {
        for (name, at, versions) in components.entries() {
            if let Some(warning) = idle_addon(name, at) {
                self.warnings.push(warning);
                continue;
            } else if !self.entries().any(|e| e.components.contains_key(name)) {
                findings.error(problem!(at, "`{name}` is not a component"));
            } else if versions.as_map().is_none() {
                findings.error(problem!(
                    at,
                    "`{name}` needs a map from versions to checksums"
                ));
            }
            for (version, at, node) in versions.entries() {
                let version = component_version(version)
                    .ok_or_else(|| Problem::at(at, "expected a version such as 2.1.9"));
                let sums = Reader::of(node, "a version", &["amd64", "arm64"], findings);
                let Some((version, sums)) = findings.take(version).zip(sums) else {
                    continue;
                };
                for arch in Arch::ALL {
                    let read = |node: &Node| sha256(node.as_text()?);
                    let sum = sums.optional(&arch.to_string(), "64 hex digits", read);
                    let key = (name.to_owned(), version.clone(), arch);
                    self.checksums.extend(sum.map(|sum| (key, sum)));
                }
            }
        }
    }
}

/// Earlier releases took these addons for components and ignored them, so such a file still opens.
fn idle_addon(name: &str, at: &Location) -> Option<Problem> {
    let section = match name {
        "calico" | "cilium" | "flannel" => "network",
        "cert-manager" | "kube-vip" | "local-path" | "metallb" | "metrics-server"
        | "node-local-dns" => "addons",
        _ => return None,
    };
    let problem = problem!(at, "`{name}` is an addon, and has no effect here");
    Some(problem.help(format!(
        "remove it; `{section}.{name}.version` in cluster.yaml chooses its version"
    )))
}

const PINS: &str = "a map from components to versions";

/// The entries of a map from components to versions.
fn pins(node: Option<&Node>, findings: &Findings) -> Vec<(String, Version, Location)> {
    let pin = |(name, at, value): (&str, &Location, &Node)| {
        let version = value.as_text().and_then(component_version).ok_or_else(|| {
            problem!(at, "`{name}` needs a version").help("write one such as 2.1.9")
        });
        Some((name.to_owned(), findings.take(version)?, at.clone()))
    };
    node.into_iter()
        .flat_map(Node::entries)
        .filter_map(pin)
        .collect()
}
