//! The addons' real pods, each through install, a second apply, removal and `reset`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::builds::{release, serve};
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{eventually, succeed};
use crate::mirror::Mirror;
use crate::nodes_witness::{assert_as_before, contents, run};

const HOSTS: [usize; 2] = [1, 2];

/// Two blank hosts, with what they hold.
fn blank(name: &str) -> (Cluster, [Mirror; 2], [BTreeSet<String>; 2]) {
    let cluster = Cluster::blank(name, 2, &Shape::new(&[1], &[2]));
    let mirror = serve(&cluster);
    let before = HOSTS.map(|i| contents(&cluster, i));
    (cluster, mirror, before)
}

fn configure(cluster: &Cluster, key: &str, value: &Value) {
    let mut settings = release("1.36");
    settings[key] = value.clone();
    cluster.configure(settings);
}

#[track_caller]
fn apply(cluster: &Cluster, addons: &Value) {
    configure(cluster, "addons", addons);
    run(cluster, "apply --yes", 0);
    cluster.assert_converged();
}

/// Runs `script` in a new pod on the worker, and gives what it printed.
#[track_caller]
fn in_new_pod(cluster: &Cluster, metadata: Value, claim: Option<&str>, script: &str) -> String {
    let name = metadata["name"].as_str().unwrap();
    let volume = claim.map_or(
        json!({"name": "data", "emptyDir": {}}),
        |claim| json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}),
    );
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
        "spec": {"restartPolicy": "OnFailure", "volumes": [volume], "containers": [{
            "name": "main", "image": "docker.io/library/busybox:lab", "command": ["sh", "-ec", script],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }]},
    }));
    eventually(&format!("the pod {name} succeeds"), PATIENCE, || {
        (cluster.get(&["pod", name])["status"]["phase"] == "Succeeded").then_some(())
    });
    let said = cluster.kubectl(&["logs", name]);
    cluster.kubectl(&["delete", "pod", name]);
    said
}

fn assert_metrics_are_served(cluster: &Cluster) {
    eventually("kubectl top shows both nodes and a pod", PATIENCE, || {
        let nodes = cluster.try_kubectl(&["top", "nodes", "--no-headers"])?;
        cluster.try_kubectl(&["top", "pod", "web-2"])?;
        (nodes.lines().count() == 2 && !nodes.contains("unknown")).then_some(())
    });
}

fn assert_a_balanced_address_answers(cluster: &Cluster) {
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "outside"},
        "spec": {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
    }));
    eventually("the pool's address answers", PATIENCE, || {
        let mut curl = cluster.lab.command("curl");
        curl.args(["-s", "-m", "3", "--noproxy", "*", "http://10.77.0.200"]);
        let answer = curl.output().unwrap().stdout;
        answer.starts_with(b"web-").then_some(())
    });
}

fn assert_a_claim_keeps_data(cluster: &Cluster) {
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    }));
    let with_claim = |script| in_new_pod(cluster, json!({"name": "data"}), Some("data"), script);
    with_claim("echo kept >/data/note");
    assert_eq!(with_claim("cat /data/note"), "kept");
}

fn assert_the_cache_answers(cluster: &Cluster) {
    let script = "nslookup -type=a web.default.svc.cluster.local 169.254.25.10";
    let said = in_new_pod(cluster, json!({"name": "cached"}), None, script);
    let service = cluster.get(&["service", "web"]);
    assert!(said.contains(service["spec"]["clusterIP"].as_str().unwrap()));
}

/// Through its aggregated API server, which the control plane must reach and trust.
fn assert_packages_are_served(cluster: &Cluster) {
    cluster.create(&json!({
        "apiVersion": "data.packaging.carvel.dev/v1alpha1", "kind": "PackageMetadata",
        "metadata": {"name": "tool.example.org"}, "spec": {"displayName": "A tool"},
    }));
    let stored = cluster.get(&["internalpackagemetadatas", "tool.example.org"]);
    assert_eq!(stored["spec"]["displayName"], "A tool");
}

fn assert_a_pod_gets_a_second_network(cluster: &Cluster) {
    let config = json!({"cniVersion": "0.3.1", "name": "second", "type": "bridge", "bridge": "second0",
        "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}});
    cluster.create(&json!({
        "apiVersion": "k8s.cni.cncf.io/v1", "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": "second"}, "spec": {"config": config.to_string()},
    }));
    let metadata = json!({"name": "two", "annotations": {"k8s.v1.cni.cncf.io/networks": "second"}});
    let script = "ip -o address show net1; wget -qO- http://web";
    let said = in_new_pod(cluster, metadata, None, script);
    assert!(said.contains("192.0.2.") && said.contains("web-"), "{said}");
    // What a user's own network leaves is not for `reset` to delete.
    let forget = "ip link delete second0 && rm -rf /var/lib/cni/networks/second
find /var/lib/cni -name networks -type d -empty -delete";
    cluster.lab.sh(2, forget);
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_BUILDS"]
fn outside_e2e_addons_work_are_removed_and_go_with_a_reset() {
    let (cluster, _mirror, before) = blank("addon-pods");
    cluster.configure(release("1.36"));
    cluster.install();
    cluster.deploy_web(&HOSTS);
    // The cache takes a device that is there, and not every kernel can make its own, a dummy.
    let add_device = || {
        for i in HOSTS {
            cluster.lab.sh(i, "ip link add nodelocaldns type bridge");
        }
    };
    let addons = json!({
        "metrics-server": {}, "local-path": {}, "node-local-dns": {}, "kapp-controller": {},
        "metallb": {"version": "0.15.3", "addresses": "10.77.0.200"},
        "multus": {},
    });

    add_device();
    apply(&cluster, &addons);
    assert_a_pod_gets_a_second_network(&cluster);
    assert_the_cache_answers(&cluster);
    assert_a_claim_keeps_data(&cluster);
    assert_a_balanced_address_answers(&cluster);
    assert_packages_are_served(&cluster);
    assert_metrics_are_served(&cluster);

    apply(&cluster, &json!({}));
    // Whether the enforcer runs depends on the machine's kernel.
    let others = "--selector=k8s-app!=provision-network-policy";
    let workloads = cluster.kubectl(&["get", "deployments,daemonsets", "-A", others, "-o", "name"]);
    assert_eq!(
        workloads,
        "deployment.apps/coredns\ndaemonset.apps/kube-proxy"
    );
    // An APIService that is left behind makes this fail.
    cluster.kubectl(&["api-resources"]);
    let said = in_new_pod(
        &cluster,
        json!({"name": "after"}),
        None,
        "wget -qO- http://web",
    );
    assert!(said.starts_with("web-"), "{said}");

    add_device();
    apply(&cluster, &addons);
    run(&cluster, "reset --yes", 0);
    let note = cluster.lab.sh(2, "cat /opt/local-path-provisioner/*/note");
    assert_eq!(note, "kept");
    for (i, before) in HOSTS.into_iter().zip(&before) {
        cluster.lab.sh(i, "rm -rf /opt/local-path-provisioner");
        assert_as_before(&cluster, i, before);
    }
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_BUILDS"]
fn outside_e2e_flannel_carries_traffic_and_goes_with_a_reset() {
    let (cluster, _mirror, before) = blank("flannel-pods");
    configure(&cluster, "network", &json!({"plugin": "flannel"}));
    cluster.install();
    cluster.assert_converged();
    cluster.deploy_web(&HOSTS);
    cluster.assert_web_answers(&HOSTS);
    let mut device = cluster.lab.command_in_network_of(2, "ip");
    assert!(succeed(device.args(["-d", "link", "show", "flannel.1"])).contains("vxlan"));

    run(&cluster, "node remove node2 --yes", 0);
    assert_as_before(&cluster, 2, &before[1]);
    cluster.reshape(&Shape::new(&[1], &[]));
    run(&cluster, "reset --yes", 0);
    assert_as_before(&cluster, 1, &before[0]);
}
