//! Reads typed values from their source text, and gathers what is wrong.
//!
//! A value of the wrong shape reads as absent here: `shape` has already reported it.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::keys::{Keys, Shape};
use super::values;
use crate::base::problem::{Location, Problem, Problems, suggest};
use crate::base::yaml::Node;

/// More than this many errors come from one mistake repeated, or from the wrong file.
pub(crate) const MAX_REPORTED: usize = 200;

/// Of the settings that each host gets its own copy of.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// The errors and warnings of one load. A group's variable is found once for each host, and reported once.
#[derive(Default)]
pub(crate) struct Findings {
    errors: RefCell<IndexSet<Problem>>,
    warnings: RefCell<IndexSet<Problem>>,
    copied: Cell<usize>,
}

impl Findings {
    pub(crate) fn error(&self, problems: impl Into<Problems>) {
        self.errors.borrow_mut().extend(problems.into().0);
    }

    pub(crate) fn warn(&self, problem: Problem) {
        self.warnings.borrow_mut().insert(problem);
    }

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

    pub(crate) fn take<T>(&self, result: Result<T, impl Into<Problems>>) -> Option<T> {
        result.map_err(|found| self.error(found)).ok()
    }

    /// The errors, and the warnings.
    pub(crate) fn finish(&self) -> (Problems, Vec<Problem>) {
        (
            Problems(tidy(self.errors.take())),
            tidy(self.warnings.take()),
        )
    }
}

/// Sorts by file and line.
fn tidy(problems: IndexSet<Problem>) -> Vec<Problem> {
    let mut problems = Vec::from_iter(problems);
    problems.sort_by(|a, b| a.location.cmp(&b.location));
    if problems.len() > MAX_REPORTED {
        problems.truncate(MAX_REPORTED);
        problems.push(Problem::new(format!(
            "only the first {MAX_REPORTED} are shown"
        )));
    }
    problems
}

/// Adds the key's name and location to a parser's problem.
pub(crate) fn place(problem: Problem, subject: &str, at: &Location) -> Problem {
    Problem {
        location: Some(at.clone()),
        message: format!("{subject}: {}", problem.message),
        help: problem.help,
    }
}

/// The line of the key at the dotted `path`, or of its nearest parent.
pub(crate) fn locate(root: &Node, path: &str) -> Location {
    let (mut node, mut at) = (root, &root.location);
    for step in path.split('.') {
        match node.entries().find(|(name, ..)| *name == step) {
            Some((_, key, value)) => (node, at) = (value, key),
            None => break,
        }
    }
    at.clone()
}

/// Reads keys by their full paths, from the whole file or from one entry of a list.
pub(crate) struct Reader<'a> {
    root: &'a Node,
    /// The path of `root` itself.
    base: &'a str,
    /// A path with a `*`, and what messages call it.
    alias: Option<(&'a str, &'a str)>,
    keys: &'a Keys,
    pub findings: &'a Findings,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(root: &'a Node, keys: &'a Keys, findings: &'a Findings) -> Self {
        Self {
            root,
            base: "",
            alias: None,
            keys,
            findings,
        }
    }

    /// A reader for each entry of the list at `path`.
    pub(crate) fn each(&self, path: &'a str) -> impl Iterator<Item = Reader<'a>> + use<'a> {
        let items = self.node(path).and_then(Node::as_seq).unwrap_or_default();
        let (alias, keys, findings) = (self.alias, self.keys, self.findings);
        items.iter().map(move |root| Reader {
            root,
            base: path,
            alias,
            keys,
            findings,
        })
    }

    /// A reader for `root`, whose keys are listed below `base` and written below `shown`.
    pub(crate) fn within(&self, base: &'a str, shown: &'a str, root: &'a Node) -> Self {
        Self {
            root,
            base,
            alias: Some((base, shown)),
            ..*self
        }
    }

    fn subject(&self, path: &str) -> String {
        (self.alias).map_or(path.to_owned(), |(base, shown)| {
            path.replacen(base, shown, 1)
        })
    }

    /// The folder that relative paths start from.
    pub(crate) fn folder(&self) -> &'a Path {
        self.root.location.file.parent().unwrap_or(Path::new(""))
    }

    fn relative<'p>(&self, path: &'p str) -> &'p str {
        path.strip_prefix(self.base)
            .unwrap_or(path)
            .trim_start_matches('.')
    }

    /// The value at `path`, unless it is absent or null.
    pub(crate) fn node(&self, path: &str) -> Option<&'a Node> {
        let node = self
            .relative(path)
            .split('.')
            .try_fold(self.root, Node::get);
        node.filter(|node| !node.is_null())
    }

    pub(crate) fn location(&self, path: &str) -> Location {
        locate(self.root, self.relative(path))
    }

    pub(crate) fn accept<T>(
        &self,
        path: &str,
        at: &Location,
        parsed: Result<T, Problem>,
    ) -> Option<T> {
        self.findings
            .take(parsed.map_err(|problem| place(problem, &self.subject(path), at)))
    }

    pub(crate) fn refuse(&self, path: &str, problem: Problem) {
        self.findings
            .error(place(problem, &self.subject(path), &self.location(path)));
    }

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

    /// The valid values of a key that holds one or several.
    pub(crate) fn values<T>(
        &self,
        path: &str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Vec<T> {
        let items = self
            .node(path)
            .map(|node| node.as_seq().unwrap_or(std::slice::from_ref(node)));
        let items = items
            .unwrap_or_default()
            .iter()
            .filter(|item| !item.is_null());
        items
            .filter_map(|item| self.accept(path, &item.location, parse(item.as_text()?)))
            .collect()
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
