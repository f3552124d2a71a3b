//! A killed command followed by another, a frozen host, and a cluster that has moved on since its backup.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::cluster::{Cluster, Shape};
use crate::crashes::{Dice, assert_tidy};
use crate::etcd::{mark, play, set_mark};
use crate::lab::{Lab, eventually};
use crate::nodes_witness::run;
use crate::upgrade::{assert_runs, release};

/// Starts the command, and returns once it has reported `earlier` changes with these words and then one more.
fn start_until_change(cluster: &Cluster, line: &str, words: &str, earlier: usize) -> Child {
    let line = format!("{line} --output json");
    let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let is_change =
        |event: &String| event.contains(r#""outcome":"changed""#) && event.contains(words);
    let last = events.by_ref().filter(is_change).take(earlier + 1).last();
    println!("provision {line}: interrupted at {}", last.unwrap());
    std::thread::spawn(|| events.count());
    child
}

pub fn kill_at_change(cluster: &Cluster, line: &str, earlier: usize) {
    let mut child = start_until_change(cluster, line, "", earlier);
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Each command is killed once, and followed by another. `SEED` chooses the moments and the pairs.
fn any_command_copes_with_a_killed_one_or_names_it(cluster: &Cluster) {
    let commands = [
        ("apply", "apply"),
        ("certs renew", "certs renew"),
        ("rotate-ca", "certs rotate-ca -y --only front-proxy"),
        ("node reboot", "node reboot node2 -y"),
        ("node remove", "node remove node3 -y"),
        ("etcd restore", "etcd restore --from now.tar -y"),
    ];
    let mut dice = Dice::seeded();
    let shift = 1 + dice.below(commands.len() as u64 - 1) as usize;
    for (round, (name, killed)) in commands.into_iter().enumerate() {
        run(cluster, "etcd backup --out now.tar --force", 0);
        let flags = json!({"extra_args": {"audit-log-maxage": "7"}});
        cluster.configure(json!({"kubernetes": {"apiserver": flags}}));
        kill_at_change(cluster, killed, dice.below(4) as usize);
        let (_, other) = commands[(round + shift) % commands.len()];
        let ran = cluster.provision(&Vec::from_iter(other.split(' ')));
        println!("provision {other}: exit {:?}", ran.code);
        if ran.code != Some(0) {
            ran.exits(1).says(name);
        }
        run(cluster, killed, 0);
        if [killed, other].contains(&"node remove node3 -y") {
            run(cluster, "node remove node3 -y", 0);
            run(cluster, "node add node3", 0);
        }
        // A restarted kubelet reports ready pods as not ready for a moment: kubernetes#100277.
        eventually("the cluster is healthy", Duration::from_secs(20), || {
            let status = cluster.provision(&["status"]);
            println!("provision status: {}", status.stdout.lines().last()?);
            (status.code == Some(0)).then_some(())
        });
    }
    assert_tidy(cluster, 1, 1);
    assert_eq!(mark(cluster), "kept");
}

fn a_node_that_is_newer_than_the_backup_stays(cluster: &Cluster) {
    run(cluster, "etcd backup --out b.tar", 0);
    cluster.reshape(&Shape::new(&[1], &[2, 3]));
    run(cluster, "node add node3", 0);
    run(cluster, "etcd restore --from b.tar -y", 0);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
}

fn no_new_cluster_is_founded_beside_living_workers(cluster: &Cluster) {
    cluster.lab.wipe(1);
    let blank = cluster.disk(1);
    run(cluster, "apply", 1).says("etcd restore");
    assert_eq!(cluster.disk(1), blank);
    run(cluster, "etcd restore --from b.tar -y", 0);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    assert_eq!(mark(cluster), "kept");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_commands_cope_with_what_others_have_left() {
    let cluster = Cluster::blank("after-others", 3, &Shape::new(&[1], &[2]));
    cluster.install();
    set_mark(&cluster, "kept");
    play(
        &cluster,
        &[
            ("a newer node", a_node_that_is_newer_than_the_backup_stays),
            (
                "wiped control planes",
                no_new_cluster_is_founded_beside_living_workers,
            ),
            (
                "killed commands",
                any_command_copes_with_a_killed_one_or_names_it,
            ),
        ],
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_upgrade_stops_for_a_frozen_host_and_goes_on_afterwards() {
    let cluster = Cluster::blank("frozen", 3, &Shape::new(&[1, 2, 3], &[1, 2, 3]));
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    cluster.configure(release("1.33.4", &bundle));
    cluster.install();
    cluster.configure(release("1.34.3", &bundle));
    let mut dice = Dice::seeded();
    let frozen = 2 + dice.below(2) as usize;
    let mut upgrade = start_until_change(
        &cluster,
        "upgrade -y --timeout 40s",
        "kube-apiserver.yaml",
        0,
    );
    // The host has its own process ids, so this reaches nothing else.
    cluster.lab.sh(
        frozen,
        &format!("[ $(uname -n) = node{frozen} ] && kill -STOP -1"),
    );
    assert_eq!(upgrade.wait().unwrap().code(), Some(1));
    let server = format!("--server=https://{}:6443", cluster.lab.address(5 - frozen));
    cluster.kubectl(&[&server, "create", "configmap", "written"]);
    run(&cluster, "status", 1).says(&format!("node{frozen}"));
    cluster.lab.sh(frozen, "kill -CONT -1");
    run(&cluster, "upgrade -y", 0);
    assert_runs(&cluster, 3, "1.34.3");
    assert_tidy(&cluster, 1, 3);
}
