//! The settings of the kubelet, kube-proxy, CoreDNS and the control plane, and kubeadm's own commands.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd::play;
use crate::lab::eventually;
use crate::security::anonymous;

const LIMIT: Duration = Duration::from_secs(40);
const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

fn shape() -> Shape {
    Shape::new(&[1], &[2])
}

fn apply(cluster: &Cluster, settings: Value) -> Ran {
    cluster.configure(settings);
    cluster.provision(&["apply", "--yes", "--timeout", "90s"])
}

/// Waits until what kubectl prints has `words`, or has them no more.
#[track_caller]
fn shows(cluster: &Cluster, line: &str, words: &str, is_there: bool) {
    let arguments = Vec::from_iter(line.split(' '));
    eventually(&format!("{line}: {words} is {is_there}"), LIMIT, || {
        (cluster.try_kubectl(&arguments)?.contains(words) == is_there).then_some(())
    });
}

/// `value` tells one set of settings from the next.
fn settings(value: u8) -> Value {
    let limit =
        json!({"name": "coredns", "resources": {"limits": {"memory": format!("20{value}Mi")}}});
    json!({
        "kubernetes": {
            "kubelet": {"extra_args": {"max-pods": 50 + value, "provider-id": "a b%n$HOME\"\\"}},
            "patches": [
                {"target": "kube-apiserver", "patch": {"metadata": {"annotations": {"mark": format!("patched-{value}")}}}},
                {"target": "kube-apiserver", "type": "json",
                    "patch": [{"op": "add", "path": "/spec/containers/0/command/-", "value": "--event-ttl=2h"}]},
            ],
            "api": {"authentication": {"anonymous": {"enabled": true, "conditions": [{"path": "/version"}]}}},
        },
        "network": {
            "proxy": {"config": {"metricsBindAddress": format!("0.0.0.0:1130{value}")}},
            "dns_replicas": 3,
            "dns_zones": {"corp.example": ["10.77.0.12:5353"]},
            "dns_hosts": {"vault.corp.example": format!("192.0.2.{value}")},
            "dns_patches": [{"kind": "Deployment", "metadata": {"name": "coredns"},
                "spec": {"template": {"spec": {"containers": [limit]}}}}],
        },
    })
}

fn check(cluster: &Cluster, value: u8, is_set: bool) {
    let configz = |node: u8| format!("get --raw /api/v1/nodes/node{node}/proxy/configz");
    let server = "-n kube-system get pod kube-apiserver-node1 -o yaml".to_owned();
    let dns = "-n kube-system get deployment coredns -o yaml".to_owned();
    for (line, words) in [
        (configz(1), format!(r#""maxPods":5{value}"#)),
        (configz(1), r#""a b%n$HOME\"\\""#.to_owned()),
        (configz(2), r#""maxPods":40"#.to_owned()),
        (server.clone(), format!("patched-{value}")),
        (server, "--event-ttl=2h".to_owned()),
        (dns.clone(), format!("20{value}Mi")),
        (dns, "readyReplicas: 3".to_owned()),
    ] {
        shows(cluster, &line, &words, is_set);
    }
    let status = if is_set { "200" } else { "401" };
    assert_eq!(anonymous(cluster, "/version"), status);
    let metrics = format!(
        "bash -c ': </dev/tcp/{}/1130{value}'",
        cluster.lab.address(2)
    );
    assert_eq!(cluster.lab.try_sh(1, &metrics).is_some(), is_set);
    for (name, last) in [("vault", value), ("wiki", 99)] {
        let ask = format!("timeout 3 nslookup -type=a {name}.corp.example. || true");
        eventually(&format!("{name} resolves: {is_set}"), LIMIT, || {
            let answer = cluster.try_kubectl(&["exec", "web-2", "--", "sh", "-c", &ask])?;
            (answer.contains(&format!("192.0.2.{last}")) == is_set).then_some(())
        });
    }
}

/// A server for corp.example on node2, which alone knows `wiki`.
fn serve_zone(cluster: &Cluster) {
    let dns = cluster.get(&["-n", "kube-system", "deployment", "coredns"]);
    let image = &dns["spec"]["template"]["spec"]["containers"][0]["image"];
    let corefile = "corp.example:5353 {\n  hosts {\n    192.0.2.99 wiki.corp.example\n  }\n}\n";
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "zone"},
        "data": {"Corefile": corefile},
    }));
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "zone"},
        "spec": {
            "nodeName": "node2", "hostNetwork": true, "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "zone", "configMap": {"name": "zone"}}],
            "containers": [{
                "name": "dns", "image": image, "imagePullPolicy": "IfNotPresent",
                "args": ["-conf", "/zone/Corefile"],
                "volumeMounts": [{"name": "zone", "mountPath": "/zone"}],
            }],
        },
    }));
}

/// The install has no cloud controller, and an addon that cannot be scheduled without one.
fn the_cloud_taint_stops_no_run_and_goes_with_its_key(cluster: &Cluster) {
    shows(cluster, "get node node2 -o yaml", TAINT, true);
    shows(cluster, "get node node2 -o yaml", "InternalIP", true);
    apply(cluster, json!({})).exits(0);
    shows(cluster, "get nodes -o yaml", TAINT, false);
}

fn settings_come_change_and_go(cluster: &Cluster) {
    cluster.deploy_web(&[2]);
    serve_zone(cluster);
    cluster.reshape(&shape().with(2, r#"kubelet_extra_args="{'max-pods': 40}""#));
    cluster.configure(settings(1));
    let refused = cluster.provision(&["apply"]);
    assert_ne!(refused.code, Some(0));
    refused.says("anonymous requests");
    for value in [1, 2] {
        apply(cluster, settings(value)).exits(0);
        check(cluster, value, true);
    }
    cluster.assert_converged();
    cluster.reshape(&shape());
    apply(cluster, json!({})).exits(0);
    check(cluster, 2, false);
}

fn what_breaks_a_component_is_undone(cluster: &Cluster) {
    cluster.reshape(&shape());
    let corefile = json!({"kind": "ConfigMap", "metadata": {"name": "coredns"},
        "data": {"Corefile": ".:53 {\n  no-such-plugin\n}\n"}});
    let network =
        json!({"proxy": {"config": {"bindAddress": "nowhere"}}, "dns_patches": [corefile]});
    apply(cluster, json!({"network": network}))
        .exits(1)
        .says("kube-proxy has not rolled out")
        .says("coredns has not rolled out")
        .says("its previous settings are back, and it is healthy again");
    let maps = "-n kube-system get configmap coredns kube-proxy -o yaml";
    shows(cluster, maps, "nowhere", false);
    shows(cluster, maps, "no-such-plugin", false);
    cluster.configure(json!({}));
    cluster.assert_converged();
}

fn a_patch_cannot_take_what_is_ours(cluster: &Cluster) {
    let patch = json!([{"op": "add", "path": "/spec/containers/0/command/-", "value": "--authorization-mode=AlwaysAllow"}]);
    let patches = json!([{"target": "kube-apiserver", "type": "json", "patch": patch}]);
    cluster.configure(json!({"kubernetes": {"patches": patches}}));
    let planned = cluster.provision(&["plan"]);
    cluster.configure(json!({}));
    planned
        .exits(1)
        .says("`authorization-mode` cannot be patched");
}

fn kubeadms_own_commands_work(cluster: &Cluster) {
    let lab = &cluster.lab;
    let listed = lab.sh(1, "kubeadm certs check-expiration");
    assert!(
        listed.contains("super-admin.conf") && !listed.contains("MISSING"),
        "{listed}"
    );

    let uses_balancer = "grep 'server: .*127.0.0.1:7445' /etc/kubernetes/kubelet.conf";
    lab.sh(2, uses_balancer);
    let join = lab.sh(1, "kubeadm token create --print-join-command");
    // A host that is merely prepared has no balancer.
    lab.sh(2, "rm /etc/kubernetes/manifests/*.yaml");
    eventually("the balancer ends", PATIENCE, || {
        lab.try_sh(2, "! pgrep haproxy")
    });
    lab.sh(
        2,
        "systemctl stop kubelet && cd /etc/kubernetes && rm kubelet.conf pki/ca.crt /var/lib/kubelet/pki/kubelet-client-* &&
mkdir /run/patches && echo 'failSwapOn: false' >/run/patches/kubeletconfiguration.yaml",
    );
    cluster.kubectl(&["delete", "node", "node2"]);
    // A container host has no kernel configuration to verify, and cannot switch swap off.
    let excused = "SystemVerification,Swap,DirAvailable--etc-kubernetes-manifests";
    lab.sh(
        2,
        &format!(
            "timeout 60 {} --node-name node2 --patches /run/patches --ignore-preflight-errors {excused}",
            join.trim()
        ),
    );
    shows(cluster, "get nodes -o name", "node2", true);
    apply(cluster, json!({})).exits(0);
    lab.sh(2, uses_balancer);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_components_take_settings_and_survive_bad_ones() {
    let cluster = Cluster::blank("components", 2, &shape());
    let labels = json!({"app": "idle"});
    let idle = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "idle"},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "main", "image": "busybox:lab", "imagePullPolicy": "Never"}]},
        }},
    });
    cluster.configure(json!({
        "kubernetes": {"cloud_provider": "external"},
        "addons": {"idle": {"manifests": [idle]}},
    }));
    (cluster.install())
        .says("idle is applied but not ready")
        .says("no cloud controller has initialised node1, node2");
    play(
        &cluster,
        &[
            ("cloud", the_cloud_taint_stops_no_run_and_goes_with_its_key),
            ("settings", settings_come_change_and_go),
            ("undo", what_breaks_a_component_is_undone),
            ("patch", a_patch_cannot_take_what_is_ours),
            ("kubeadm", kubeadms_own_commands_work),
        ],
    );
}
