//! Loads a cluster's inventory, with Kubespray's groups under their current names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::keys::Keys;
use super::reader::{Findings, Reader};
use super::{Overrides, values};
use crate::ansible::inventory::{Inventory, Loader};
use crate::base::problem::{Location, Problem, Problems, closest, suggest};

pub(super) const ETCD: &str = "etcd";
pub(super) const CONTROL_PLANE: &str = "kube_control_plane";
pub(super) const NODE: &str = "kube_node";
pub(super) const BASTION: &str = "bastion";
pub(super) const OLD_NAMES: [(&str, &str); 2] =
    [(CONTROL_PLANE, "kube-master"), (NODE, "kube-node")];

/// Each group, and the groups whose hosts it takes in. Later rows build on earlier ones.
const DERIVED: [(&str, &[&str]); 4] = [
    (CONTROL_PLANE, &["kube-master"]),
    (NODE, &["kube-node"]),
    ("calico_rr", &["calico-rr"]),
    (
        "k8s_cluster",
        &["k8s-cluster", CONTROL_PLANE, NODE, "calico_rr"],
    ),
];

/// Adds the groups that Kubespray implies.
pub(crate) fn derive_groups(loader: &mut Loader) {
    for (group, members) in DERIVED {
        loader.derive_group(group, members);
        // Variables left under the older name of a group that has been renamed.
        if let Some(old) = members.first()
            && !loader.has_hosts(old)
            && loader.has_group_vars(old)
        {
            loader.derive_group(old, &[group]);
        }
    }
    if !loader.has_hosts(ETCD) {
        loader.derive_group(ETCD, &[CONTROL_PLANE]);
    }
}

/// Reads the sources of `-i`, or else of the `inventory` key, or else of `ansible.cfg`.
pub(super) fn load(reader: &Reader, overrides: &Overrides) -> Option<Inventory> {
    let mut loader = Loader::configured(&overrides.config);
    if overrides.without_vault {
        loader.skip_encrypted_variables();
    }
    let sources = match reader.node("inventory") {
        None if overrides.inventory.is_empty() => &overrides.config.inventory,
        _ => &overrides.inventory,
    };
    if sources.is_empty() {
        add_named_sources(reader, &mut loader)?;
    }
    for source in sources {
        loader.add_source(source);
    }
    derive_groups(&mut loader);
    let at = reader.location("inventory");
    loader.ensure_group(NODE, &at);
    let inventory = reader.findings.take(loader.finish())?;
    for warning in inventory.warnings() {
        reader.findings.warn(warning.clone());
    }
    check(&inventory, &at, reader.findings);
    Some(inventory)
}

/// Adds what the `inventory` key of a cluster file names, and reads nothing else of the file.
pub(crate) fn add_inventory_of(file: &Path, loader: &mut Loader) -> Result<(), Problems> {
    let (root, findings) = (super::open(file)?.root, Findings::default());
    let added = add_named_sources(&Reader::new(&root, &Keys::default(), &findings), loader);
    let (mut errors, _) = findings.finish();
    if added.is_none() && errors.is_empty() {
        let problem = Problem::at(&root.location, "the file names no inventory");
        errors.push(problem.help("add `inventory: hosts.ini`, or give one with -i"));
    }
    errors.or(())
}

fn add_named_sources(reader: &Reader, loader: &mut Loader) -> Option<()> {
    let node = reader.node("inventory")?;
    if node.as_map().is_some() {
        loader.add_inline(node);
        return Some(());
    }
    let paths = reader.values("inventory", |text| existing(text, reader.folder()));
    for path in &paths {
        loader.add_source(path);
    }
    // With a source missing, whatever the rest lacks would only be noise.
    (paths.len() == node.as_seq().map_or(1, <[_]>::len)).then_some(())
}

/// A path that has to exist.
pub(super) fn existing(text: &str, folder: &Path) -> Result<PathBuf, Problem> {
    let path = values::path(text, folder)?;
    if path.exists() {
        return Ok(path);
    }
    let parent = Path::new(".").join(path.parent().unwrap_or(folder));
    let entries = parent.read_dir().into_iter().flatten().flatten();
    let beside: Vec<String> = entries
        .filter_map(|e| e.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let help = suggest(&name, beside.iter().map(String::as_str))
        .unwrap_or_else(|| "a relative path starts at this file's folder".into());
    Err(problem!("{} does not exist", path.display()).help(help))
}

fn check(inventory: &Inventory, key: &Location, findings: &Findings) {
    let at = |group| inventory.group_location(group).unwrap_or(key);
    let [control_planes, workers, etcd] = [CONTROL_PLANE, NODE, ETCD].map(|g| inventory.group(g));
    if control_planes.is_empty() {
        let others = inventory
            .group_names()
            .filter(|name| *name != CONTROL_PLANE);
        let problem =
            |location| problem!(location, "the inventory has no host in `{CONTROL_PLANE}`");
        findings.error(match closest(CONTROL_PLANE, others) {
            Some(near) => {
                problem(at(near)).help(format!("rename the group `{near}` to `{CONTROL_PLANE}`"))
            }
            None => problem(at(CONTROL_PLANE))
                .help("put one host in that group, or three for high availability"),
        });
        return;
    }
    if etcd.len() % 2 == 0 {
        let (count, fewer) = (etcd.len(), etcd.len().saturating_sub(1));
        let cause =
            format!("etcd has {count} members, which survive no more failures than {fewer}");
        findings.warn(
            Problem::at(at(ETCD), cause).help("put an odd number of hosts in the `etcd` group"),
        );
    }
    if workers.is_empty() {
        let cause =
            format!("the inventory has no host in `{NODE}`, so ordinary pods have nowhere to run");
        findings.warn(
            Problem::at(at(NODE), cause).help("add workers, or list the control planes there too"),
        );
    }
    let members: HashSet<&str> = [control_planes, workers, etcd]
        .into_iter()
        .flatten()
        .collect();
    warn_of_misspelt_groups(inventory, &members, key, findings);
}

fn warn_of_misspelt_groups(
    inventory: &Inventory,
    members: &HashSet<&str>,
    key: &Location,
    findings: &Findings,
) {
    for group in inventory.group_names() {
        let Some(meant) = closest(group, [CONTROL_PLANE, NODE, ETCD]) else {
            continue;
        };
        if let Some(host) = inventory
            .group(group)
            .iter()
            .find(|host| !members.contains(*host))
        {
            let at = inventory.group_location(group).unwrap_or(key);
            let cause = format!("`{host}` of group `{group}` is not part of the cluster");
            findings
                .warn(Problem::at(at, cause).help(format!("did you mean the group `{meant}`?")));
        }
    }
}
