//! Reads the maps of a stored format, noting every fault with its line.

use semver::Version;

pub(super) use crate::artifacts::pins::sha256;
use crate::base::problem::{Problem, Problems, closest};
use crate::base::yaml::Node;

/// The version of the release, bundle and catalogue formats that this build reads and writes.
pub(super) const FORMAT: u64 = 1;

/// A map whose keys are all known.
pub(crate) struct Fields<'a> {
    node: &'a Node,
    what: &'a str,
}

impl<'a> Fields<'a> {
    /// A whole file. Its format is checked first, since a newer one may have any keys.
    pub(crate) fn document(
        node: &'a Node,
        what: &'a str,
        keys: &[&str],
        problems: &mut Problems,
    ) -> Option<Self> {
        let format = node.get("format");
        let at = &format.unwrap_or(node).location;
        match format.and_then(Node::as_text).map(str::parse::<u64>) {
            Some(Ok(FORMAT)) => return Self::of(node, what, keys, problems),
            Some(Ok(newer)) if newer > FORMAT => problems.push(
                Problem::at(
                    at,
                    format!("{what} has format {newer}, and this provision reads format {FORMAT}"),
                )
                .help("use a newer provision"),
            ),
            _ => problems.push(
                Problem::at(at, format!("{what} does not state a known format"))
                    .help(format!("it starts with `format: {FORMAT}`")),
            ),
        }
        None
    }

    pub(crate) fn of(
        node: &'a Node,
        what: &'a str,
        keys: &[&str],
        problems: &mut Problems,
    ) -> Option<Self> {
        let known = format!("its keys are: {}", keys.join(", "));
        if node.as_map().is_none() {
            let message = format!("{what} must be a map, not {}", node.describe());
            problems.push(Problem::at(&node.location, message).help(known));
            return None;
        }
        for (key, at, _) in node.entries().filter(|(key, ..)| !keys.contains(key)) {
            let help = match closest(key, keys.iter().copied()) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => known.clone(),
            };
            problems.push(Problem::at(at, format!("unknown key `{key}` in {what}")).help(help));
        }
        Some(Self { node, what })
    }

    /// The required value of `key`, which `read` accepts if it is as `expected` describes.
    pub(crate) fn get<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Node) -> Option<T>,
        problems: &mut Problems,
    ) -> Option<T> {
        let Some(node) = self.node.get(key) else {
            let problem = Problem::at(&self.node.location, format!("{} has no `{key}`", self.what));
            problems.push(problem.help(format!("add it: {expected}")));
            return None;
        };
        let value = read(node);
        if value.is_none() {
            let found = match node.as_text() {
                Some(text) if !node.is_null() => {
                    format!("`{:.100}`", text.escape_debug().to_string())
                }
                _ => node.describe().to_owned(),
            };
            let problem = Problem::at(&node.location, format!("`{key}` cannot be {found}"));
            problems.push(problem.help(format!("expected {expected}")));
        }
        value
    }

    pub(crate) fn text<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
        problems: &mut Problems,
    ) -> Option<T> {
        self.get(key, expected, |node| read(node.as_text()?), problems)
    }

    /// As `get`, for a key that may be left out.
    pub(crate) fn optional<T>(
        &self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Node) -> Option<T>,
        problems: &mut Problems,
    ) -> Option<T> {
        self.node.get(key)?;
        self.get(key, expected, read, problems)
    }

    /// A list that may be left out.
    pub(crate) fn list(&self, key: &str, problems: &mut Problems) -> &'a [Node] {
        if self.node.get(key).is_none_or(Node::is_null) {
            return &[];
        }
        self.get(key, "a list", Node::as_seq, problems)
            .unwrap_or_default()
    }
}

/// `1.34.3`, with or without a leading `v`.
pub(super) fn version(text: &str) -> Option<Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

/// The pause image has versions such as 3.10.
pub(super) fn component_version(text: &str) -> Option<Version> {
    version(text).or_else(|| version(&format!("{text}.0")))
}

/// The hex digits of an OCI digest.
pub(crate) fn digest_hex(digest: &str) -> Option<String> {
    sha256(digest.strip_prefix("sha256:")?)
}
