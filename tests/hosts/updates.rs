//! `upgrade --list`, `status` and the user's catalogue, on one host.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::lab::Lab;

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_updates_are_listed_and_the_catalogue_is_obeyed() {
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    let cluster = Cluster::blank("updates", 1, &Shape::new(&[1], &[1]));
    let name = |version: &str| {
        let artifacts = json!({"bundle": bundle, "catalogue": "catalogue.yaml"});
        cluster.configure(json!({"kubernetes": {"version": version}, "artifacts": artifacts}));
    };
    let mark = |releases: &str| {
        cluster.write(
            "catalogue.yaml",
            &format!("format: 1\nreleases: [{releases}]\n"),
        );
    };
    let list = || cluster.provision(&["upgrade", "cluster.yaml", "--list"]);
    let json = |command: &[&str]| -> Value {
        let ran = cluster.provision(&[command, &["--output", "json"]].concat());
        ran.exits(0).summary()
    };

    name("1.33.4");
    mark("{version: 1.33.4, deactivated: it leaks, os: rhel}");
    (cluster.provision(&["apply"]).exits(1))
        .says("release 1.33.4 is deactivated: it leaks")
        .says("release 1.33.4 is only for rhel, not debian")
        .says("nothing was changed");
    list().exits(1).says("holds the cluster lab");
    mark("{version: 1.34.3+acme.2}");
    cluster.install();

    let before = cluster.disk(1);
    let listed = list().exits(0).says("Update available: 1.34.3");
    let listed = listed.says("1.34.3+acme.2 to 1.34.12: not in the bundle");
    println!("{}", listed.stdout);
    let mut updates = json(&["upgrade", "--list"]);
    let node = cluster.get(&["node", "node1"]);
    assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], "v1.33.4");
    assert_eq!(updates["current"], "1.33.4");
    assert_eq!(updates["unfinished"], false);
    let changes = updates["available"][0]["changes"].as_array().unwrap();
    let kubelet = json!({"component": "kubelet", "from": ["1.33.4"], "to": "1.34.3"});
    assert!(changes.contains(&kubelet), "{changes:?}");
    let stays = |name: &str| changes.iter().all(|change| change["component"] != name);
    assert!(
        ["etcd", "containerd", "runc", "cni-plugins", "coredns"]
            .into_iter()
            .all(stays),
        "{changes:?}"
    );
    assert_eq!(
        updates.as_object_mut().unwrap().remove("event").unwrap(),
        "updates"
    );
    cluster.provision(&["status"]).exits(0).says(
        &listed
            .stdout
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" "),
    );
    for version in ["1.34.3", "1.35.1"] {
        name(version);
        assert_eq!(json(&["status"])["updates"], updates);
        assert_eq!(list().exits(0).stdout, listed.stdout);
    }
    (cluster.provision(&["apply"]).exits(2))
        .says("Kubernetes 1.35.1 is in the catalogue, but not in the bundle");
    assert_eq!(cluster.disk(1), before);

    let gate = json!({"version": "1.33.4", "feature_gates": {"ElasticIndexedJob": true}});
    cluster.configure(json!({"kubernetes": gate, "artifacts": {"bundle": bundle}}));
    (list().exits(0).says("No update is available"))
        .says("the feature gate ElasticIndexedJob was removed in Kubernetes 1.34");

    name("1.33.4");
    mark("{version: 1.33.4, deactivated: it leaks, os: rhel}, {version: 1.34.3, arch: arm64}");
    (list().exits(0).says("No update is available"))
        .says("1.34.3: node1: release 1.34.3 is only for arm64, not amd64");
    (cluster.assert_converged())
        .says("release 1.33.4 is deactivated: it leaks")
        .says("is only for rhel");
}
