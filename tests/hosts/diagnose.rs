//! `diagnose` names the cause of each planted fault, and its archive holds no planted secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::etcd::{ETCDCTL, play};
use crate::lab::{eventually, succeed};
use crate::nodes_witness::run;

const LIMIT: Duration = Duration::from_secs(75);
const REGISTRY_PASSWORD: &str = "planted-registry";
const VAULT_PASSWORD: &str = "correct horse";
/// What the fixture `sesame` holds.
const VAULTED: &str = "open sesame";
const SCHEDULER: &str = "/etc/kubernetes/manifests/kube-scheduler.yaml";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const CERTIFICATE: &str = "/etc/kubernetes/pki/front-proxy-client.crt";
const AUDIT_LOGS: &str = "/var/log/kubernetes/audit";
const BLOCK: &str = "INPUT -p tcp --dport 10250 -j DROP";

/// A finding's check, its host or "", and words of its message, evidence or help.
type Expected<'a> = (&'a str, &'a str, &'a [&'a str]);

fn settings() -> Value {
    let registry =
        json!({"name": "registry.example.org", "username": "ci", "password": REGISTRY_PASSWORD});
    json!({"runtime": {"registries": [registry]}})
}

fn diagnose(cluster: &Cluster) -> Value {
    let ran = cluster.provision(&["diagnose", "--output", "json", "-T", "3s"]);
    let diagnosis = ran.summary();
    assert_eq!(diagnosis["event"], "diagnosis", "{}", ran.text());
    ran.exits(i32::from(diagnosis["healthy"] != true));
    diagnosis
}

fn place_of(diagnosis: &Value, (check, host, words): &Expected<'_>) -> Option<usize> {
    diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .position(|finding| {
            let text = finding.to_string();
            finding["check"] == *check
                && finding["severity"] == "error"
                && (host.is_empty() || finding["hosts"] == json!([host]))
                && words.iter().all(|word| text.contains(word))
        })
}

/// Waits until one diagnosis has all of `expected`, which must then be in this order.
#[track_caller]
fn names(cluster: &Cluster, expected: &[Expected<'_>]) -> Value {
    let deadline = Instant::now() + LIMIT;
    loop {
        let diagnosis = diagnose(cluster);
        let places = Vec::from_iter(expected.iter().map(|it| place_of(&diagnosis, it)));
        if places.iter().all(Option::is_some) {
            assert!(places.is_sorted(), "{places:?} in {diagnosis:#}");
            return diagnosis;
        }
        assert!(Instant::now() < deadline, "{places:?} in {diagnosis:#}");
    }
}

/// Runs `mend` also if `scene` fails.
fn mended(scene: impl FnOnce(), mend: impl FnOnce()) {
    let end = catch_unwind(AssertUnwindSafe(scene));
    mend();
    if let Err(panic) = end {
        resume_unwind(panic);
    }
}

fn pod(name: &str, mut container: Value) -> Value {
    container["name"] = json!("main");
    if container["image"].is_null() {
        container["image"] = json!("docker.io/library/busybox:lab");
    }
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {"nodeName": "node2", "terminationGracePeriodSeconds": 0, "containers": [container]},
    })
}

fn a_healthy_cluster_has_no_finding_and_is_not_touched(cluster: &Cluster) {
    let state = || [1, 2].map(|i| (cluster.disk(i), cluster.processes(i)));
    let lock = || cluster.lab.sh(1, "stat -c %y /run/provision.lock");
    let before = (state(), lock());
    let diagnosis = diagnose(cluster);
    assert_eq!(diagnosis["findings"], json!([]), "{diagnosis:#}");
    assert_eq!(diagnosis["unchecked"], json!([]));
    run(cluster, "diagnose", 0).says("nothing was found");
    assert_eq!((state(), lock()), before);
    run(cluster, "diagnose --out absent/a.tar.gz", 2).says("cannot write");
}

fn names_pods_and_a_webhook_and_archives_no_secret(cluster: &Cluster) {
    cluster.lab.load_test_image(2);
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"a": "planted-stored"},
    }));
    let env = json!({"name": "ANY", "value": "planted-variable"});
    let lost = json!({"name": "B", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}});
    let crash = [
        "sh",
        "-c",
        "echo no database $ANY; exit 3",
        "planted-argument",
    ];
    cluster.create(&pod(
        "pulls",
        json!({"image": "127.0.0.1:1/absent:1", "env": [env]}),
    ));
    cluster.create(&pod(
        "starts",
        json!({"command": ["true"], "env": [env, lost]}),
    ));
    cluster.create(&pod("crashes", json!({"command": crash, "env": [env]})));
    cluster.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "policy.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"]}],
        }],
    }));
    let scene = || {
        names(
            cluster,
            &[
                (
                    "pod",
                    "node2",
                    &["default/pulls cannot pull", "127.0.0.1:1/absent"],
                ),
                (
                    "pod",
                    "node2",
                    &["default/starts cannot start", "absent", "not found"],
                ),
                (
                    "pod",
                    "node2",
                    &["default/crashes keeps crashing", "exit code 3"],
                ),
                (
                    "webhook",
                    "",
                    &[
                        "policy.example.org",
                        "default/gone does not exist",
                        "delete validatingwebhookconfiguration dead",
                    ],
                ),
            ],
        );
        archives_no_secret(cluster);
    };
    mended(scene, || {
        cluster.configure(settings());
        cluster.kubectl(&["delete", "validatingwebhookconfiguration", "dead"]);
        cluster.kubectl(&["delete", "pod", "pulls", "starts", "crashes"]);
    });
}

fn archives_no_secret(cluster: &Cluster) {
    let auth = cluster
        .lab
        .sh(1, &format!("printf ci:{REGISTRY_PASSWORD} | base64"));
    cluster
        .lab
        .sh(1, &format!("grep -q {auth} /etc/containerd/config.toml"));
    let key = cluster.lab.sh(1, "sed -n 2p /etc/kubernetes/pki/ca.key");
    cluster.lab.sh(
        1,
        &format!(
            "for log in /var/log/pods/kube-system_kube-proxy-*/*/*.log; do
cat - /etc/kubernetes/pki/ca.key >>$log <<END
a harmless line
saw planted-stored, planted-proxy, {REGISTRY_PASSWORD}, {auth} and {VAULTED}
Authorization: Bearer planted-bearer
password=planted-password
joined with abcdef.planted012345678
END
done"
        ),
    );
    let mut more = settings();
    more["proxy"] = json!({"http": "http://ci:planted-proxy@proxy.example.org:3128"});
    more["artifacts"] = json!({"logins": [{"url": "https://charts.example.org", "username": "ci", "password": "SEALED"}]});
    cluster.configure(more);
    let sealed = format!("!vault {}", json!(include_str!("../fixtures/vault/sesame")));
    let file = fs::read_to_string(cluster.path("cluster.yaml")).unwrap();
    let file = file
        .replace("\"SEALED\"", "SEALED")
        .replace("'SEALED'", "SEALED");
    cluster.write("cluster.yaml", &file.replace("SEALED", &sealed));
    cluster.write("vault-key", VAULT_PASSWORD);

    run(
        cluster,
        "diagnose --out a.tar.gz --vault-password-file vault-key",
        1,
    )
    .says("Wrote a.tar.gz");
    let archive = cluster.path("a.tar.gz");
    assert_eq!(
        archive.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let listing = succeed(Command::new("tar").arg("-tzf").arg(&archive));
    for path in [
        "hosts/node2/logs/kubelet.log",
        "hosts/node1/manifests/kube-apiserver.json",
        "objects/pods.json",
    ] {
        assert!(listing.contains(path), "{listing}");
    }
    let all = succeed(Command::new("tar").arg("-xzOf").arg(&archive));
    for kept in [
        "a harmless line",
        "127.0.0.1:1/absent:1",
        "--etcd-servers=",
        "ETCD_NAME=",
        "registry.example.org",
    ] {
        assert!(all.contains(kept), "no {kept}");
    }
    for secret in [
        "planted",
        "PRIVATE KEY",
        VAULTED,
        auth.as_str(),
        key.as_str(),
    ] {
        let leaks = Vec::from_iter(all.lines().filter(|line| line.contains(secret)));
        assert!(leaks.is_empty(), "{leaks:#?}");
    }
}

fn names_the_faults_of_hosts(cluster: &Cluster) {
    let lab = &cluster.lab;
    let scene = || {
        cluster.kubectl(&["annotate", "node", "node1", "provision/cordon=maintenance"]);
        cluster.kubectl(&["cordon", "node1"]);
        lab.sh(1, &format!(
            "cp {SCHEDULER} /root/scheduler; sed 's/- --leader-elect=true/- --no-such-flag/' /root/scheduler >/root/broken
grep -q no-such-flag /root/broken; mv /root/broken {SCHEDULER}
mv {CERTIFICATE} /root/certificate
echo '{{}}' >/var/lib/provision/restore.json"
        ));
        lab.sh(2, &format!(
            r#"cp {KUBELET_CONFIG} /root/kubelet; echo '}} not yaml' >{KUBELET_CONFIG}; systemctl restart kubelet
printf '#!/bin/sh\nexec /usr/bin/date -d "+10 min" "$@"\n' >/usr/local/bin/date; chmod +x /usr/local/bin/date
mkdir -p {AUDIT_LOGS}; mount -t tmpfs -o size=2m tmpfs {AUDIT_LOGS}; head -c 2097152 /dev/zero >{AUDIT_LOGS}/filler
sed 's/^MemAvailable:.*/MemAvailable: 20480 kB/' /proc/meminfo >/root/meminfo; mount --bind /root/meminfo /proc/meminfo
iptables -I {BLOCK}"#
        ));
        names(
            cluster,
            &[
                (
                    "unfinished",
                    "",
                    &[
                        "an etcd restore has not finished on node1",
                        "provision etcd restore",
                    ],
                ),
                ("unfinished", "node1", &["provision node patch", "cordoned"]),
                ("disk", "node2", &[AUDIT_LOGS, "is full"]),
                ("memory", "node2", &["20 of"]),
                ("clock", "node2", &["ahead of", "timedatectl"]),
                (
                    "certificate",
                    "node1",
                    &["front-proxy-client.crt", "provision certs renew"],
                ),
                ("port", "node2", &["10250 is blocked for node1", "-j DROP"]),
                (
                    "unit",
                    "node2",
                    &["kubelet keeps crashing", KUBELET_CONFIG, "provision apply"],
                ),
                (
                    "static-pod",
                    "node1",
                    &["kube-scheduler", "unknown flag: --no-such-flag"],
                ),
            ],
        );
        run(cluster, "plan", 1).says("provision diagnose");
    };
    mended(scene, || {
        lab.sh(1, &format!(
            "set +e; mv /root/scheduler {SCHEDULER}; mv /root/certificate {CERTIFICATE}; rm -f /var/lib/provision/restore.json"
        ));
        lab.sh(
            2,
            &format!(
            "set +e; umount /proc/meminfo {AUDIT_LOGS}; rm /usr/local/bin/date; iptables -D {BLOCK}
mv /root/kubelet {KUBELET_CONFIG}; systemctl restart kubelet"
        ),
        );
        cluster.kubectl(&["uncordon", "node1"]);
        cluster.kubectl(&["annotate", "node", "node1", "provision/cordon-"]);
    });
    eventually("the findings go with their causes", LIMIT, || {
        (diagnose(cluster)["healthy"] == true).then_some(())
    });
}

/// It leaves the cluster broken, so it comes last.
fn names_an_alarm_and_works_without_the_api_and_a_host(cluster: &Cluster) {
    let lab = &cluster.lab;
    lab.sh(1, &format!(
        "mkdir -p /run/systemd/system/etcd.service.d
printf '[Service]\\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=12000000\\n' >/run/systemd/system/etcd.service.d/quota.conf
systemctl daemon-reload; systemctl restart etcd; {ETCDCTL}
for i in $(seq 60); do yes | head -c 1000000 | etcdctl put filler || true; etcdctl alarm list | grep -q NOSPACE && exit; done; false"
    ));
    names(
        cluster,
        &[("etcd", "", &["NOSPACE", "provision etcd defrag"])],
    );

    lab.sh(1, "systemctl stop etcd");
    lab.power_off(2);
    let diagnosis = names(
        cluster,
        &[
            ("host", "node2", &[]),
            (
                "unit",
                "node1",
                &["etcd is stopped", "systemctl start etcd"],
            ),
            ("etcd", "", &["quorum"]),
            ("api", "", &["no API server is ready"]),
        ],
    );
    let unchecked = diagnosis["unchecked"].to_string();
    assert!(
        unchecked.contains("node2: its disks") && unchecked.contains("Nodes, pods"),
        "{unchecked}"
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_diagnose_names_each_planted_fault() {
    let cluster = Cluster::blank("diagnose", 2, &Shape::new(&[1], &[2]));
    cluster.configure(settings());
    cluster.install();
    play(
        &cluster,
        &[
            (
                "healthy",
                a_healthy_cluster_has_no_finding_and_is_not_touched,
            ),
            (
                "pods and the archive",
                names_pods_and_a_webhook_and_archives_no_secret,
            ),
            ("hosts", names_the_faults_of_hosts),
            ("etcd", names_an_alarm_and_works_without_the_api_and_a_host),
        ],
    );
}
