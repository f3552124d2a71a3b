//! Reads typed values from a file's maps, and gathers what is wrong with its line.

use std::cell::{Cell, RefCell};
use std::path::Path;

use indexmap::IndexSet;

use crate::base::problem::{Location, Problem, Problems, suggest};
use crate::base::yaml::Node;

/// More than this many errors come from one mistake repeated, or from the wrong file.
pub(crate) const MAX_REPORTED: usize = 200;

/// The errors and warnings of one load. A group's variable is found once for each host, and reported once.
#[derive(Default)]
pub(crate) struct Findings {
    errors: RefCell<IndexSet<Problem>>,
    warnings: RefCell<IndexSet<Problem>>,
    /// The bytes that the load has copied so far, for one that limits them.
    pub copied: Cell<usize>,
}

impl Findings {
    /// What `read` makes, if it finds no error. It gives `None` only after one.
    pub(crate) fn gather<T>(read: impl FnOnce(&Self) -> Option<T>) -> Result<T, Problems> {
        let findings = Self::default();
        let value = read(&findings).filter(|_| !findings.has_errors());
        value.ok_or_else(|| findings.finish().0)
    }

    pub(crate) fn has_errors(&self) -> bool {
        !self.errors.borrow().is_empty()
    }

    pub(crate) fn error(&self, problems: impl Into<Problems>) {
        self.errors.borrow_mut().extend(problems.into().0);
    }

    pub(crate) fn warn(&self, problem: Problem) {
        self.warnings.borrow_mut().insert(problem);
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
        problems.push(problem!("only the first {MAX_REPORTED} are shown"));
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
/// `K` is the format's list of keys, if it has one.
pub(crate) struct Reader<'a, K = ()> {
    root: &'a Node,
    /// The path of `root` itself.
    base: &'a str,
    /// A path with a `*`, and what messages call it.
    alias: Option<(&'a str, &'a str)>,
    pub keys: &'a K,
    pub findings: &'a Findings,
}

impl<'a, K> Reader<'a, K> {
    pub(crate) fn new(root: &'a Node, keys: &'a K, findings: &'a Findings) -> Self {
        Self {
            root,
            base: "",
            alias: None,
            keys,
            findings,
        }
    }

    /// A reader for each entry of the list at `path`.
    pub(crate) fn each(&self, path: &'a str) -> impl Iterator<Item = Reader<'a, K>> + use<'a, K> {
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
}

/// For a format with no list of keys, whose maps each name their own.
impl<'a> Reader<'a> {
    /// A reader for `root`, which messages call `what`, if it is a map. Other keys than `known` are errors.
    pub(crate) fn of(
        root: &'a Node,
        what: &str,
        known: &[&str],
        findings: &'a Findings,
    ) -> Option<Self> {
        if root.as_map().is_none() {
            let message = format!("{what} must be a map, not {}", root.describe());
            let help = format!("its keys are: {}", known.join(", "));
            findings.error(Problem::at(&root.location, message).help(help));
            return None;
        }
        for (name, at, _) in root.entries().filter(|(name, ..)| !known.contains(name)) {
            findings.error(unknown_key(name, at, Some(what), known, None));
        }
        Some(Self::new(root, &(), findings))
    }

    /// The value of `key`, if `read` accepts it as what `expected` describes. A null is a value here.
    pub(crate) fn optional<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Node) -> Option<T>,
    ) -> Option<T> {
        let node = self.root.get(key)?;
        self.findings
            .take(read(node).ok_or_else(|| cannot_be(key, node, expected)))
    }

    pub(crate) fn required<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Node) -> Option<T>,
    ) -> Option<T> {
        if self.root.get(key).is_none() {
            self.findings
                .error(missing_key(key, &self.root.location).help(format!("add it: {expected}")));
        }
        self.optional(key, expected, read)
    }

    /// A required single value.
    pub(crate) fn text<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Option<T> {
        self.required(key, expected, |node| read(node.as_text()?))
    }

    /// A list that may be left out.
    pub(crate) fn list(&self, key: &str) -> &'a [Node] {
        let list = self
            .node(key)
            .and_then(|_| self.optional(key, "a list", Node::as_seq));
        list.unwrap_or_default()
    }
}

fn cannot_be(key: &str, node: &Node, expected: &str) -> Problem {
    let found = match node.as_text() {
        Some(text) if !node.is_null() => format!("`{:.100}`", text.escape_debug().to_string()),
        _ => node.describe().to_owned(),
    };
    problem!(&node.location, "`{key}` cannot be {found}").help(format!("expected {expected}"))
}

pub(crate) fn missing_key(path: &str, at: &Location) -> Problem {
    problem!(at, "`{path}` is required")
}

/// `advice` is for a name that misspells none of `known`.
pub(crate) fn unknown_key(
    name: &str,
    at: &Location,
    within: Option<&str>,
    known: &[&str],
    advice: Option<String>,
) -> Problem {
    const MAX_SHOWN: usize = 80;
    let name = &*String::from_iter(name.chars().take(MAX_SHOWN));
    let help = suggest(name, known.iter().copied())
        .or(advice)
        .unwrap_or_else(|| format!("the keys here are {}", known.join(", ")));
    // With no space after the colon, the value is part of the key, and may be a password.
    let (name, help) = match name.split_once([':', '=']) {
        Some((name, _)) => (
            name,
            "write `key: value`, with a space after the colon".into(),
        ),
        None => (name, help),
    };
    let name = name.escape_debug();
    let cause = match within {
        None => format!("unknown key `{name}`"),
        Some(map) => format!("unknown key `{name}` in {map}"),
    };
    Problem::at(at, cause).help(help)
}
