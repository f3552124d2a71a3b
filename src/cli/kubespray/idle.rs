//! Warnings for Kubespray's variables that a cluster's inventory still has, to no effect.
//!
//! Nothing records an import. The inventory is translated again, and compared with the file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::advice::is_kubesprays;
use super::report::{Entry, Part};
use super::variables::{Variables, entries, same};
use super::{kubelet, ledger};
use crate::base::problem::Problem;
use crate::base::yaml::{self, Document};
use crate::config::Cluster;

/// Far more than any set of roles has, and a bound on links that lead in a circle.
const MAX_FILES: usize = 20_000;

/// Warns of variables that the cluster file overrules, and with `all` of those with no key in it.
pub(crate) fn warnings(cluster: &Cluster, all: bool) -> Vec<Problem> {
    let inventory = &cluster.inventory;
    let machines = ledger::machines(inventory);
    let names: HashSet<&str> = (machines.iter())
        .flat_map(|host| inventory.variables(host).into_keys())
        .collect();
    if !names.into_iter().any(is_kubesprays) {
        return Vec::new();
    }
    let variables = Variables::new(inventory.clone(), &Default::default());
    let (Some((draft, found)), Ok(file)) =
        (ledger::translate(&variables), Document::load(&cluster.file))
    else {
        return Vec::new();
    };
    let file = file.root.to_text_value();
    let warning = |entry: &Entry| {
        // The cluster's name is the user's to choose.
        let mut keys = entry.keys.iter().filter(|(key, _)| key != "name");
        let differs = keys.find(|(key, value)| {
            // Where two variables set one key, the later has overruled this one in the import too.
            let imported = at(&draft.tree, key).filter(|_| by_host(key).is_none());
            let held = setting(&variables, &file, &entry.host, key);
            !holds(held.as_ref(), value)
                && !imported.is_some_and(|whole| holds(held.as_ref(), whole))
        });
        let help = match (entry.part, differs) {
            (Part::Carried, Some((key, _))) => {
                format!("`{key}` in the cluster file decides: set that, or remove the variable")
            }
            (Part::Unneeded | Part::Unsupported, _) if all => entry.note.clone(),
            _ => return None,
        };
        let cause =
            match entry.part == Part::Unsupported && differs.is_none() && !entry.keys.is_empty() {
                true => format!(
                    "Kubespray's `{}` has no effect, and only a part of it is in the cluster file",
                    entry.variable
                ),
                false => format!("Kubespray's `{}` has no effect", entry.variable),
            };
        Some((
            entry.variable.clone(),
            Problem::at(entry.location.as_ref()?, cause).help(help),
        ))
    };
    // Kubespray's sample spells out defaults that ours outdo.
    let is_outdone = |entry: &Entry| {
        entry.part == Part::Unneeded && !variables.is_changed(&entry.host, &entry.variable)
    };
    let relevant =
        (found.iter()).filter(|entry| is_kubesprays(&entry.variable) && !is_outdone(entry));
    let mut warnings = Vec::from_iter(relevant.filter_map(warning));
    if !warnings.is_empty() {
        let mut silent = user_words(cluster, &variables);
        // One for each name, however many hosts set it.
        warnings.retain(|(name, _)| silent.insert(name.clone()));
    }
    warnings.into_iter().map(|(_, problem)| problem).collect()
}

fn at<'a>(tree: &'a Value, key: &str) -> Option<&'a Value> {
    key.split('.').try_fold(tree, |value, name| value.get(name))
}

/// The host variable that may hold `key`, and the key's path in it.
fn by_host(key: &str) -> Option<(&'static str, &str)> {
    kubelet::BY_HOST
        .into_iter()
        .find_map(|(section, variable)| {
            Some((variable, key.strip_prefix(section)?.trim_start_matches('.')))
        })
}

/// What `key` is for `host`.
fn setting(variables: &Variables, file: &Value, host: &str, key: &str) -> Option<Value> {
    let of_host = by_host(key)
        .and_then(|(variable, field)| at(&variables.value(host, variable).ok()?, field).cloned());
    of_host.or_else(|| at(file, key).cloned())
}

/// Whether `held` says all that `wanted` does. It may say more.
fn holds(held: Option<&Value>, wanted: &Value) -> bool {
    match (held, wanted) {
        (None, wanted) => wanted.is_null(),
        (Some(held), Value::Object(_)) => {
            entries(wanted).all(|(key, inner)| holds(held.get(key), inner))
        }
        (Some(Value::Array(held)), Value::Array(wanted)) => {
            (wanted.iter()).all(|item| held.iter().any(|inner| holds(Some(inner), item)))
        }
        (Some(held), Value::Null) => held.is_null() || *held == "false",
        (Some(held), wanted) => same(held, wanted),
    }
}

/// The words in the user's own variables and roles.
fn user_words(cluster: &Cluster, variables: &Variables) -> HashSet<String> {
    let mut words = ledger::mentioned(variables, |name| !is_kubesprays(name));
    if cluster.roles.is_empty() {
        return words;
    }
    for role in &cluster.roles {
        words.extend(ledger::words(&Value::from(role.vars.clone()).to_string()));
    }
    // All of them, since a role may include any other.
    let mut queue: Vec<PathBuf> = cluster.hosts.config.roles_path.clone();
    queue.push(cluster.folder().join("roles"));
    for _ in 0..MAX_FILES {
        let Some(path) = queue.pop() else { break };
        queue.extend(children(&path));
        if path.is_file() {
            words.extend(ledger::words(&yaml::read_text(&path).unwrap_or_default()));
        }
    }
    words
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let is_wanted = |name: &str| !name.starts_with('.') && name != "files";
    (entries.filter(move |entry| is_wanted(&entry.file_name().to_string_lossy())))
        .map(|entry| entry.path())
}
