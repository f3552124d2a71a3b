mod addon_values;
mod charts;
mod components;
mod connections;
mod etcd_and_runtime;
mod hosts;
mod keys;
mod reconfigure;
mod removed;
mod settings;
mod starter;

use std::sync::LazyLock;

use proptest::prelude::*;

use super::entry::Schema;
use super::{Cluster, Overrides};
use crate::ansible::inventory::tests::folder_of;
use crate::base::problem::Problems;
use crate::base::yaml::tests::{cases, mutations};

/// Five lines that end inside `kubernetes`, so what a test adds starts on line 6.
const HEAD: &str =
    "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes:\n  version: 1.30\n";
/// Four lines that end inside `kube_node`, so what a test adds starts on line 5.
const RECIPIENT: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIINc6jHUgewbBkvmHsdsbzpjbBjuFDWu3liQjFOYEcaP";
const HOSTS: &str = "[kube_control_plane]\ncp\n[kube_node]\nw1\n";

/// The file's own keys, with no catalogue.
pub(crate) static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new(&[]));

fn load_files(files: &[(&str, &str)], overrides: &Overrides) -> Result<Cluster, Problems> {
    let all = [&[("cluster.yaml", HEAD), ("hosts.ini", HOSTS)], files].concat();
    super::load(
        &SCHEMA,
        &folder_of(&all).path().join("cluster.yaml"),
        overrides,
    )
}

pub(crate) fn load(more_settings: &str, more_hosts: &str) -> Result<Cluster, Problems> {
    load_with(&SCHEMA, more_settings, more_hosts)
}

pub(crate) fn load_with(schema: &Schema, settings: &str, hosts: &str) -> Result<Cluster, Problems> {
    let (settings, hosts) = (format!("{HEAD}{settings}"), format!("{HOSTS}{hosts}"));
    let folder = folder_of(&[("cluster.yaml", &settings), ("hosts.ini", &hosts)]);
    super::load(
        schema,
        &folder.path().join("cluster.yaml"),
        &Overrides::default(),
    )
}

#[track_caller]
pub(crate) fn assert_one(found: &[crate::base::problem::Problem], place: &str, words: &str) {
    let text = Problems(found.to_vec()).to_string();
    assert_eq!(found.len(), 1, "expected {words:?} alone: {text}");
    assert!(
        text.contains(&format!("{place}: ")) && text.contains(words),
        "expected {place}, {words:?}: {text}"
    );
    assert!(
        found[0].help.is_some() && !text.contains("hunter2"),
        "{text}"
    );
}

const FULL: &str = "apiVersion: provision/v1\nname: demo\nkubernetes:\n  version: v1.34.3\n  \
    api: {endpoint: 'a.example.org:443', sans: [192.0.2.9]}\n  scheduler: {extra_args: {v: 2}}\n  \
    kubelet: {config: {maxPods: 9}}\nssh: {port: 22, timeout: 5s}\n\
    network: {pods: 10.1.0.0/16, services: 10.2.0.0/20, node_prefix: 24}\n\
    certificates: {validity: 90d}\nroles: [{role: r, hosts: all}]\n\
    inventory:\n  kube_control_plane:\n    hosts:\n      \
    a: {ip: 192.0.2.1, ansible_host: '{{ ip }}', node_labels: {k: v}, node_taints: ['k=v:NoExecute']}\n";

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn mutated_files_load_or_are_refused_with_a_place(text in mutations(FULL)) {
        match load_files(&[("cluster.yaml", &text)], &Overrides::default()) {
            Ok(cluster) => prop_assert!(cluster.machines.iter().any(|m| m.control_plane)),
            Err(found) => for problem in found.0 {
                prop_assert!(problem.location.is_some() && !problem.message.contains("not a complete"));
            },
        }
    }
}
