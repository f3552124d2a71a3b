//! What became of each variable. No variable's own value is shown, since it may be a secret.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::draft::Outcome;
use crate::base::problem::Location;

const WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Carried,
    Default,
    Unneeded,
    Unsupported,
}

/// In the order shown, each with its heading and its name in JSON.
const PARTS: [(Part, &str, &str); 4] = [
    (Part::Carried, "Carried over", "carried_over"),
    (Part::Default, "Equal to the default", "equal_to_default"),
    (Part::Unneeded, "No longer needed", "no_longer_needed"),
    (Part::Unsupported, "Not supported", "not_supported"),
];

/// One definition of a variable.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub variable: String,
    /// None for a default of Kubespray's.
    pub location: Option<Location>,
    /// A host that has it.
    pub host: String,
    pub part: Part,
    /// What it puts in the cluster file. Null stands for a key that is left out.
    pub keys: Vec<(String, Value)>,
    pub note: String,
}

impl Entry {
    pub(super) fn new(
        variable: &str,
        location: Option<Location>,
        host: &str,
        outcome: Outcome,
    ) -> Self {
        Self {
            variable: variable.to_owned(),
            location,
            host: host.to_owned(),
            part: outcome.part,
            keys: outcome.keys,
            note: outcome.note,
        }
    }

    /// The keys, then the note.
    fn explanation(&self) -> String {
        let shown = |(key, value): &(String, Value)| match value {
            Value::Null => format!("no {key}"),
            Value::Array(_) | Value::Object(_) => key.clone(),
            Value::String(text) => format!("{key}: {text}"),
            other => format!("{key}: {other}"),
        };
        let keys = Vec::from_iter(IndexSet::<String>::from_iter(self.keys.iter().map(shown)));
        match (keys.join(", "), self.note.as_str()) {
            (keys, "") => keys,
            (keys, note) if keys.is_empty() => note.to_owned(),
            (keys, note) => format!("{keys} ({note})"),
        }
    }

    fn json(&self) -> Value {
        let keys = IndexSet::<&String>::from_iter(self.keys.iter().map(|(key, _)| key));
        json!({
            "variable": self.variable,
            "file": self.location.as_ref().map(|at| at.file.display().to_string()),
            "line": self.location.as_ref().map(|at| at.line),
            "keys": keys,
            "note": self.note,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Report(pub Vec<Entry>);

impl Report {
    fn part(&self, part: Part) -> impl Iterator<Item = &Entry> {
        self.0.iter().filter(move |entry| entry.part == part)
    }

    pub(crate) fn json(&self) -> serde_json::Map<String, Value> {
        let list = |(part, _, name): (Part, _, &str)| {
            (name.to_owned(), self.part(part).map(Entry::json).collect())
        };
        PARTS.into_iter().map(list).collect()
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        for (part, heading, _) in PARTS {
            let names =
                IndexSet::<&str>::from_iter(self.part(part).map(|entry| entry.variable.as_str()));
            text += &format!("{heading} ({}):\n", names.len());
            text += &match part {
                Part::Default => wrapped("  ", &Vec::from_iter(names).join(", ")),
                _ => self.explained(part),
            };
            text.push('\n');
        }
        text
    }

    /// Variables with one explanation share it, and each is listed once, at its first place.
    fn explained(&self, part: Part) -> String {
        let mut groups: IndexMap<String, IndexMap<&str, Vec<&Entry>>> = IndexMap::new();
        for entry in self.part(part) {
            let group = groups.entry(entry.explanation()).or_default();
            group.entry(&entry.variable).or_default().push(entry);
        }
        let mut text = String::new();
        for (explanation, variables) in groups {
            for (name, entries) in variables {
                let place = entries.first().and_then(|entry| entry.location.as_ref());
                let place = place.map_or("Kubespray's default".into(), Location::to_string);
                text += &match entries.len() {
                    0 | 1 => format!("  {name} ({place})\n"),
                    count => format!("  {name} ({place} and {} more)\n", count - 1),
                };
            }
            text += &wrapped("      ", &explanation);
        }
        text
    }
}

fn wrapped(indent: &str, text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}
