//! `node patch` and `node reboot`: past a PodDisruptionBudget, and resumed after a kill.

use std::process::Stdio;

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::play;
use crate::lab::{Lab, eventually};
use crate::nodes_witness::run;

/// Installs the package `lab`, and offers a second version that runs `postinst`.
fn offer_update(cluster: &Cluster, i: usize, postinst: &str) {
    let script = format!(
        r#"cd /srv/packages
mkdir -p /run/lab/DEBIAN
build() {{
  printf 'Package: lab\nVersion: %s\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' "$1" >/run/lab/DEBIAN/control
  dpkg-deb --build /run/lab "lab_$1.deb"
}}
build 1
dpkg -i lab_1.deb
printf '#!/bin/sh\necho ran >>/var/lib/lab-updates\n%s\n' '{postinst}' >/run/lab/DEBIAN/postinst
chmod 755 /run/lab/DEBIAN/postinst
build 2
dpkg-deb --field lab_2.deb >>Packages
printf 'Filename: ./lab_2.deb\nSize: %s\nSHA256: %s\n\n' "$(stat -c %s lab_2.deb)" "$(sha256sum <lab_2.deb | cut -c1-64)" >>Packages"#
    );
    cluster.lab.sh(i, &script);
}

fn boot(cluster: &Cluster, i: usize) -> String {
    cluster.lab.sh(i, "cut -d ' ' -f 22 /proc/1/stat")
}

fn kill_when(cluster: &Cluster, line: &str, moment: impl Fn() -> Option<String>) {
    let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut has_ended = || child.try_wait().unwrap().map(|status| status.to_string());
    eventually("the moment to kill", PATIENCE, || {
        moment().or_else(&mut has_ended)
    });
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().code(), None, "it ended by itself");
}

/// A pod on host `i`, which the PodDisruptionBudget `default/web` never lets go.
fn hold_a_pod(cluster: &Cluster, i: usize) {
    cluster.deploy_web(&[i]);
    cluster.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
    }));
    eventually("the pod is counted", PATIENCE, || {
        (cluster.get(&["pdb", "web"])["status"]["currentHealthy"] == 1).then_some(())
    });
}

fn patches(cluster: &Cluster) {
    let lab = &cluster.lab;
    offer_update(cluster, 2, "");
    let waits = "until [ -e /run/go ]; do sleep 0.2; done; touch /run/reboot-required";
    offer_update(cluster, 3, waits);
    hold_a_pod(cluster, 2);
    let boots = [1, 2, 3].map(|i| boot(cluster, i));
    let version = |i| lab.sh(i, "dpkg-query -W -f '${Version}' lab");

    run(cluster, "node patch all --check", 0).says("update lab");
    run(cluster, "node patch node2 -y --ignore-pdb default/wbe", 1)
        .says("no PodDisruptionBudget default/wbe");
    run(cluster, "node patch node2 -y --drain-timeout 2s", 1).says("--ignore-pdb");
    assert_eq!(version(2), "1");

    let line = "node patch cluster.yaml all -y --ignore-pdb default/web";
    kill_when(cluster, line, || lab.try_sh(3, "cat /var/lib/lab-updates"));
    lab.sh(3, "touch /run/go");
    run(cluster, line, 0).says("/run/reboot-required exists");
    for i in [2, 3] {
        assert_eq!(version(i), "2");
        assert_eq!(lab.sh(i, "cat /var/lib/lab-updates"), "ran");
    }
    let kept = [1, 2, 3].map(|i| boot(cluster, i) == boots[i - 1]);
    assert_eq!(kept, [true, true, false]);
    assert_eq!(cluster.try_kubectl(&["get", "pod", "web-2"]), None);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    let again = run(cluster, "node patch all -y --output json", 0);
    assert_eq!(again.summary()["changed"], 0);
}

fn reboots(cluster: &Cluster) {
    let lab = &cluster.lab;
    hold_a_pod(cluster, 3);
    let uid = || cluster.get(&["pod", "web-3"])["metadata"]["uid"].clone();
    let (pod, before) = (uid(), [2, 3].map(|i| boot(cluster, i)));
    let line = "node reboot node2 node3 -y --no-drain";
    kill_when(cluster, line, || {
        let now = lab.try_sh(
            2,
            "systemctl --quiet is-active ssh; cut -d ' ' -f 22 /proc/1/stat",
        );
        now.filter(|now| *now != before[0])
    });
    let second = boot(cluster, 2);
    run(cluster, line, 0).says("has rebooted the host already");
    assert_eq!(boot(cluster, 2), second);
    assert_ne!(boot(cluster, 3), before[1]);
    assert_eq!(uid(), pod);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    for i in [2, 3] {
        lab.sh(i, "test ! -e /var/lib/provision/reboot");
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_patches_and_reboots_resume_and_pass_a_pdb() {
    let cluster = Cluster::on(Lab::up_roomy("maintenance", 3), &Shape::new(&[1], &[2, 3]));
    cluster.install();
    play(&cluster, &[("patch", patches), ("reboot", reboots)]);
}
