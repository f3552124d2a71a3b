//! The names that a template sees, in Ansible's order of precedence.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::{Templar, Vars, convert};
use crate::base::problem::Location;

/// Where a variable comes from. A later rank wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    RoleDefaults,
    Inventory,
    /// What was gathered from the host.
    Facts,
    /// A play's `vars` and `vars_files`.
    PlayVars,
    RoleVars,
    /// The `vars` that a role is called with.
    RoleParams,
    TaskVars,
    /// `include_vars`.
    IncludedVars,
    /// `set_fact` and `register`.
    Results,
    /// The `vars` of an `include_tasks`, and keys written beside a dependency's name.
    IncludeParams,
    ExtraVars,
    Data,
}

#[derive(Clone)]
pub(super) enum Entry {
    /// Rendered each time that it is used, with the names in force there.
    Lazy(Value, Option<Location>),
    /// Never evaluated.
    Data(minijinja::Value),
    Unknown(String),
}

/// Variables of one rank. Cloning shares them.
#[derive(Clone)]
pub(crate) struct Layer {
    pub(super) rank: Rank,
    entries: Arc<HashMap<String, Entry>>,
}

impl Layer {
    fn new(rank: Rank, entries: impl Iterator<Item = (String, Entry)>) -> Self {
        let entries = Arc::new(entries.collect());
        Self { rank, entries }
    }

    pub(crate) fn lazy(rank: Rank, vars: Vars) -> Self {
        let entries = vars.into_iter();
        Self::new(rank, entries.map(|(k, v)| (k, Entry::Lazy(v, None))))
    }

    /// Lazy variables whose errors point to their own lines.
    pub(crate) fn located(rank: Rank, vars: Vec<(String, Value, Location)>) -> Self {
        let entry = |(name, value, at)| (name, Entry::Lazy(value, Some(at)));
        Self::new(rank, vars.into_iter().map(entry))
    }

    pub(crate) fn data(rank: Rank, vars: &Vars) -> Self {
        let entry = |(k, v): (&String, _)| (k.clone(), Entry::Data(convert::to_shared(v)));
        Self::new(rank, vars.iter().map(entry))
    }

    /// A name whose value a plan cannot know.
    pub(crate) fn unknown(rank: Rank, name: &str, reason: &str) -> Self {
        let entry = (name.to_owned(), Entry::Unknown(reason.to_owned()));
        Self::new(rank, std::iter::once(entry))
    }

    /// The same variables in one layer for each rank.
    pub(crate) fn condensed<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Vec<Layer> {
        let mut all: Vec<Layer> = Vec::new();
        for layer in layers {
            match all.iter_mut().find(|old| old.rank == layer.rank) {
                Some(old) => old.absorb(layer),
                None => all.push(layer.clone()),
            }
        }
        all
    }

    /// Adds the variables of `newer`, replacing those of the same name.
    pub(crate) fn absorb(&mut self, newer: &Layer) {
        let entries = newer.entries.iter().map(|(k, v)| (k.clone(), v.clone()));
        Arc::make_mut(&mut self.entries).extend(entries);
    }
}

impl fmt::Debug for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.entries.keys()).finish()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub(super) host: Option<(Templar, Arc<str>)>,
    /// Weakest first.
    layers: Vec<Layer>,
    pub(super) search_path: Arc<[PathBuf]>,
    pub(super) is_plan: bool,
    pub(super) is_guess: bool,
}

impl Scope {
    pub fn empty() -> Self {
        Self::default()
    }

    pub(super) fn of_host(templar: Templar, host: &str, layers: &[Layer]) -> Self {
        Self {
            host: Some((templar, host.into())),
            layers: layers.to_vec(),
            ..Self::default()
        }
    }

    /// Among layers of one rank, the last added wins.
    pub(crate) fn with(&self, layer: &Layer) -> Self {
        let mut scope = self.clone();
        if !layer.entries.is_empty() {
            let place = scope.layers.partition_point(|old| old.rank <= layer.rank);
            scope.layers.insert(place, layer.clone());
        }
        scope
    }

    /// This scope with its host's variables as `templar` has them.
    pub(crate) fn moved_to(&self, templar: &Templar) -> Self {
        let Some((_, host)) = &self.host else {
            return self.clone();
        };
        let (fresh, mut scope) = (templar.scope(host), self.clone());
        scope.layers.retain(|layer| layer.rank != Rank::Inventory);
        scope.host = fresh.host;
        fresh
            .layers
            .iter()
            .fold(scope, |scope, layer| scope.with(layer))
    }

    /// Those of `names` that a play, role or task has set, and not the inventory or `-e`.
    pub(crate) fn set_by_tasks<'n>(&self, names: &[&'n str]) -> Vec<&'n str> {
        let scope = self.current();
        let is_set = |name: &&str| {
            let layer = scope.layers.iter().rfind(|l| l.entries.contains_key(*name));
            layer.is_some_and(|l| !matches!(l.rank, Rank::Inventory | Rank::ExtraVars))
        };
        names.iter().copied().filter(is_set).collect()
    }

    /// For looking at tasks that may never run: lookups write nothing and run no command.
    pub(crate) fn guessing(&self) -> Self {
        Self {
            is_guess: true,
            ..self.planning(true)
        }
    }

    /// Adds values that are never evaluated as templates and that beat everything else.
    pub(crate) fn with_data(&self, data: Vars) -> Self {
        self.with(&Layer::data(Rank::Data, &data))
    }

    /// Adds a role's parameters, which are rendered where they are used.
    pub fn with_vars(&self, vars: Vars) -> Self {
        self.with(&Layer::lazy(Rank::RoleParams, vars))
    }

    /// Sets where lookups and `{% include %}` find files: the role's folder first, the
    /// playbook's last. `files/` or `templates/` in each is tried before the folder itself.
    pub fn with_search_path(&self, folders: Vec<PathBuf>) -> Self {
        Self {
            search_path: folders.into(),
            ..self.clone()
        }
    }

    /// In a plan, lookups write nothing.
    pub(crate) fn planning(&self, is_plan: bool) -> Self {
        Self {
            is_plan,
            ..self.clone()
        }
    }

    /// This scope with what is stored for its host now, under its own layers of the same rank.
    pub(super) fn current(&self) -> Self {
        let mut scope = self.clone();
        for layer in self.host.iter().flat_map(|(all, host)| all.stored(host)) {
            let place = scope.layers.partition_point(|old| old.rank < layer.rank);
            scope.layers.insert(place, layer);
        }
        scope
    }

    pub(super) fn entry(&self, name: &str) -> Option<&Entry> {
        self.layers.iter().rev().find_map(|l| l.entries.get(name))
    }

    pub(super) fn names(&self) -> Vec<&str> {
        let keys = self.layers.iter().flat_map(|layer| layer.entries.keys());
        let mut names: Vec<&str> = keys.map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}
