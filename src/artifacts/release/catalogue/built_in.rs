//! Reads the two files that are embedded in the binary.

use std::collections::BTreeMap;
use std::path::Path;

use semver::Version;

use super::{Catalogue, Entry, PINS, a_map, pins};
use crate::artifacts::release::Fields;
use crate::artifacts::release::fields::component_version;
use crate::base::problem::Problems;
use crate::base::yaml::{self, Node};

impl Catalogue {
    pub fn built_in() -> Result<Self, Problems> {
        let releases = yaml::parse(include_str!("built-in.yaml"), Path::new("built-in.yaml"))?;
        let checksums = yaml::parse(include_str!("checksums.yaml"), Path::new("checksums.yaml"))?;
        let (mut catalogue, mut problems) = (Self::default(), Problems::default());
        catalogue.read_minors(&releases, &mut problems);
        catalogue.read_checksums(&checksums, &mut problems);
        problems.or(catalogue)
    }

    fn read_minors(&mut self, root: &Node, problems: &mut Problems) -> Option<()> {
        let keys = ["format", "every_minor", "minors"];
        let fields = Fields::document(root, "the catalogue", &keys, problems)?;
        let shared = pins(fields.get("every_minor", PINS, a_map, problems), problems);
        for node in fields.list("minors", problems) {
            let row = Fields::of(
                node,
                "a minor",
                &["minor", "last_patch", "components"],
                problems,
            )?;
            let minor = row.text("minor", "one such as 1.34", component_version, problems)?;
            let last: u64 =
                row.text("last_patch", "a number", |text| text.parse().ok(), problems)?;
            let specific = pins(row.get("components", PINS, a_map, problems), problems);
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

    fn read_checksums(&mut self, root: &Node, problems: &mut Problems) -> Option<()> {
        let fields = Fields::document(root, "the checksums", &["format", "components"], problems)?;
        let components = fields.get("components", "a map", a_map, problems)?;
        self.add_checksums(components, problems);
        Some(())
    }
}
