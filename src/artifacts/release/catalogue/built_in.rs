//! Reads the two files that are embedded in the binary.

use std::collections::BTreeMap;
use std::path::Path;

use semver::Version;

use super::{Catalogue, Entry, PINS, pins};
use crate::artifacts::release::fields::{a_map, component_version, document};
use crate::artifacts::release::rules::Minor;
use crate::base::problem::Problems;
use crate::base::yaml::reader::{Findings, Reader};
use crate::base::yaml::{self, Node};

impl Catalogue {
    pub fn built_in() -> Result<Self, Problems> {
        let releases = yaml::parse(include_str!("built-in.yaml"), Path::new("built-in.yaml"))?;
        let checksums = yaml::parse(include_str!("checksums.yaml"), Path::new("checksums.yaml"))?;
        Findings::gather(|findings| {
            let mut catalogue = Self::default();
            catalogue.read_minors(&releases, findings)?;
            let keys = ["format", "components"];
            let fields = document(&checksums, "the checksums", &keys, findings)?;
            catalogue.add_checksums(fields.required("components", "a map", a_map)?, findings);
            Some(catalogue)
        })
    }

    fn read_minors(&mut self, root: &Node, findings: &Findings) -> Option<()> {
        let keys = ["format", "every_minor", "minors"];
        let fields = document(root, "the catalogue", &keys, findings)?;
        let shared = pins(fields.required("every_minor", PINS, a_map), findings);
        for node in fields.list("minors") {
            let keys = ["minor", "last_patch", "end_of_life", "components"];
            let row = Reader::of(node, "a minor", &keys, findings)?;
            let minor = row.text("minor", "one such as 1.34", component_version)?;
            let last: u64 = row.text("last_patch", "a number", |text| text.parse().ok())?;
            let end = row.text("end_of_life", "a date", |text| text.parse().ok())?;
            self.ends_of_life.insert(Minor::of(&minor), end);
            let specific = pins(row.required("components", PINS, a_map), findings);
            let components: BTreeMap<_, _> = (shared.iter().cloned().chain(specific))
                .map(|(name, version, _)| (name, version))
                .collect();
            for patch in 0..=last {
                let version = Version::new(minor.major, minor.minor, patch);
                let entry = Entry::new(version.clone(), components.clone());
                self.entries.insert(version, entry);
            }
        }
        Some(())
    }
}
