//! A plan writes nothing and tells the truth; apply repairs drift, and undoes a bad setting.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Ran, Shape};
use crate::verify;

/// Goes into `--cert-dir`, which an API server that is given its certificate ignores.
const TRICKY: &str = "a 'b' \"c\" $(PROVISION_POD) $$ #:";

/// Each change that a run with `--output json` reported, as "host step: summary".
fn changes(ran: &Ran) -> BTreeSet<String> {
    let events = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let of_event = |event: Value| {
        let changes = event["changes"].as_array().cloned().unwrap_or_default();
        let place = format!(
            "{} {}",
            event["host"].as_str().unwrap_or("cluster"),
            event["step"].as_str().unwrap_or_default()
        );
        changes
            .into_iter()
            .map(move |change| format!("{place}: {}", change["summary"].as_str().unwrap()))
    };
    events.flat_map(of_event).collect()
}

/// Every object that provision writes, with its version, and what is declared about each Node.
fn objects(cluster: &Cluster) -> String {
    let kinds = "configmaps,secrets,services,serviceaccounts,clusterroles,clusterrolebindings,roles,rolebindings";
    let queries = [
        (kinds, "N:.metadata.name,V:.metadata.resourceVersion"),
        (
            "deployments,daemonsets",
            "N:.metadata.name,G:.metadata.generation",
        ),
        (
            "nodes",
            "L:.metadata.labels,A:.metadata.annotations,S:.spec",
        ),
    ];
    queries
        .map(|(kinds, columns)| {
            cluster.kubectl(&[
                "get",
                kinds,
                "-A",
                "-o",
                &format!("custom-columns={columns}"),
            ])
        })
        .concat()
}

/// Plans, shows that the plan wrote nothing, applies, and shows that apply did just that.
fn plan_then_apply(cluster: &Cluster, hosts: &[usize]) -> BTreeSet<String> {
    let state = || {
        (
            hosts.iter().map(|i| cluster.disk(*i)).collect::<Vec<_>>(),
            objects(cluster),
        )
    };
    let before = state();
    let planned = changes(
        &cluster
            .provision(&["plan", "--exit-code", "--output", "json"])
            .exits(3),
    );
    assert_eq!(state(), before);
    assert_eq!(
        changes(&cluster.provision(&["apply", "--output", "json"]).exits(0)),
        planned
    );
    cluster.provision(&["plan", "--exit-code"]).exits(0);
    planned
}

#[track_caller]
fn assert_mentions(changes: &BTreeSet<String>, expected: &[&str]) {
    for words in expected {
        assert!(
            changes.iter().any(|change| change.contains(words)),
            "no {words:?} in {changes:#?}"
        );
    }
}

#[test]
#[ignore = "needs the lab: run make test"]
fn the_plan_finds_drift_and_apply_does_what_it_said() {
    let shape = Shape::new(&[1], &[2]);
    let cluster = Cluster::blank(
        "drift",
        2,
        &shape.clone().with(
            2,
            r#"node_labels="{'a': '1', 'b': '2'}" node_taints="['t=1:PreferNoSchedule']""#,
        ),
    );
    let lab = &cluster.lab;
    let blank = [cluster.disk(1), cluster.disk(2)];
    let plan = cluster
        .provision(&["plan"])
        .exits(0)
        .says("node1, node2 (2 hosts)")
        .says("unknown until apply");
    assert!(!plan.text().contains("PRIVATE KEY"));
    assert_eq!([cluster.disk(1), cluster.disk(2)], blank);
    cluster.install();

    // It is no change, yet a run must not take the short way past it.
    let left = "/etc/containerd/.config.toml.provision-new";
    lab.sh(2, &format!("touch {left}"));
    let plan = cluster.provision(&["plan", "--exit-code"]);
    plan.exits(0).says("left a temporary file");
    cluster.assert_converged();
    lab.sh(2, &format!("test ! -e {left}"));

    lab.sh(1, "echo '# edited' >>/etc/containerd/config.toml; chmod 644 /etc/kubernetes/pki/ca.key; rm /etc/kubernetes/admin.conf");
    lab.sh(2, "systemctl stop kubelet provision-network.timer provision-network.service; ip route flush proto 233");
    cluster.kubectl(&["label", "node", "node2", "a-", "theirs=1"]);
    cluster.kubectl(&[
        "-n",
        "kube-system",
        "patch",
        "configmap",
        "coredns",
        "-p",
        r#"{"data": {"Corefile": "edited"}}"#,
    ]);
    cluster.reshape(&shape.with(2, r#"node_labels="{'a': '1'}""#));
    let repaired = plan_then_apply(&cluster, &[1, 2]);
    assert_mentions(
        &repaired,
        &[
            "node1 runtime: write /etc/containerd/config.toml",
            "node1 runtime: restart containerd",
            "ca.key",
            "admin.conf",
            "node2 kubelet: start kubelet",
            "node2 network: route 10.233.64.0/24 to node1",
            "set label a=1",
            "remove label b",
            "remove taint t:",
            "update ConfigMap kube-system/coredns",
        ],
    );
    let labels = &cluster.get(&["node", "node2"])["metadata"]["labels"];
    assert_eq!(
        (&labels["a"], &labels["b"], &labels["theirs"]),
        (&json!("1"), &Value::Null, &json!("1"))
    );

    cluster.configure(json!({"network": {"pods": "10.200.0.0/16"}}));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("network.pods is 10.233.64.0/18 on the running cluster")
        .says("cluster.yaml:");

    let untouched = cluster.processes(2);
    cluster.configure(json!({"kubernetes": {"kubelet": {"config": {"maxPods": 90, "cpuManagerPolicy": "no-such-policy"}}}}));
    let failed = cluster
        .provision(&["apply"])
        .exits(1)
        .says("kubelet keeps crashing")
        .says("no-such-policy")
        .says("healthy again");
    assert_eq!(
        failed.text().matches("FAILED node").count(),
        1,
        "only the first host tries:\n{}",
        failed.text()
    );
    assert!(failed.text().contains("FAILED node2") || cluster.processes(2) == untouched);
    cluster.configure(json!({}));
    cluster.assert_converged();
    verify::judges_a_running_cluster(&cluster);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_control_planes_restart_in_turn_and_a_mistyped_flag_is_undone() {
    let cluster = Cluster::blank("rolling", 3, &Shape::new(&[1, 2, 3], &[]));
    let lab = &cluster.lab;
    cluster.install();
    let api_server = |i: usize| lab.sh(i, "pgrep -a kube-apiserver");

    cluster.configure(json!({"kubernetes": {"api": {"sans": ["api.example.org"]}, "apiserver": {"extra_args": {"audit-log-maxage": "7", "cert-dir": TRICKY}}}}));
    (1..=3).for_each(|i| drop(lab.sh(i, "echo '# edited' >>/etc/etcd/etcd.conf")));
    let done = std::sync::atomic::AtomicBool::new(false);
    let (changed, fewest) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut fewest = 3;
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                let running = (1..=3)
                    .filter(|i| lab.try_sh(*i, "pgrep kube-apiserver").is_some())
                    .count();
                fewest = fewest.min(running);
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            fewest
        });
        let changed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            plan_then_apply(&cluster, &[1, 2, 3])
        }));
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        (changed.unwrap(), watcher.join().unwrap())
    });
    assert!(fewest >= 2, "two API servers were down together");
    assert_mentions(
        &changed,
        &[
            "apiserver.crt (lacks api.example.org)",
            "node3 etcd: restart etcd",
        ],
    );
    assert!(
        !changed.iter().any(|change| change.contains("scheduler")),
        "{changed:#?}"
    );
    let before = [1, 2, 3].map(api_server);
    assert!(before[0].contains(TRICKY), "{}", before[0]);
    assert!(
        before
            .iter()
            .all(|process| process.contains("--audit-log-maxage=7"))
    );
    cluster.kubectl(&["--tls-server-name", "api.example.org", "get", "nodes"]);

    cluster.configure(json!({"kubernetes": {"api": {"sans": ["api.example.org"]}, "apiserver": {"extra_args": {"audit-log-maxgae": "7"}}}}));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("unknown flag: --audit-log-maxgae")
        .says("healthy again");
    let after = [1, 2, 3].map(api_server);
    assert!(
        after
            .iter()
            .all(|process| process.contains("--audit-log-maxage=7"))
    );
    assert_eq!(
        before
            .iter()
            .zip(&after)
            .filter(|(before, after)| before != after)
            .count(),
        1
    );
}
