//! The JSON Schema of `cluster.yaml`, for editors.

use std::path::Path;

use serde_json::{Value, json};

use super::keys::{Key, Keys, Shape};
use super::kubelet;
use crate::ansible::inventory::Vars;
use crate::base::yaml;

/// The schema covers keys and types. Only [`super::load`] checks values against each other.
pub(crate) fn json_schema(keys: &Keys) -> Value {
    let mut schema = into_map(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A provision cluster file",
    }));
    schema.extend(into_map(section(keys, "")));
    schema.into()
}

fn into_map(value: Value) -> Vars {
    match value {
        Value::Object(map) => map,
        _ => Vars::new(),
    }
}

fn section(keys: &Keys, path: &str) -> Value {
    let properties: Vars = keys
        .below(path)
        .map(|key| (key.split().1.to_owned(), property(keys, key)))
        .collect();
    let required = keys
        .below(path)
        .filter(|key| key.required)
        .map(|key| key.split().1);
    json!({
        "type": "object",
        "properties": properties,
        "required": Vec::from_iter(required),
        "additionalProperties": false,
    })
}

/// An addon with sources of its own may have the name of one in the catalogue.
fn addons(keys: &Keys) -> Value {
    let custom = section(keys, super::keys::ANY_ADDON);
    let entries = keys
        .below("addons")
        .filter(|key| key.path != super::keys::ANY_ADDON);
    let either = |key: &Key| {
        let forms = json!([section(keys, key.path), {"type": "null"}, {"$ref": "#/properties/addons/additionalProperties"}]);
        (
            key.split().1.to_owned(),
            json!({"description": key.about, "anyOf": forms}),
        )
    };
    let properties: Vars = entries.map(either).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": custom})
}

fn property(keys: &Keys, key: &Key) -> Value {
    // An editor types `1.34` as a number, where provision reads the text.
    let text = json!({"type": ["string", "number"]});
    let mut property = Vars::from_iter([("description".into(), key.about.into())]);
    property.extend(into_map(match key.shape {
        Shape::Section => section(keys, key.path),
        Shape::Sections => json!({"type": "array", "items": section(keys, key.path)}),
        Shape::Text => text,
        Shape::Integer => json!({"type": "integer"}),
        Shape::Boolean => json!({"type": "boolean"}),
        Shape::Choice { built, .. } => json!({ "enum": built }),
        Shape::Texts => json!({"type": ["string", "array"], "items": text}),
        Shape::TextMap => {
            json!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
        }
        Shape::Addons => addons(keys),
        Shape::Manifests => {
            json!({"type": ["string", "object", "array"], "items": {"type": ["string", "object"]}})
        }
        Shape::Map => json!({"type": "object"}),
        Shape::Document => json!({"type": ["string", "object"]}),
        Shape::KubeletConfig => kubelet::schema(),
        Shape::Inventory => json!({"type": ["string", "array", "object"], "items": text}),
    }));
    let typed = |text: &str| Some(yaml::parse(text, Path::new(key.path)).ok()?.to_value());
    if let Some(default) = key.default.and_then(typed) {
        property.insert("default".into(), default);
    }
    if let Some(example) = key.example.and_then(typed) {
        property.insert("examples".into(), json!([example]));
    }
    property.into()
}
