//! Adding, removing, replacing and rebooting hosts, and taking the cluster off them.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::header;
use crate::lab::eventually;
use crate::nodes_witness::{ETCDCTL, assert_as_before, contents, etcd_members, knows_of, run};

const FORGETFUL_ETCDCTL: &str = r#"#!/bin/sh
case "$*" in *'member list'*) ;; *' member '*)
  /usr/local/bin/etcdctl "$@" >/dev/null && echo "$*" >>/run/lost
  echo 'Error: context deadline exceeded' >&2; exit 1
esac
exec /usr/local/bin/etcdctl "$@""#;

fn is_cordoned(cluster: &Cluster, node: &str) -> bool {
    cluster.get(&["node", node])["spec"]["unschedulable"] == true
}

fn budget(name: &str) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    })
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_worker_is_added_drained_rebooted_and_removed() {
    let (alone, both) = (Shape::new(&[1], &[1]), Shape::new(&[1], &[1, 2]));
    let cluster = Cluster::blank("worker", 2, &alone);
    let lab = &cluster.lab;
    let blank = contents(&cluster, 2);
    cluster.install();

    let before = cluster.processes(1);
    cluster.reshape(&both);
    run(&cluster, "node add node2", 0);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    assert_eq!(cluster.processes(1), before);
    cluster.assert_converged();

    cluster.deploy_web(&[2]);
    cluster.create(&budget("keep-web"));
    eventually("the budget counts the pod", PATIENCE, || {
        (cluster.get(&["pdb", "keep-web"])["status"]["currentHealthy"] == 1).then_some(())
    });
    run(&cluster, "node remove node2", 1).says("--yes");
    run(&cluster, "node remove nod2 -y", 1).says("did you mean `node2`?");
    let disk = cluster.disk(2);
    run(&cluster, "node remove cluster.yaml node2 --check", 0)
        .says("evict default/web-2 (it has no controller")
        .says("keep-web");
    assert_eq!(cluster.disk(2), disk);
    let controllers = lab.sh(1, "pgrep -f '[k]ube-controller-manager --'");
    lab.sh(1, &format!("kill -STOP {controllers}"));
    run(&cluster, "node remove node2 -y --timeout 3s", 1).says("no controller manager has acted");
    lab.sh(1, &format!("kill -CONT {controllers}"));
    assert!(!is_cordoned(&cluster, "node2"));
    run(&cluster, "node remove node2 -y --drain-timeout 3s", 1)
        .says("pod default/web-2: the PodDisruptionBudget keep-web");
    assert!(!is_cordoned(&cluster, "node2"));

    // The cordon of a killed run goes with the next apply, and an operator's stays.
    let mut killed = cluster.command(&["node", "remove", "node2", "-y"]);
    let mut killed = killed
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("the cordon", PATIENCE, || {
        is_cordoned(&cluster, "node2").then_some(())
    });
    killed.kill().unwrap();
    killed.wait().unwrap();
    run(&cluster, "apply --limit node2", 0).says("lift the cordon");
    assert!(!is_cordoned(&cluster, "node2"));
    cluster.kubectl(&["cordon", "node2"]);
    cluster.create(&budget("second"));
    run(&cluster, "node reboot node2 -y", 1).says("more than one PodDisruptionBudget");
    assert!(is_cordoned(&cluster, "node2"));
    cluster.kubectl(&["uncordon", "node2"]);
    cluster.kubectl(&["delete", "pdb", "--all"]);

    let started = || lab.sh(2, "cut -d ' ' -f 22 /proc/1/stat");
    let first_boot = started();
    run(&cluster, "node reboot node2 -y", 0);
    assert_ne!(started(), first_boot);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    assert_eq!(cluster.get(&["pods"])["items"], json!([]));

    // The roster alone knows the host now.
    cluster.reshape(&alone);
    run(&cluster, "plan", 0).says("node2 is a member of the cluster but not in the inventory");
    run(&cluster, "node remove node2 -y", 0);
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node1"
    );
    assert_eq!(knows_of(&cluster, 1, 2), [""; 0]);
    assert_eq!(
        run(&cluster, "node remove node2 -y --output json", 0).summary()["changed"],
        0
    );
    cluster.reshape(&both);
    cluster.assert_converged();
    assert_as_before(&cluster, 2, &blank);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_reset_leaves_only_what_is_the_users() {
    let cluster = Cluster::blank("reset", 1, &Shape::new(&[1], &[1]));
    let lab = &cluster.lab;
    lab.sh(
        1,
        "mkdir -p /etc/kubernetes/manifests /etc/kubernetes/pki /etc/cni/net.d /opt/cni/bin /var/backups/provision /var/lib/theirs
for file in /etc/kubernetes/manifests/.theirs /etc/kubernetes/pki/oidc.crt /etc/cni/net.d/notes /opt/cni/bin/theirs \
  /var/backups/provision/old.db /var/lib/theirs/data; do echo kept >$file; done
iptables -N KUBE-THEIRS; iptables -A KUBE-THEIRS -p tcp --dport 23 -j DROP; iptables -A INPUT -j KUBE-THEIRS
iptables -t nat -A POSTROUTING -s 192.0.2.0/24 -j MASQUERADE",
    );
    let before = contents(&cluster, 1);
    cluster.install();
    cluster.deploy_web(&[1]);
    cluster.assert_web_answers(&[1]);
    // As a volume is mounted for a pod, and as a user might put a folder among etcd's.
    lab.sh(1, "for at in '/var/lib/kubelet/plugins/a volume' /var/lib/etcd/theirs; do mkdir -p \"$at\"; mount --bind /var/lib/theirs \"$at\"; done");

    run(&cluster, "reset", 1).says("--yes");
    run(&cluster, "reset -y --limit node1", 2).says("node remove");
    cluster.configure(json!({"name": "other"}));
    run(&cluster, "reset -y", 1).says("belongs to another cluster");
    cluster.configure(json!({}));
    let (disk, processes) = (cluster.disk(1), cluster.processes(1));
    run(&cluster, "reset --check", 0).says("remove the data in /var/lib/etcd");
    assert_eq!((cluster.disk(1), cluster.processes(1)), (disk, processes));

    run(&cluster, "reset -y", 0).says("/var/lib/etcd/theirs is a mount");
    lab.sh(
        1,
        "umount /var/lib/etcd/theirs; rmdir /var/lib/etcd/theirs /var/lib/etcd",
    );
    assert_as_before(&cluster, 1, &before);
    assert_eq!(
        run(&cluster, "reset -y --output json", 0).summary()["changed"],
        0
    );
    cluster.install();
    assert_eq!(cluster.ready_nodes(), ["node1"]);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_dead_first_control_plane_is_removed_and_added_back() {
    let cluster = Cluster::blank("first", 3, &Shape::new(&[1, 2, 3], &[1, 2, 3]));
    let lab = &cluster.lab;
    cluster.install();

    lab.power_off(1);
    run(&cluster, "node remove node2 -y", 1)
        .says("etcd would lose its quorum")
        .says("provision node remove node1");
    assert_eq!(etcd_members(&cluster, 2), ["node1", "node2", "node3"]);
    run(&cluster, "node remove node1 -y", 0).says("Its disk still holds the keys");
    cluster.fetch_kubeconfig();
    assert_eq!(etcd_members(&cluster, 2), ["node2", "node3"]);
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name"]),
        "node/node2\nnode/node3"
    );
    assert_eq!(
        [knows_of(&cluster, 2, 1), knows_of(&cluster, 3, 1)].concat(),
        [""; 0]
    );
    let published = ["get", "configmaps", "--all-namespaces", "-o", "yaml"];
    assert!(!cluster.kubectl(&published).contains(&lab.address(1)));
    cluster.assert_converged();

    lab.wipe(1);
    cluster.assert_converged().says("stays out");
    cluster.reshape(&Shape::new(&[3, 1, 2], &[2, 3, 1]));
    run(&cluster, "node add node1", 0);
    assert_eq!(etcd_members(&cluster, 1), ["node1", "node2", "node3"]);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    assert_eq!(
        [knows_of(&cluster, 2, 1), knows_of(&cluster, 3, 1)]
            .concat()
            .len(),
        6
    );
    assert!(cluster.kubectl(&published).contains(&lab.address(1)));
    let denial = [
        "get",
        "validatingadmissionpolicy",
        "provision-removed-nodes",
    ];
    assert_eq!(cluster.try_kubectl(&denial), None);

    // A wiped first host rejoins this cluster, and founds no other.
    cluster.reshape(&Shape::new(&[1, 2, 3], &[1, 2, 3]));
    let identity = |i| {
        (
            lab.sh(i, "cat /etc/kubernetes/pki/ca.crt"),
            header(&cluster, i)["cluster_id"].take(),
        )
    };
    let before = identity(2);
    lab.wipe(1);
    run(&cluster, "apply", 0);
    assert_eq!(identity(1), before);
    assert_eq!(etcd_members(&cluster, 1), ["node1", "node2", "node3"]);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_etcd_hosts_are_rebuilt_replaced_and_removed() {
    let shape = Shape {
        etcd: vec![2, 3, 4],
        ..Shape::new(&[1], &[1])
    };
    let cluster = Cluster::blank("etcd-hosts", 5, &shape);
    let (lab, all) = (&cluster.lab, ["node2", "node3", "node4"]);
    let blank: Vec<_> = (1..=5).map(|i| contents(&cluster, i)).collect();
    cluster.install();
    run(&cluster, "node remove node1 --check", 1).says("the last control plane");

    // A wiped host, and in place of its seat the learner that a killed run never started.
    lab.wipe(2);
    let script =
        format!("{ETCDCTL} member remove $({ETCDCTL} member list | grep node2 | cut -d , -f 1)");
    eventually("the seat is removed", PATIENCE, || lab.try_sh(3, &script));
    let script = format!(
        "{ETCDCTL} member add node2 --learner --peer-urls https://{}:2380",
        lab.address(2)
    );
    eventually("the learner is added", PATIENCE, || lab.try_sh(3, &script));
    run(&cluster, "apply", 0);
    assert_eq!(etcd_members(&cluster, 2), all);

    // Each change of membership takes effect, and its reply is lost.
    for i in [3, 4] {
        lab.sh(i, &format!("cd /usr/local/sbin; cat >etcdctl <<'END'\n{FORGETFUL_ETCDCTL}\nEND\nchmod +x etcdctl"));
    }
    lab.wipe(2);
    run(&cluster, "apply", 0);
    assert_eq!(etcd_members(&cluster, 2), all);
    let lost = [3, 4].map(|i| lab.sh(i, "rm /usr/local/sbin/etcdctl; cat /run/lost || true"));
    assert_eq!(lost.join("\n").trim().lines().count(), 3, "{lost:?}");

    // node4 dies, and its name goes to the fifth machine.
    lab.power_off(4);
    run(&cluster, "apply", 1).says("node4");
    let inventory = std::fs::read_to_string(cluster.path("hosts.ini")).unwrap();
    cluster.write(
        "hosts.ini",
        &inventory.replace(&lab.address(4), &lab.address(5)),
    );
    run(&cluster, "node replace node4 -y", 0)
        .says("etcd's data with every Secret")
        .says("rotate-ca --only etcd`");
    assert_eq!(etcd_members(&cluster, 5), all);
    assert_eq!(
        (
            knows_of(&cluster, 1, 4).len(),
            knows_of(&cluster, 1, 5).len()
        ),
        (0, 1)
    );
    cluster.assert_converged();

    let leads = |i: &usize| {
        lab.sh(*i, &format!("{ETCDCTL} endpoint status"))
            .contains(", true, false,")
    };
    let leader = [2, 3, 5].into_iter().find(leads).unwrap();
    let (name, other) = (
        format!("node{}", leader.min(4)),
        if leader == 2 { 3 } else { 2 },
    );
    // The API server restarts for etcd's new list, and would not start with this.
    let pending = json!({"extra_args": {"no-such-flag": "x"}});
    cluster.configure(json!({"kubernetes": {"apiserver": pending}}));
    let removal = run(&cluster, &format!("node remove {name} -y"), 0);
    assert!(!removal.text().contains("election"), "{}", removal.text());
    assert_eq!(
        etcd_members(&cluster, other),
        Vec::from_iter(all.into_iter().filter(|own| *own != name))
    );
    assert_eq!(knows_of(&cluster, 1, leader), [""; 0]);
    lab.sh(
        other,
        "test -s /var/lib/provision/snapshots/before-membership-change.db",
    );
    assert_as_before(&cluster, leader, &blank[leader - 1]);
}
