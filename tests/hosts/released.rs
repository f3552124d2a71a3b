//! What the released version has built and stored, in the hands of this one.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::cluster::{Cluster, Shape};
use crate::etcd::{mark, set_mark};
use crate::lab::{Lab, succeed};
use crate::nodes_witness::run;
use crate::security;
use crate::upgrade::assert_runs;

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_its_cluster_backup_lock_and_bundle_still_work() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/released");
    let binary = succeed(&mut Command::new(script));
    let cluster = Cluster::blank("released", 2, &Shape::new(&[1], &[2]));
    let released = |line: &str| {
        let mut command = cluster.command_of(&binary, &Vec::from_iter(line.split(' ')));
        succeed(&mut command)
    };
    let greeting =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "greeting"}});
    let addons =
        json!({"greeting": {"manifests": [greeting]}, "helm": {}, "kubectl-completion": {}});
    let configure = |version: &str, addons| {
        let bundle = json!({"bundle": "bundle"});
        cluster.configure(
            json!({"kubernetes": {"version": version}, "artifacts": bundle, "addons": addons}),
        );
    };
    let greetings = || {
        cluster.kubectl(&[
            "get",
            "configmap",
            "greeting",
            "--ignore-not-found",
            "-o",
            "name",
        ])
    };

    let source = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    configure("1.34.3", &addons);
    released(&format!(
        "bundle create --out bundle --from 1.33.4 --source {}",
        source.display()
    ));
    // With no patch in the file, cluster.lock pins one.
    configure("1.33", &addons);
    released("apply");
    cluster.write("admin.conf", &released("kubeconfig"));
    set_mark(&cluster, "backed up");
    released("etcd backup --out backup.tar");
    let lock = || fs::read_to_string(cluster.path("cluster.lock")).unwrap();
    cluster.deploy_web(&[1, 2]);
    cluster.assert_web_answers(&[1, 2]);
    let workloads = || [1, 2].map(|i| cluster.lab.sh(i, "ps -C httpd -o pid=,lstart="));
    let before = (lock(), workloads());
    assert!(before.0.contains("1.33.4"), "{}", before.0);

    // What could lock a client out waits for a yes.
    run(&cluster, "apply", 0).says("`apply --yes` will limit anonymous requests");
    assert_eq!(security::anonymous(&cluster, "/version"), "200");
    cluster.assert_converged();
    run(&cluster, "apply --yes", 0);
    security::is_hardened(&cluster);
    assert_eq!((lock(), workloads()), before);
    cluster.assert_converged();
    let plugins = "cd /opt/cni/bin; find . -type f -perm 755 -printf '%P\\n' | sort | xargs";
    assert_eq!(
        cluster.lab.sh(2, plugins),
        "bridge host-local loopback portmap"
    );

    set_mark(&cluster, "later");
    run(&cluster, "etcd restore --from backup.tar --yes", 0);
    assert_eq!(mark(&cluster), "backed up");

    configure("1.34", &addons);
    run(&cluster, "upgrade --yes", 0);
    assert_runs(&cluster, 2, "1.34.3");
    assert_eq!(greetings(), "configmap/greeting");

    // Only the addon's record tells that the ConfigMap is ours to delete.
    let none = json!({});
    configure("1.34", &none);
    run(&cluster, "apply --yes", 0);
    assert_eq!(greetings(), "");
}
