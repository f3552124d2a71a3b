//! Changing a running cluster's endpoint, its nodes' roles and a node's address.

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::play;
use crate::lab::eventually;
use crate::nodes_witness::{etcd_members, run};

const FIRST: &str = "10.77.0.11:6443";
/// A further address of node1.
const SECOND: &str = "10.77.0.100:6443";
const OWN_BALANCER: &str = "127.0.0.1:7445";

fn describe(cluster: &Cluster, control_planes: &[usize], endpoint: &str) {
    cluster.reshape(&Shape::new(control_planes, &[1, 2]));
    cluster.configure(match endpoint {
        OWN_BALANCER => json!({}),
        other => json!({"kubernetes": {"api": {"endpoint": other}}}),
    });
}

#[track_caller]
fn assert_kubelet_uses(cluster: &Cluster, i: usize, endpoint: &str) {
    let config = cluster
        .lab
        .sh(i, "grep server: /etc/kubernetes/kubelet.conf");
    assert!(config.contains(endpoint), "{config}");
    let renewed = || {
        let lease = cluster.get(&["-n", "kube-node-lease", "lease", &format!("node{i}")]);
        lease["spec"]["renewTime"].clone()
    };
    let before = renewed();
    eventually("the kubelet renews its Lease", PATIENCE, || {
        (renewed() != before).then_some(())
    });
}

#[track_caller]
fn assert_published(cluster: &Cluster, endpoint: &str) {
    for (namespace, name) in [
        ("kube-system", "kube-proxy"),
        ("kube-system", "kubeadm-config"),
        ("kube-public", "cluster-info"),
    ] {
        let data = cluster.get(&["-n", namespace, "configmap", name])["data"].to_string();
        // A host that joins by kubeadm's own command has no balancer.
        let expected = match (name, endpoint) {
            ("cluster-info", OWN_BALANCER) => ":6443",
            _ => endpoint,
        };
        assert!(data.contains(expected), "{name}: {data}");
    }
    cluster.assert_converged();
}

fn adds_an_endpoint(cluster: &Cluster) {
    describe(cluster, &[1], "10.77.0.12:6443");
    let disk = cluster.disk(1);
    run(cluster, "apply --timeout 2s", 1).says("the API does not answer at 10.77.0.12:6443");
    assert_eq!(cluster.disk(1), disk);

    describe(cluster, &[1], FIRST);
    run(cluster, "apply --limit node2", 1).says("without --limit");
    let server = || cluster.lab.sh(1, "pgrep -x kube-apiserver");
    let before = server();
    run(cluster, "apply", 0);
    assert_eq!(server(), before);
    assert_kubelet_uses(cluster, 2, FIRST);
    assert_published(cluster, FIRST);
    eventually("the balancer ends", PATIENCE, || {
        cluster.lab.try_sh(2, "! pgrep haproxy")
    });
}

fn promotes_and_changes_the_endpoint(cluster: &Cluster) {
    cluster.lab.sh(1, "ip address add 10.77.0.100/32 dev eth0");
    describe(cluster, &[1, 2], SECOND);
    let listen = "systemd-run --quiet --collect --unit squatter --socket-property ListenStream=10259 /bin/sleep 600";
    cluster.lab.sh(2, listen);
    let refused = cluster.provision(&["plan"]);
    cluster
        .lab
        .sh(2, "systemctl stop squatter.socket 'squatter.servic[e]'");
    refused.exits(1).says("port 10259 is in use");
    let uid = || cluster.get(&["node", "node2"])["metadata"]["uid"].clone();
    let before = uid();
    run(cluster, "apply", 0);
    assert_eq!(uid(), before);
    assert_eq!(etcd_members(cluster, 2), ["node1", "node2"]);
    for server in ["10.77.0.12:6443", SECOND] {
        let server = format!("--server=https://{server}");
        assert_eq!(cluster.kubectl(&[&server, "get", "--raw", "/readyz"]), "ok");
    }
    assert_kubelet_uses(cluster, 2, "10.77.0.12:6443");
    assert_published(cluster, SECOND);
}

fn demotes(cluster: &Cluster) {
    describe(cluster, &[1], SECOND);
    run(cluster, "apply", 1)
        .says("the demotion of node2")
        .says("--yes");
    run(cluster, "apply --yes", 0).says("rotate-ca");
    assert_eq!(etcd_members(cluster, 1), ["node1"]);
    let left = "find /etc/kubernetes /var/lib/provision -name '*.key' -o -name '*.db' -o -name admin.conf -o -name roster.json
ls -A /var/lib/etcd 2>/dev/null || true
ps -C etcd,kube-apiserver,kube-scheduler -o comm= || true";
    assert_eq!(cluster.lab.sh(2, left), "");
    let role = "node-role.kubernetes.io/control-plane";
    assert_eq!(
        cluster.kubectl(&["get", "nodes", "-o", "name", "-l", role]),
        "node/node1"
    );
    assert_kubelet_uses(cluster, 2, SECOND);
    cluster.assert_converged();

    describe(cluster, &[2], SECOND);
    run(cluster, "plan", 1).says("node1 is the last control plane");
}

fn removes_the_endpoint(cluster: &Cluster) {
    describe(cluster, &[1], OWN_BALANCER);
    run(cluster, "apply --yes", 0);
    assert_kubelet_uses(cluster, 2, OWN_BALANCER);
    assert_published(cluster, OWN_BALANCER);
}

fn replaces_a_host_at_a_new_address(cluster: &Cluster) {
    cluster.lab.sh(2, "ip address add 10.77.0.112/24 dev eth0");
    cluster.reshape(&Shape::new(&[1], &[1, 2]).with(2, "ip=10.77.0.112"));
    run(cluster, "apply", 1).says("node replace");
    run(cluster, "node replace node2 --check", 0).says("join at the new address");
    run(cluster, "node replace node2 --yes", 0);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    let addresses = cluster.get(&["node", "node2"])["status"]["addresses"].to_string();
    assert!(addresses.contains("10.77.0.112"), "{addresses}");
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_cluster_changes_its_shape_in_place() {
    let cluster = Cluster::blank("shape", 2, &Shape::new(&[1], &[1, 2]));
    cluster.install();
    play(
        &cluster,
        &[
            ("add an endpoint", adds_an_endpoint),
            ("promote", promotes_and_changes_the_endpoint),
            ("demote", demotes),
            ("remove the endpoint", removes_the_endpoint),
            ("new address", replaces_a_host_at_a_new_address),
        ],
    );
}
