//! Mistakes and faults that must harm no cluster, one after another on the same one.

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::{ETCDCTL, play};
use crate::interruptions::kill_at_change;
use crate::lab::eventually;
use crate::nodes_witness::{etcd_members, run};

const PKI: &str = "/etc/kubernetes/pki";
const DROP_INS: &str = "/etc/systemd/system/etcd.service.d";
/// A wait that lasts until its timeout hangs the test.
const FOR_EVER: &str = "--timeout 24h";

fn shape() -> Shape {
    Shape {
        etcd: vec![1, 2, 3],
        ..Shape::new(&[1, 2], &[4])
    }
}

fn etcd_property(cluster: &Cluster, name: &str) -> [u64; 3] {
    let ask = format!("systemctl show --value -p {name} etcd");
    [1, 2, 3].map(|i| cluster.lab.sh(i, &ask).parse().unwrap())
}

fn etcd_pids(cluster: &Cluster) -> [u64; 3] {
    etcd_property(cluster, "MainPID")
}

/// The hosts share a clock, and the role `tune` has made each start slow enough to overlap.
#[track_caller]
fn assert_restarted_in_turn(cluster: &Cluster, before: [u64; 3]) {
    assert!(
        etcd_pids(cluster)
            .iter()
            .zip(before)
            .all(|(now, was)| *now != was)
    );
    let stops = etcd_property(cluster, "ActiveExitTimestampMonotonic");
    let starts = etcd_property(cluster, "ActiveEnterTimestampMonotonic");
    let mut outages = Vec::from_iter(stops.into_iter().zip(starts));
    outages.sort();
    assert!(
        outages.windows(2).all(|pair| pair[0].1 < pair[1].0),
        "{outages:?}"
    );
}

fn await_etcd(cluster: &Cluster) {
    eventually("etcd is whole", PATIENCE, || {
        (cluster.provision(&["etcd", "status"]).code == Some(0)).then_some(())
    });
}

fn a_failed_member_ends_the_wait_for_a_quorum(cluster: &Cluster) {
    for i in [2, 3] {
        cluster.lab.sh(i, "touch /etc/etcd");
    }
    run(cluster, &format!("apply {FOR_EVER}"), 1).says("etcd has no quorum");
    for i in [2, 3] {
        cluster.lab.sh(i, "rm /etc/etcd");
    }
    cluster.install();
}

fn swapped_addresses_are_refused(cluster: &Cluster) {
    run(cluster, "etcd backup --out b.tar", 0);
    let inventory = std::fs::read_to_string(cluster.path("hosts.ini")).unwrap();
    let state = || {
        let files = "find /etc/kubernetes /var/lib/provision -type f -printf '%p %T@\\n' | sort";
        [1, 2, 4].map(|i| {
            (
                cluster.lab.sh(i, files),
                cluster.lab.sh(i, "pgrep -x kubelet"),
            )
        })
    };
    let before = state();
    for other in [4, 2] {
        let (one, two) = (cluster.lab.address(1), cluster.lab.address(other));
        let swapped = inventory
            .replace(&one, "%")
            .replace(&two, &one)
            .replace('%', &two);
        cluster.write("hosts.ini", &swapped);
        for command in [
            "plan",
            "apply",
            "status",
            "upgrade -y",
            "kubeconfig",
            "certs check",
            "certs renew",
            "certs rotate-ca -y",
            "etcd status",
            "etcd defrag",
            "etcd backup --out swapped.tar",
            "etcd restore --from b.tar -y",
            "node add node4",
            "node reboot node4 -y",
            "node remove node4 -y",
            "node replace node4 -y",
            "reset -y",
        ] {
            run(cluster, command, 1).says("is a member under the name");
        }
    }
    cluster.write("hosts.ini", &inventory);
    assert_eq!(state(), before);
}

fn keys_on_a_worker_are_removed(cluster: &Cluster) {
    let manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    let planted = format!("{PKI}/ca.key {PKI}/sa.key {manifest}");
    cluster
        .lab
        .sh(4, &format!("touch {planted} {PKI}/theirs.key"));
    let advice = "certs rotate-ca --only kubernetes,service-account-key";
    run(cluster, "status", 1).says(advice);
    run(cluster, "plan --exit-code", 3).says(&format!("remove {manifest}"));
    run(cluster, "apply", 0).says(advice);
    let left = format!("ls {planted} {PKI}/theirs.key {PKI}/ca.crt 2>/dev/null || true");
    assert_eq!(
        cluster.lab.sh(4, &left),
        format!("{PKI}/ca.crt\n{PKI}/theirs.key")
    );
}

fn with_role(cluster: &Cluster, hosts: &str, tasks: &str) {
    cluster.write("roles/tune/tasks/main.yml", tasks);
    cluster.write(
        "roles/tune/handlers/main.yml",
        "- {name: restart, systemd: {name: etcd.service, state: restarted, daemon_reload: true, no_block: true}}",
    );
    cluster.configure(json!({"roles": [{"role": "tune", "hosts": hosts, "become": true}]}));
}

fn a_role_may_not_edit_our_files(cluster: &Cluster) {
    let config = "/etc/containerd/config.toml";
    let first = "- copy: {dest: /etc/first, content: x}";
    with_role(
        cluster,
        "node4",
        &format!("{first}\n- lineinfile: {{path: {config}, line: '# x'}}"),
    );
    for command in ["plan", "apply"] {
        run(cluster, command, 1)
            .says(&format!("a role may not change {config}"))
            .says("tasks/main.yml:2");
    }
    cluster.lab.sh(4, "test ! -e /etc/first");
    let found = format!("- {{command: echo {config}, register: found}}");
    let edit = "- lineinfile: {path: '{{ found.stdout }}', line: '# x'}";
    with_role(cluster, "node4", &format!("{found}\n{edit}"));
    run(cluster, "apply", 1).says(&format!("a role may not change {config}"));
    cluster.lab.sh(4, &format!("! grep -x '# x' {config}"));
    cluster.configure(json!({}));
}

fn a_role_restarts_etcd_in_turn(cluster: &Cluster) {
    let tune = |more: &str, setting: &str| {
        let tasks = format!(
            "{more}- file: {{path: {DROP_INS}, state: directory}}
- copy: {{dest: {DROP_INS}/tune.conf, content: \"[Service]\\nExecStartPre=sleep 1\\n{setting}\\n\"}}
  notify: restart"
        );
        with_role(cluster, "etcd", &tasks);
    };
    // With `run_once`, the hosts wait for each other at every task.
    for (more, setting) in [("", "#"), ("- {debug: {msg: x}, run_once: true}\n", "##")] {
        let before = etcd_pids(cluster);
        tune(more, setting);
        run(cluster, "apply", 0);
        assert_restarted_in_turn(cluster, before);
    }

    let before = etcd_pids(cluster);
    tune("", "Environment=ETCD_ELECTION_TIMEOUT=soon");
    run(cluster, "apply", 1)
        .says("etcd keeps crashing")
        .says("it is healthy again");
    let restarted = etcd_pids(cluster)
        .into_iter()
        .zip(before)
        .filter(|(now, was)| now != was);
    assert_eq!(restarted.count(), 1);
    for i in 1..=3 {
        cluster.lab.sh(i, "! systemctl cat etcd | grep soon");
    }

    cluster.write(
        "roles/tune/tasks/main.yml",
        "- service: {name: etcd, state: stopped}",
    );
    cluster.configure(
        json!({"roles": [{"role": "tune", "hosts": "etcd", "become": true, "after": "etcd"}]}),
    );
    run(cluster, "apply --timeout 10s", 1).says("etcd would lose its quorum");
    assert_eq!(
        etcd_pids(cluster).iter().filter(|pid| **pid == 0).count(),
        1
    );
    cluster.configure(json!({}));
    for i in [1, 2, 3] {
        cluster.lab.sh(i, "systemctl start etcd");
    }
    await_etcd(cluster);
}

fn a_member_that_does_not_answer_is_not_taken_for_stopped(cluster: &Cluster) {
    let lab = &cluster.lab;
    lab.sh(3, "systemctl stop etcd");
    lab.sh(2, "echo '# edited' >>/etc/etcd/etcd.conf; iptables -I INPUT -p tcp --dport 2381 -j REJECT --reject-with tcp-reset");
    let before = etcd_pids(cluster);
    // It serves, but so that nobody can tell.
    run(cluster, "apply -l node2 --timeout 5s", 1).says("etcd would lose its quorum");
    assert_eq!(etcd_pids(cluster), before);
    lab.sh(2, "sed -i '$d' /etc/etcd/etcd.conf; iptables -D INPUT 1");
}

fn a_member_that_the_inventory_omits_counts(cluster: &Cluster) {
    cluster.reshape(&Shape::new(&[1, 2], &[4]));
    for command in ["plan", "apply", "certs renew --only etcd-peer"] {
        run(cluster, &format!("{command} --timeout 5s"), 1)
            .says("the etcd member node3 does not answer");
    }
    cluster.lab.sh(3, "systemctl start etcd");
    run(cluster, "plan", 0);
    cluster.reshape(&shape());
}

fn a_full_etcd_is_named_and_still_restarts_in_turn(cluster: &Cluster) {
    let lab = &cluster.lab;
    lab.sh(3, &format!(
        "printf '[Service]\\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=12000000\\n' >{DROP_INS}/quota.conf
systemctl daemon-reload; systemctl restart etcd; {ETCDCTL}
until etcdctl get x; do :; done
for i in $(seq 60); do yes | head -c 1000000 | etcdctl put filler || true; etcdctl alarm list | grep -q NOSPACE && exit; done; false"
    ));
    for command in ["plan", "upgrade -y", "node reboot node4 -y"] {
        run(cluster, &format!("{command} {FOR_EVER}"), 1).says("provision etcd defrag");
    }
    let before = etcd_pids(cluster);
    for i in [1, 2, 3] {
        lab.sh(i, "echo '# edited' >>/etc/etcd/etcd.conf");
    }
    run(cluster, &format!("apply {FOR_EVER}"), 1).says("provision etcd defrag");
    assert_restarted_in_turn(cluster, before);
    run(cluster, "etcd defrag", 0);
    for i in [1, 2, 3] {
        lab.sh(i, &format!("rm -r {DROP_INS}; systemctl daemon-reload"));
    }
}

fn a_member_with_old_data_is_rebuilt(cluster: &Cluster) {
    let lab = &cluster.lab;
    // The leader must remember how far the member had come, so the member must not lead.
    lab.sh(
        3,
        "systemctl stop etcd; cp -a /var/lib/etcd/member /var/tmp/old",
    );
    lab.sh(1, &format!("{ETCDCTL}\nuntil etcdctl put x 1; do :; done"));
    lab.sh(
        3,
        &format!(
            "systemctl start etcd; {ETCDCTL}\nuntil etcdctl put x 2; do :; done; etcdctl put x 3"
        ),
    );
    lab.sh(
        3,
        "systemctl stop etcd; rm -r /var/lib/etcd/member; mv /var/tmp/old /var/lib/etcd/member",
    );
    run(cluster, &format!("apply {FOR_EVER}"), 1)
        .says("Was the raft log corrupted")
        .says("provision node replace node3");
    run(cluster, "node replace node3 -y", 0);
    assert_eq!(etcd_members(cluster, 3).len(), 3);
    lab.sh(3, "test -d /var/lib/etcd/member.before-*");
    cluster.assert_converged();
}

fn a_killed_reset_is_named_by_every_other_command(cluster: &Cluster) {
    kill_at_change(cluster, "reset -y --forks 1", 0);
    for command in [
        "plan",
        "apply",
        "status",
        "upgrade -y",
        "certs renew",
        "etcd defrag",
        "etcd restore --from b.tar -y",
        "node add node4",
        "node reboot node4 -y",
    ] {
        run(cluster, command, 1).says("run `provision reset` again");
    }
    run(cluster, "reset -y", 0);
    (1..=4).for_each(|i| drop(cluster.lab.sh(i, "test ! -e /var/lib/provision")));
}

#[test]
#[ignore = "needs the lab: run make test"]
fn no_mistake_of_the_operator_harms_the_cluster() {
    let cluster = Cluster::blank("mistakes", 4, &shape());
    a_failed_member_ends_the_wait_for_a_quorum(&cluster);
    play(
        &cluster,
        &[
            ("swapped addresses", swapped_addresses_are_refused),
            ("misplaced keys", keys_on_a_worker_are_removed),
            ("our files", a_role_may_not_edit_our_files),
            (
                "a killed reset",
                a_killed_reset_is_named_by_every_other_command,
            ),
        ],
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_etcd_keeps_its_quorum_and_its_faults_are_named() {
    let cluster = Cluster::blank("etcd-faults", 4, &shape());
    cluster.install();
    play(
        &cluster,
        &[
            ("a role's restart", a_role_restarts_etcd_in_turn),
            (
                "an unknown member",
                a_member_that_does_not_answer_is_not_taken_for_stopped,
            ),
            (
                "an omitted member",
                a_member_that_the_inventory_omits_counts,
            ),
            (
                "a full etcd",
                a_full_etcd_is_named_and_still_restarts_in_turn,
            ),
            ("old data", a_member_with_old_data_is_rebuilt),
        ],
    );
}
