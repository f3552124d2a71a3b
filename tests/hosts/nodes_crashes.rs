//! `node add`, `node remove` and `etcd restore`, killed and cut off at seeded moments.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::crashes::{Dice, assert_tidy, start};
use crate::etcd::{header, mark, play, set_mark};
use crate::lab::eventually;
use crate::nodes_witness::{etcd_members, knows_of, run};

/// Runs `line` up to `rounds` times, each killed soon after one of its first `stride` changes, and
/// every other one after losing a host's link. A run that is left alone must finish.
///
/// Counting changes, not seconds, reaches the same phases on a fast machine as on a slow one.
fn finishes(cluster: &Cluster, line: &str, hosts: &[usize], rounds: u64, stride: u64) {
    let line = format!("{line} --yes --timeout 150s");
    let mut dice = Dice::seeded();
    for round in 1..=rounds {
        let log = cluster.path("round.log");
        let mut command = cluster.command(&line.split(' ').collect::<Vec<_>>());
        command.args(["--output", "json"]).stdout(Stdio::piped());
        command.stderr(std::fs::File::create(&log).unwrap());
        let mut child = command.spawn().unwrap();
        let mut events = BufReader::new(child.stdout.take().unwrap()).lines();
        let is_change = |event: &String| event.contains(r#""outcome":"changed""#);
        let mut changes = events.by_ref().map(Result::unwrap).filter(is_change);
        let Some(last) = changes.nth(dice.below(stride) as usize) else {
            let finished = child.wait().unwrap().success();
            assert!(finished, "{}", std::fs::read_to_string(log).unwrap());
            assert!(round > 1, "no run was killed");
            return;
        };
        sleep(Duration::from_millis(dice.below(300)));
        let cut = (round % 2 == 0).then(|| hosts[dice.below(hosts.len() as u64) as usize]);
        if let Some(host) = cut {
            cluster.lab.cut_link(host);
            sleep(Duration::from_millis(dice.below(3000)));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        cut.inspect(|host| cluster.lab.restore_link(*host));
        println!("killed, link cut: {cut:?}, after {last:.110}");
    }
    run(cluster, &line, 0);
}

fn adds_a_control_plane(cluster: &Cluster) {
    cluster.reshape(&Shape::new(&[1, 2], &[1, 2]));
    finishes(cluster, "node add node2", &[1, 2], 8, 14);
    assert_tidy(cluster, 2, 2);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
}

fn adds_a_worker(cluster: &Cluster) {
    let lab = &cluster.lab;
    cluster.reshape(&Shape::new(&[1, 2], &[1, 2, 3]));
    let mut dropped = start(cluster, &["node", "add", "node3"]);
    lab.sh(
        3,
        "timeout 200 sh -c 'until pgrep -f \"^kubeadm join\"; do sleep 0.05; done'",
    );
    dropped.kill().unwrap();
    dropped.wait().unwrap();
    eventually("kubeadm finishes alone", PATIENCE, || {
        lab.try_sh(
            3,
            "grep 'has joined the cluster' /var/log/provision-join.log",
        )
    });
    assert!(
        cluster
            .kubectl(&["get", "secrets", "-A"])
            .contains("bootstrap-token")
    );
    run(cluster, "plan", 0).says("which an earlier run left");
    run(cluster, "node add node3 --timeout 100s", 0);
    assert_tidy(cluster, 1, 2);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
}

fn restores(cluster: &Cluster) {
    set_mark(cluster, "saved");
    run(cluster, "etcd backup --out b.tar", 0);
    set_mark(cluster, "later");
    finishes(cluster, "etcd restore --from b.tar", &[1, 2, 3], 5, 20);
    assert_tidy(cluster, 1, 2);
    assert_eq!(mark(cluster), "saved");
    let [first, second] = [1, 2].map(|i| header(cluster, i)["cluster_id"].take());
    assert_eq!(first, second);
}

fn removes_a_worker_and_the_first_control_plane(cluster: &Cluster) {
    finishes(cluster, "node remove node3 node1", &[1, 2, 3], 7, 4);
    assert_tidy(cluster, 2, 1);
    assert_eq!(etcd_members(cluster, 2), ["node2"]);
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node2"
    );
    for gone in [1, 3] {
        assert_eq!(knows_of(cluster, 2, gone), [""; 0]);
        let traces = "ls -d /etc/kubernetes /var/lib/provision /var/lib/etcd /opt/provision || true; pgrep -l 'kube|etcd|containerd' || true";
        assert_eq!(cluster.lab.sh(gone, traces), "");
    }
    // Still listed, and off: it has no vote in the lock.
    cluster.lab.power_off(1);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_add_restore_and_remove_finish_despite_kills_and_cut_links() {
    let cluster = Cluster::blank("node-kills", 3, &Shape::new(&[1], &[1]));
    cluster.install();
    play(
        &cluster,
        &[
            ("add a control plane", adds_a_control_plane),
            ("add a worker", adds_a_worker),
            ("restore", restores),
            ("remove", removes_a_worker_and_the_first_control_plane),
        ],
    );
}
