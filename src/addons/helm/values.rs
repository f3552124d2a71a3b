//! The files of values that helm is given, lowest first. Helm itself reads and merges them.

use std::collections::BTreeSet;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::base::event::Failure;
use crate::base::secret::Secret;
use crate::base::{vault, yaml};
use crate::cluster::api::Api;
use crate::config::{ValuesFrom, ValuesSource, helm_typed};

#[derive(Default)]
pub(super) struct Values {
    pub files: Vec<String>,
    /// Of each value that came from a Secret or from Vault: its JSON pointer, and its text.
    pub secrets: BTreeSet<(String, String)>,
}

/// The pointer and text of every string and number.
pub(super) fn leaves(root: &Value) -> BTreeSet<(String, String)> {
    let (mut found, mut open) = (BTreeSet::new(), vec![(String::new(), root)]);
    while let Some((pointer, value)) = open.pop() {
        let below = |key: &str| format!("{pointer}/{key}");
        match value {
            Value::Object(map) => open.extend(map.iter().map(|(key, item)| (below(key), item))),
            Value::Array(items) => open.extend(items.iter().map(|item| (below("-"), item))),
            Value::String(text) => drop(found.insert((pointer, text.clone()))),
            Value::Number(number) => drop(found.insert((pointer, number.to_string()))),
            Value::Bool(_) | Value::Null => {}
        }
    }
    found
}

pub(super) async fn gather(
    api: &Api,
    namespace: &str,
    sources: &[ValuesFrom],
) -> Result<Values, Failure> {
    let mut values = Values::default();
    for from in sources {
        let placed = |failure: Failure| failure.at(&from.location);
        match read(api, namespace, &from.source).await.map_err(placed)? {
            Ok((title, text)) => values.add(&from.source, &title, text).map_err(placed)?,
            Err(_) if from.optional => {}
            Err(why) => {
                let help =
                    "create it, name the addon that makes it in `needs`, or add `optional: true`";
                return Err(placed(Failure::new(why).with_help(help)));
            }
        }
    }
    Ok(values)
}

impl Values {
    fn add(&mut self, source: &ValuesSource, title: &str, text: String) -> Result<(), Failure> {
        // A parser's complaint may quote the text, so only its line is told.
        let root = yaml::Document::parse(&text, Path::new(title)).map_err(|problem| {
            let line = problem.location.map_or(0, |location| location.line);
            failure!("{title} is not valid YAML, at its line {line}")
        })?;
        let root = root.root;
        if !root.is_null() && root.as_map().is_none() {
            let found = root.describe();
            return Err(failure!("{title} holds {found}, not a map of values"));
        }
        let is_secret = matches!(
            source,
            ValuesSource::Object {
                is_secret: true,
                ..
            }
        );
        self.note_secrets(&helm_typed(&root), is_secret);
        self.files.push(text);
        Ok(())
    }

    /// The addon's own `values`, which win over the files.
    pub(super) fn add_inline(&mut self, values: &Value) {
        self.note_secrets(values, false);
        self.files.push(values.to_string());
    }

    fn note_secrets(&mut self, values: &Value, is_all_secret: bool) {
        for (pointer, text) in leaves(values) {
            if is_all_secret || vault::is_secret(&text) {
                Secret::new(&text);
                self.secrets.insert((pointer, text));
            }
        }
    }
}

/// What to call it and its text, or what is missing.
async fn read(
    api: &Api,
    default_namespace: &str,
    source: &ValuesSource,
) -> Result<Result<(String, String), String>, Failure> {
    let (is_secret, namespace, name, key) = match source {
        ValuesSource::File(file) if !file.exists() => {
            return Ok(Err(format!("{} does not exist", file.display())));
        }
        ValuesSource::File(file) => {
            return Ok(Ok((file.display().to_string(), yaml::read_text(file)?)));
        }
        ValuesSource::Object {
            is_secret,
            namespace,
            name,
            key,
        } => (
            *is_secret,
            namespace.as_deref().unwrap_or(default_namespace),
            name,
            key,
        ),
    };
    let (kind, plural, encoded) = match is_secret {
        true => ("Secret", "secrets", "data"),
        false => ("ConfigMap", "configmaps", "binaryData"),
    };
    let title = format!("{kind} {namespace}/{name}");
    let path = format!("/api/v1/namespaces/{namespace}/{plural}/{name}");
    let Some(object) = api.get(&path).await? else {
        return Ok(Err(format!("values_from: there is no {title}")));
    };
    let field = |map: &str| object.get(map)?.get(key)?.as_str();
    let bytes = match (field(encoded), field("data")) {
        (Some(text), _) => BASE64_STANDARD.decode(text).unwrap_or_default(),
        (None, Some(text)) => text.into(),
        (None, None) => return Ok(Err(format!("values_from: {title} has no key {key}"))),
    };
    let title = format!("{key} of {title}");
    let text = yaml::decode(&bytes, Path::new(&title))?;
    Ok(Ok((title, text)))
}
