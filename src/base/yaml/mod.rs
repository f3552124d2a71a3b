//! YAML as a tree that remembers each value's line and source text.
//!
//! Nothing is typed while parsing, so a reader that knows its schema sees `1.30` as written.
//! [`Node::to_value`] types values as Ansible does.

mod build;
pub(crate) mod emit;
pub(crate) mod reader;
mod repair;
mod scalar;
mod syntax;
#[cfg(test)]
pub(crate) mod tests;
mod text;

use std::path::Path;

use serde_json::Value;

use super::problem::{Location, Problem, Problems};

pub(crate) use build::MAX_DEPTH;
pub(crate) use scalar::{UNSAFE_KEY, VAULT_KEY};
pub(crate) use text::{MAX_FILE_BYTES, decode, read_bytes, read_text};

/// A value and where it was written. Aliases and merge keys are already resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub(crate) location: Location,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Scalar(Scalar),
    Seq(Vec<Node>),
    /// Keys are scalars, each present once.
    Map(Vec<(Node, Node)>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scalar {
    pub text: String,
    /// Written without quotes or a block indicator.
    pub(crate) plain: bool,
    /// As usually written: `!vault`, `!unsafe`, `!!str`.
    pub(crate) tag: Option<String>,
}

/// A parsed file whose duplicate keys the caller treats as errors or as warnings.
#[derive(Clone, Debug)]
pub struct Document {
    /// Holds the last value of each duplicated key.
    pub root: Node,
    pub(crate) duplicates: Vec<Problem>,
}

impl Document {
    pub fn load(file: &Path) -> Result<Self, Problem> {
        Self::parse(&read_text(file)?, file)
    }

    pub(crate) fn parse(text: &str, file: &Path) -> Result<Self, Problem> {
        build::document(text, file)
    }
}

/// Reads one document. Duplicate keys are errors.
pub fn load(file: &Path) -> Result<Node, Problems> {
    parse(&read_text(file)?, file)
}

/// Parses one document. Duplicate keys are errors.
pub fn parse(text: &str, file: &Path) -> Result<Node, Problems> {
    let document = Document::parse(text, file)?;
    Problems(document.duplicates).or(document.root)
}

impl Node {
    /// A scalar's source text, whatever type it would have.
    pub(crate) fn as_text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar(scalar) => Some(&scalar.text),
            _ => None,
        }
    }

    pub(crate) fn as_seq(&self) -> Option<&[Node]> {
        match &self.kind {
            Kind::Seq(items) => Some(items),
            _ => None,
        }
    }

    pub(crate) fn as_map(&self) -> Option<&[(Node, Node)]> {
        match &self.kind {
            Kind::Map(entries) => Some(entries),
            _ => None,
        }
    }

    /// A map's entries as key text, the key's place and the value. Other nodes have none.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Location, &Node)> {
        let entries = self.as_map().unwrap_or_default().iter();
        entries.filter_map(|(key, value)| Some((key.as_text()?, &key.location, value)))
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let found = self.entries().find(|(name, ..)| *name == key);
        found.map(|(.., value)| value)
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.kind, Kind::Scalar(scalar) if scalar.is_null())
    }

    /// What this is, for "expected a map, found ..." messages. Never shows the value.
    pub(crate) fn describe(&self) -> &'static str {
        match &self.kind {
            _ if self.is_null() => "nothing",
            Kind::Scalar(_) => "a single value",
            Kind::Seq(_) => "a list",
            Kind::Map(_) => "a map",
        }
    }

    /// As [`Self::to_value`], but with numbers and booleans as the text that was written.
    pub(crate) fn to_text_value(&self) -> Value {
        self.convert(|scalar| match scalar.to_value() {
            kept @ (Value::Null | Value::Object(_)) => kept,
            _ => scalar.text.as_str().into(),
        })
    }

    /// The value with Ansible's YAML 1.1 typing.
    pub fn to_value(&self) -> Value {
        self.convert(Scalar::to_value)
    }

    fn convert(&self, leaf: fn(&Scalar) -> Value) -> Value {
        match &self.kind {
            Kind::Scalar(scalar) => leaf(scalar),
            Kind::Seq(items) => items.iter().map(|item| item.convert(leaf)).collect(),
            Kind::Map(_) => (self.entries())
                .map(|(key, _, value)| (key, value.convert(leaf)))
                .collect(),
        }
    }
}
