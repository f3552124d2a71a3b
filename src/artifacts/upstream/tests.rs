use std::fs;
use std::io::Write;
use std::path::Path;

use semver::Version;

use super::*;
use crate::artifacts::download::tests::{Server, downloads_in, reply};
use crate::base::hash::sha256_of;

fn sum(content: &[u8]) -> String {
    sha256_of(content).unwrap()
}

fn release(catalogue: &Catalogue, pins: &Pins, version: &Version) -> Release {
    let all = releases(
        catalogue,
        pins,
        &["containerd", "runc"],
        &Location::new(Path::new("c"), 1),
    );
    all.into_iter()
        .find(|release| release.version == *version)
        .unwrap()
}

#[test]
fn every_built_in_release_is_whole_for_both_architectures_and_any_runtime() {
    let (catalogue, at) = (
        Catalogue::built_in().unwrap(),
        Location::new(Path::new("c"), 1),
    );
    let all = releases(
        &catalogue,
        &Pins::default(),
        &[&RUNTIMES[..], &BACKUP_TOOLS].concat(),
        &at,
    );
    assert_eq!(all.len(), catalogue.entries().count());
    for release in all {
        assert!(Arch::ALL.into_iter().all(|arch| release.supports(arch)));
        assert!(
            RUNTIMES
                .iter()
                .all(|name| release.component(name).is_some())
        );
        let files = release.components.values().flat_map(|part| &part.files);
        let (files, unsummed): (Vec<_>, Vec<_>) = files.partition(|file| file.sha256.len() == 64);
        for file in unsummed {
            assert!(file.origin.as_ref().unwrap().checksums.is_some());
        }
        let paths =
            std::collections::BTreeSet::from_iter(files.iter().map(|file| file.staged_path()));
        assert_eq!(paths.len(), files.len());
    }
}

#[test]
fn a_checksum_is_found_in_each_projects_format() {
    let (a, b) = ("a".repeat(64), "b".repeat(64));
    for (text, is_found) in [
        (a.clone(), true),
        (format!("{}\r\n", a.to_uppercase()), true),
        (format!("{b}  runc.amd64.asc\n{a}  runc.amd64\n"), true),
        (format!("{a} *./release/runc.amd64\n"), true),
        (
            format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{a}  runc.amd64\n"),
            true,
        ),
        (format!("{b}  runc.arm64\n"), false),
        ("<html>Sign in</html>".into(), false),
    ] {
        let found = layout::published(&text, "https://example.org/v1/runc.amd64");
        assert_eq!(found.as_ref(), is_found.then_some(&a), "{text}");
    }
}

#[tokio::test]
async fn a_later_patch_has_its_published_checksums_pinned_and_enforced() {
    let server = Server::start(None, |_, head| {
        let path = head.split(' ').nth(1).unwrap();
        match path.strip_suffix(".sha256") {
            Some(file) => reply("200 OK", "", sum(file.as_bytes()).as_bytes()),
            None if path.ends_with("kubectl") => reply("200 OK", "", b"forged"),
            None => reply("200 OK", "", path.as_bytes()),
        }
    })
    .await;
    let folder = tempfile::tempdir().unwrap();
    let downloads = downloads_in(folder.path(), |settings| {
        let pair = |prefix: &str| (prefix.to_owned(), server.url.clone());
        settings.mirrors = vec![pair("https://dl.k8s.io"), pair("https://github.com")];
    });
    downloads.keep_pins().unwrap();
    let (mut catalogue, later) = (Catalogue::built_in().unwrap(), Version::new(1, 34, 99));
    catalogue.admit(&later);
    let unknown = release(&catalogue, &Pins::default(), &later);
    let known = complete(&downloads, &unknown, &Arch::ALL, &drop)
        .await
        .unwrap();
    assert_eq!(server.heads().len(), 6);
    let (pins, _) = Pins::read(&folder.path().join("cluster.lock")).unwrap();
    assert_eq!(release(&catalogue, &pins, &later), known);

    let store = Store::default();
    for arch in Arch::ALL {
        let kubelet = Vec::from_iter(known.files("kubelet", arch));
        let binaries = store.files(&downloads, &kubelet, &drop).await.unwrap();
        let expected = format!("/release/v1.34.99/bin/linux/{arch}/kubelet");
        assert_eq!(fs::read_to_string(&binaries[0].path).unwrap(), expected);
    }
    let kubectl = Vec::from_iter(known.files("kubectl", Arch::Amd64));
    let failure = store
        .files(&downloads, &kubectl, &drop)
        .await
        .err()
        .unwrap();
    assert!(failure.message.contains(&sum(b"forged")), "{failure}");
}

#[tokio::test]
async fn an_archive_is_fetched_once_and_must_hold_its_binaries() {
    let mut tar = tar::Builder::new(Vec::new());
    for name in ["./bridge", "host-local", "loopback", "other/portmap"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        tar.append_data(&mut header, name, name.as_bytes()).unwrap();
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(&tar.into_inner().unwrap()).unwrap();
    let packed = packed.finish().unwrap();
    let entries = format!(
        "format: 1\nchecksums: {{cni-plugins: {{1.9.1: {{arm64: {}}}}}}}",
        sum(&packed)
    );
    let server = Server::start(None, move |_, _| reply("200 OK", "", &packed)).await;
    let folder = tempfile::tempdir().unwrap();
    let downloads = downloads_in(folder.path(), |settings| {
        settings.mirrors = vec![("https://github.com".into(), server.url.clone())];
    });
    let catalogue = Catalogue::built_in()
        .unwrap()
        .with_text(&entries, Path::new("c.yaml"));
    let mut release = release(
        &catalogue.unwrap(),
        &Pins::default(),
        &Version::new(1, 34, 3),
    );
    release.components.retain(|name, _| name == "cni-plugins");
    let failure = gather(&downloads, &release, &[Arch::Arm64], &drop)
        .await
        .err()
        .unwrap();
    assert!(failure.message.ends_with("holds no portmap"), "{failure}");

    let plugins = release.components.get_mut("cni-plugins").unwrap();
    plugins.files.retain(|file| file.name != "portmap");
    let gathered = gather(&downloads, &release, &[Arch::Arm64], &drop)
        .await
        .unwrap();
    let bridge = &gathered.0.components["cni-plugins"].files[0];
    assert_eq!((bridge.size, &bridge.sha256), (8, &sum(b"./bridge")));
    assert_eq!(server.heads().len(), 1);
}

#[test]
fn a_faulty_checksum_in_a_catalogue_is_reported_with_its_line() {
    for (text, expected) in [
        ("rnc: {}", "`rnc` is not a component"),
        ("runc: 12", "needs a map"),
        ("runc: {soon: {}}", "expected a version"),
        ("runc: {1.4.3: {amd64: 12}}", "64 hex digits"),
        ("runc: {1.4.3: {s390x: 12}}", "s390x"),
    ] {
        let text = format!("format: 1\nchecksums:\n  {text}\n");
        let found = Catalogue::built_in()
            .unwrap()
            .with_text(&text, Path::new("c.yaml"));
        let error = found.unwrap_err().to_string();
        assert!(
            error.starts_with("c.yaml:3") && error.contains(expected),
            "{error}"
        );
    }
}

#[test]
fn a_download_with_a_huge_name_is_refused() {
    use crate::base::untar::tests::{TOO_LARGE, with_huge_name};
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, with_huge_name()).unwrap();
    let found = store::extract(file.path(), &["etcd".into()]).unwrap_err();
    assert!(found.to_string().contains(TOO_LARGE), "{found}");
}

#[test]
fn a_binary_that_is_too_large_is_refused_and_not_cut() {
    let mut header = tar::Header::new_gnu();
    header.set_path("./helm").unwrap();
    header.set_size((1 << 30) + 1);
    header.set_cksum();
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut packer = flate2::write::GzEncoder::new(&file, Default::default());
    packer.write_all(header.as_bytes()).unwrap();
    packer.finish().unwrap();
    let found = store::extract(file.path(), &["helm".into()]).unwrap_err();
    assert_eq!(found.to_string(), "helm is larger than 1 GiB");
}
