//! Defragmenting and restoring with three etcd members.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::cluster::{Cluster, Shape};
use crate::etcd::{ETCDCTL, header, mark, play, restore, set_aside, set_mark, shown};

fn defragments_a_full_etcd(cluster: &Cluster) {
    cluster.lab.sh(2, &format!(
        "mkdir /run/systemd/system/etcd.service.d; cd /run/systemd/system/etcd.service.d
printf '[Service]\\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=12000000\\n' >quota.conf
systemctl daemon-reload; systemctl restart etcd; {ETCDCTL}
until etcdctl get x; do :; done
for i in $(seq 60); do yes | head -c 1000000 | etcdctl put filler || true; etcdctl alarm list | grep -q NOSPACE && exit; done; false"
    ));
    shown(
        cluster
            .provision(&["etcd", "status"])
            .exits(1)
            .says("etcd is full"),
    );
    cluster
        .provision(&["node", "remove", "node3", "--check"])
        .exits(1)
        .says("has the alarm NOSPACE");
    cluster
        .provision(&["etcd", "defrag", "--check"])
        .exits(0)
        .says("clear the alarm");
    let ran = cluster
        .provision(&["etcd", "defrag", "--output", "json"])
        .exits(0);
    let turns = ran
        .stdout
        .lines()
        .filter(|line| line.contains(r#""task":"defragment""#));
    let leads: Vec<bool> = turns.map(|line| line.contains("the leader")).collect();
    assert_eq!(leads, [false, false, true], "{}", ran.text());
    let status = cluster
        .provision(&["etcd", "status", "--output", "json"])
        .exits(0)
        .summary();
    for member in status["members"].as_array().unwrap() {
        assert!(
            member["size_bytes"].as_u64().unwrap() < 6_000_000,
            "{status}"
        );
    }
}

/// Restores `b.tar` one host at a time, and kills the run at the first change that has these words.
pub(crate) fn kill_restore_at(cluster: &Cluster, words: &str) {
    let mut command = cluster.command(&[
        "etcd", "restore", "--from", "b.tar", "--yes", "--output", "json", "--forks", "1",
    ]);
    let mut run = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(run.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let reached =
        events.any(|line| line.contains(words) && line.contains(r#""outcome":"changed""#));
    run.kill().unwrap();
    run.wait().unwrap();
    assert!(reached, "{words}");
}

fn finishes_after_a_kill_and_a_power_cut(cluster: &Cluster) {
    set_mark(cluster, "saved");
    cluster
        .provision(&["etcd", "backup", "--out", "b.tar"])
        .exits(0);
    set_mark(cluster, "later");
    kill_restore_at(cluster, r#""step":"swap""#);

    for command in [&["apply"][..], &["node", "reboot", "node1", "--yes"]] {
        let refused = cluster.provision(command).exits(1);
        refused.says("restore has not finished");
    }
    cluster.lab.power_off(3);
    restore(cluster, "b.tar", &[])
        .exits(1)
        .says("node3 does not answer")
        .says("--without node3");
    cluster.lab.power_on(3);
    assert_eq!(
        cluster
            .lab
            .sh(3, "systemctl is-active etcd kubelet || true"),
        "inactive\ninactive"
    );
    shown(
        cluster
            .provision(&["status"])
            .exits(1)
            .says("restore has not finished"),
    );

    restore(cluster, "b.tar", &[]).exits(0);
    assert_eq!(mark(cluster), "saved");
    for host in 1..=3 {
        assert_eq!(
            header(cluster, host)["cluster_id"],
            header(cluster, 1)["cluster_id"]
        );
        assert!(set_aside(cluster, host) >= 1);
    }
    cluster
        .provision(&["status"])
        .exits(0)
        .says("3 of 3 members healthy");
}

/// node2 comes back blank, and node3 never does.
fn restores_after_quorum_is_lost(cluster: &Cluster) {
    set_mark(cluster, "last");
    cluster.reshape(&Shape::new(&[1, 2], &[1, 2]));
    restore(cluster, "b.tar", &["--without", "node3"])
        .exits(1)
        .says("still answers");
    cluster.lab.power_off(3);
    cluster.lab.wipe(2);
    shown(
        cluster
            .provision(&["etcd", "status"])
            .exits(1)
            .says("no quorum"),
    );
    cluster
        .provision(&["etcd", "backup", "--out", "last.tar"])
        .exits(0)
        .says("no quorum");
    restore(cluster, "last.tar", &[])
        .exits(1)
        .says("--without node3");

    restore(cluster, "last.tar", &["--without", "node3"]).exits(0);
    cluster.fetch_kubeconfig();
    assert_eq!(mark(cluster), "last");
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node1\nnode/node2"
    );
    assert!(
        !cluster
            .lab
            .sh(1, "cat /etc/kubernetes/manifests/*")
            .contains(&cluster.lab.address(3))
    );
    shown(
        cluster
            .provision(&["status"])
            .exits(0)
            .says("2 of 2 members healthy")
            .says("exposed, since node3 left"),
    );
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_etcd_of_three_survives_a_full_quota_a_killed_restore_and_lost_quorum() {
    let cluster = Cluster::blank("etcd-three", 3, &Shape::new(&[1, 2, 3], &[1, 2, 3]));
    cluster.install();
    play(
        &cluster,
        &[
            ("defrag", defragments_a_full_etcd),
            ("killed restore", finishes_after_a_kill_and_a_power_cut),
            ("lost quorum", restores_after_quorum_is_lost),
        ],
    );
}
