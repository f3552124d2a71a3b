//! Kubernetes' own conformance tests, on a cluster with default settings.

use std::fs;

use serde_json::Value;

use crate::builds::{built, release, serve};
use crate::cluster::{Cluster, Shape};

/// Most of the tests wait, so there are more at once than cores.
const PROCESSES: &str = "--procs=12";

#[test]
#[ignore = "needs the lab, and UPSTREAM_BUILDS"]
fn outside_e2e_the_conformance_tests_pass() {
    let cluster = Cluster::blank("conformance", 3, &Shape::new(&[1], &[2, 3]));
    let _servers = serve(&cluster);
    cluster.configure(release("1.36"));
    println!("installed in {:.0?}", cluster.install().took);
    cluster.assert_converged();

    let focus = std::env::var("CONFORMANCE_FOCUS").unwrap_or_default();
    let report = built("conformance.json");
    let mut ginkgo = cluster.lab.command(built("ginkgo"));
    ginkgo.args([PROCESSES, "--no-color", "--silence-skips", "--timeout=2h"]);
    ginkgo.arg("--label-filter=Conformance");
    ginkgo.arg(format!("--focus={focus}"));
    ginkgo.arg(format!("--json-report={}", report.display()));
    ginkgo.arg(built("e2e.test")).arg("--");
    ginkgo.arg("--kubeconfig").arg(cluster.path("admin.conf"));
    ginkgo.arg("--kubectl-path").arg(kubectl(&cluster));
    ginkgo.env("HOME", cluster.path("home"));
    let status = ginkgo.current_dir(cluster.path("")).status().unwrap();

    let suites: Value = serde_json::from_slice(&fs::read(report).unwrap()).unwrap();
    let specs = suites[0]["SpecReports"].as_array().unwrap();
    let has_passed = |spec: &Value| spec["LeafNodeType"] == "It" && spec["State"] == "passed";
    assert!(specs.iter().any(has_passed), "no test passed");
    assert!(status.success(), "{status}");
}

/// That of the cluster's version, since some tests are of kubectl.
fn kubectl(cluster: &Cluster) -> std::path::PathBuf {
    let version = crate::upgrade::node_info(cluster, 1, "kubeletVersion");
    built(&format!("bundle/files/kubectl/{version}/amd64/kubectl"))
}
