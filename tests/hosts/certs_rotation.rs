//! Rotating the cluster's authorities and keys.

use std::process::Stdio;

use serde_json::json;

use crate::certs::{
    assert_works, check, kubectl_with, local, make_intermediate, serial, served, try_local,
    verifies,
};
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::ETCDCTL;
use crate::lab::eventually;
use crate::traffic::{self, Traffic};

const PKI: &str = "/etc/kubernetes/pki";

/// Kills the command as soon as it has got as far as `is_under_way`.
fn kill_midway(cluster: &Cluster, arguments: &[&str], is_under_way: impl Fn() -> bool) {
    let log = std::fs::File::create(cluster.path("killed.log")).unwrap();
    let mut command = cluster.command(arguments);
    let mut run = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    eventually("the command is under way", PATIENCE * 2, || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert!(
            run.try_wait().unwrap().is_none(),
            "{}",
            local(cluster, "cat killed.log")
        );
        is_under_way().then_some(())
    });
    run.kill().unwrap();
    run.wait().unwrap();
}

/// Copies a host's credentials to the folder `to` beside cluster.yaml.
fn copy_credentials(cluster: &Cluster, to: &str) {
    for file in [
        "ca.crt",
        "etcd/ca.crt",
        "etcd/peer.crt",
        "etcd/peer.key",
        "front-proxy-client.crt",
        "front-proxy-client.key",
    ] {
        let text = cluster.lab.sh(1, &format!("cat {PKI}/{file}"));
        cluster.write(&format!("{to}/{file}"), &format!("{text}\n"));
    }
}

/// Whether a port answers `path` with 200 to the client certificate `STEM.crt`.
fn admits(cluster: &Cluster, i: usize, port: u16, stem: &str, path: &str) -> bool {
    let ask = format!(
        "printf 'GET {path} HTTP/1.0\\r\\nX-Remote-User: proxied\\r\\n\\r\\n' | timeout 10 openssl s_client -quiet \
         -connect {}:{port} -cert {stem}.crt -key {stem}.key | grep '^HTTP/1.. 200'",
        cluster.lab.address(i)
    );
    try_local(cluster, &ask).is_ok()
}

fn accepts_token(cluster: &Cluster, token: &str) -> bool {
    let server = format!(
        "--server https://{}:6443 --insecure-skip-tls-verify",
        cluster.lab.address(1)
    );
    kubectl_with(
        cluster,
        "/dev/null",
        &format!("{server} --token {token} get --raw /api"),
    )
    .is_ok()
}

fn stored_secret(cluster: &Cluster) -> String {
    let read = "etcdctl get /registry/secrets/default/kept | grep -ao 'secretbox:v1:key[0-9]*'";
    cluster.lab.sh(1, &format!("{ETCDCTL}\n{read}"))
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_renewal_and_rotation_survive_a_kill_and_lose_no_request() {
    let cluster = Cluster::blank("rotation", 6, &Shape::new(&[1, 2, 3], &[4, 5]));
    let lab = &cluster.lab;
    cluster.configure(json!({"kubernetes": {"encrypt_secrets": true}}));
    cluster.install();
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "kept",
        "--from-literal",
        "a=b",
    ]);
    cluster.deploy_web(&[4, 5]);
    traffic::serve(&cluster, &[4, 5]);
    let traffic = Traffic::start(&cluster, 4);
    let any_holds = |test: &str| (1..=3).any(|i| lab.try_sh(i, test).is_some());

    let ports = [
        (1, 6443),
        (2, 6443),
        (3, 6443),
        (2, 2379),
        (3, 2380),
        (5, 10250),
    ];
    let first = ports.map(|(i, port)| serial(&cluster, i, port));
    kill_midway(&cluster, &["certs", "renew"], || {
        any_holds("test -d /var/lib/provision/previous/control_plane")
    });
    println!(
        "renewal: {:?}",
        cluster.provision(&["certs", "renew"]).exits(0).took
    );
    for ((i, port), old) in ports.into_iter().zip(first) {
        assert_ne!(serial(&cluster, i, port), old);
    }
    assert_works(&cluster, &[4, 5]);

    copy_credentials(&cluster, "old");
    local(&cluster, "cp admin.conf old/admin.conf");
    let token = cluster.kubectl(&["create", "token", "default", "--duration", "2h"]);
    let old_credentials = || {
        [
            kubectl_with(&cluster, "old/admin.conf", "get nodes").is_ok(),
            verifies(&cluster, 2, 6443, "old/ca.crt"),
            admits(&cluster, 2, 2379, "old/etcd/peer", "/version"),
            admits(&cluster, 2, 6443, "old/front-proxy-client", "/api"),
            accepts_token(&cluster, &token),
        ]
    };
    assert_eq!(old_credentials(), [true; 5]);
    let pause = [
        "certs",
        "rotate-ca",
        "--service-account-key",
        "--secrets-key",
        "--keep-old",
        "--yes",
    ];
    kill_midway(&cluster, &pause, || {
        any_holds(&format!(
            "grep -q '\"reissue\"' {PKI}/rotation.json && test -d /var/lib/provision/previous/control_plane"
        ))
    });
    println!(
        "rest of the first half: {:?}",
        cluster.provision(&pause).exits(0).took
    );
    assert!(
        served(&cluster, 3, 6443, "-issuer")
            .unwrap()
            .contains("kubernetes-ca-")
    );
    assert_eq!(old_credentials(), [true; 5]);
    assert_eq!(check(&cluster, 0)["rotation"], "reissue");
    cluster.assert_converged();
    assert_works(&cluster, &[4, 5]);

    println!(
        "second half: {:?}",
        cluster
            .provision(&["certs", "rotate-ca", "--yes", "--drop-old"])
            .exits(0)
            .says("default/web-5 (no controller)")
            .took
    );
    cluster.fetch_kubeconfig();
    assert_works(&cluster, &[4, 5]);
    let (service, api) = (traffic.service(), traffic.api());
    println!("Service: {service:?}\nAPI: {api:?}");
    drop(traffic);
    assert_eq!(old_credentials(), [false; 5]);
    let unverified = kubectl_with(
        &cluster,
        "old/admin.conf",
        "--insecure-skip-tls-verify get nodes",
    );
    assert!(unverified.is_err());
    copy_credentials(&cluster, "new");
    assert!(admits(&cluster, 2, 2379, "new/etcd/peer", "/version"));
    assert!(admits(&cluster, 2, 6443, "new/front-proxy-client", "/api"));
    assert!(verifies(&cluster, 5, 10250, "new/ca.crt"));
    let mounted = "/var/run/secrets/kubernetes.io/serviceaccount/token";
    assert!(accepts_token(
        &cluster,
        &cluster.kubectl(&["exec", "web-5", "--", "cat", mounted])
    ));
    let published = cluster.get(&[
        "-n",
        "kube-system",
        "configmap",
        "extension-apiserver-authentication",
    ]);
    assert_eq!(
        published["data"].to_string().matches("BEGIN CERT").count(),
        2
    );
    assert_eq!(stored_secret(&cluster), "secretbox:v1:key2");
    assert_eq!(cluster.get(&["secret", "kept"])["data"]["a"], "Yg==");
    cluster.assert_converged();

    cluster.reshape(&Shape::new(&[1, 2, 3], &[4, 5, 6]));
    cluster
        .provision(&["node", "add", "cluster.yaml", "node6", "--yes"])
        .exits(0);
    assert_eq!(cluster.ready_nodes().len(), 6);
    check(&cluster, 0);
    assert_eq!(service.lost, [""; 0]);
    assert!(api.longest_gap.as_secs() < 15);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_one_authority_is_rotated_to_an_own_and_an_older_backup_restores() {
    let cluster = Cluster::blank("succession", 2, &Shape::new(&[1], &[2]));
    let encrypted = json!({"encrypt_secrets": true});
    let addons = json!({"client": {"wait": false, "manifests": [{
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "client"},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": "client"}}, "template": {
            "metadata": {"labels": {"app": "client"}},
            "spec": {"serviceAccountName": "client", "containers": [{"name": "a", "image": "busybox:lab"}]},
        }},
    }]}});
    cluster.configure(json!({"kubernetes": encrypted, "addons": addons}));
    cluster.install();
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "kept",
        "--from-literal",
        "a=b",
    ]);
    cluster
        .provision(&["etcd", "backup", "--out", "before.tar"])
        .exits(0);
    copy_credentials(&cluster, "old");

    make_intermediate(&cluster, "own");
    let ca = json!({"ca": {"cert_file": "own.crt", "key_file": "own.key"}});
    cluster.configure(json!({"kubernetes": encrypted, "addons": addons, "certificates": ca}));
    cluster
        .provision(&["plan"])
        .exits(1)
        .says("rotate-ca --only kubernetes");
    let rotate = ["certs", "rotate-ca", "--only", "kubernetes,secrets-key"];
    let disk = cluster.disk(1);
    cluster.provision(&rotate).exits(1).says("--yes");
    cluster
        .provision(&[&rotate[..], &["--check", "-v"]].concat())
        .exits(0)
        .says("stage trust");
    assert_eq!(cluster.disk(1), disk);
    cluster
        .provision(&[&rotate[..], &["--keep-old", "--yes"]].concat())
        .exits(0);
    assert!(verifies(&cluster, 1, 6443, "old/ca.crt"));
    let restarted = cluster.get(&["deployment", "client"]);
    assert_eq!(restarted["metadata"]["generation"], 2);
    let other = cluster.provision(&["certs", "rotate-ca", "--only", "etcd", "--yes"]);
    other
        .exits(1)
        .says("a rotation of kubernetes, secrets-key is under way");

    // A backup from the middle of a rotation carries it on to blank hosts.
    cluster
        .provision(&["etcd", "backup", "--out", "middle.tar"])
        .exits(0);
    cluster.lab.wipe(1);
    cluster
        .provision(&["etcd", "restore", "--from", "middle.tar", "--yes"])
        .exits(0);
    cluster
        .provision(&["status"])
        .says("a rotation is at the stage reissue");
    cluster.provision(&["certs", "rotate-ca", "--yes"]).exits(0);

    // One from before it brings back the data, and not the dropped authority.
    cluster
        .provision(&["etcd", "restore", "--from", "before.tar", "--yes"])
        .exits(0)
        .says("restart your workloads");
    assert_eq!(cluster.try_kubectl(&["get", "nodes"]), None);
    cluster.fetch_kubeconfig();
    assert_eq!(cluster.get(&["secret", "kept"])["data"]["a"], "Yg==");
    assert_eq!(stored_secret(&cluster), "secretbox:v1:key2");
    assert!(verifies(&cluster, 1, 6443, "root.crt") && !verifies(&cluster, 1, 6443, "old/ca.crt"));
    copy_credentials(&cluster, "new");
    local(&cluster, "cmp old/etcd/ca.crt new/etcd/ca.crt");
    cluster.assert_converged();
    check(&cluster, 0);
    cluster.deploy_web(&[2]);
    assert_works(&cluster, &[2]);
}
