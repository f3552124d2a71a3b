//! Ansible inventories: hosts, groups and variables, with the place each was written.

mod append;
mod edit;
mod folder;
mod host_range;
mod ini;
mod limits;
mod listing;
mod literal;
mod pattern;
mod python;
mod script;
mod source;
#[cfg(test)]
pub(crate) mod tests;
mod vars_files;
mod yaml_form;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use crate::ansible::cfg::Config;
use crate::base::problem::{Location, Problem, Problems};

pub(crate) use append::{Addition, append};
pub(crate) use host_range::expand as expand_range;
pub(crate) use limits::{MAX_HOSTS, size_of};
pub(crate) use listing::Listing;
pub(crate) use python::{to_json, to_yaml};
pub(crate) use source::Loader;

pub type Vars = serde_json::Map<String, Value>;

const ALL: &str = "all";
const UNGROUPED: &str = "ungrouped";
/// The names of this machine, which plays can use though no inventory has them.
const LOCALHOST: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A variable's value, not rendered, and where it was set.
#[derive(Clone, Debug)]
pub struct Variable {
    pub(crate) value: Value,
    pub(crate) location: Location,
    /// The same with numbers and booleans as text, where that differs: `1.30`, not 1.3.
    pub(crate) as_written: Option<Value>,
}

impl Variable {
    fn new(value: Value, origin: &Location) -> Self {
        Self {
            value,
            location: origin.clone(),
            as_written: None,
        }
    }
}

/// Variables that were set together.
pub type Layer = IndexMap<String, Variable>;

/// One host's variables, not yet merged.
pub struct Lookup<'a>(Vec<&'a Layer>);

impl<'a> Lookup<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Variable> {
        self.0.iter().rev().find_map(|layer| layer.get(name))
    }
}

#[derive(Clone, Debug)]
struct Host {
    location: Location,
    /// The groups that list it directly.
    groups: IndexSet<String>,
    /// From the inventory itself, then from `host_vars`. The hosts of a range share theirs.
    vars: Vec<Arc<Layer>>,
}

impl Host {
    fn add_vars(&mut self, vars: Arc<Layer>) {
        match self.vars.last_mut().and_then(Arc::get_mut) {
            _ if vars.is_empty() => {}
            Some(last) if Arc::strong_count(&vars) == 1 => last.extend(Arc::unwrap_or_clone(vars)),
            _ => self.vars.push(vars),
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.vars.iter().map(Arc::as_ref)
    }
}

#[derive(Clone, Debug)]
struct Group {
    location: Location,
    hosts: IndexSet<String>,
    /// Each with the line that made it a child.
    children: IndexMap<String, Location>,
    parents: IndexSet<String>,
    vars: Layer,
    priority: i64,
    /// The longest way down from `all`.
    depth: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    hosts: IndexMap<String, Host>,
    groups: IndexMap<String, Group>,
    /// What each `group_vars` folder says of each group, in the order of the sources.
    group_vars: Vec<IndexMap<String, Layer>>,
    /// How many of those a listing shows under their groups, if not all.
    shown_folders: Option<usize>,
    /// From `host_vars`, for the names in [`LOCALHOST`] that are not hosts.
    implicit_vars: IndexMap<String, Layer>,
    warnings: Vec<Problem>,
    budget: limits::Budget,
}

impl Inventory {
    /// Reads files, folders, executables and `a,b,` lists, as Ansible's `-i` does.
    pub fn load(sources: &[PathBuf]) -> Result<Self, Problems> {
        let mut loader = Loader::configured(&Config::default());
        for source in sources {
            loader.add_source(source);
        }
        loader.finish()
    }

    /// In the order first written.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.keys().map(String::as_str)
    }

    pub(crate) fn group_names(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    pub(crate) fn has_host(&self, host: &str) -> bool {
        self.hosts.contains_key(host)
    }

    /// Whether `host` means this machine, without being in the inventory.
    pub(crate) fn is_implicit_localhost(&self, host: &str) -> bool {
        LOCALHOST.contains(&host) && !self.has_host(host)
    }

    pub(crate) fn has_group(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    /// The group's own hosts, then its children's. An unknown group has none.
    pub(crate) fn group(&self, name: &str) -> Vec<&str> {
        let family = self.reachable([name], |group| group.children.keys());
        let hosts = family.values().flat_map(|group| &group.hosts);
        let once: IndexSet<&str> = hosts.map(String::as_str).collect();
        once.into_iter().collect()
    }

    /// The host's groups and their ancestors but for `all`, sorted: Ansible's `group_names`.
    pub(crate) fn groups_of(&self, host: &str) -> Vec<&str> {
        let mut names: Vec<&str> = self.ancestry(host).into_keys().collect();
        names.retain(|name| *name != ALL);
        names.sort_unstable();
        names
    }

    /// The host's variables, merged by Ansible's precedence and not rendered.
    pub(crate) fn host_vars(&self, host: &str) -> Vars {
        let each = self.variables(host).into_iter();
        each.map(|(name, variable)| (name.to_owned(), variable.value.clone()))
            .collect()
    }

    /// As [`Self::host_vars`], without copying, and with locations.
    pub(crate) fn variables(&self, host: &str) -> IndexMap<&str, &Variable> {
        let each = self.layers(host).into_iter().flatten();
        each.map(|(name, variable)| (name.as_str(), variable))
            .collect()
    }

    /// The one definition of `name` that wins for this host.
    pub(crate) fn variable(&self, host: &str, name: &str) -> Option<&Variable> {
        self.lookup(host).get(name)
    }

    /// For reading a few of a host's variables, however many it has.
    pub fn lookup(&self, host: &str) -> Lookup<'_> {
        Lookup(self.layers(host))
    }

    /// Where the host first appears.
    pub(crate) fn host_location(&self, host: &str) -> Option<&Location> {
        self.hosts.get(host).map(|host| &host.location)
    }

    /// Where the group first appears.
    pub(crate) fn group_location(&self, group: &str) -> Option<&Location> {
        self.groups.get(group).map(|group| &group.location)
    }

    /// The source that first names the host: Ansible's `inventory_file`.
    pub(crate) fn host_source(&self, host: &str) -> Option<&Path> {
        self.host_location(host).map(|location| &*location.file)
    }

    pub(crate) fn warnings(&self) -> &[Problem] {
        &self.warnings
    }

    /// Every set of variables that applies to the host, weakest first.
    /// A host that is not in the inventory has those of `all`.
    pub(crate) fn layers(&self, name: &str) -> Vec<&Layer> {
        let mut groups = self.ancestry(name);
        groups.extend(self.groups.get(ALL).map(|all| (ALL, all)));
        let mut groups: Vec<(&str, &Group)> = groups.into_iter().collect();
        groups.sort_by_key(|(name, group)| (group.depth, group.priority, *name));
        let mut layers: Vec<&Layer> = groups.iter().map(|(_, group)| &group.vars).collect();
        layers.extend(self.group_vars.iter().filter_map(|folder| folder.get(ALL)));
        for folder in &self.group_vars {
            let others = groups.iter().filter(|(name, _)| *name != ALL);
            layers.extend(others.filter_map(|(name, _)| folder.get(*name)));
        }
        match self.hosts.get(name) {
            Some(host) => layers.extend(host.layers()),
            None => layers.extend(self.implicit_vars.get(name)),
        }
        layers.retain(|layer| !layer.is_empty());
        layers
    }

    /// What the sources themselves set, each once however many hosts share it.
    fn own_layers(&self) -> impl Iterator<Item = &Layer> {
        let mut seen = HashSet::new();
        let of_hosts = self.hosts.values().flat_map(Host::layers);
        (of_hosts.filter(move |layer| seen.insert(std::ptr::from_ref(*layer))))
            .chain(self.groups.values().map(|group| &group.vars))
    }

    fn ancestry(&self, host: &str) -> IndexMap<&str, &Group> {
        let direct = self.hosts.get(host).into_iter().flat_map(|h| &h.groups);
        self.reachable(direct.map(String::as_str), |group| group.parents.iter())
    }

    /// The groups in `start` and all that `next` leads to, breadth first.
    fn reachable<'a, 'b, I: Iterator<Item = &'a String>>(
        &'a self,
        start: impl IntoIterator<Item = &'b str>,
        next: impl Fn(&'a Group) -> I,
    ) -> IndexMap<&'a str, &'a Group> {
        let find = |name: &str| {
            let (name, group) = self.groups.get_key_value(name)?;
            Some((name.as_str(), group))
        };
        let mut found: IndexMap<_, _> = start.into_iter().filter_map(find).collect();
        let mut visited = 0;
        while let Some((_, &group)) = found.get_index(visited) {
            found.extend(next(group).filter_map(|name| find(name)));
            visited += 1;
        }
        found
    }
}
