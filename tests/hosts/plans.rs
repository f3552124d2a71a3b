//! Each kind of plan, as it stands on a terminal of 80 by 24 when the question is asked.

use serde_json::json;

use crate::cluster::{Cluster, Shape};
use crate::etcd::play;
use crate::lab::Lab;
use crate::lifecycle::on_a_terminal;
use crate::nodes_witness::run;
use crate::upgrade::release;

const OLD: &str = "1.33.4";
const NEW: &str = "1.34.3";
const TITLE: &str = "Plan for the ";

/// The cluster as it is installed, but for `version` and `more`.
fn configure(cluster: &Cluster, version: &str, more: serde_json::Value) {
    let mut settings = release(version, &Lab::bundle_with(&[OLD, NEW]));
    json_patch::merge(&mut settings, &more);
    cluster.configure(settings);
    cluster.reshape(&Shape::new(&[1], &[2]));
}

/// Prints the plan and declines it. The last screen must hold the whole summary, and `words` in that.
#[track_caller]
fn read(cluster: &Cluster, line: &str, words: &[&str]) -> String {
    let (shown, code) = on_a_terminal(cluster, line, "n");
    let shown = shown.replace('\r', "");
    println!("\n$ provision {line}\n{shown}");
    assert_eq!(code, Some(1));
    let screen = &shown[shown.rfind(TITLE).unwrap()..];
    assert!(screen.lines().count() <= 24, "{screen}");
    let summary = screen.split("\n\n").next().unwrap();
    assert!(summary.lines().all(|row| row.len() <= 80), "{summary}");
    let summary = Vec::from_iter(summary.split_whitespace()).join(" ");
    for word in words {
        assert!(summary.contains(word), "no {word:?} in: {summary}");
    }
    shown
}

fn new_cluster(cluster: &Cluster) {
    let words = [
        "new cluster lab: Kubernetes 1.33.4",
        "Control planes node1",
        "Workers node2",
        "CNI plugin bridge",
        "network.dns_domain=cluster.local",
    ];
    let (shown, unit) = (read(cluster, "apply", &words), "system/containerd.service");
    assert!(!shown.contains(unit) && !shown.contains("API is down"));
    run(cluster, "plan -v", 0).says(unit);
}

fn installs(cluster: &Cluster) {
    cluster.install();
}

fn settings(cluster: &Cluster) {
    let more = json!({
        "kubernetes": {"apiserver": {"extra_args": {"v": "1"}}},
        "network": {"dns_upstreams": ["192.0.2.53"]},
    });
    configure(cluster, OLD, more);
    let words = [
        "API server on node1",
        "Deployment kube-system/coredns",
        "Drains none",
        "the only API server restarts",
    ];
    let shown = read(cluster, "apply", &words);
    let is_new_line = |line: &str| {
        let added = line.trim_start().strip_prefix('+');
        added.is_some_and(|text| text.trim_start().starts_with("forward . 192.0.2.53"))
    };
    assert!(shown.lines().any(is_new_line));
    let plan = run(cluster, "plan --output json", 0).summary()["plan"].clone();
    let restart = json!({"what": "API server", "hosts": ["node1"]});
    let restarts = plan["restarts"].as_array().unwrap();
    assert!(restarts.contains(&restart), "{plan}");
    assert_eq!(plan["cluster"]["version"], OLD);
}

fn upgrade(cluster: &Cluster) {
    configure(cluster, NEW, json!({}));
    let words = ["1.33.4 to 1.34.3", "Drains node1, node2", "No way back"];
    let shown = read(cluster, "upgrade", &words);
    let turn = ["drain the node", "move the kubelet", "uncordon"];
    let among = |line: &str| turn.into_iter().find(|words| line.contains(words));
    let moves = Vec::from_iter(shown.lines().filter_map(among));
    // Two hosts whose turns are alike share them.
    assert!(moves == turn || moves == turn.repeat(2), "{moves:?}");
}

fn nodes(cluster: &Cluster) {
    configure(cluster, OLD, json!({}));
    let words = ["Reboots node1", "the only API server"];
    read(cluster, "node reboot node1", &words);
    let words = ["Leaving node2", "Drains node2", "the Node node2"];
    read(cluster, "node remove node2", &words);
    cluster.reshape(&Shape::new(&[1], &[2, 3]));
    let words = ["New hosts node3", "Drains none", "Outage none"];
    read(cluster, "node add node3", &words);
}

fn replacement(cluster: &Cluster) {
    configure(cluster, OLD, json!({}));
    let [first, blank] = [1, 3].map(|i| cluster.lab.address(i));
    let hosts = format!(
        "[kube_control_plane]\nnode1 ansible_host={first}\n[kube_node]\nnode2 ansible_host={blank}\n"
    );
    cluster.write("hosts.ini", &hosts);
    read(cluster, "node replace node2", &["the Node node2"]);
}

fn certificates(cluster: &Cluster) {
    configure(cluster, OLD, json!({}));
    read(cluster, "certs renew", &["kubelet on node1", "API is down"]);
    run(cluster, "certs renew --check", 0).says("write /etc/kubernetes/pki/etcd/peer.crt");
    read(cluster, "certs rotate-ca", &["API is down", "marked ?"]);
}

fn restore_and_reset(cluster: &Cluster) {
    configure(cluster, OLD, json!({}));
    run(cluster, "etcd backup --plain --out b.tar", 0);
    let words = ["Loses every change", "every API server is stopped"];
    read(cluster, "etcd restore --from b.tar", &words);
    let words = ["Leaving node1, node2", "the API and the pods stop"];
    read(cluster, "reset", &words);
}

fn status(cluster: &Cluster) {
    configure(cluster, OLD, json!({}));
    let encrypted = include_str!("../fixtures/vault/prod.yml");
    cluster.write("group_vars/all/vault.yml", encrypted);
    cluster.reshape(&Shape::new(&[1], &[2, 3]));
    let ran = run(cluster, "status", 1).says("no password for Vault");
    println!("{}", ran.text());
    let first = ran.stdout.split("\nHOST ").next().unwrap();
    assert!(first.contains("Problems:") && first.contains("node3: not installed"));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_each_plan_is_summed_up_on_one_screen() {
    let cluster = Cluster::blank("plans", 3, &Shape::new(&[1], &[2]));
    configure(&cluster, OLD, json!({}));
    play(
        &cluster,
        &[
            ("a new cluster", new_cluster),
            ("its install", installs),
            ("settings", settings),
            ("upgrade", upgrade),
            ("nodes", nodes),
            ("replacement", replacement),
            ("certificates", certificates),
            ("restore and reset", restore_and_reset),
            // Last, since the other commands need the password for its file.
            ("status", status),
        ],
    );
}
