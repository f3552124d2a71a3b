//! The options that say where an entry's pods may run.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::problem::Problem;
use crate::base::yaml::Node;
use crate::cluster::node;
use crate::config::entry::Facts;
use crate::config::keys::{Key, Shape, key};
use crate::config::reader::Reader;
use crate::config::{names, values};

#[rustfmt::skip]
pub(crate) const fn node_selector(path: &'static str) -> Key {
    key(path, Shape::TextMap, "Labels that a node must have.").example("{pool: infra}")
}

#[rustfmt::skip]
pub(crate) const fn tolerations(path: &'static str) -> Key {
    key(path, Shape::Manifests, "Taints to tolerate, written as taints or as in a pod.").example("['pool=infra:NoSchedule']")
}

#[derive(Debug)]
pub(crate) struct Scheduling {
    labels: BTreeMap<String, String>,
    tolerations: Vec<Value>,
}

impl Scheduling {
    pub(crate) fn read(reader: &Reader, section: &str) -> Self {
        let path = format!("{section}.node_selector");
        let label = |(name, at, value): (&str, _, &Node)| {
            let name = reader.accept(&path, at, names::label_key(name))?;
            let value = reader.accept(&path, at, names::label_value(value.as_text()?))?;
            Some((name, value))
        };
        let labels = reader.node(&path).into_iter().flat_map(Node::entries);
        let labels = labels.filter_map(label).collect();

        let path = format!("{section}.tolerations");
        let listed =
            (reader.node(&path)).map(|node| node.as_seq().unwrap_or(std::slice::from_ref(node)));
        let tolerations = (listed.unwrap_or_default().iter())
            .filter_map(|item| reader.accept(&path, &item.location, toleration(item)))
            .collect();
        Self {
            labels,
            tolerations,
        }
    }

    /// Fields of a pod's spec. In a cluster with no worker, the control planes run the pod.
    pub(crate) fn fields(&self, facts: &Facts) -> Value {
        let mut labels = self.labels.clone();
        (labels.entry("kubernetes.io/os".into())).or_insert_with(|| "linux".into());
        let mut tolerations = self.tolerations.clone();
        if !facts.nodes.iter().any(|node| node.worker) {
            tolerations.push(node::control_plane_taint());
        }
        match tolerations.is_empty() {
            true => json!({"nodeSelector": labels}),
            false => json!({"nodeSelector": labels, "tolerations": tolerations}),
        }
    }

    /// A patch for every pod of the objects that `target` names.
    pub(crate) fn patch(&self, facts: &Facts, target: Value) -> Value {
        json!({"target": target, "merge": {"spec": {"template": {"spec": self.fields(facts)}}}})
    }
}

fn toleration(item: &Node) -> Result<Value, Problem> {
    const FIELDS: [&str; 5] = ["key", "operator", "value", "effect", "tolerationSeconds"];
    if let Some(text) = item.as_text() {
        let taint = names::taint(text)?;
        return Ok(match taint.value {
            Some(value) => json!({"key": taint.key, "value": value, "effect": taint.effect}),
            None => json!({"key": taint.key, "operator": "Exists", "effect": taint.effect}),
        });
    }
    let field = |(name, _, value): (&str, _, &Node)| {
        let text = value.as_text().filter(|_| FIELDS.contains(&name));
        let text = text.ok_or_else(|| {
            values::refuse(name, "is not a field of a toleration")
                .help(format!("use {}, each with one value", FIELDS.join(", ")))
        })?;
        Ok(match name {
            "tolerationSeconds" => (name.to_owned(), json!(values::integer(text, 0..=i64::MAX)?)),
            _ => (name.to_owned(), json!(text)),
        })
    };
    let given = item.entries().filter(|(.., value)| !value.is_null());
    given
        .map(field)
        .collect::<Result<_, _>>()
        .map(Value::Object)
}
