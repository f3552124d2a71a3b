mod charts;
mod estate;
mod hosts;
mod keys;
mod networks;
mod reconfigure;
mod removed;
mod settings;
mod starter;

use std::path::Path;

use proptest::prelude::*;

use super::{Cluster, Overrides};
use crate::ansible::inventory::tests::folder_of;
use crate::base::problem::Problems;
use crate::base::yaml::tests::{cases, mutations};

/// Five lines that end inside `kubernetes`, so what a test adds starts on line 6.
const HEAD: &str =
    "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes:\n  version: 1.30\n";
/// Four lines that end inside `kube_node`, so what a test adds starts on line 5.
const HOSTS: &str = "[kube_control_plane]\ncp\n[kube_node]\nw1\n";

fn load_files(files: &[(&str, &str)], overrides: &Overrides) -> Result<Cluster, Problems> {
    let all = [&[("cluster.yaml", HEAD), ("hosts.ini", HOSTS)], files].concat();
    super::load(&folder_of(&all).path().join("cluster.yaml"), overrides)
}

fn load(more_settings: &str, more_hosts: &str) -> Result<Cluster, Problems> {
    let (settings, hosts) = (
        format!("{HEAD}{more_settings}"),
        format!("{HOSTS}{more_hosts}"),
    );
    load_files(
        &[("cluster.yaml", &settings), ("hosts.ini", &hosts)],
        &Overrides::default(),
    )
}

#[track_caller]
fn assert_one(found: &[crate::base::problem::Problem], place: &str, words: &str) {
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

#[test]
fn every_example_loads_without_warnings() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("inventory")
        .read_dir()
        .unwrap();
    let load = |example: std::io::Result<std::fs::DirEntry>| {
        super::load(
            &example.unwrap().path().join("cluster.yaml"),
            &Overrides::default(),
        )
        .unwrap()
    };
    let clusters: Vec<Cluster> = examples.map(load).collect();
    assert!(clusters.len() >= 3);
    for cluster in &clusters {
        assert_eq!(cluster.warnings, []);
    }
    let separate = clusters.iter().find(|c| c.name == "separate-etcd").unwrap();
    let gpu = &separate.targets["gpu1"];
    assert_eq!(gpu.address, "198.51.100.41");
    assert_eq!(gpu.jump.as_ref().unwrap().address, "203.0.113.10");
    assert_eq!(separate.machines.iter().filter(|m| !m.is_node()).count(), 3);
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
