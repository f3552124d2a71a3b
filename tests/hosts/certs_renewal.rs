//! Renewal with no operator, on certificates that last a few minutes.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::certs::{assert_works, check, local, serial, served, verifies};
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::eventually;

const VALIDITY: Duration = Duration::from_secs(200);

/// Shows what the timers said, if the test fails.
struct Journals<'a>(&'a Cluster);

impl Drop for Journals<'_> {
    fn drop(&mut self) {
        for i in (1..=3).filter(|_| std::thread::panicking()) {
            let read =
                "journalctl -t renew-certificates -o short-unix | grep -v pending | tail -n 40";
            println!(
                "node{i}:\n{}",
                self.0.lab.try_sh(i, read).unwrap_or_default()
            );
        }
    }
}

/// When the timer on a control plane began to restart it, and when that was over.
fn restart(cluster: &Cluster, i: usize) -> Option<(f64, f64)> {
    let log = cluster
        .lab
        .sh(i, "journalctl -t renew-certificates -o short-unix");
    assert!(!log.contains("could not"), "{log}");
    let time = |words| {
        let line = log.lines().find(|line| line.contains(words))?;
        line.split(' ').next()?.parse().ok()
    };
    time("restarting kube-apiserver").zip(time("the control plane is back"))
}

/// Asks, as node4, for a serving certificate.
fn request(cluster: &Cluster, name: &str, names: &str) {
    let make = format!(
        "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /dev/null \
         -subj /O=system:nodes/CN=system:node:node4 -addext subjectAltName={names} | base64 -w 0"
    );
    let object = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name},
        "spec": {"request": local(cluster, &make), "signerName": "kubernetes.io/kubelet-serving",
            "usages": ["digital signature", "server auth"]},
    });
    cluster.write("request.json", &object.to_string());
    let file = cluster.path("request.json");
    let sender = ["--as", "system:node:node4", "--as-group", "system:nodes"];
    cluster.kubectl(
        &[
            &["create", "--validate=false", "-f", file.to_str().unwrap()],
            &sender[..],
        ]
        .concat(),
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_hosts_renew_their_certificates_unattended() {
    let shape = Shape {
        etcd: vec![1, 2, 3],
        ..Shape::new(&[1, 2], &[4])
    };
    let cluster = Cluster::blank("timer", 4, &shape);
    let (lab, _journals) = (&cluster.lab, Journals(&cluster));
    cluster.configure(json!({"certificates": {"validity": "200s", "renew_before": "40s"}}));
    cluster.install();
    let installed = Instant::now();
    cluster.write(
        "admin.conf",
        &cluster
            .provision(&["kubeconfig", "--ttl", "1h"])
            .exits(0)
            .stdout,
    );
    cluster.write("ca.crt", &lab.sh(1, "cat /etc/kubernetes/pki/ca.crt"));
    let ports = [
        (1, 6443),
        (2, 6443),
        (1, 2380),
        (3, 2379),
        (1, 10250),
        (4, 10250),
    ];
    let first = ports.map(|(i, port)| serial(&cluster, i, port));
    lab.sh(
        3,
        "systemd-run --unit operator flock /run/provision.lock sleep 600",
    );
    cluster.deploy_web(&[4]);

    let own = format!("DNS:node4,IP:{}", lab.address(4));
    request(&cluster, "a-more", &format!("{own},IP:{}", lab.address(1)));
    request(&cluster, "a-name", &format!("{own},DNS:kubernetes"));
    request(
        &cluster,
        "a-node",
        &format!("DNS:node1,IP:{}", lab.address(1)),
    );
    request(&cluster, "b-own", &own);
    let is_signed = |name| cluster.get(&["csr", name])["status"]["certificate"].is_string();
    eventually(
        "the right request is signed",
        Duration::from_secs(90),
        || is_signed("b-own").then_some(()),
    );
    for name in ["a-more", "a-name", "a-node"] {
        assert_eq!(cluster.get(&["csr", name])["status"], json!({}), "{name}");
        cluster.kubectl(&["delete", "csr", name]);
    }

    let is_up = |i: usize| {
        let server = format!("--server=https://{}:6443", lab.address(i));
        cluster
            .try_kubectl(&[&server, "get", "--raw", "/readyz"])
            .is_some()
    };
    let (one, two) = eventually("both control planes have restarted", PATIENCE, || {
        std::thread::sleep(Duration::from_secs(1));
        assert!(is_up(1) || is_up(2) || is_up(1), "no API server is ready");
        restart(&cluster, 1).zip(restart(&cluster, 2))
    });
    assert!(one.1 < two.0 || two.1 < one.0, "{one:?} {two:?}");
    assert_eq!(
        serial(&cluster, 3, 2379),
        first[3],
        "the operators' lock is held"
    );
    lab.sh(3, "systemctl stop operator");
    eventually("every port has a new certificate", PATIENCE, || {
        let is_new =
            |((i, port), old): (&(usize, u16), &String)| serial(&cluster, *i, *port) != *old;
        ports.iter().zip(&first).all(is_new).then_some(())
    });

    let processes = [1, 2].map(|i| cluster.processes(i));
    cluster.assert_converged();
    assert_eq!([1, 2].map(|i| cluster.processes(i)), processes);
    check(&cluster, 0);
    assert!(verifies(&cluster, 4, 10250, "ca.crt") && verifies(&cluster, 1, 6443, "ca.crt"));
    assert!(served(&cluster, 3, 2380, "-checkend 60").is_some());

    let file = "/etc/kubernetes/pki/etcd/healthcheck-client.crt";
    lab.sh(
        3,
        &format!("rm /etc/kubernetes/pki/etcd/ca.key; cp /var/lib/provision/replaced{file} {file}"),
    );
    eventually("status shows the failure", PATIENCE, || {
        std::thread::sleep(Duration::from_secs(2));
        lab.try_sh(3, "test -e /var/lib/provision/renewal-failed")
    });
    let status = cluster.provision(&["status"]).exits(1);
    status
        .says("node3: unattended renewal failed")
        .says("could not renew /etc/kubernetes/pki/etcd/");

    std::thread::sleep(VALIDITY.saturating_sub(installed.elapsed()));
    assert_works(&cluster, &[4]);
}
