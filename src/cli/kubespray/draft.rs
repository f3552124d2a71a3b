//! The cluster file as it takes shape, with what became of each variable.

use std::collections::HashSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;
use serde_json::{Value, json};

use super::report::Part;
use super::variables::{Variables, any_text, entries, has_upstream_default, is_empty, items, same};
use crate::addons::catalogue::SCHEMA;
use crate::ansible::template::{boolean, text_of};
use crate::base::problem::Location;
use crate::base::secret::{MASK, redact};

/// How a variable's value becomes a key's.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Same,
    Flag,
    Negated,
    Number,
    Lower,
    List,
    /// A list, as one text with commas.
    Joined,
    /// A list of `Name=true`, as a map.
    Gates,
}

impl Form {
    pub(crate) fn apply(self, value: Value) -> Value {
        let texts = |value: &Value| Vec::from_iter(items(value).iter().map(text_of));
        match self {
            Self::Same => value,
            Self::Flag => boolean(&value).map_or(value, Value::from),
            Self::Negated => boolean(&value).map_or(value, |flag| (!flag).into()),
            Self::Number => (text_of(&value).trim().parse::<i64>()).map_or(value, Value::from),
            Self::Lower => text_of(&value).to_lowercase().into(),
            Self::List => items(&value).into(),
            Self::Joined => texts(&value).join(",").into(),
            Self::Gates if value.is_object() => value,
            Self::Gates => (texts(&value).iter())
                .map(|gate| gate.split_once('=').unwrap_or((gate, "")))
                .map(|(name, state)| (name.trim().to_owned(), Self::Flag.apply(state.into())))
                .collect(),
        }
    }
}

/// A variable, the key that it becomes, and how.
pub(super) type Row = (&'static str, &'static str, Form);

#[derive(Clone)]
pub(super) struct Outcome {
    pub part: Part,
    /// What it puts in the file. Null stands for a key that has to be absent.
    pub keys: Vec<(String, Value)>,
    pub note: String,
}

impl Outcome {
    pub(crate) fn new(part: Part, note: impl Into<String>) -> Self {
        Self {
            part,
            keys: Vec::new(),
            note: note.into(),
        }
    }
}

pub(super) struct Draft<'a> {
    pub variables: &'a Variables,
    /// Whose variables are read. For the cluster's settings, the first control plane's.
    pub host: &'a str,
    pub tree: Value,
    /// Files to write beside the cluster file.
    pub files: Vec<(&'static str, String)>,
    /// By name and definition. Kubespray's defaults have no location.
    pub outcomes: IndexMap<(String, Option<Location>), Outcome>,
    /// The names that have been read.
    pub asked: HashSet<String>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(variables: &'a Variables, host: &'a str) -> Self {
        Self {
            variables,
            host,
            tree: json!({}),
            files: Vec::new(),
            outcomes: IndexMap::new(),
            asked: HashSet::new(),
        }
    }

    /// Takes in what a draft for another host has made of that host's variables.
    pub(crate) fn absorb(&mut self, other: Draft) {
        merge(&mut self.tree, other.tree);
        for (key, outcome) in other.outcomes {
            self.outcomes.entry(key).or_insert(outcome);
        }
    }

    fn read(&mut self, name: &str) -> Option<Value> {
        self.asked.insert(name.to_owned());
        let value = self.variables.value(self.host, name);
        let failed = |why: String| {
            let note = format!("not evaluated, so the default stands in: {why}");
            self.refuse(name, &format!("{note}. Set its key yourself"));
        };
        value.map_err(failed).ok()
    }

    /// The user's value, or else the default.
    pub(crate) fn get(&mut self, name: &str) -> Value {
        (self.read(name)).unwrap_or_else(|| self.variables.default(self.host, name))
    }

    pub(crate) fn text(&mut self, name: &str) -> String {
        text_of(&self.get(name)).trim().to_owned()
    }

    pub(crate) fn is_on(&mut self, name: &str) -> bool {
        boolean(&self.get(name)) == Some(true)
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.variables.definition(self.host, name).is_some()
    }

    /// The user's value, if it is neither the default nor empty.
    pub(crate) fn changed(&mut self, name: &str) -> Option<Value> {
        let value = self.read(name).filter(|value| !is_empty(value))?;
        (self.variables.is_changed(self.host, name)).then_some(value)
    }

    /// The user's value, even if it is the default, unless it is empty.
    pub(crate) fn written(&mut self, name: &str) -> Option<Value> {
        let value = self.read(name).filter(|value| !is_empty(value))?;
        self.is_set(name).then_some(value)
    }

    /// Carries over each variable that the user wrote, to its key in `section`.
    pub(crate) fn carry(&mut self, section: &str, rows: &[Row]) {
        for row in rows {
            if let Some(value) = self.written(row.0) {
                self.put_in_effect(section, row, value);
            }
        }
    }

    /// As [`Self::carry`], and with Kubespray's default where the user wrote nothing: for settings
    /// without which the cluster could be weaker than it was.
    pub(crate) fn keep(&mut self, section: &str, rows: &[Row]) {
        for row in rows {
            let value = self.get(row.0);
            if !is_empty(&value) {
                self.put_in_effect(section, row, value);
            }
        }
    }

    /// Kubespray's default is left out only where the cluster is known to have it anyway.
    fn put_in_effect(&mut self, section: &str, &(name, key, form): &Row, value: Value) {
        let (key, value) = (format!("{section}.{key}"), form.apply(value));
        let ours = SCHEMA.keys.find(&key).and_then(|known| known.default);
        let is_ours =
            has_upstream_default(name) || ours.is_some_and(|ours| same(&value, &ours.into()));
        if !is_ours || self.variables.is_changed(self.host, name) {
            self.set(&[name], &key, value);
        }
    }

    /// Sets `key` on behalf of `names`, unless that would copy a secret.
    pub(crate) fn set(&mut self, names: &[&str], key: &str, value: Value) {
        if !holds_secret(&value) {
            return self.set_public(names, key, value);
        }
        for name in self.responsible(names) {
            let note = "it holds a secret, which the import does not copy";
            self.refuse(
                name,
                &format!("{note}: set `{key}` yourself, as a !vault value"),
            );
        }
    }

    /// For what is no secret even in an encrypted file, such as a version or a choice.
    pub(crate) fn set_public(&mut self, names: &[&str], key: &str, value: Value) {
        for name in self.responsible(names) {
            (self.outcome(name).keys).push((key.to_owned(), value.clone()));
        }
        if !value.is_null() {
            merge(&mut self.tree, nested(key, value));
        }
    }

    pub(crate) fn note(&mut self, name: &str, note: &str) {
        let outcome = self.outcome(name);
        if outcome.note.is_empty() {
            outcome.note = note.to_owned();
        } else if !outcome.note.contains(note) {
            outcome.note += &format!("; {note}");
        }
    }

    /// Also for a variable of which only a part is lost.
    pub(crate) fn refuse(&mut self, name: &str, note: &str) {
        self.note(name, note);
        self.outcome(name).part = Part::Unsupported;
    }

    /// Marks a changed variable that the others leave without effect.
    pub(crate) fn unneeded(&mut self, name: &str, note: &str) {
        if self.changed(name).is_some() {
            self.note(name, note);
            self.outcome(name).part = Part::Unneeded;
        }
    }

    /// Marks a variable that is written with Kubespray's default, where ours is safer and stands.
    pub(crate) fn outdone(&mut self, name: &str, note: &str) {
        if self.is_set(name) && !self.variables.is_changed(self.host, name) {
            self.note(name, note);
            self.outcome(name).part = Part::Unneeded;
        }
    }

    /// Those that the user changed, or else the first.
    fn responsible<'n>(&self, names: &[&'n str]) -> Vec<&'n str> {
        let mut changed = names.to_vec();
        changed.retain(|name| self.variables.is_changed(self.host, name));
        match changed.is_empty() {
            true => names.iter().copied().take(1).collect(),
            false => changed,
        }
    }

    fn outcome(&mut self, name: &str) -> &mut Outcome {
        let definition = self.variables.definition(self.host, name);
        let key = (name.to_owned(), definition.map(|set| set.location.clone()));
        (self.outcomes.entry(key)).or_insert_with(|| Outcome::new(Part::Carried, ""))
    }
}

/// A tree that holds only `value`, at the dotted `key`.
pub(super) fn nested(key: &str, value: Value) -> Value {
    (key.rsplit('.')).fold(value, |inner, name| json!({ name: inner }))
}

/// Maps are merged and lists joined. Anything else is replaced.
pub(super) fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(mut over)) => {
            over.retain(|item| !base.contains(item));
            base.extend(over);
        }
        (base, over) => *base = over,
    }
}

/// Text from Vault, a URL with credentials, or a field named like a password.
pub(super) fn holds_secret(value: &Value) -> bool {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?i)[^/\s:]:[^/\s]+@|://[^/\s]+@|(password|secret|token)=.").ok()
    });
    fn has_field(value: &Value) -> bool {
        let is_secret = |key: &str| {
            let key = key.to_lowercase();
            ["password", "secret", "token"]
                .iter()
                .any(|end| key.ends_with(end))
        };
        (value.as_array().into_iter().flatten()).any(has_field)
            || entries(value).any(|(key, field)| {
                (field.is_string() && !is_empty(field) && is_secret(key)) || has_field(field)
            })
    }
    has_field(value)
        || any_text(value, &mut |text| {
            let has_shape = SHAPE.as_ref().is_none_or(|shape| shape.is_match(text));
            redact(text).contains(MASK) || (has_shape && !text.contains("@sha256:"))
        })
}

/// The environment variable that a password is to come from.
pub(super) fn password_variable(owner: &str) -> String {
    let plain = owner.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    format!("{}_PASSWORD", plain.to_uppercase())
}
