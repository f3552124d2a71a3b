use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::base::problem::{Problem, Problems};

/// A complete release in which every file is `files/NAME` with one checksum and size, and every
/// image has one digest. The first component, kubeadm, starts on line 4.
pub(crate) fn release_text(version: &str, sha256: &str, size: usize, digest: &str) -> String {
    let mut text = format!("format: 1\nversion: {version}\ncomponents:\n");
    for (component, names) in REQUIRED_FILES {
        text += &format!("  {component}:\n    version: {version}\n    files:\n");
        for name in names {
            text += &format!(
                "      - {{name: {name}, arch: amd64, path: files/{name}, size: {size}, sha256: {sha256}}}\n"
            );
        }
    }
    for name in REQUIRED_IMAGES {
        text += &format!("  {name}:\n    version: 3.10\n    images:\n");
        text += &format!("      - {{name: example.org/{name}:1, arch: amd64, digest: {digest}}}\n");
    }
    text
}

pub(super) fn text(version: &str) -> String {
    release_text(
        version,
        &"0123ABCD".repeat(8),
        7,
        &format!("sha256:{}", "f".repeat(64)),
    )
}

pub(super) fn parse(text: &str) -> Result<Release, Problems> {
    Release::parse(text, Path::new("r.yaml"))
}

fn choose<'a>(
    available: &'a [Release],
    major: u64,
    minor: u64,
    patch: Option<u64>,
    build: Option<&str>,
    lock_file: &Path,
) -> Result<&'a Release, Problem> {
    let minor = rules::Minor(major, minor);
    Catalogue::default().choose(available, minor, patch, build, lock_file)
}

#[test]
fn reads_a_release() {
    let release = parse(&text("v1.34.3")).unwrap();
    assert_eq!(release.version, Version::new(1, 34, 3));
    assert_eq!(
        release.component("pause").unwrap().version,
        Version::new(3, 10, 0)
    );
    assert_eq!(
        release.image("pause", Arch::Amd64).unwrap().name,
        "example.org/pause:1"
    );
    assert!(release.supports(Arch::Amd64) && !release.supports(Arch::Arm64));
    let runc = release.files("runc", Arch::Amd64).next().unwrap();
    assert_eq!(
        runc.staged_path(),
        "/opt/provision/bin/0123abcd0123abcd/runc"
    );
}

#[test]
fn each_fault_is_named_with_its_line() {
    for (from, to, expected) in [
        (
            "format: 1",
            "format: 2\nnew: key",
            "r.yaml:1: the release has format 2",
        ),
        ("format: 1\n", "", "does not state a known format"),
        (
            "version: 1.34.3",
            "version: 1.34",
            "r.yaml:2: `version` cannot be `1.34`",
        ),
        (
            "files/kubeadm",
            "../kubeadm",
            "r.yaml:7: `path` cannot be `../kubeadm`",
        ),
        ("files/kubeadm", "files/../../x", "stays inside the bundle"),
        ("files/kubeadm", "/bin/sh", "stays inside the bundle"),
        (
            "name: kubeadm",
            "name: a/b",
            "r.yaml:7: `name` cannot be `a/b`",
        ),
        (
            "name: kubeadm",
            "name: ..",
            "r.yaml:7: `name` cannot be `..`",
        ),
        ("size: 7", "size: -7", "r.yaml:7: `size` cannot be `-7`"),
        ("size: 7", "sise: 7", "did you mean `size`?"),
        ("0123ABCD", "", "64 hex digits"),
        ("amd64", "x86_64", "amd64 or arm64"),
        (
            "  runc:",
            "  rnuc:",
            "lacks the component runc\n  help: is `rnuc`",
        ),
        (
            "name: ctr",
            "name: other",
            "lacks the file ctr of containerd for amd64",
        ),
        (
            "name: ctr",
            "name: containerd",
            "has a second file containerd for amd64",
        ),
        (
            "example.org/pause:1",
            "pause:1",
            "registry, repository and tag",
        ),
        (
            "example.org/pause:1",
            "docker.io/pause:1",
            "registry, repository and tag",
        ),
        (
            "example.org/pause:1",
            "example.org/pause",
            "registry, repository and tag",
        ),
        (
            "digest: sha256:",
            "digest: md5:",
            "sha256: and 64 hex digits",
        ),
    ] {
        let found = parse(&text("1.34.3").replacen(from, to, 1))
            .unwrap_err()
            .to_string();
        assert!(found.contains(expected), "{to}: {found}");
    }
}

#[test]
fn faults_are_reported_together() {
    let text = text("1.34.3").replacen("size: 7", "size: big", 2);
    assert_eq!(
        parse(&text.replace("  etcd:", "  store:"))
            .unwrap_err()
            .0
            .len(),
        3
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 100, ..Config::default() })]

    #[test]
    fn a_damaged_release_is_complete_or_explained(at in 0..3000usize, cut in 0..40usize, junk in r"[\[\]{}:,\n a-c./é-]{0,4}") {
        let mut text = text("1.34.3");
        let at = at % (text.len() - cut);
        text.replace_range(at..at + cut, &junk);
        match parse(&text) {
            Ok(release) => prop_assert!(release.supports(Arch::Amd64)),
            Err(found) => prop_assert!(!found.is_empty() && found.0.iter().all(|p| p.location.is_some())),
        }
    }
}

fn releases(versions: &[&str]) -> Vec<Release> {
    versions
        .iter()
        .map(|version| parse(&text(version)).unwrap())
        .collect()
}

#[test]
fn chooses_the_release_that_a_version_means() {
    let available = releases(&[
        "1.33.4+acme.1",
        "1.34.10",
        "1.34.10+acme.1",
        "1.34.3",
        "1.34.11-rc.1",
    ]);
    let folder = tempfile::tempdir().unwrap();
    for (minor, patch, build, expected) in [
        (34, None, None, "1.34.10"),
        (34, Some(3), None, "1.34.3"),
        (34, Some(10), Some("acme.1"), "1.34.10+acme.1"),
        (33, Some(4), None, "1.33.4+acme.1"),
        (
            34,
            Some(4),
            None,
            "there is no release of Kubernetes 1.34.4",
        ),
        (
            34,
            Some(3),
            Some("x"),
            "there is no release of Kubernetes 1.34.3+x",
        ),
        (3, None, None, "there is no release of Kubernetes 1.3"),
    ] {
        let chosen = choose(
            &available,
            1,
            minor,
            patch,
            build,
            &folder.path().join("none"),
        );
        assert_eq!(
            chosen.map_or_else(|p| p.message, |r| r.version.to_string()),
            expected
        );
    }
}

#[test]
fn a_pin_holds_for_its_own_minor_only() {
    let available = releases(&["1.34.0", "1.34.3", "1.35.1"]);
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("cluster.lock");
    assert!(pin(&lock, &available[0]).unwrap());
    assert!(!pin(&lock, &available[0]).unwrap());
    assert_eq!(
        choose(&available, 1, 34, None, None, &lock),
        Ok(&available[0])
    );
    assert_eq!(
        choose(&available, 1, 34, Some(3), None, &lock),
        Ok(&available[1])
    );
    assert_eq!(
        choose(&available, 1, 35, None, None, &lock),
        Ok(&available[2])
    );
    let gone = choose(&available[1..], 1, 34, None, None, &lock).unwrap_err();
    assert!(
        gone.to_string()
            .contains("cluster.lock:3: Kubernetes 1.34 is pinned to 1.34.0")
    );
}

#[test]
fn an_unreadable_lock_is_neither_ignored_nor_overwritten() {
    let available = releases(&["1.34.3"]);
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("cluster.lock");
    for content in [
        "",
        "format: 2\n",
        "format: 1\nkubernetes: soon\n",
        "<<<<<<< HEAD\n: [",
    ] {
        fs::write(&lock, content).unwrap();
        let problem = choose(&available, 1, 34, None, None, &lock).unwrap_err();
        assert!(problem.to_string().contains("cluster.lock"), "{problem}");
        assert!(pin(&lock, &available[0]).is_err());
        assert_eq!(fs::read_to_string(&lock).unwrap(), content);
    }
}
