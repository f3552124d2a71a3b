//! Leaves out the settings that the import passes through unread, and that loading the file refuses.

use serde_json::Value;

use super::draft::nested;
use super::report::{Entry, Part};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{Kind, Node};

/// Each entry of these maps is a setting.
const MAPS: [&str; 6] = [
    "config",
    "extra_args",
    "feature_gates",
    "handlers",
    "dns_zones",
    "dns_hosts",
];
/// Each of these is one. What says which cluster this is, such as a CIDR, stays for the user to mend.
const WHOLE: [&str; 3] = ["data_dir", "dns_replicas", "dns_upstreams"];

/// The keys that lead to the line `at`, as far as a list.
fn path_to<'a>(node: &'a Node, at: &Location) -> Option<Vec<&'a str>> {
    match &node.kind {
        Kind::Scalar(_) => (node.location == *at).then(Vec::new),
        Kind::Seq(items) => (items.iter().any(|item| path_to(item, at).is_some())).then(Vec::new),
        Kind::Map(_) => node.entries().find_map(|(name, key, value)| {
            let mut path = (key == at).then(Vec::new).or_else(|| path_to(value, at))?;
            path.insert(0, name);
            Some(path)
        }),
    }
}

fn setting_at<'a>(file: &'a Node, at: &Location) -> Option<Vec<&'a str>> {
    let path = path_to(file, at)?;
    let map = path.iter().position(|name| MAPS.contains(name));
    let last = (map.map(|place| place + 1))
        .or_else(|| path.iter().position(|name| WHOLE.contains(name)))?;
    path.get(..=last).map(<[&str]>::to_vec)
}

/// Removes `path`, and the maps that this empties. Tells whether it was there.
fn remove(tree: &mut Value, path: &[&str]) -> bool {
    let (Some(map), Some((name, rest))) = (tree.as_object_mut(), path.split_first()) else {
        return false;
    };
    let Some(inner) = map.get_mut(*name) else {
        return false;
    };
    let was_there = rest.is_empty() || remove(inner, rest);
    if rest.is_empty() || (was_there && is_bare(inner)) {
        map.retain(|key, _| key.as_str() != *name);
    }
    was_there
}

fn is_bare(tree: &Value) -> bool {
    tree.as_object().is_some_and(serde_json::Map::is_empty)
}

/// Takes the setting that `problem` is about out of `tree`, which `file` was written from, and
/// says so in the entries that set it. Tells whether it did.
pub(super) fn leave_out(
    problem: &Problem,
    file: &Node,
    tree: &mut Value,
    entries: &mut [Entry],
) -> bool {
    let at = problem.location.as_ref();
    let Some(path) = at.and_then(|at| setting_at(file, at)) else {
        return false;
    };
    let help = problem.help.as_ref().map(|help| format!(" ({help})"));
    let note = format!(
        "`{}` is left out: {}{}",
        path.join("."),
        problem.message,
        help.unwrap_or_default()
    );
    let mut is_told = false;
    for entry in entries {
        let mut has_set_it = false;
        entry.keys.retain(|(key, value)| {
            let mut own = nested(key, value.clone());
            has_set_it |= remove(&mut own, &path);
            !is_bare(&own)
        });
        if has_set_it {
            entry.note = match entry.part {
                Part::Unsupported => format!("{}; {note}", entry.note),
                _ => note.clone(),
            };
            entry.part = Part::Unsupported;
            is_told = true;
        }
    }
    is_told && remove(tree, &path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_belongs_to_one_setting_or_to_none() {
        let text = "network:\n  pods: x\n  dns_zones:\n    a.b:\n    - x\n  dns_upstreams:\n  - x\n  \
                    proxy:\n    config:\n      ipvs:\n        scheduler: x\n";
        let file = crate::base::yaml::parse(text, "c.yaml".as_ref()).unwrap();
        for (line, expected) in [
            (0, ""),
            (2, ""),
            (3, ""),
            (4, "network dns_zones a.b"),
            (5, "network dns_zones a.b"),
            (7, "network dns_upstreams"),
            (11, "network proxy config ipvs"),
        ] {
            let found = setting_at(&file, &Location::new("c.yaml", line));
            assert_eq!(found.unwrap_or_default().join(" "), expected, "{line}");
        }
    }
}
