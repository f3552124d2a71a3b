use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::PathBuf;

use serde_json::json;
use tokio::io::AsyncReadExt;

use super::release::tests::release_text;
use super::release::{Arch, Release};
use super::{Bundle, oci};
use crate::base::hash::sha256_of;

const BINARY: &str = "program";
const LAYER: &str = "layer";

fn sum(content: &str) -> String {
    sha256_of(content.as_bytes()).unwrap()
}

/// A small valid bundle, to be spoiled.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let store = |content: &str| {
            folder.write(&format!("images/blobs/sha256/{}", sum(content)), content);
            json!({"digest": format!("sha256:{}", sum(content)), "size": content.len()})
        };
        let manifest = store(&json!({"config": store("{}"), "layers": [store(LAYER)]}).to_string());
        let text = release_text(
            "1.34.3",
            &sum(BINARY),
            BINARY.len(),
            manifest["digest"].as_str().unwrap(),
        );
        folder.write("bundle.yaml", "format: 1\n");
        folder.write("releases/1.34.3.yaml", &text);
        let release = Release::parse(&text, folder.0.path()).unwrap();
        for file in release.components.values().flat_map(|c| &c.files) {
            folder.write(file.path.to_str().unwrap(), BINARY);
        }
        folder
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn open(&self) -> Bundle {
        Bundle::open(self.0.path()).unwrap()
    }

    fn refusal(&self) -> String {
        let checked =
            Bundle::open(self.0.path()).and_then(|bundle| bundle.check(&bundle.releases()[0]));
        checked.unwrap_err().to_string()
    }
}

#[test]
fn opens_releases_oldest_first_however_they_were_saved() {
    let folder = Folder::new();
    let text = fs::read_to_string(folder.path("releases/1.34.3.yaml")).unwrap();
    let windows = format!(
        "\u{feff}{}",
        text.replace("1.34.3", "1.34.10").replace('\n', "\r\n")
    );
    folder.write("releases/1.34.10.yaml", &windows);
    folder.write("releases/._1.34.3.yaml", "\0\u{5}");
    let bundle = folder.open();
    let patches: Vec<u64> = bundle.releases().iter().map(|r| r.version.patch).collect();
    assert_eq!(patches, [3, 10]);
    assert_eq!(bundle.check(&bundle.releases()[1]), Ok(()));
}

#[test]
fn says_what_is_wrong_with_a_bundle() {
    type Spoil = fn(&Folder);
    let cases: [(Spoil, &str); 9] = [
        (
            |f| fs::remove_file(f.path("bundle.yaml")).unwrap(),
            "it has no bundle.yaml",
        ),
        (
            |f| f.write("bundle.yaml", "format: 2"),
            "bundle.yaml:1: the bundle has format 2",
        ),
        (
            |f| fs::remove_file(f.path("releases/1.34.3.yaml")).unwrap(),
            "holds no .yaml file",
        ),
        (
            |f| {
                fs::hard_link(f.path("releases/1.34.3.yaml"), f.path("releases/copy.yaml")).unwrap()
            },
            "copy.yaml:2: the release 1.34.3 is in",
        ),
        (
            |f| fs::remove_file(f.path("files/kubeadm")).unwrap(),
            "1.34.3.yaml:7: the file kubeadm is missing from the bundle",
        ),
        (|f| f.write("files/runc", "short"), "it has 5 bytes, not 7"),
        (
            |f| {
                fs::remove_file(f.path("files/runc")).unwrap();
                std::os::unix::fs::symlink(std::env::current_exe().unwrap(), f.path("files/runc"))
                    .unwrap();
            },
            "the file runc leaves the bundle",
        ),
        (
            |f| fs::remove_file(f.path(&format!("images/blobs/sha256/{}", sum(LAYER)))).unwrap(),
            "a layer of the image",
        ),
        (
            |f| {
                let release = "releases/1.34.3.yaml";
                f.write(
                    release,
                    &release_text("1.34.3", &sum(BINARY), 7, &format!("sha256:{}", sum("{}"))),
                );
            },
            "is not an image manifest",
        ),
    ];
    for (spoil, expected) in cases {
        let folder = Folder::new();
        spoil(&folder);
        let found = folder.refusal();
        assert!(found.contains(expected), "{expected}: {found}");
    }
}

#[tokio::test]
async fn verify_finds_damage_of_the_right_size_and_hashes_once() {
    let folder = Folder::new();
    let first = folder.open();
    let release = &first.releases()[0];
    let files: Vec<_> = release.files("etcd", Arch::Amd64).collect();
    let images = ["pause", "coredns"].map(|name| release.image(name, Arch::Amd64).unwrap());
    assert_eq!(first.verify(&files, &images).await, Ok(()));

    folder.write("files/etcdctl", "PROGRAM");
    folder.write(&format!("images/blobs/sha256/{}", sum(LAYER)), "LAYER");
    assert_eq!(first.verify(&files, &images).await, Ok(()));

    let second = folder.open();
    assert_eq!(second.check(release), Ok(()));
    let problems = second.verify(&files, &images).await.unwrap_err();
    assert_eq!(problems.0.len(), 2, "{problems}");
    for content in [BINARY, "PROGRAM", LAYER, "LAYER"] {
        assert!(problems.to_string().contains(&sum(content)), "{problems}");
    }
}

#[tokio::test]
async fn an_archive_holds_each_missing_blob_once() {
    let folder = Folder::new();
    let bundle = folder.open();
    let images =
        ["pause", "coredns"].map(|name| bundle.releases()[0].image(name, Arch::Amd64).unwrap());
    let manifests = images.map(|image| bundle.manifest(image).unwrap());
    let upload = oci::archive(&manifests, &BTreeSet::from([sum("{}")])).unwrap();
    let mut bytes = Vec::new();
    upload.reader(drop).read_to_end(&mut bytes).await.unwrap();

    let mut entries = Vec::new();
    for entry in tar::Archive::new(bytes.as_slice()).entries().unwrap() {
        let (mut entry, mut content) = (entry.unwrap(), String::new());
        entry.read_to_string(&mut content).unwrap();
        entries.push((entry.path().unwrap().display().to_string(), content));
    }
    let [_, (_, index), layer, manifest] = entries.as_slice() else {
        panic!("{entries:?}");
    };
    assert!(images.iter().all(|image| index.contains(&image.name)));
    assert_eq!(
        *layer,
        (format!("blobs/sha256/{}", sum(LAYER)), LAYER.to_owned())
    );
    assert_eq!(format!("sha256:{}", sum(&manifest.1)), images[0].digest);
}

#[test]
fn an_archive_with_a_huge_name_is_refused() {
    use crate::base::untar::tests::{TOO_LARGE, with_huge_name};
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bundle.tar.gz");
    std::fs::write(&path, with_huge_name()).unwrap();
    let settings = super::download::Settings {
        cache: Some(folder.path().join("cache")),
        ..Default::default()
    };
    let bundle = super::archive::folder_of(&path, &settings).unwrap_err();
    assert!(bundle.to_string().contains(TOO_LARGE), "{bundle}");
    assert_eq!(super::archive::marker(&path), None);
}
