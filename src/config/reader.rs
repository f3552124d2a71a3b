//! What the list of keys adds to the reader: defaults and choices.
//!
//! A value of the wrong shape reads as absent here: `shape` has already reported it.

use std::path::PathBuf;

use super::keys::{Keys, Shape};
use super::values;
use crate::ansible::inventory::Vars;
use crate::base::problem::{Location, Problem, suggest};
use crate::base::yaml::Node;
pub(crate) use crate::base::yaml::reader::{Findings, locate, place};

pub(crate) type Reader<'a> = crate::base::yaml::reader::Reader<'a, Keys>;

type Entry<'a> = (&'a str, &'a Location, &'a Node);

/// Of the settings that each host gets its own copy of.
const MAX_COPIED_BYTES: usize = 64 << 20;

impl Findings {
    /// Counts one host's copy of a setting towards the memory limit. `None` once that is exceeded.
    pub(super) fn charge(&self, bytes: impl FnOnce() -> usize, at: &Location) -> Option<()> {
        let before = Some(self.copied.get()).filter(|bytes| *bytes <= MAX_COPIED_BYTES)?;
        self.copied.set(before.saturating_add(bytes()));
        if self.copied.get() <= MAX_COPIED_BYTES {
            return Some(());
        }
        let cause = format!(
            "with this for each of its hosts, the hosts' settings are larger than the limit of {} MiB",
            MAX_COPIED_BYTES >> 20
        );
        self.error(Problem::at(at, cause).help("shorten it, or give it to fewer hosts"));
        None
    }
}

impl<'a> Reader<'a> {
    /// The key's value or its default. `None` if it has neither, or is refused.
    pub(crate) fn value<T>(
        &self,
        path: &str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        let text = match self.node(path) {
            Some(node) => node.as_text(),
            None => self.keys.find(path)?.default,
        };
        self.accept(path, &self.location(path), parse(text?))
    }

    /// Off, too, if it is refused.
    pub(crate) fn flag(&self, path: &str) -> bool {
        self.value(path, values::boolean) == Some(true)
    }

    pub(crate) fn certificates(&self, path: &str) -> Option<String> {
        self.value(path, |text| values::certificates(text, self.folder()))
    }

    pub(crate) fn entries(&self, path: &str) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.node(path).into_iter().flat_map(Node::entries)
    }

    pub(crate) fn variables(&self, path: &str) -> Vars {
        let map = self.node(path).map(Node::to_value);
        map.and_then(|map| map.as_object().cloned())
            .unwrap_or_default()
    }

    pub(crate) fn path(&self, path: &str) -> Option<PathBuf> {
        self.value(path, |text| values::path(text, self.folder()))
    }

    /// The item of `meanings` whose index is that of the key's value among its choices.
    pub(crate) fn choice<T: Copy>(&self, path: &str, meanings: &[T]) -> Option<T> {
        let Shape::Choice { built, planned } = self.keys.find(path)?.shape else {
            return None;
        };
        self.value(path, |text| {
            let found = built.iter().zip(meanings).find(|(name, _)| **name == text);
            found.map(|(_, meaning)| *meaning).ok_or_else(|| {
                let usable = format!("use `{}`", built.join("` or `"));
                match planned.contains(&text) {
                    true => values::refuse(text, "is not supported by this release").help(usable),
                    false => values::refuse(text, "is not a known value")
                        .help(suggest(text, built.iter().copied()).unwrap_or(usable)),
                }
            })
        })
    }
}
