//! The catalogue's entries keep their versions until an upgrade or the file moves them.
//! Small manifests stand in for upstream's, and no entry's pod starts.

use std::fs;

use serde_json::{Value, json};

use crate::catalogue::{HOLD_THE_ADDRESS, kube_vip};
use crate::cluster::{Cluster, Shape};
use crate::mirror::Mirror;

/// Publishes a version of the Gateway API: a ConfigMap that names it, and for a `broken` one a pod that cannot start.
fn publish(cluster: &Cluster, version: &str, is_broken: bool) {
    let marks = json!({"gateway.networking.k8s.io/bundle-version": format!("v{version}")});
    let mut items = vec![
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gateway", "annotations": marks}, "data": {"version": version}}),
    ];
    let pod = json!({"containers": [{"name": "a", "image": "absent", "imagePullPolicy": "Never"}], "terminationGracePeriodSeconds": 0});
    items.extend(is_broken.then(
        || json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "gateway"}, "spec": pod}),
    ));
    cluster.write(
        &format!("mirror/github.com/kubernetes-sigs/gateway-api/releases/download/v{version}/standard-install.yaml"),
        &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    );
}

fn forget_version(cluster: &Cluster, addon: &str) {
    let name = format!("configmap/provision-addon-{addon}");
    let stored = cluster.get(&["-n", "kube-system", &name]);
    let mut record: Value =
        serde_json::from_str(stored["data"]["record"].as_str().unwrap()).unwrap();
    record["version"] = json!("");
    let patch = json!({"data": {"record": record.to_string()}}).to_string();
    cluster.kubectl(&["-n", "kube-system", "patch", &name, "-p", &patch]);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_versions_hold_until_an_upgrade_or_the_file_moves_them() {
    let cluster = Cluster::blank("addon-versions", 1, &Shape::new(&[1], &[1]));
    for version in ["1.4.0", "1.6.1", "1.7.0"] {
        publish(&cluster, version, version == "1.7.0");
    }
    let _mirror = Mirror::serve(&cluster, &cluster.path("mirror"));
    let configure = |more: Value| {
        // The stand-in keeps the real image's name in an annotation.
        let mut vip = kube_vip(HOLD_THE_ADDRESS);
        let keep = json!({"target": {"kind": "Pod"}, "json": [
            {"op": "add", "path": "/metadata/annotations", "value": {}},
            {"op": "copy", "from": "/spec/containers/0/image", "path": "/metadata/annotations/image"},
        ]});
        vip["patches"].as_array_mut().unwrap().insert(0, keep);
        vip["address"] = json!("10.77.0.100");
        let mut addons = json!({"gateway-api": {"timeout": "3s"}, "metrics-server": {"wait": false}, "kube-vip": vip});
        json_patch::merge(&mut addons, &more);
        cluster.configure(json!({"artifacts": {"mirrors": Mirror::settings()}, "addons": addons}));
    };
    let gateway = || cluster.get(&["configmap/gateway"])["data"]["version"].clone();
    let images = || {
        let path = "jsonpath={..containers[0].image}";
        let server = cluster.kubectl(&[
            "get",
            "-n",
            "kube-system",
            "deployment/metrics-server",
            "-o",
            path,
        ]);
        server
            + &cluster
                .lab
                .sh(1, "grep ghcr.io /etc/kubernetes/manifests/kube-vip.yaml")
    };
    let are_old =
        || ["metrics-server:v0.7.2", "kube-vip:v1.0.3"].map(|name| images().contains(name));
    let run = |line: &str| cluster.provision(&Vec::from_iter(line.split(' ')));

    configure(
        json!({"gateway-api": {"version": "1.4.0"}, "metrics-server": {"version": "0.7.2"}, "kube-vip": {"version": "1.0.3"}}),
    );
    cluster.install_with_test_image();

    // To the cluster, this is a provision with newer defaults on another operator's machine.
    configure(json!({}));
    fs::remove_file(cluster.path("cluster.lock")).unwrap();
    cluster.assert_converged();
    run("status").says("`provision upgrade` moves it to 1.6.1");
    for addon in ["gateway-api", "metrics-server"] {
        forget_version(&cluster, addon);
    }
    run("apply").exits(0);
    assert_eq!((gateway(), are_old()), (json!("1.4.0"), [true; 2]));

    run("upgrade --check")
        .exits(0)
        .says("gateway-api from 1.4.0 to 1.6.1");
    assert_eq!((gateway(), are_old()), (json!("1.4.0"), [true; 2]));
    run("upgrade --yes").exits(0);
    assert_eq!((gateway(), are_old()), (json!("1.6.1"), [false; 2]));
    cluster.assert_converged();

    configure(json!({"gateway-api": {"version": "1.4.0"}}));
    let disk = cluster.disk(1);
    for line in ["plan", "apply", "upgrade --yes"] {
        (run(line)
            .exits(1)
            .says("cannot go back from 1.6.1 to 1.4.0"))
        .says("addons.gateway-api.version: 1.6.1");
    }
    assert_eq!((gateway(), cluster.disk(1)), (json!("1.6.1"), disk));

    configure(json!({"gateway-api": {"version": "1.7.0"}}));
    run("apply").exits(1).says("Pod default/gateway");
    assert_eq!(gateway(), "1.7.0");
    configure(json!({"gateway-api": {"version": "1.6.1", "timeout": "60s"}}));
    run("apply").exits(0);
    assert_eq!(gateway(), "1.6.1");
}
