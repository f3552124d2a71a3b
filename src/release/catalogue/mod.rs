//! The releases that exist, whether or not a bundle has them: the built-in ones, then the user's.

mod built_in;
#[cfg(test)]
mod tests;
mod user;

use std::collections::BTreeMap;

use semver::Version;

use super::fields::component_version;
use super::rules::{self, Minor};
use super::{Arch, Marks, Release};
use crate::problem::{Location, Problem, Problems};
use crate::yaml::Node;

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    entries: BTreeMap<Version, Entry>,
    /// Of upstream's downloads, by component and version.
    checksums: BTreeMap<(String, Version, Arch), String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub version: Version,
    pub components: BTreeMap<String, Version>,
    pub marks: Marks,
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

    pub fn entry(&self, version: &Version) -> Option<&Entry> {
        self.entries.get(version)
    }

    /// SHA-256 of upstream's download, where it is known. A vendor's build has none.
    pub fn checksum(&self, component: &str, version: &Version, arch: Arch) -> Option<&str> {
        let key = (component.to_owned(), version.clone(), arch);
        self.checksums.get(&key).map(String::as_str)
    }

    /// Gives a bundle's release the catalogue's marks, and holds it to the versions that the user gave.
    pub fn mark(&self, release: &mut Release) -> Result<(), Problems> {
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

    fn newest_of(&self, minor: Minor) -> Option<&Entry> {
        (self.entries()).rfind(|entry| Minor::of(&entry.version) == minor)
    }
}

const PINS: &str = "a map from components to versions";

fn a_map(node: &Node) -> Option<&Node> {
    node.as_map().and(Some(node))
}

/// The entries of a map from components to versions.
fn pins(node: Option<&Node>, problems: &mut Problems) -> Vec<(String, Version, Location)> {
    let pin = |(name, at, value): (&str, &Location, &Node)| {
        let version = value.as_text().and_then(component_version).ok_or_else(|| {
            Problem::at(at, format!("`{name}` needs a version")).help("write one such as 2.1.9")
        });
        Some((name.to_owned(), problems.take(version)?, at.clone()))
    };
    node.into_iter()
        .flat_map(Node::entries)
        .filter_map(pin)
        .collect()
}
