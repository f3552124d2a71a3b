//! Translates an inventory, and accounts for every variable that its cluster's hosts have.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};

use super::draft::{Draft, Outcome};
use super::report::{Entry, Part};
use super::variables::{Variables, any_text, holds_template, is_listed, same};
use super::{
    addons, advice, control_plane, dns, etcd, handlers, kubelet, network, runtime, system,
};
use crate::ansible::inventory::{Inventory, Variable};
use crate::ansible::template::is_template;

const UNEVEN: &str = "it differs between hosts, and the cluster has one value: \
                      that of the first control plane";

/// The hosts of these groups, each once.
pub(super) fn hosts<'a>(inventory: &'a Inventory, groups: &[&str]) -> IndexSet<&'a str> {
    groups
        .iter()
        .flat_map(|group| inventory.group(group))
        .collect()
}

pub(super) fn machines(inventory: &Inventory) -> IndexSet<&str> {
    hosts(inventory, &["kube_control_plane", "k8s_cluster", "etcd"])
}

/// Nothing, if there is no control plane.
pub(super) fn translate(variables: &Variables) -> Option<(Draft<'_>, Vec<Entry>)> {
    let inventory = &variables.inventory;
    let first = *inventory.group("kube_control_plane").first()?;
    let mut draft = Draft::new(variables, first);
    control_plane::translate(&mut draft);
    runtime::translate(&mut draft);
    etcd::translate(&mut draft);
    system::translate(&mut draft);
    network::translate(&mut draft);
    dns::translate(&mut draft);
    addons::translate(&mut draft);
    let nodes = hosts(inventory, &["kube_control_plane", "kube_node"]);
    let listed = Vec::from_iter(nodes.iter().copied());
    kubelet::translate(&mut draft, &listed);
    handlers::translate(&mut draft, &listed);

    let mut entries: IndexMap<_, Entry> = IndexMap::new();
    let used = mentioned(variables, |_| true);
    for host in machines(inventory) {
        for (name, variable) in variables.of(host) {
            let is_uneven = nodes.contains(host) && is_uneven(&draft, host, name, variable);
            let key = (name, &variable.location);
            if is_uneven || !entries.contains_key(&key) {
                let outcome = match is_uneven {
                    true => Outcome::new(Part::Unsupported, UNEVEN),
                    false => judge(&draft, host, name, variable, &used),
                };
                let location = Some(variable.location.clone());
                entries.insert(key, Entry::new(name, location, host, outcome));
            }
        }
    }
    let implied = draft
        .outcomes
        .iter()
        .filter(|((_, place), _)| place.is_none());
    let implied =
        implied.map(|((name, _), outcome)| Entry::new(name, None, first, outcome.clone()));
    let mut entries: Vec<Entry> = entries.into_values().chain(implied).collect();
    entries.sort_by(|a, b| (&a.location, &a.variable).cmp(&(&b.location, &b.variable)));
    Some((draft, entries))
}

/// Whether `host` has a value of its own for a setting of the whole cluster.
fn is_uneven(draft: &Draft, host: &str, name: &str, variable: &Variable) -> bool {
    if !draft.asked.contains(name) {
        return false;
    }
    let variables = draft.variables;
    let chosen = variables.definition(draft.host, name);
    if chosen.is_some_and(|chosen| chosen.location == variable.location)
        && !holds_template(&variable.value)
    {
        return false;
    }
    match (
        variables.value(host, name),
        variables.value(draft.host, name),
    ) {
        (Ok(local), Ok(chosen)) => !same(&local, &chosen),
        (local, chosen) => local.is_ok() != chosen.is_ok(),
    }
}

fn judge(
    draft: &Draft,
    host: &str,
    name: &str,
    variable: &Variable,
    used: &HashSet<String>,
) -> Outcome {
    let variables = draft.variables;
    let outcome_of = |defined: &Variable| {
        draft
            .outcomes
            .get(&(name.to_owned(), Some(defined.location.clone())))
    };
    if let Some(outcome) = outcome_of(variable) {
        return outcome.clone();
    }
    if is_listed(name) && !advice::is_native(name) && !variables.is_changed(host, name) {
        return Outcome::new(Part::Default, "");
    }
    let chosen = variables.definition(draft.host, name);
    if let Some(outcome) = chosen
        .filter(|_| draft.asked.contains(name))
        .and_then(outcome_of)
    {
        return outcome.clone();
    }
    let is_relative = |path: &str| !path.starts_with(['/', '~', '{']);
    if name.ends_with("private_key_file") && variable.value.as_str().is_some_and(is_relative) {
        return Outcome::new(
            Part::Carried,
            "its path now starts at the folder of cluster.yaml",
        );
    }
    if let Some(outcome) = advice::about(variables, host, name) {
        return outcome;
    }
    if used.contains(name) {
        return Outcome::new(Part::Carried, "a variable of your own, which others use");
    }
    let note = match advice::meant(name) {
        Some(known) => format!("the import does not know it: did you mean `{known}`?"),
        None => "the import does not know it; it stays in the inventory for your own roles".into(),
    };
    Outcome::new(Part::Unsupported, note)
}

pub(super) fn words(text: &str) -> impl Iterator<Item = String> {
    (text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')).map(String::from)
}

/// The words in the templates of those variables whose names pass `counts`.
pub(super) fn mentioned(variables: &Variables, counts: impl Fn(&str) -> bool) -> HashSet<String> {
    let (mut found, mut seen) = (HashSet::new(), HashSet::new());
    for host in variables.inventory.hosts() {
        for (name, variable) in variables.of(host) {
            if seen.insert((name, &variable.location)) && counts(name) {
                any_text(&variable.value, &mut |text| {
                    if is_template(text) {
                        found.extend(words(text));
                    }
                    false
                });
            }
        }
    }
    found
}
