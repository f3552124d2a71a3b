//! The inventory of a new cluster.

use super::addresses::Given;
use super::naming;
use crate::ansible::inventory::Addition;
use crate::base::problem::Problems;
use crate::config::groups::{CONTROL_PLANE, ETCD, NODE};

/// Reserved for documentation, so they are nobody's hosts.
const PLACEHOLDERS: [&str; 3] = ["192.0.2.11", "192.0.2.12", "192.0.2.13"];

fn is_in(host: &Given, group: &str) -> bool {
    host.groups.iter().any(|name| name == group)
}

/// Gives the cluster control planes and workers, where nothing says which hosts those are.
fn assign(hosts: &mut [Given]) {
    if !hosts.iter().any(|host| is_in(host, CONTROL_PLANE)) {
        let has_free = hosts.iter().any(|host| host.groups.is_empty());
        let is_fit = |host: &&mut Given| host.groups.is_empty() || (!has_free && is_in(host, NODE));
        let fit = Vec::from_iter(hosts.iter_mut().filter(is_fit));
        let (count, is_small) = (
            if fit.len() < 3 { 1 } else { 3 },
            fit.len() <= 3 && has_free,
        );
        for host in fit.into_iter().take(count) {
            host.groups.push(CONTROL_PLANE.into());
            host.groups.extend(is_small.then(|| NODE.into()));
        }
    }
    for host in hosts.iter_mut().filter(|host| host.groups.is_empty()) {
        host.groups.push(NODE.into());
    }
    if !hosts.iter().any(|host| is_in(host, NODE)) {
        for host in hosts.iter_mut().filter(|host| is_in(host, CONTROL_PLANE)) {
            host.groups.push(NODE.into());
        }
    }
}

/// The hosts, and the text in INI.
pub(super) fn inventory(mut given: Vec<Given>, problems: &mut Problems) -> (Vec<Addition>, String) {
    let mut note = "";
    if given.is_empty() {
        note = "# Replace these addresses with your hosts'.\n";
        given.extend(PLACEHOLDERS.map(|address| Given {
            address: address.into(),
            ..Given::default()
        }));
    }
    assign(&mut given);
    let hosts = naming::name_all(given, &[], |_| None, problems);
    let mut text = format!(
        "# An Ansible inventory. A host's name here becomes its node's name.\n\
         # On a host with several networks, add ip=ADDRESS to choose the cluster's.\n\
         {note}[all]\n"
    );
    text.extend(hosts.iter().map(|host| host.line() + "\n"));
    let mut groups = indexmap::IndexSet::from([CONTROL_PLANE, NODE]);
    groups.extend(
        hosts
            .iter()
            .flat_map(|host| &host.groups)
            .map(String::as_str),
    );
    for group in &groups {
        text += match *group {
            CONTROL_PLANE if groups.contains(ETCD) => {
                "\n# One host, or three to survive a failure.\n"
            }
            CONTROL_PLANE => "\n# One host, or three to survive a failure. They also run etcd.\n",
            NODE => "\n# The hosts that run your pods.\n",
            _ => "\n",
        };
        text += &format!("[{group}]\n");
        let members = hosts
            .iter()
            .filter(|host| host.groups.iter().any(|name| name == group));
        text.extend(members.map(|host| format!("{}\n", host.name)));
    }
    (hosts, text)
}
