//! Commands that cannot succeed, or would do harm, and say why: all on one small cluster.

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd::play;
use crate::lab::{Lab, eventually};
use crate::nodes_witness::run;
use crate::upgrade::release;

const WEBHOOK: &str = "the admission webhook policy.example.org does not answer";

fn shape() -> Shape {
    Shape::new(&[1], &[2])
}

fn settings(version: &str) -> Value {
    release(version, &Lab::bundle_with(&["1.33.4", "1.34.3"]))
}

fn kubectl(cluster: &Cluster, line: &str) -> String {
    cluster.kubectl(&Vec::from_iter(line.split(' ')))
}

/// What a refused command must leave as it is.
fn state(cluster: &Cluster) -> [String; 3] {
    [
        cluster.lab.sh(1, "cat /var/lib/provision/roster.json"),
        kubectl(cluster, "get nodes -o jsonpath={..uid}{..unschedulable}"),
        kubectl(
            cluster,
            "get pods -A -o jsonpath={.items[*].metadata.uid}{..deletionTimestamp}",
        ),
    ]
}

#[track_caller]
fn refused(cluster: &Cluster, line: &str) -> Ran {
    let before = state(cluster);
    let ran = run(cluster, line, 1);
    assert_eq!(state(cluster), before, "{}", ran.text());
    ran
}

/// Runs `scene` while a webhook with no server has to approve `operation` on `resource`.
fn with_dead_webhook(cluster: &Cluster, operation: &str, resource: &str, scene: impl FnOnce()) {
    let rule = |operation, resource| json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    cluster.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "policy.example.org", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
            "rules": [rule(operation, resource), rule("CREATE", "resourcequotas")],
        }],
    }));
    let await_quotas = |admitted: bool| {
        eventually("the API server follows its webhooks", PATIENCE, || {
            let tried = cluster.try_kubectl(&["create", "quota", "probe", "--dry-run=server"]);
            (tried.is_some() == admitted).then_some(())
        })
    };
    await_quotas(false);
    let end = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scene));
    kubectl(cluster, "delete validatingwebhookconfiguration dead");
    await_quotas(true);
    end.unwrap();
}

fn names_a_webhook_on_nodes(cluster: &Cluster) {
    with_dead_webhook(cluster, "UPDATE", "nodes", || {
        cluster.reshape(&shape().with(2, r#"node_labels="{'a': '1'}""#));
        let ran = cluster.provision(&["apply"]);
        cluster.reshape(&shape());
        let ran = ran.exits(1).says(WEBHOOK);
        assert!(!ran.text().contains("no API server"), "{}", ran.text());
    });
}

fn names_a_webhook_on_evictions(cluster: &Cluster) {
    with_dead_webhook(cluster, "CREATE", "pods/eviction", || {
        refused(cluster, "node reboot node2 --yes")
            .says("node2 cannot be drained")
            .says(WEBHOOK);
    });
}

/// Each message is of the early end. A wait that runs out has another.
fn names_a_webhook_on_pods(cluster: &Cluster) {
    with_dead_webhook(cluster, "CREATE", "pods", || {
        refused(cluster, "node reboot node2 --yes")
            .says("no pod could take the place of kube-system/coredns-")
            .says(WEBHOOK);

        let mut file = settings("1.34.3");
        let labels = json!({"app": "agent"});
        file["addons"] = json!({"agent": {"manifests": [{
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "agent"},
            "spec": {"selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "main", "image": "busybox:lab"}]},
            }},
        }]}});
        cluster.configure(file);
        let ran = cluster.provision(&["apply"]);
        cluster.configure(settings("1.34.3"));
        ran.exits(1).says("agent gets no pods").says(WEBHOOK);
        run(cluster, "apply --yes", 1)
            .says("delete StatefulSet default/agent")
            .says("the check's Pod cannot be created")
            .says(WEBHOOK);

        for (app, name) in [("kube-dns", "coredns"), ("kube-proxy", "kube-proxy")] {
            kubectl(
                cluster,
                &format!("-n kube-system delete pods -l k8s-app={app} --now"),
            );
            run(cluster, "apply", 1)
                .says(&format!("{name} has not rolled out: it gets no pods"))
                .says(WEBHOOK);
        }
    });
    // A controller that was refused backs off, until its object changes.
    kubectl(
        cluster,
        "-n kube-system annotate daemonsets,replicasets --all tried=again",
    );
    run(cluster, "apply", 0);
}

fn calls_an_older_file_stale(cluster: &Cluster) {
    let stale = "this file is stale: the cluster runs Kubernetes 1.34.3";
    cluster.configure(settings("1.33.4"));
    let before = state(cluster);
    let commands = [
        "plan",
        "apply",
        "upgrade --yes",
        "node add node2",
        "node remove node2 --yes",
        "node replace node2 --yes",
        "node reboot node2 --check",
    ];
    let ends = commands.map(|line| (line, cluster.provision(&Vec::from_iter(line.split(' ')))));
    cluster.configure(settings("1.34.3"));
    for (line, ran) in ends {
        let ran = ran.exits(i32::from(!line.contains("reboot"))).says(stale);
        assert!(!ran.text().contains("provision upgrade"), "{}", ran.text());
    }
    assert_eq!(state(cluster), before);
}

fn names_the_volumes_of_a_leaving_node(cluster: &Cluster) {
    cluster.lab.sh(2, "mkdir /srv/loose");
    for (name, kind, node) in [
        ("pinned", "local", Some("node2")),
        ("loose", "hostPath", None),
        ("elsewhere", "local", Some("node1")),
        ("unwritten", "hostPath", None),
    ] {
        let affinity = node.map(|node| {
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]},
            ]}]}})
        });
        cluster.create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
            "spec": {
                kind: {"path": format!("/srv/{name}")}, "nodeAffinity": affinity,
                "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                "claimRef": {"namespace": "default", "name": format!("data-{name}")},
            },
        }));
    }
    let plan = run(cluster, "node remove node2 --check", 0)
        .says("PersistentVolume pinned (claim default/data-pinned): its data is in /srv/pinned")
        .says("PersistentVolume loose (claim default/data-loose)");
    assert_eq!(
        plan.stdout
            .matches("leave behind the PersistentVolume")
            .count(),
        2,
        "{}",
        plan.stdout
    );
}

fn replaces_a_host_only_once_it_has_stopped(cluster: &Cluster) {
    let (lab, alive) = (&cluster.lab, "node2 still runs and renews its Lease");
    lab.sh(2, "iptables -I INPUT -p tcp --dport 22 -j REJECT");
    refused(cluster, "node remove node2 --yes").says(alive);

    let inventory = std::fs::read_to_string(cluster.path("hosts.ini")).unwrap();
    cluster.write(
        "hosts.ini",
        &inventory.replace(&lab.address(2), &lab.address(3)),
    );
    refused(cluster, "node replace node2 --yes").says(alive);

    lab.power_off(2);
    with_dead_webhook(cluster, "CREATE", "nodes", || {
        run(cluster, "node replace node2 --yes", 1)
            .says("PersistentVolume pinned (claim default/data-pinned)")
            .says("delete the pod kube-system/coredns-")
            .says("the node cannot register")
            .says(WEBHOOK);
    });
    run(cluster, "node replace node2 --yes", 0);
    let addresses = kubectl(cluster, "get node node2 -o jsonpath={.status.addresses}");
    assert!(addresses.contains(&lab.address(3)), "{addresses}");
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
}

#[test]
#[ignore = "needs the lab: run make test"]
fn dead_webhooks_stale_files_volumes_and_running_hosts_are_named() {
    let cluster = Cluster::blank("dead-ends", 3, &shape());
    cluster.configure(settings("1.34.3"));
    cluster.install();
    play(
        &cluster,
        &[
            ("stale file", calls_an_older_file_stale),
            ("volumes", names_the_volumes_of_a_leaving_node),
            ("webhook on nodes", names_a_webhook_on_nodes),
            ("webhook on evictions", names_a_webhook_on_evictions),
            ("webhook on pods", names_a_webhook_on_pods),
            ("running host", replaces_a_host_only_once_it_has_stopped),
        ],
    );
}
