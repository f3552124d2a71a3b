//! Clusters without a bundle, from servers that are laid out as upstream's.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::lab::Lab;
use crate::upgrade::assert_runs;
use crate::upstream_servers::{BEHIND_PROXY, PASSWORD, PROXY, Upstream};

fn pulling(mut artifacts: Value) -> Value {
    artifacts["delivery"] = json!("pull");
    artifacts
}

/// The statuses of the requests for `name` that were not redirected.
fn statuses(requests: &str, name: &str) -> String {
    let own = requests.lines().filter(|line| line.contains(name));
    let statuses = own.filter_map(|line| line.rsplit(' ').next());
    Vec::from_iter(statuses.filter(|status| *status != "302")).join(" ")
}

fn images(cluster: &Cluster, i: usize) -> String {
    let list = "ctr -n k8s.io images ls | grep -e ^registry.k8s.io/pause: -e ^docker.io/library/haproxy: | tr -s ' ' | cut -d ' ' -f 1-3";
    cluster.lab.sh(i, list)
}

#[test]
#[ignore = "needs the lab"]
fn one_host_is_sent_its_downloads_and_the_next_pulls_its_own() {
    let cluster = Cluster::on(Lab::up_with_curl("upstream", 2), &Shape::new(&[1], &[]));
    let upstream = Upstream::serve(&cluster.lab, &Lab::bundle());
    let configure = |version: &str, artifacts: Value| {
        let (kubernetes, proxy) = (json!({"version": version}), json!({"http": PROXY}));
        cluster.configure(json!({
            "kubernetes": kubernetes, "artifacts": artifacts, "proxy": proxy, "network": Upstream::network(),
        }));
    };
    configure("1.34.99", upstream.artifacts());
    (cluster.provision(&["apply"]).exits(1))
        .says("dl.k8s.io/release/v1.34.99/")
        .says("404");

    configure("1.34.3", upstream.artifacts());
    upstream.spoil("kubectl", "wrong");
    let refused = cluster.provision(&["apply"]).exits(1);
    refused.says("amd64/kubectl").says("it has the checksum");
    cluster
        .lab
        .sh(1, "test ! -e /var/lib/provision/identity.json");

    fs::remove_dir_all(cluster.path("cache")).unwrap();
    upstream.take_requests();
    upstream.spoil("kubelet", "429 503 cut");
    let installed = cluster.install();
    let requests = upstream.take_requests();
    // The refused run may have left a request behind.
    let met = statuses(&requests, "amd64/kubelet");
    assert!(met.ends_with("429 503 200 206"), "{met}");
    assert!(
        !requests.contains("arm64") && !requests.contains("10.77.0.11"),
        "{requests}"
    );
    assert!(!installed.text().contains(PASSWORD));
    assert_runs(&cluster, 1, "1.34.3");
    let lock = fs::read_to_string(cluster.path("cluster.lock")).unwrap();
    for pinned in [
        "format: 3",
        "/etcd-io/etcd/",
        "registry.k8s.io/kube-proxy:v1.34.3 amd64",
    ] {
        assert!(lock.contains(pinned), "{lock}");
    }

    // From here on, the operator's machine has no cache and could reach no server.
    fs::remove_dir_all(cluster.path("cache")).unwrap();
    configure("1.34.3", pulling(upstream.artifacts_at(BEHIND_PROXY)));
    let before = cluster.processes(1);
    cluster.lab.sh(1, "touch /opt/provision/bin/*/ctr");
    cluster.assert_converged();
    cluster.provision(&["status"]).exits(0);
    assert_eq!(upstream.take_requests(), "");

    cluster.reshape(&Shape::new(&[1], &[2]));
    upstream.spoil("kubeadm", "wrong");
    (cluster.provision(&["apply"]).exits(1))
        .says("amd64/kubeadm")
        .says("it has the checksum");
    upstream.spoil("kubelet", "429 503 cut");
    let joined = cluster.provision(&["apply"]).exits(0);
    let requests = upstream.take_requests();
    assert_eq!(statuses(&requests, "amd64/kubelet"), "429 503 200 206");
    for port in [8443, 8444, 5000] {
        let tunnel = format!("10.77.0.12 CONNECT {BEHIND_PROXY}:{port} 200");
        assert!(requests.contains(&tunnel), "{requests}");
    }
    assert!(!joined.text().contains(PASSWORD));
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    // CoreDNS has a second pod by now.
    let after = cluster.processes(1);
    assert!(
        before.lines().all(|own| after.contains(own.trim())),
        "{before}\n{after}"
    );
    assert_eq!(images(&cluster, 1).lines().count(), 2);
    assert_eq!(images(&cluster, 1), images(&cluster, 2));
    let links = "cd /usr/local/bin; readlink ctr runc kubelet; sha256sum ctr /opt/cni/bin/bridge";
    assert_eq!(cluster.lab.sh(1, links), cluster.lab.sh(2, links));
    cluster.lab.sh(2, "test ! -e /var/lib/provision/downloads");
    assert_eq!(
        fs::read_to_string(cluster.path("cluster.lock")).unwrap(),
        lock
    );
    assert!(!cluster.path("cache").exists());
}

#[test]
#[ignore = "needs the lab"]
fn e2e_a_cluster_is_founded_and_upgraded_by_pulling() {
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    let cluster = Cluster::on(Lab::up_with_curl("upstream-up", 2), &Shape::new(&[1], &[2]));
    let upstream = Upstream::serve(&cluster.lab, &bundle);
    let mut artifacts = pulling(upstream.artifacts());
    artifacts["max_pulling"] = json!(1);
    let mut settings = json!({"artifacts": artifacts, "network": Upstream::network()});
    settings["kubernetes"]["version"] = json!("1.33.4");
    cluster.configure(settings.clone());
    cluster.install();
    assert_runs(&cluster, 2, "1.33.4");
    let requests = upstream.take_requests();
    let programs = requests.lines().filter(|line| line.contains("/dl.k8s.io/"));
    let mut clients = Vec::from_iter(programs.filter_map(|line| line.split(' ').next()));
    clients.dedup();
    clients.sort_unstable();
    assert_eq!(
        clients,
        ["10.77.0.11", "10.77.0.12"],
        "they did not take turns"
    );
    (cluster.provision(&["upgrade", "--list"]).exits(0)).says("Update available: 1.34.");

    settings["kubernetes"]["version"] = json!("1.34.3");
    cluster.configure(settings);
    cluster.provision(&["upgrade", "--yes"]).exits(0);
    assert_runs(&cluster, 2, "1.34.3");
    upstream.take_requests();
    cluster.assert_converged();
    assert_eq!(upstream.take_requests(), "");
}
