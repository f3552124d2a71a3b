use std::path::Path;

use super::running::{Host, Running};
use super::*;
use crate::artifacts::release::tests::release_text;
use crate::artifacts::release::{Arch, Catalogue};
use crate::base::problem::{Location, Problem};
use crate::host::installed::{Installed, Unit};
use crate::host::survey::Facts;

/// `VERSION [COMPONENT=VERSION]...`. Each file's checksum follows from its component's version.
fn release(text: &str) -> Release {
    let mut words = text.split(' ');
    let (version, sum) = (words.next().unwrap(), "0".repeat(64));
    let file = release_text(version, &sum, 1, &format!("sha256:{sum}"));
    let mut release = Release::parse(&file, Path::new("r.yaml")).unwrap();
    let usual = "etcd=3.5.30 containerd=2.1.9 runc=1.4.3 cni-plugins=1.9.1 coredns=1.12.0 pause=3.10.0 haproxy=3.2.19";
    let pins = Vec::from_iter(
        usual
            .split(' ')
            .chain(words)
            .filter_map(|pin| pin.split_once('=')),
    );
    for (name, component) in &mut release.components {
        let pinned = pins.iter().rfind(|(pin, _)| pin == name);
        let version = pinned.map_or(version, |(_, pin)| pin);
        component.version = version.parse().unwrap();
        for file in &mut component.files {
            file.sha256 = hex::encode(version.chars().rev().collect::<String>());
        }
    }
    release
}

/// A control plane with etcd if its name starts with `cp`, else a worker.
fn host(name: &str, runs: &str) -> Host {
    let (release, is_cp) = (release(runs), name.starts_with("cp"));
    let (mut installed, mut units) = (Installed::default(), std::collections::BTreeMap::new());
    for (name, component) in &release.components {
        let is_pod = name.starts_with("kube-") && name != "kube-proxy";
        if !is_cp && (is_pod || name == "etcd" || name == "kubectl") {
            continue;
        }
        let files = release.files(name, Arch::Amd64);
        installed
            .links
            .extend(files.map(|file| (file.name.clone(), file.staged_path())));
        if is_pod {
            let image = crate::artifacts::release::rules::upstream_image(name, &component.version);
            installed.images.insert(name.clone(), image.unwrap());
        }
        if installed::UNITS.contains(&name.as_str()) {
            let version = Some(crate::artifacts::release::rules::plain(&component.version));
            units.insert(
                name.clone(),
                Unit {
                    version,
                    ..Unit::default()
                },
            );
        }
    }
    let member = serde_json::json!({
        "name": name, "address": "192.0.2.1", "access": "192.0.2.1", "subnet": "192.0.2.0/24",
        "control_plane": is_cp, "worker": !is_cp, "etcd": is_cp.then_some(name),
    });
    Host {
        record: serde_json::from_value(member).unwrap(),
        facts: Facts::parse("kernel Linux 6 x86_64\nos debian\ncgroup_v2 cpu"),
        installed,
        units,
        allows_cgroup_v1: false,
    }
}

fn cluster(runs: &str) -> Running {
    Running {
        recorded: release(runs).version,
        hosts: vec![host("cp1", runs), host("cp2", runs), host("w1", runs)],
        silent: Vec::new(),
    }
}

fn list(running: &Running, bundle: &[&str], marks: &str) -> Updates {
    let text = format!("format: 1\nreleases: [{marks}]");
    let catalogue = Catalogue::default()
        .with_text(&text, Path::new("c.yaml"))
        .unwrap();
    let mut bundled = Vec::from_iter(bundle.iter().map(|text| release(text)));
    bundled
        .iter_mut()
        .for_each(|release| catalogue.mark(release).unwrap());
    decide::updates(running, &catalogue, &bundled, |_, _| Vec::new())
}

/// The versions offered, then each that is not with its reasons.
fn brief(updates: &Updates) -> String {
    let offered = updates
        .available
        .iter()
        .map(|update| update.version.to_string());
    let others = (updates.not_offered.iter())
        .map(|update| format!("not {}: {}", update.version, update.reasons.join("; ")));
    Vec::from_iter(offered.chain(others)).join(" | ")
}

fn changes(update: &Update) -> String {
    let rows = update.changes.iter().map(|change| change.row().join(" "));
    Vec::from_iter(rows.map(|row| row.trim().to_owned())).join("; ")
}

#[test]
fn the_newest_usable_release_of_two_minors_is_offered() {
    #[rustfmt::skip]
    let cases: &[(&str, &[&str], &str, &str)] = &[
        ("1.33.4", &["1.32.9", "1.33.3", "1.33.4", "1.35.0", "1.34.0-rc.1"], "", ""),
        ("1.33.4", &["1.33.9", "1.33.10", "1.34.1", "1.34.3"], "", "1.33.10 | 1.34.3"),
        ("1.34.3", &["1.34.3", "1.34.3+acme.2"], "", "1.34.3+acme.2"),
        ("1.34.3+acme.2", &["1.34.3", "1.34.3+acme.10", "1.34.3+acme.3"], "", "1.34.3+acme.10"),
        ("1.34.3+acme.10", &["1.34.3", "1.34.3+acme.2", "1.34.3+acme.10"], "", ""),
        ("1.34.3 containerd=1.7.24", &["1.34.3"], "", "1.34.3"),
        ("1.34.3 etcd=3.5.16", &["1.34.3"], "", "1.34.3"),
        ("1.34.3", &["1.34.3 etcd=3.5.16"], "", ""),
        ("1.33.4", &["1.34.1"], "{version: 1.34.0}, {version: 1.34.2}", "1.34.1 | not 1.34.2: not in the bundle"),
        ("1.33.4", &["1.34.1", "1.34.3"], "{version: 1.34.3, deactivated: it leaks}",
            "1.34.1 | not 1.34.3: release 1.34.3 is deactivated: it leaks (c.yaml:2)"),
        ("1.33.4", &["1.34.3"], "{version: 1.34.3, os: [rhel]}",
            "not 1.34.3: cp1, cp2, w1: release 1.34.3 is only for rhel, not debian (c.yaml:2)"),
        ("1.33.4", &["1.34.3 containerd=1.7.28"], "",
            "not 1.34.3: cp1, cp2, w1: it would be a downgrade from containerd 2.1.9"),
        ("1.34.3", &["1.35.0 etcd=3.6.14"], "",
            "not 1.35.0: etcd 3.6.14 needs 3.5.32 or a later 3.5 first, and no usable release in the bundle has that"),
        ("1.34.3", &["1.34.4 etcd=3.5.33", "1.35.0 etcd=3.6.14"], "", "1.34.4 | 1.35.0"),
        ("1.34.3 etcd=3.5.32", &["1.35.0 etcd=3.6.14"], "", "1.35.0"),
        ("1.34.3 etcd=3.5.32", &["1.35.0 etcd=3.7.1"], "",
            "not 1.35.0: etcd 3.7.1 needs 3.6.11 or a later 3.6 first, and no usable release in the bundle has that"),
    ];
    for (runs, bundle, marks, expected) in cases {
        let updates = list(&cluster(runs), bundle, marks);
        assert_eq!(brief(&updates), *expected, "{runs} with {bundle:?}");
        assert!(!updates.unfinished && updates.current == release(runs).version);
    }
}

#[test]
fn one_host_holds_a_release_back() {
    let refusal = "not 1.35.0: w1: Kubernetes 1.35 refuses cgroup v1, unless the kubelet's failCgroupV1 is false";
    let mut running = cluster("1.34.3");
    running.hosts[2].facts.cgroup_v2 = false;
    assert_eq!(
        brief(&list(&running, &["1.34.4", "1.35.0"], "")),
        format!("1.34.4 | {refusal}")
    );
    running.hosts[2].allows_cgroup_v1 = true;
    assert_eq!(brief(&list(&running, &["1.35.0"], "")), "1.35.0");
    running.hosts[2].facts.machine = "aarch64".into();
    assert_eq!(
        brief(&list(&running, &["1.35.0"], "")),
        "not 1.35.0: w1: release 1.35.0 has no files for aarch64"
    );
    running.hosts.pop();
    running.silent = ["w1", "w2", "w3", "w4"].map(String::from).into();
    assert_eq!(
        brief(&list(&running, &["1.35.0"], "")),
        "not 1.35.0: w1, w2, w3 and 1 more did not answer, so it may not suit every host"
    );
}

#[test]
fn a_half_upgraded_cluster_is_offered_only_the_way_forward() {
    let bundle = ["1.33.4", "1.33.5", "1.34.3"];
    let mut running = cluster("1.33.4");
    running.hosts[0] = host("cp1", "1.34.3");
    let updates = list(&running, &bundle, "");
    assert!(updates.unfinished && updates.current == Version::new(1, 33, 4));
    let back = "cp1: it would be a downgrade from Kubernetes 1.34.3";
    assert_eq!(
        brief(&updates),
        format!("1.34.3 | not 1.33.4: {back} | not 1.33.5: {back}")
    );

    running.hosts[1] = host("cp2", "1.34.3");
    let updates = list(&running, &bundle, "");
    assert!(updates.unfinished && updates.current == Version::new(1, 34, 3));
    assert_eq!(brief(&updates), "1.34.3");
    assert_eq!(
        changes(&updates.available[0]),
        "kubelet 1.33.4 -> 1.34.3; kubeadm 1.33.4 -> 1.34.3; kube-proxy 1.33.4 -> 1.34.3"
    );
}

#[test]
fn changes_name_every_version_that_is_replaced() {
    let mut running = cluster("1.34.3 etcd=3.5.16");
    running.hosts[1] = host("cp2", "1.34.3 etcd=3.5.21 runc=1.1.8");
    let updates = list(&running, &["1.34.3"], "");
    assert_eq!(
        changes(&updates.available[0]),
        "etcd 3.5.16, 3.5.21 -> 3.5.30; runc unknown -> 1.4.3"
    );
}

#[test]
fn the_text_groups_releases_that_share_a_reason() {
    let bundled = [
        release("1.33.4"),
        release("1.33.5 pause=3.10.1"),
        release("1.34.0"),
    ];
    let faults = |version: &Version, _: Option<&Release>| {
        let fault =
            Problem::at(&Location::new("cluster.yaml", 7), "a gate was removed").help("remove it");
        Vec::from_iter((*version == Version::new(1, 34, 0)).then_some(fault))
    };
    let updates = decide::updates(
        &cluster("1.33.4"),
        &Catalogue::built_in().unwrap(),
        &bundled,
        faults,
    );
    let expected = "\
The cluster runs Kubernetes 1.33.4.

Update available: 1.33.5
  kube-apiserver           1.33.4  -> 1.33.5
  kube-controller-manager  1.33.4  -> 1.33.5
  kube-scheduler           1.33.4  -> 1.33.5
  kubelet                  1.33.4  -> 1.33.5
  kubeadm                  1.33.4  -> 1.33.5
  kubectl                  1.33.4  -> 1.33.5
  kube-proxy               1.33.4  -> 1.33.5
  pause                    3.10.0  -> 3.10.1

Not offered:
  1.33.6 to 1.33.13: not in the bundle
  1.34.0: cluster.yaml:7: a gate was removed
  1.34.1 to 1.34.12: not in the bundle";
    assert_eq!(updates.to_string(), expected);
}
