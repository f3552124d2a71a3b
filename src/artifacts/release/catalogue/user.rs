//! The file that `artifacts.catalogue` names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{Catalogue, Entry, PINS, idle_addon, pins};
use crate::artifacts::release::Marks;
use crate::artifacts::release::fields::{a_map, document, version};
use crate::artifacts::release::rules::Minor;
use crate::base::problem::{Problem, Problems, suggest};
use crate::base::yaml::reader::{Findings, Reader};
use crate::base::yaml::{self, Node};

impl Catalogue {
    /// With the releases and marks in `file` laid over its own.
    pub(crate) fn with_file(self, file: &Path) -> Result<Self, Problems> {
        self.with_text(&yaml::read_text(file)?, file)
    }

    pub(crate) fn with_text(mut self, text: &str, file: &Path) -> Result<Self, Problems> {
        let root = yaml::parse(text, file)?;
        Findings::gather(|findings| self.overlay(&root, findings))?;
        Ok(self)
    }

    fn overlay(&mut self, root: &Node, findings: &Findings) -> Option<()> {
        let keys = ["format", "releases", "checksums"];
        let fields = document(root, "the catalogue", &keys, findings)?;
        // Apart until the end, so that no entry inherits from another of this file.
        let (mut added, mut places) = (BTreeMap::new(), BTreeMap::new());
        for node in fields.list("releases") {
            let Some(entry) = self.read_entry(node, findings) else {
                continue;
            };
            if let Some(first) = places.insert(entry.version.clone(), &node.location) {
                let message = format!("the release {} is at {first} too", entry.version);
                findings.error(Problem::at(&node.location, message).help("merge the two"));
            }
            added.insert(entry.version.clone(), entry);
        }
        self.entries.extend(added);
        if let Some(checksums) = fields.optional("checksums", "a map", a_map) {
            self.add_checksums(checksums, findings);
        }
        Some(())
    }

    fn read_entry(&mut self, node: &Node, findings: &Findings) -> Option<Entry> {
        let keys = [&["version", "components"][..], &Marks::KEYS].concat();
        let fields = Reader::of(node, "a release", &keys, findings)?;
        let expected = "a full version, such as 1.34.3 or 1.34.3+acme.2";
        let version = fields.text("version", expected, version);
        let marks = Marks::read(&fields);
        let mut given = pins(fields.optional("components", PINS, a_map), findings);
        given.retain(|(name, _, at)| {
            let idle = idle_addon(name, at);
            idle.map(|warning| self.warnings.push(warning)).is_none()
        });
        let names = self.entries().flat_map(|entry| entry.components.keys());
        let known: BTreeSet<&str> = names.map(String::as_str).collect();
        for (name, _, at) in given.iter().filter(|(name, ..)| !known.contains(&**name)) {
            let all = || format!("use {}", Vec::from_iter(known.iter().copied()).join(", "));
            let help = suggest(name, known.iter().copied()).unwrap_or_else(all);
            findings.error(problem!(at, "`{name}` is not a component").help(help));
        }

        let version = version?;
        let base = self.nearest(Minor::of(&version));
        let inherited = base.map(|base| base.components.clone()).unwrap_or_default();
        let mut entry = Entry::new(version, inherited);
        entry.marks = marks;
        for (name, version, at) in given {
            entry.components.insert(name.clone(), version);
            entry.demanded.insert(name, at);
        }
        Some(entry)
    }
}
