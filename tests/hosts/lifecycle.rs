//! One pass through a cluster's whole life, on two hosts.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Ran, Shape};
use crate::etcd::{mark, play, set_aside, set_mark};
use crate::lab::{FOREIGN_ADDRESSES, Lab};
use crate::nodes_witness::{assert_as_before, contents, knows_of, run};
use crate::verify::pods_started;

/// Runs `provision LINE` on a terminal of 80 by 24, and answers the question. Gives what came before
/// that, and the exit status.
pub(crate) fn on_a_terminal(cluster: &Cluster, line: &str, answer: &str) -> (String, Option<i32>) {
    let line = format!(r#"stty cols 80 rows 24; exec "$PROVISION" {line}"#);
    let mut command = cluster.lab.command("script");
    command.args([
        "--quiet",
        "--return",
        "--command",
        line.as_str(),
        "/dev/null",
    ]);
    command
        .env("PROVISION", env!("CARGO_BIN_EXE_provision"))
        .env("SHELL", "/bin/sh");
    command
        .env("HOME", cluster.path("home"))
        .env("TERM", "dumb");
    command
        .env_remove("XDG_STATE_HOME")
        .env_remove("SSH_AUTH_SOCK");
    command
        .current_dir(cluster.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (mut keys, mut screen) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (mut shown, mut byte) = (Vec::new(), [0]);
    while !shown.ends_with(b"[y/N] ") {
        let ended = screen.read(&mut byte).unwrap() == 0;
        assert!(
            !ended,
            "no question in:\n{}",
            String::from_utf8_lossy(&shown)
        );
        shown.extend(byte);
    }
    writeln!(keys, "{answer}").unwrap();
    std::io::copy(&mut screen, &mut std::io::sink()).unwrap();
    (
        String::from_utf8_lossy(&shown).into_owned(),
        child.wait().unwrap().code(),
    )
}

fn reconfigures_after_asking(cluster: &Cluster) {
    cluster.configure(json!({"kubernetes": {"kubelet": {"config": {"maxPods": 77}}}}));
    let before = cluster.disk(1);
    run(cluster, "plan --exit-code", 3).says("restart kubelet");
    let (plan, code) = on_a_terminal(cluster, "apply", "n");
    assert!(plan.contains("maxPods: 77"), "{plan}");
    assert_eq!((code, cluster.disk(1)), (Some(1), before));
    assert_eq!(on_a_terminal(cluster, "apply", "y").1, Some(0));
    let live = cluster.kubectl(&["get", "--raw", "/api/v1/nodes/node1/proxy/configz"]);
    assert!(live.contains(r#""maxPods":77"#), "{live}");
}

fn adds_a_worker(cluster: &Cluster) {
    let before = cluster.processes(1);
    cluster.reshape(&Shape::new(&[1], &[1, 2]));
    let added = run(cluster, "node add node2 --output json", 0);
    let shown = "node2: start a pod, resolve a Service, reach a pod on node1";
    assert_eq!(pods_started(&added), [shown]);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    assert_eq!(cluster.processes(1), before);

    // A colleague has the two files, and nothing that an earlier run left.
    cluster.write(
        "elsewhere/hosts.ini",
        &std::fs::read_to_string(cluster.path("hosts.ini")).unwrap(),
    );
    std::fs::copy(
        cluster.path("cluster.yaml"),
        cluster.path("elsewhere/cluster.yaml"),
    )
    .unwrap();
    std::fs::remove_dir_all(cluster.path("home")).unwrap();
    let colleague = run(
        cluster,
        "apply elsewhere/cluster.yaml --output json --timings",
        0,
    );
    assert_eq!(colleague.summary()["changed"], 0, "{}", colleague.text());
    assert_eq!(pods_started(&colleague), [""; 0]);
    assert_few_round_trips(&colleague);
}

/// How calls made side by side fall into batches varies a little, so the bounds have some room.
fn assert_few_round_trips(unchanged: &Ran) {
    let timings = unchanged.stdout.lines().nth_back(1).unwrap();
    let trips = &serde_json::from_str::<Value>(timings).unwrap()["round_trips"];
    println!("round trips with nothing to change: {trips}");
    for (host, most) in [("node1", 106), ("node2", 24)] {
        let total = trips[host]["total"].as_u64().unwrap();
        assert!(total <= most, "{trips}");
    }
}

fn keeps_to_a_limit_and_passes_a_silent_worker(cluster: &Cluster) {
    let (lab, file) = (&cluster.lab, "/etc/sysctl.d/99-zz-provision.conf");
    let is_repaired = |i| lab.try_sh(i, &format!("test -e {file}")).is_some();
    for i in [1, 2] {
        lab.sh(i, &format!("rm {file}"));
    }
    let outside = cluster.disk(1);
    run(cluster, "apply --limit node2", 0);
    assert_eq!((is_repaired(2), cluster.disk(1)), (true, outside));

    lab.sh(2, "iptables -I INPUT -p tcp --dport 22 -j REJECT");
    let ran = cluster.provision(&["apply"]);
    let added = cluster.provision(&["node", "add", "node1"]);
    lab.sh(2, "iptables -D INPUT -p tcp --dport 22 -j REJECT");
    ran.exits(1).says("FAILED node2");
    added.exits(1).says("FAILED node2");
    assert!(is_repaired(1));
}

fn backs_up_and_removes_the_worker(cluster: &Cluster) {
    set_mark(cluster, "saved");
    run(cluster, "etcd backup --out b.tar", 0);
    cluster.lab.sh(1, "systemctl start provision-etcd-backup");
    set_mark(cluster, "later");
    run(cluster, "node remove node2 --yes", 0);
    // As when a removed host that was dead comes back.
    cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node2"}}));
    run(cluster, "status", 1).says("node2 was removed, but has a Node");
    run(cluster, "node remove node2 --yes", 0);
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node1"
    );
    assert_eq!(knows_of(cluster, 1, 2), [""; 0]);
}

/// The backup still has node2's Node, and the inventory its name.
fn restores_with_the_api_down(cluster: &Cluster) {
    cluster.lab.sh(1, "systemctl stop etcd");
    let next_year = time::OffsetDateTime::now_utc() + time::Duration::days(365);
    run(cluster, "status", 1)
        .says("no API server is ready")
        .says("node1 Unhealthy")
        .says(&format!(" {}-", next_year.year()))
        .says("scheduled, on node1");
    let restored = run(cluster, "etcd restore --from b.tar --yes --output json", 0);
    let shown = "node1: start a pod, resolve a Service";
    assert_eq!(pods_started(&restored), [shown]);
    assert_eq!(
        (mark(cluster).as_str(), set_aside(cluster, 1)),
        ("saved", 1)
    );
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node1"
    );
    let denial = cluster.get(&["validatingadmissionpolicy", "provision-removed-nodes"]);
    assert!(denial["spec"].to_string().contains("system:node:node2"));
    run(cluster, "status", 0)
        .says("node1 Ready")
        .says("leader node1");
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make test"]
fn a_cluster_is_installed_changed_grown_shrunk_restored_and_reset() {
    lives_through_everything(Lab::up("lifecycle", 2));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_same_with_uutils_and_sudo_rs() {
    lives_through_everything(Lab::up_with_uutils("lifecycle-uutils", 2));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_same_on_a_network_that_drops_foreign_addresses() {
    let lab = Lab::up("lifecycle-cloud", 2);
    lab.drop_between_hosts(&FOREIGN_ADDRESSES);
    lives_through_everything(lab);
}

fn lives_through_everything(lab: Lab) {
    let cluster = Cluster::on(lab, &Shape::new(&[1], &[1]));
    let clashing = "/usr/local/bin/kubectl /opt/cni/bin/bridge /etc/containerd/config.toml";
    cluster.lab.sh(
        1,
        &format!("mkdir -p /opt/cni/bin /etc/containerd; echo theirs | tee {clashing}"),
    );
    let blank = [1, 2].map(|i| contents(&cluster, i));
    cluster.install();
    play(
        &cluster,
        &[
            ("reconfigure", reconfigures_after_asking),
            ("add", adds_a_worker),
            ("limit", keeps_to_a_limit_and_passes_a_silent_worker),
            ("remove", backs_up_and_removes_the_worker),
            ("restore", restores_with_the_api_down),
        ],
    );
    assert_as_before(&cluster, 2, &blank[1]);
    run(&cluster, "reset --yes", 0);
    assert_as_before(&cluster, 1, &blank[0]);
    assert_eq!(
        cluster.lab.sh(1, &format!("cat {clashing} | uniq")),
        "theirs"
    );
    cluster
        .lab
        .sh(1, "test -s /var/backups/provision-etcd/snapshot-*.db");
}
