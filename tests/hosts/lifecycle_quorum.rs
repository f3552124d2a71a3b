//! One pass through the life of three control planes: each command that can cost etcd its quorum.

use crate::certs::{assert_works, kubectl_with, local, serial};
use crate::cluster::{Cluster, Shape};
use crate::etcd::{header, mark, play, set_mark};
use crate::lab::Lab;
use crate::nodes_witness::{etcd_members, run};
use crate::upgrade::{assert_runs, release};

const HOSTS: [usize; 3] = [1, 2, 3];
const NAMES: [&str; 3] = ["node1", "node2", "node3"];
/// The hosts that are never lost, and so keep their pods.
const SERVING: [usize; 2] = [2, 3];

fn configure(cluster: &Cluster, version: &str) {
    cluster.configure(release(version, &Lab::bundle_with(&["1.33.4", "1.34.3"])));
}

/// Three voters of one etcd, three Ready nodes with no cordon, and the data from before.
#[track_caller]
fn assert_whole(cluster: &Cluster) {
    assert_eq!(etcd_members(cluster, 1), NAMES);
    let ids = HOSTS.map(|i| header(cluster, i)["cluster_id"].take());
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(cluster.ready_nodes(), NAMES);
    assert_eq!(mark(cluster), "kept");
}

fn installs(cluster: &Cluster) {
    configure(cluster, "1.33.4");
    cluster.install();
    set_mark(cluster, "kept");
    assert_runs(cluster, HOSTS.len(), "1.33.4");
    assert_whole(cluster);
}

fn upgrades(cluster: &Cluster) {
    configure(cluster, "1.34.3");
    run(cluster, "upgrade --yes", 0);
    assert_runs(cluster, HOSTS.len(), "1.34.3");
    assert_whole(cluster);
    // Only now, since a drain evicts them for good.
    cluster.deploy_web(&SERVING);
    assert_works(cluster, &SERVING);
}

fn renews_certificates(cluster: &Cluster) {
    let served = || HOSTS.map(|i| [6443, 2379, 10250].map(|port| serial(cluster, i, port)));
    let old = served().concat();
    run(cluster, "certs renew", 0);
    let new = served().concat();
    assert!(new.iter().all(|own| !old.contains(own)), "{old:?} {new:?}");
    assert_whole(cluster);
}

fn rotates_the_cas(cluster: &Cluster) {
    local(cluster, "cp admin.conf old.conf");
    let old_admin = || kubectl_with(cluster, "old.conf", "--insecure-skip-tls-verify get nodes");
    old_admin().unwrap();
    run(cluster, "certs rotate-ca --yes --drop-old", 0).says("default/web-2");
    cluster.fetch_kubeconfig();
    let refusal = old_admin().unwrap_err();
    assert!(refusal.contains("logged in"), "{refusal}");
    assert_whole(cluster);
    assert_works(cluster, &SERVING);
}

fn replaces_the_lost_first_control_plane(cluster: &Cluster) {
    let uid = || cluster.get(&["node", "node1"])["metadata"]["uid"].take();
    let old = uid();
    cluster.lab.power_off(1);
    run(cluster, "status", 1).says("node1");
    cluster.lab.wipe(1);
    run(cluster, "node replace node1 --yes", 0);
    assert_ne!(uid(), old);
    assert_whole(cluster);
}

fn backs_up_and_restores(cluster: &Cluster) {
    run(cluster, "etcd backup --out b.tar", 0);
    set_mark(cluster, "later");
    run(cluster, "etcd restore --from b.tar --yes", 0);
    assert_whole(cluster);
    assert_works(cluster, &SERVING);
}

fn is_healthy_with_nothing_to_change(cluster: &Cluster) {
    run(cluster, "status", 0)
        .says("3 of 3 members healthy")
        .says("exposed, since node1 left");
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make test"]
fn three_control_planes_are_upgraded_renewed_rotated_replaced_and_restored() {
    let cluster = Cluster::blank("lifecycle-quorum", 3, &Shape::new(&HOSTS, &HOSTS));
    installs(&cluster);
    play(
        &cluster,
        &[
            ("upgrade", upgrades),
            ("renew", renews_certificates),
            ("rotate", rotates_the_cas),
            ("replace", replaces_the_lost_first_control_plane),
            ("restore", backs_up_and_restores),
            ("converged", is_healthy_with_nothing_to_change),
        ],
    );
}
