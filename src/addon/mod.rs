//! The cluster-wide manifests under `templates/`: render, compare, apply.

pub mod catalogue;
mod context;
pub mod helm;
pub mod images;
mod model;
pub mod rollout;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use include_dir::{Dir, include_dir};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Api, text};
use crate::event::{Change, Failure, Mode};
use crate::problem::{Location, Problem};
use crate::template::{Scope, to_yaml};
use crate::{pki, resource};

pub use context::{Context, ControlPlane};
pub use model::{Addon, Manifest, Policy, Precious, Source, Start};

/// The addons that every cluster has.
pub const BUILT_IN: [&str; 3] = ["access", "kube-proxy", "coredns"];

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

/// The hash of what was applied last. It shows that a field has been dropped from the template.
const REVISION: &str = "provision/revision";
const READS_AT_ONCE: usize = 3;

pub struct Object {
    /// Such as `Deployment kube-system/coredns`.
    pub title: String,
    pub path: String,
    body: Value,
}

impl Object {
    fn new(mut body: Value) -> Option<Self> {
        let (version, kind) = (text(&body, "/apiVersion"), text(&body, "/kind"));
        let (namespace, name) = (
            text(&body, "/metadata/namespace"),
            text(&body, "/metadata/name"),
        );
        let root = if version.contains('/') { "apis" } else { "api" };
        let plural = kube::core::ApiResource::from_gvk(&kube::core::GroupVersionKind::gvk(
            "", version, kind,
        ))
        .plural;
        let (title, path) = match namespace {
            "" => (
                format!("{kind} {name}"),
                format!("/{root}/{version}/{plural}/{name}"),
            ),
            _ => (
                format!("{kind} {namespace}/{name}"),
                format!("/{root}/{version}/namespaces/{namespace}/{plural}/{name}"),
            ),
        };
        let revision = pki::revision(body.to_string());
        let metadata = body.get_mut("metadata")?.as_object_mut()?;
        metadata
            .entry("annotations")
            .or_insert(json!({}))
            .as_object_mut()?
            .insert(REVISION.into(), revision.into());
        Some(Self { title, path, body })
    }

    /// What applying it would change. Sends nothing that is stored.
    async fn difference(&self, api: &Api) -> Result<Option<Change>, Failure> {
        let Some(live) = api.get(&self.path).await? else {
            return Ok(Some(self.creation()));
        };
        if contains(&live, &self.body) {
            return Ok(None);
        }
        let (before, after) = (
            shown(live),
            shown(api.apply(&self.path, &self.body, true).await?),
        );
        let diff = (before != after).then(|| resource::diff(&self.title, &before, &after));
        Ok(diff.map(|diff| Change {
            diff: Some(diff),
            ..Change::new(format!("update {}", self.title))
        }))
    }

    pub fn creation(&self) -> Change {
        Change::new(format!("create {}", self.title))
    }
}

/// Whether `live` has every field of `declared`, with the same value.
fn contains(live: &Value, declared: &Value) -> bool {
    match (live, declared) {
        (Value::Object(live), Value::Object(declared)) => declared
            .iter()
            .all(|(key, value)| live.get(key).is_some_and(|own| contains(own, value))),
        (Value::Array(live), Value::Array(declared)) => {
            live.len() == declared.len()
                && live
                    .iter()
                    .zip(declared)
                    .all(|(own, value)| contains(own, value))
        }
        _ => live == declared,
    }
}

/// An object without the fields that the server keeps for itself.
fn shown(mut object: Value) -> String {
    if let Some(fields) = object.as_object_mut() {
        fields.shift_remove("status");
    }
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| {
            ["name", "namespace", "labels", "annotations"].contains(&key.as_str())
        });
    }
    object.sort_all_objects();
    to_yaml(&object)
}

/// The objects of `templates/NAME.yaml.j2`.
pub fn render(name: &str, scope: &Scope) -> Result<Vec<Object>, Problem> {
    let file = format!("{name}.yaml.j2");
    let origin = Location::new(format!("templates/{file}"), 1);
    let source = TEMPLATES
        .get_file(&file)
        .and_then(|file| file.contents_utf8());
    let rendered = scope.render(
        source.ok_or_else(|| Problem::at(&origin, "no such template"))?,
        &origin,
    )?;
    let object = |document: serde_yaml::Deserializer<'_>| {
        let body = Value::deserialize(document)
            .map_err(|error: serde_yaml::Error| Problem::at(&origin, error.to_string()))?;
        Object::new(body).ok_or_else(|| Problem::at(&origin, "an object has no metadata"))
    };
    serde_yaml::Deserializer::from_str(&rendered)
        .map(object)
        .collect()
}

/// Applies, in order, the objects that differ from the cluster's. Returns what differed.
pub async fn converge(api: &Api, objects: &[Object], mode: Mode) -> Result<Vec<Change>, Failure> {
    let reads: Vec<_> = objects
        .iter()
        .map(|object| object.difference(api))
        .collect();
    let differences: Vec<Option<Change>> = stream::iter(reads)
        .buffered(READS_AT_ONCE)
        .try_collect()
        .await?;
    let differing: BTreeMap<usize, Change> = differences
        .into_iter()
        .enumerate()
        .filter_map(|(index, change)| Some((index, change?)))
        .collect();
    if mode == Mode::Apply {
        for object in differing.keys().filter_map(|index| objects.get(*index)) {
            let applied = api.apply(&object.path, &object.body, false).await;
            applied.map_err(|error| Failure::new(format!("{}: {error}", object.title)))?;
        }
    }
    Ok(differing.into_values().collect())
}

/// Deletes, last first, those of `objects` that we applied. A namesake of someone else's stays.
pub async fn remove(api: &Api, objects: &[Object], mode: Mode) -> Result<Vec<Change>, Failure> {
    let mut changes = Vec::new();
    for object in objects.iter().rev() {
        let live = api.get(&object.path).await?.unwrap_or_default();
        let annotations = live.pointer("/metadata/annotations");
        if annotations.is_some_and(|all| all.get(REVISION).is_some()) {
            if mode == Mode::Apply {
                api.delete(&object.path).await?;
            }
            changes.push(Change::new(format!("delete {}", object.title)));
        }
    }
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_declared_fields_are_compared() {
        let live = json!({"a": 1, "list": [{"b": 2, "defaulted": true}], "status": {}});
        for (declared, same) in [
            (json!({"a": 1, "list": [{"b": 2}]}), true),
            (json!({"a": 2}), false),
            (json!({"list": []}), false),
            (json!({"new": 1}), false),
        ] {
            assert_eq!(contains(&live, &declared), same, "{declared}");
        }
    }
}
