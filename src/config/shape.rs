//! Checks a file against the list of keys: unknown keys, missing keys and wrong kinds of value.

use super::addons;
use super::entry::Schema;
use super::keys::{self, KEYS, Key, Keys, Shape};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::reader::{MAX_REPORTED, missing_key, unknown_key};
use crate::base::yaml::{Kind, Node};

// Later checks and steps compare entries with each other, so their number is limited here, once.
/// In one list of registries, roles, addons or the like.
const MAX_SECTIONS: usize = 1_000;
/// In all lists and maps of settings together.
const MAX_ENTRIES: usize = 20_000;

/// Keys in `excused` may be missing though required. An error means that the file is too large to read on.
pub(super) fn check(schema: &Schema, root: &Node, excused: &[&str]) -> Result<Problems, Problem> {
    let mut checker = Checker {
        schema,
        excused,
        problems: Problems::default(),
        entries: 0,
        refusal: None,
    };
    checker.section("", root, &root.location);
    checker.refusal.map_or(Ok(checker.problems), Err)
}

struct Checker<'a> {
    schema: &'a Schema,
    excused: &'a [&'a str],
    problems: Problems,
    entries: usize,
    refusal: Option<Problem>,
}

impl Checker<'_> {
    fn section(&mut self, path: &str, map: &Node, at: &Location) {
        let keys = &self.schema.keys;
        for (name, at, value) in map.entries() {
            match keys.below(path).find(|key| key.split().1 == name) {
                Some(_) if value.is_null() => {}
                Some(key) => self.value(key, value, at),
                None if self.problems.0.len() > MAX_REPORTED => {}
                None => self.problems.push(unknown(keys, path, name, at)),
            }
        }
        for key in keys.below(path).filter(|key| key.required) {
            let name = key.split().1;
            if map.get(name).is_none_or(Node::is_null) && !self.excused.contains(&key.path) {
                let at = map.get(name).map_or(at, |empty| &empty.location);
                let help = format!("add `{name}: {}`", key.example.unwrap_or("..."));
                self.problems.push(missing_key(key.path, at).help(help));
            }
        }
    }

    fn count(&mut self, key: &Key, node: &Node, at: &Location) -> Result<(), Problem> {
        let count = match (key.shape, &node.kind) {
            (Shape::Addons | Shape::TextMap, Kind::Map(entries)) => entries.len(),
            (_, Kind::Seq(items)) => items.len(),
            _ => 0,
        };
        self.entries += count;
        let cause = if matches!(key.shape, Shape::Sections | Shape::Addons) && count > MAX_SECTIONS
        {
            format!("{count} entries are more than the limit of {MAX_SECTIONS}")
        } else if self.entries > MAX_ENTRIES {
            format!(
                "with these, the file's lists have more than the limit of {MAX_ENTRIES} entries"
            )
        } else {
            return Ok(());
        };
        Err(problem!(at, "{}: {cause}", key.path).help("list fewer"))
    }

    fn value(&mut self, key: &Key, node: &Node, at: &Location) {
        self.refusal = (self.refusal.take()).or_else(|| self.count(key, node, at).err());
        if self.refusal.is_some() {
            return;
        }
        match (key.shape, &node.kind) {
            (Shape::Section, Kind::Map(_)) => self.section(key.path, node, at),
            (Shape::Sections, Kind::Seq(items)) => {
                for item in items {
                    match item.kind {
                        Kind::Map(_) => self.section(key.path, item, &item.location),
                        _ => self.wrong(key, "each entry to be a map", item, &item.location),
                    }
                }
            }
            (Shape::Texts | Shape::Inventory, Kind::Seq(items)) => {
                for item in items {
                    self.single(key, item, &item.location);
                }
            }
            (Shape::Addons, Kind::Map(_)) => {
                for (name, at, addon) in node.entries() {
                    self.addon(name, addon, at);
                }
            }
            (Shape::Manifests, _) => {
                let items = node.as_seq().unwrap_or(std::slice::from_ref(node));
                for item in items.iter().filter(|item| item.as_map().is_none()) {
                    self.single(key, item, &item.location);
                }
            }
            (Shape::TextMap, Kind::Map(_)) => {
                for (_, at, value) in node.entries() {
                    self.single(key, value, at);
                }
            }
            (Shape::Map | Shape::KubeletConfig | Shape::Inventory, Kind::Map(_)) => {}
            // Its reader refuses what is neither a map nor a file.
            (Shape::Document, _) => {}
            (
                Shape::Section | Shape::TextMap | Shape::Map | Shape::KubeletConfig | Shape::Addons,
                _,
            ) => {
                self.wrong(key, "a map", node, at);
            }
            (Shape::Sections, _) => self.wrong(key, "a list", node, at),
            _ => self.single(key, node, at),
        }
    }

    fn addon(&mut self, name: &str, node: &Node, at: &Location) {
        let schema = self.schema;
        let entry = addons::entry_for(schema, name, node);
        let section = entry.map_or(keys::ANY_ADDON.to_owned(), |entry| entry.section());
        let first = self.problems.0.len();
        match schema.keys.find(&section) {
            _ if node.is_null() => self.section(&section, node, at),
            // A misspelt name is one fault, however many of the meant entry's options follow it.
            _ if entry.is_none() && addons::is_misspelt_entry(schema, name, node) => {}
            Some(key) => self.value(key, node, at),
            None => {}
        }
        let shown = format!("addons.{}", name.escape_debug());
        for problem in self.problems.0.iter_mut().skip(first) {
            problem.message = problem.message.replacen(keys::ANY_ADDON, &shown, 1);
        }
    }

    fn single(&mut self, key: &Key, node: &Node, at: &Location) {
        match &node.kind {
            Kind::Scalar(_) if !node.is_null() => {}
            _ => self.wrong(key, "a single value", node, at),
        }
    }

    fn wrong(&mut self, key: &Key, wanted: &str, node: &Node, at: &Location) {
        let cause = format!("{}: expected {wanted}, found {}", key.path, node.describe());
        let help = match (key.shape, key.example.or(key.default)) {
            (Shape::Section, _) => format!(
                "its keys are {}",
                names(&self.schema.keys, key.path).join(", ")
            ),
            (_, Some(example)) => format!("for example `{}: {example}`", key.split().1),
            (_, None) => key.about.into(),
        };
        self.problems.push(Problem::at(at, cause).help(help));
    }
}

fn names(keys: &Keys, section: &str) -> Vec<&'static str> {
    keys.below(section).map(|key| key.split().1).collect()
}

fn unknown(keys: &Keys, section: &str, name: &str, at: &Location) -> Problem {
    let same = (KEYS.iter()).filter(|key| key.split().1 == name || key.path == name);
    let paths = Vec::from_iter(same.map(|key| format!("`{}`", key.path))).join(" or ");
    let elsewhere = (!paths.is_empty())
        .then(|| format!("did you mean {paths}? Each `.` is a level of indentation"));
    let within = (!section.is_empty()).then(|| format!("`{section}`"));
    unknown_key(
        name,
        at,
        within.as_deref(),
        &names(keys, section),
        elsewhere,
    )
}
