//! What one inventory may hold. Ranges, parents and aliases multiply what is written, so the
//! products are limited, and not only the files.

use serde_json::Value;

use super::{Inventory, Layer};
use crate::base::problem::{Location, Problem};

pub(crate) const MAX_HOSTS: usize = 100_000;
const LONGEST_GROUP_NAME: usize = 255;
const MAX_ENTRIES: usize = 1_000_000;
const MAX_MEMBERSHIPS: usize = 5_000_000;
const MAX_HOST_VARIABLES: usize = 10_000_000;
/// Of the variables in all files, and of one listing.
pub(super) const MOST_BYTES: usize = 256 << 20;
/// What a value takes besides its text.
pub(super) const VALUE_BYTES: usize = 32;
/// A reader stops after this many faults, which come from one mistake or from the wrong file.
pub(super) const MAX_PROBLEMS: usize = 200;

/// A long name counts as several.
pub(super) fn weight(name: &str) -> usize {
    1 + name.len() / 64
}

/// Roughly the bytes that a copy of `value` takes, in memory or printed.
pub(crate) fn size_of(value: &Value) -> usize {
    size_at(value, 0)
}

fn size_at(value: &Value, indent: usize) -> usize {
    let inner = |value| size_at(value, indent + 4);
    let content = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(inner).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + inner(item)).sum(),
        _ => 0,
    };
    VALUE_BYTES + indent + content
}

pub(super) fn too_many_hosts(origin: &Location) -> Problem {
    problem!(origin, "more than the limit of {MAX_HOSTS} hosts")
        .help("check the bounds of the ranges")
}

/// What has been read so far. Once a limit is passed, nothing more is.
#[derive(Clone, Debug, Default)]
pub(super) struct Budget {
    entries: usize,
    bytes: usize,
    pub refusal: Option<Problem>,
}

impl Budget {
    pub(crate) fn is_spent(&self) -> bool {
        self.refusal.is_some()
    }

    pub(crate) fn refuse(&mut self, problem: Problem) {
        self.refusal.get_or_insert(problem);
    }

    pub(crate) fn name_group(&mut self, name: &str, origin: &Location) {
        if name.len() > LONGEST_GROUP_NAME {
            let cause =
                format!("a group's name is longer than the limit of {LONGEST_GROUP_NAME} bytes");
            self.refuse(Problem::at(origin, cause).help("choose a shorter name"));
        }
    }

    /// Pays for `count` hosts with names like `name`, listed in `group`.
    pub(crate) fn list(&mut self, group: &str, name: &str, count: usize, origin: &Location) {
        self.entries += count * (weight(group) + weight(name) - 1);
        if self.entries > MAX_ENTRIES {
            let cause = format!(
                "groups list more than the limit of {MAX_ENTRIES} hosts in all, with ranges expanded"
            );
            self.refuse(Problem::at(origin, cause).help("check the bounds of the ranges"));
        }
    }

    /// Pays for the variables of a YAML file, whose aliases can make a few lines large.
    pub(crate) fn hold(&mut self, layer: &Layer) {
        for variable in layer.values() {
            self.bytes += size_of(&variable.value);
            if self.bytes > MOST_BYTES {
                let cause = format!(
                    "the inventory's variables are larger than the limit of {} MiB, with aliases expanded",
                    MOST_BYTES >> 20
                );
                let problem = Problem::at(&variable.location, cause);
                return self.refuse(problem.help("set what hosts share once, in a group"));
            }
        }
    }
}

impl Inventory {
    /// Bounds every later walk up from each host, and down from each group.
    pub(super) fn check_memberships(&self) -> Result<(), Problem> {
        let position = |name: &String| Some((self.groups.get_index_of(name)?, weight(name)));
        let parents: Vec<Vec<(usize, usize)>> = (self.groups.values())
            .map(|group| group.parents.iter().filter_map(position).collect())
            .collect();
        // For each group, the last walk that came to it.
        let mut reached = vec![usize::MAX; parents.len()];
        let mut total: usize = 0;
        for (start, (name, group)) in self.groups.iter().enumerate() {
            let members = group.hosts.len() + group.children.len();
            let (mut ways, mut pending) = (weight(name), vec![start]);
            while let Some(next) = pending.pop().filter(|_| members > 0) {
                for &(parent, weight) in parents.get(next).into_iter().flatten() {
                    ways += weight;
                    if let Some(last) = reached.get_mut(parent).filter(|last| **last != start) {
                        *last = start;
                        pending.push(parent);
                    }
                }
            }
            total = total.saturating_add(members.saturating_mul(ways));
            if total > MAX_MEMBERSHIPS {
                let cause = format!(
                    "with `{name}`, groups have more than the limit of {MAX_MEMBERSHIPS} members in all, counting those of their children"
                );
                let problem = Problem::at(&group.location, cause);
                return Err(problem.help("nest groups less deeply, or give them fewer parents"));
            }
        }
        Ok(())
    }

    /// Bounds every later pass over each host's variables.
    pub(super) fn check_variables(&self) -> Result<(), Problem> {
        let mut total = 0;
        for (name, host) in &self.hosts {
            let names = self.layers(name).into_iter().flat_map(Layer::keys);
            total += names.map(|name| weight(name)).sum::<usize>();
            if total > MAX_HOST_VARIABLES {
                let cause = format!(
                    "with `{name}`, hosts have more than the limit of {MAX_HOST_VARIABLES} variables in all, counting those of their groups"
                );
                let problem = Problem::at(&host.location, cause);
                return Err(problem.help("gather variables in maps, or split the inventory"));
            }
        }
        Ok(())
    }
}
