//! The secure defaults of a cluster that sets nothing, and what it takes to give one up.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::builds::built;
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::{ETCDCTL, play, set_mark};
use crate::lab::{eventually, succeed};
use crate::nodes_witness::run;

/// The status that node1's API server answers with.
pub(crate) fn anonymous(cluster: &Cluster, path: &str) -> String {
    let ask = format!(
        r"printf 'GET {path} HTTP/1.0\r\n\r\n' | socat -t 5 - OPENSSL:10.77.0.11:6443,verify=0,shut-none"
    );
    let answer = succeed(cluster.lab.command("sh").args(["-c", &ask]));
    answer.split(' ').nth(1).unwrap().to_owned()
}

fn is_encrypted(cluster: &Cluster) -> bool {
    let get = format!(
        "{ETCDCTL}; etcdctl get /registry/secrets/default/mark | head -c 60 | tr -cd '[:print:]'"
    );
    cluster.lab.sh(1, &get).contains("k8s:enc:secretbox")
}

fn takes_cipher(cluster: &Cluster, port: u16, cipher: &str) -> bool {
    let line = format!("s_client -tls1_2 -connect 10.77.0.11:{port} -cipher {cipher}");
    let mut command = cluster.lab.command("openssl");
    let said = command.args(line.split(' ')).output().unwrap().stdout;
    String::from_utf8_lossy(&said).contains("Cipher is ECDHE")
}

/// For a cluster of node1 and node2 that has the Secret `mark`.
pub(crate) fn is_hardened(cluster: &Cluster) {
    let lab = &cluster.lab;
    assert!(is_encrypted(cluster));
    let statuses = ["/readyz", "/version"].map(|path| anonymous(cluster, path));
    assert_eq!(statuses, ["200", "401"]);
    for path in ["/debug/pprof/", "/api/v1/nodes/node2/proxy/debug/pprof/"] {
        assert_eq!(cluster.try_kubectl(&["get", "--raw", path]), None, "{path}");
    }
    for port in [2379, 6443, 10250] {
        let ciphers = ["ECDHE+AESGCM", "ECDHE+SHA1"];
        assert_eq!(
            ciphers.map(|it| takes_cipher(cluster, port, it)),
            [true, false],
            "{port}"
        );
    }
    let privileged = [
        "run",
        "p",
        "--image=none",
        "--dry-run=server",
        "--privileged",
    ];
    let tried = cluster.kubectl_output(&privileged, "");
    let warning = String::from_utf8_lossy(&tried.stderr);
    assert!(
        tried.status.success() && warning.contains("would violate PodSecurity"),
        "{warning}"
    );

    cluster.kubectl(&["get", "secret", "mark"]);
    let log = eventually("the read is in the audit log", PATIENCE, || {
        let log = lab.sh(1, "cat /var/log/kubernetes/audit/audit.log");
        log.contains("/secrets/mark").then_some(log)
    });
    assert!(!log.contains("/leases") && !log.contains("requestObject"));

    let etcd = "pid=$(systemctl show --value -p MainPID etcd)";
    assert_eq!(lab.sh(1, &format!("{etcd}; ps -o user= $pid")), "etcd");
    let sees = |path| {
        lab.try_sh(1, &format!("{etcd}; ls /proc/$pid/root{path}"))
            .is_some()
    };
    let paths = [
        "/etc/kubernetes/pki/etcd/server.key",
        "/etc/kubernetes/pki/ca.key",
        "/etc/shadow",
        "/var/lib/kubelet",
    ];
    assert_eq!(paths.map(sees), [true, false, false, false]);
    for check in ["initial-corrupt-check", "compact-check-time-enabled"] {
        lab.sh(
            1,
            &format!(r#"journalctl -u etcd | grep -q '"{check}":true'"#),
        );
    }

    let config = cluster.kubectl(&["get", "--raw", "/api/v1/nodes/node2/proxy/configz"]);
    let config: Value = serde_json::from_str(&config).unwrap();
    assert_eq!(
        config["kubeletconfig"]["systemReserved"]
            .as_object()
            .unwrap()
            .len(),
        2
    );
    eventually("the kubelet delays a shutdown", PATIENCE, || {
        lab.try_sh(2, "systemd-inhibit --list | grep -q kubelet")
    });
}

fn nothing_is_weakened_without_a_yes(cluster: &Cluster) {
    let before = cluster.processes(1);
    let weak = json!({"encrypt_secrets": false, "audit": {"enabled": false}});
    cluster.configure(json!({"kubernetes": weak}));
    let losses = "storing Secrets unencrypted and switching the audit log off";
    run(cluster, "plan", 0).says(losses);
    run(cluster, "apply", 1).says(losses).says("--yes");
    assert_eq!(cluster.processes(1), before);
    cluster.configure(json!({}));
}

fn nothing_is_deleted_without_a_yes(cluster: &Cluster) {
    let object =
        |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "app"}});
    let configure =
        |manifests: Value| cluster.configure(json!({"addons": {"app": {"manifests": manifests}}}));
    configure(json!([object("Secret"), object("ConfigMap")]));
    run(cluster, "apply", 0);
    configure(json!([object("ConfigMap")]));
    run(cluster, "apply", 1).says("the deletion of Secret default/app");
    cluster.configure(json!({}));
    run(cluster, "apply", 1).says("the removal of the addons app");
    cluster.kubectl(&["get", "secret/app", "configmap/app"]);
    run(cluster, "apply --yes", 0);
    assert_eq!(cluster.try_kubectl(&["get", "secret/app"]), None);
}

fn no_backup_is_written_that_no_key_opens(cluster: &Cluster) {
    let key = cluster.path("ecdsa");
    succeed(
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ecdsa", "-N", "", "-f"])
            .arg(&key),
    );
    let public = std::fs::read_to_string(key.with_extension("pub")).unwrap();
    cluster
        .lab
        .sh(1, &format!("echo '{public}' >>~ops/.ssh/authorized_keys"));
    cluster.configure(json!({"ssh": {"key": key}}));
    run(cluster, "etcd backup --out b", 2).says("--plain");
    assert!(!cluster.path("b").exists());
    run(cluster, "etcd backup --out b --plain", 0).says("NOT encrypted");
    cluster.configure(json!({}));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_cluster_is_hardened_and_stays_so_unless_told() {
    let cluster = Cluster::blank("security", 2, &Shape::new(&[1], &[2]));
    cluster.install();
    cluster.assert_converged();
    set_mark(&cluster, "secret");
    play(
        &cluster,
        &[
            ("hardened", is_hardened),
            ("weakening", nothing_is_weakened_without_a_yes),
            ("deletion", nothing_is_deleted_without_a_yes),
            ("no key", no_backup_is_written_that_no_key_opens),
        ],
    );
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_BUILDS"]
fn outside_e2e_kube_bench_fails_only_the_expiry_of_tokens() {
    let cluster = Cluster::blank("kube-bench", 2, &Shape::new(&[1], &[2]));
    cluster.install();
    let (mut passed, mut failed) = (BTreeSet::new(), BTreeSet::new());
    for (i, targets) in [(1, "master,etcd,controlplane,node"), (2, "node")] {
        let mut tar = Command::new("tar");
        tar.args(["-c", "-C"]).arg(built("")).arg("kube-bench");
        let mut tar = tar.stdout(std::process::Stdio::piped()).spawn().unwrap();
        let mut unpack = cluster.lab.exec(i, &["tar", "-x", "-C", "/srv"]);
        succeed(unpack.stdin(tar.stdout.take().unwrap()));
        assert!(tar.wait().unwrap().success());
        let line = format!(
            "cd /srv/kube-bench; ./kube-bench run --config-dir cfg --benchmark cis-1.12 --targets {targets} --json"
        );
        let report: Value = serde_json::from_str(&cluster.lab.sh(i, &line)).unwrap();
        println!("node{i}: {}", report["Totals"]);
        let all = |parent: &Value, key: &str| parent[key].as_array().cloned().unwrap_or_default();
        let groups = all(&report, "Controls")
            .into_iter()
            .flat_map(|it| all(&it, "tests"));
        for check in groups
            .flat_map(|it| all(&it, "results"))
            .filter(|it| it["scored"] == true)
        {
            let number = check["test_number"].as_str().unwrap().to_owned();
            match check["status"] == "PASS" {
                true => passed.insert(number),
                false => failed.insert(number),
            };
        }
    }
    assert_eq!(Vec::from_iter(failed), ["1.2.30"]);
    assert_eq!(passed.len(), 64);
}
