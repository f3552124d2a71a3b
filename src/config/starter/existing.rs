//! Adding hosts to the inventory that a folder already has.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::addresses::{Given, place};
use super::naming;
use crate::ansible::inventory::{self, Addition, Inventory, Vars};
use crate::ansible::template::{Templar, text_of};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::{program, vault, yaml};
use crate::config::groups::{CONTROL_PLANE, ETCD, NODE, OLD_NAMES};

/// The group's name in this inventory, which may be Kubespray's older one.
pub(super) fn group_name<'a>(inventory: &Inventory, group: &'a str) -> &'a str {
    let old = OLD_NAMES.iter().find(|(new, _)| *new == group);
    let old = old.filter(|(new, old)| inventory.has_group(old) && !inventory.has_group(new));
    old.map_or(group, |(_, old)| old)
}

/// Every address at which the inventory knows a host.
fn places(inventory: &Arc<Inventory>, usual_port: Option<u16>) -> HashSet<(String, u16)> {
    let templar = Templar::new(inventory.clone(), Vars::new());
    let mut places = HashSet::new();
    for host in inventory.hosts() {
        let scope = templar.scope(host);
        let text = |name: &str| scope.get(name).ok().flatten().as_ref().map(text_of);
        let port = text("ansible_ssh_port").or(text("ansible_port"));
        let port = port.and_then(|port| port.parse().ok());
        let addresses = ["ansible_host", "ansible_ssh_host", "ip", "access_ip"].map(text);
        for address in addresses.iter().flatten().map(String::as_str).chain([host]) {
            places.insert(place(address, port.or(usual_port)));
        }
    }
    places
}

/// The hosts of `given` that the inventory lacks, named. One that it has keeps its name and groups.
pub(super) fn additions(
    inventory: &Arc<Inventory>,
    mut given: Vec<Given>,
    usual_port: Option<u16>,
    problems: &mut Problems,
) -> Vec<Addition> {
    let known = places(inventory, usual_port);
    given.retain(|host| !host.places(usual_port).any(|place| known.contains(&place)));
    for host in &mut given {
        if host.groups.is_empty() {
            host.groups.push(NODE.into());
        }
        host.groups = Vec::from_iter(host.groups.iter().map(|g| group_name(inventory, g).into()));
    }
    let existing = Vec::from_iter(inventory.hosts().chain(inventory.group_names()));
    let model = |group: &str| inventory.group(group).pop();
    naming::name_all(given, &existing, model, problems)
}

/// With no `etcd` group the control planes are the members, and a new group must keep them.
pub(super) fn implied_members(inventory: &Inventory, new: &[Addition]) -> Vec<Addition> {
    let starts_group = inventory.group(ETCD).is_empty()
        && new
            .iter()
            .any(|host| host.groups.iter().any(|group| group == ETCD));
    let members = inventory
        .group(group_name(inventory, CONTROL_PLANE))
        .into_iter();
    let member = |name: &str| Addition {
        name: name.into(),
        groups: vec![ETCD.into()],
        vars: Vec::new(),
    };
    members.filter(|_| starts_group).map(member).collect()
}

/// The file that names the workers, or else any host.
pub(super) fn file_to_edit(inventory: &Inventory) -> Option<PathBuf> {
    let group =
        [NODE, CONTROL_PLANE].map(|group| inventory.group_location(group_name(inventory, group)));
    let host = inventory
        .hosts()
        .next()
        .and_then(|host| inventory.host_location(host));
    let found = group.into_iter().chain([host]).flatten().next();
    found.map(|at| at.file.to_path_buf())
}

/// The file's new text. `key` is where the inventory is, if the file is the cluster's.
pub(super) fn edited(
    file: &Path,
    key: Option<&str>,
    hosts: &[Addition],
) -> Result<String, Problem> {
    let refuse = |cause, help| Err(Problem::at(&Location::new(file, 0), cause).help(help));
    let bytes = yaml::read_bytes(file)?;
    if program::is_program(file) {
        return refuse(
            "cannot add hosts to an executable",
            "add them where it finds them",
        );
    }
    if vault::is_encrypted(&bytes) {
        return refuse(
            "cannot add hosts to an encrypted file",
            "use `ansible-vault edit`",
        );
    }
    match String::from_utf8(bytes) {
        Ok(text) if text.contains('\n') || !text.contains('\r') => {
            inventory::append(&text, file, key, hosts)
        }
        _ => refuse(
            "cannot add hosts to a file in this encoding",
            "save it as UTF-8, with LF or CRLF",
        ),
    }
}

/// Replaces the content at once, and keeps the mode and any link to the file.
pub(super) fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    let real = file.canonicalize()?;
    let mut new = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(Path::new("/")))?;
    new.write_all(text.as_bytes())?;
    new.as_file()
        .set_permissions(real.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    new.persist(real).map(drop).map_err(|failed| failed.error)
}
