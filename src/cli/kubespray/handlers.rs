//! containerd's further runtimes, which often only some hosts have.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::draft::{Draft, merge};
use super::variables::{entries, is_empty, items};
use crate::ansible::inventory::{Inventory, Vars};
use crate::ansible::template::text_of;

const NAME: &str = "containerd_additional_runtimes";
const RUNC_SHIM: &str = "io.containerd.runc.v2";

pub(super) fn translate<'a>(draft: &mut Draft<'a>, nodes: &[&'a str]) {
    if draft.text("container_manager") == "crio" {
        return;
    }
    let variables = draft.variables;
    // By name: the first definition, and the nodes that have the same.
    let mut handlers: IndexMap<String, (Value, Vec<&str>)> = IndexMap::new();
    let mut drafts = Vec::new();
    for &node in nodes {
        let (mut local, mut names) = (Draft::new(variables, node), Vec::new());
        for runtime in items(&local.changed(NAME).unwrap_or_default()) {
            let name = runtime.get("name").map(text_of).unwrap_or_default();
            if name.is_empty() || name == "runc" || name.contains('.') {
                local.refuse(NAME, "a runtime is left out: give it another `name`");
                continue;
            }
            if runtime.get("base_runtime_spec").is_some() {
                let note = "`base_runtime_spec` is left out: set it in `runtime.config`";
                local.refuse(NAME, note);
            }
            let own = handler(&runtime);
            let known = handlers.entry(name.clone());
            let (first, hosts) = known.or_insert_with(|| (own.clone(), Vec::new()));
            if *first == own {
                hosts.push(node);
                names.push(name);
            } else {
                let note = format!("`{name}` differs between hosts, and is left out on these");
                local.refuse(NAME, &note);
            }
        }
        drafts.push((local, names));
    }
    for (handler, hosts) in handlers.values_mut() {
        if hosts.len() < nodes.len() {
            merge(
                handler,
                json!({"hosts": pattern(&variables.inventory, hosts)}),
            );
        }
    }
    for (mut local, names) in drafts {
        for name in names {
            if let Some((handler, _)) = handlers.get(&name) {
                local.set(
                    &[NAME],
                    &format!("runtime.handlers.{name}"),
                    handler.clone(),
                );
                local.note(
                    NAME,
                    "each gets its RuntimeClass; its binaries are yours to install",
                );
            }
        }
        draft.absorb(local);
    }
}

fn handler(runtime: &Value) -> Value {
    let (mut handler, mut options) = (Vars::new(), Vars::new());
    let given = entries(runtime.get("options").unwrap_or(&Value::Null));
    for (name, value) in given.filter(|(_, value)| !is_empty(value)) {
        match (name.as_str(), text_of(value).parse::<bool>()) {
            ("BinaryName", _) => handler.insert("binary".into(), value.clone()),
            // It has to agree with the kubelet, so it is not the user's to choose.
            ("SystemdCgroup", _) => None,
            (_, Ok(flag)) => options.insert(name.clone(), flag.into()),
            (_, Err(_)) => options.insert(name.clone(), value.clone()),
        };
    }
    let kind = runtime.get("type").map_or(RUNC_SHIM.to_owned(), text_of);
    if kind != RUNC_SHIM || handler.is_empty() {
        handler.insert("type".into(), kind.into());
    }
    if !options.is_empty() {
        handler.insert("options".into(), options.into());
    }
    handler.into()
}

/// The group of just these hosts, so that those added to it count too, or else their names.
fn pattern(inventory: &Inventory, hosts: &[&str]) -> String {
    let wanted = HashSet::<&str>::from_iter(hosts.iter().copied());
    let mut groups = inventory.group_names();
    let group = groups.find(|group| HashSet::<&str>::from_iter(inventory.group(group)) == wanted);
    group.map_or_else(|| hosts.join(","), String::from)
}
