//! Clusters of programs that no package has. `UPSTREAM_BUILDS` names the folder that docs/lab.md describes.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::mirror::Mirror;
use crate::traffic::{self, Traffic};
use crate::upgrade::{assert_runs, node_info};

pub(crate) fn built(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("UPSTREAM_BUILDS").expect("set UPSTREAM_BUILDS")).join(name)
}

/// The settings for the newest release of `minor` in the folder's bundle.
pub(crate) fn release(minor: &str) -> Value {
    json!({
        // The lab's hosts have the machine's cgroups.
        "kubernetes": {"version": minor, "kubelet": {"config": {"failCgroupV1": false}}},
        "runtime": {"registries": Mirror::registries()},
        "artifacts": {"bundle": built("bundle"), "mirrors": Mirror::settings()},
    })
}

pub(crate) fn serve(cluster: &Cluster) -> [Mirror; 2] {
    [
        Mirror::serve(cluster, &built("mirror")),
        Mirror::serve_images(cluster, &built("images")),
    ]
}

#[test]
#[ignore = "needs the lab, and UPSTREAM_BUILDS"]
fn outside_e2e_one_run_upgrades_from_1_34_to_1_36() {
    let cluster = Cluster::blank("two-minors", 3, &Shape::new(&[1], &[2, 3]));
    cluster.configure(json!({"artifacts": {"bundle": built("bundle")}}));
    cluster.install();
    traffic::serve(&cluster, &[2, 3]);
    let traffic = Traffic::start(&cluster, 2);

    let mut settings = release("1.36");
    settings["kubernetes"]["kubelet"] = json!({});
    if cluster.lab.sh(1, "stat -fc %T /sys/fs/cgroup") != "cgroup2fs" {
        cluster.configure(settings);
        let refused = cluster.provision(&["upgrade", "--yes"]).exits(1);
        refused.says("failCgroupV1");
    }
    cluster.configure(release("1.36"));
    let ran = cluster.provision(&["upgrade", "--yes"]).exits(0);
    println!(
        "{}\nin {:.0?}: {:?}",
        ran.text(),
        ran.took,
        traffic.service()
    );
    ran.says("move the API server to 1.35.");

    let version = node_info(&cluster, 1, "kubeletVersion");
    assert!(version.starts_with("1.36."), "{version}");
    assert_runs(&cluster, 3, &version);
    for i in 1..=3 {
        let runtime = node_info(&cluster, i, "containerRuntimeVersion");
        assert!(runtime.starts_with("2.3."), "{runtime}");
    }
    cluster.assert_converged();
    cluster.deploy_web(&[2, 3]);
    cluster.assert_web_answers(&[2, 3]);
}
