//! Renewals that fail, an authority that has expired, and kubelets that the cluster does not sign.

use serde_json::json;

use crate::certs::{check, listed, local, serial};
use crate::cluster::{Cluster, Shape};

const PKI: &str = "/etc/kubernetes/pki";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// Signs etcd's authority again with its own key, to end in `days`, and gives it to the members.
fn shorten_etcd_authority(cluster: &Cluster, days: u32) {
    for file in ["ca.crt", "ca.key"] {
        cluster.write(file, &cluster.lab.sh(1, &format!("cat {PKI}/etcd/{file}")));
    }
    let short = local(
        cluster,
        &format!("openssl x509 -in ca.crt -signkey ca.key -days {days}"),
    );
    for i in 1..=3 {
        cluster
            .lab
            .sh(i, &format!("echo '{short}' >{PKI}/etcd/ca.crt"));
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_failed_renewal_is_undone() {
    let cluster = Cluster::blank("failed-renewal", 2, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    let unsigned = json!({"config": {"serverTLSBootstrap": false}});
    cluster.configure(json!({"kubernetes": {"kubelet": unsigned}}));
    cluster.install();
    assert_eq!(
        listed(&check(&cluster, 0), 2, "kubelet-own")["serial"],
        serial(&cluster, 2, 10250)
    );

    // The API server is pointed at a copy, so it will never serve a renewed file.
    lab.sh(1, &format!("cp {PKI}/apiserver.crt {PKI}/copy.pem"));
    let copy = json!({"extra_args": {"tls-cert-file": format!("{PKI}/copy.pem")}});
    cluster.configure(json!({"kubernetes": {"apiserver": copy}}));
    cluster.provision(&["apply", "-l", "node1"]).exits(0);
    cluster.kubectl(&["get", "--raw", "/api/v1/nodes/node2/proxy/healthz"]);
    let files = || lab.sh(1, &format!("cat {PKI}/apiserver.crt {MANIFEST}"));
    let before = files();
    cluster
        .provision(&["certs", "renew", "--only", "apiserver", "-l", "node1"])
        .exits(1)
        .says("port 6443 does not serve the new")
        .says("it is healthy again");
    assert_eq!(files(), before);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_expired_authority_is_replaced() {
    let shape = Shape {
        etcd: vec![1, 2, 3],
        ..Shape::new(&[1], &[1])
    };
    let cluster = Cluster::blank("expired-authority", 3, &shape);
    let lab = &cluster.lab;
    cluster.install();
    cluster.kubectl(&["create", "configmap", "kept", "--from-literal", "a=b"]);
    shorten_etcd_authority(&cluster, 20);
    cluster
        .provision(&["status"])
        .says("the etcd CA expires on");
    shorten_etcd_authority(&cluster, 0);
    // One member keeps its process, and the others start with the expired authority.
    for i in [2, 3] {
        lab.sh(i, "systemctl restart --no-block etcd");
    }
    let old = serial(&cluster, 1, 2380);
    cluster
        .provision(&["certs", "rotate-ca", "--only", "etcd", "--yes"])
        .exits(0);
    assert_ne!(serial(&cluster, 1, 2380), old);
    assert_eq!(cluster.get(&["configmap", "kept"])["data"]["a"], "b");
    cluster.provision(&["etcd", "status"]).exits(0);
}
