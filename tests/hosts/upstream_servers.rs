//! The projects' servers and registries, fed from lab bundles. `tests/fixtures/upstream.py` runs them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use provision::artifacts::Bundle;
use provision::artifacts::release::{Arch, Catalogue, Component, rules};
use serde_json::{Value, json};

use crate::lab::Lab;

pub const ADDRESS: &str = "10.77.0.1";
/// A name for [`ADDRESS`] that only [`PROXY`] knows.
pub const BEHIND_PROXY: &str = "upstream.test";
pub const PROXY: &str = "http://10.77.0.1:3128";
/// It takes pushes too, with the same login.
pub const REGISTRY: &str = "10.77.0.1:5000";
pub const USER: &str = "mirror";
pub const PASSWORD: &str = "open-s3same";

pub struct Upstream {
    folder: PathBuf,
    servers: Child,
}

fn describe(bundle: &Path, catalogue: &Catalogue, name: &str, own: &Component) -> Value {
    let files = (own.files.iter()).map(|file| (file.name.clone(), json!(bundle.join(&file.path))));
    let images = own.images.iter().map(|image| {
        json!({
            "name": rules::upstream_image(name, &own.version).unwrap_or(image.name.clone()),
            "digest": image.digest,
            "blobs": bundle.join("images/blobs/sha256"),
        })
    });
    json!({
        "version": own.version.to_string(),
        "files": Value::from_iter(files),
        "images": Value::from_iter(images),
        "is_listed": catalogue.entries().any(|entry| entry.components.contains_key(name)),
        "has_other_checksum": catalogue.checksum(name, &own.version, Arch::Amd64).is_some(),
    })
}

impl Upstream {
    /// Publishes every release of `bundle`, on the operator's side of `lab`.
    pub fn serve(lab: &Lab, bundle: &Path) -> Self {
        let (folder, catalogue) = (lab.dir().join("upstream"), Catalogue::built_in().unwrap());
        let opened = Bundle::open(bundle).unwrap();
        let releases = opened.releases().iter().map(|release| {
            // The lab has no enforcer. This one can be downloaded, but enforces nothing.
            let mut all = release.components.clone();
            let stand_in = Component {
                version: catalogue.entries().next_back().unwrap().components[rules::ENFORCER].clone(),
                ..all["pause"].clone()
            };
            all.insert(rules::ENFORCER.to_owned(), stand_in);
            // Nor has it crictl, which every node downloads.
            let mut crictl = all["kubectl"].clone();
            crictl.version = semver::Version::new(1, 34, 0);
            crictl.files.iter_mut().for_each(|file| file.name = "crictl".to_owned());
            all.entry("crictl".to_owned()).or_insert(crictl);
            let components = (all.iter())
                .map(|(name, own)| (name.clone(), describe(bundle, &catalogue, name, own)));
            json!({"version": release.version.to_string(), "components": Value::from_iter(components)})
        });
        fs::create_dir(&folder).unwrap();
        fs::write(
            folder.join("releases.json"),
            Value::from_iter(releases).to_string(),
        )
        .unwrap();
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/upstream.py");
        let mut command = lab.command("python3");
        command
            .args(["-B", script, ADDRESS])
            .arg(&folder)
            .arg(format!("{USER}:{PASSWORD}"));
        let mut servers = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = String::new();
        BufReader::new(servers.stdout.take().unwrap())
            .read_line(&mut said)
            .unwrap();
        assert_eq!(said, "listening\n");
        Self { folder, servers }
    }

    /// The `network` of a cluster that is installed from here.
    pub fn network() -> Value {
        json!({"policy": "ignore"})
    }

    /// The `artifacts` of a cluster.yaml that downloads from here.
    pub fn artifacts(&self) -> Value {
        self.artifacts_at(ADDRESS)
    }

    pub fn artifacts_at(&self, host: &str) -> Value {
        let (web, registry) = (format!("https://{host}:8443"), format!("oci://{host}:5000"));
        let sites = [
            "dl.k8s.io",
            "get.helm.sh",
            "github.com",
            "raw.githubusercontent.com",
            "storage.googleapis.com",
        ];
        let sites = sites.map(|own| (format!("https://{own}"), format!("{web}/{own}")));
        let registries = ["docker.io", "ghcr.io", "quay.io", "registry.k8s.io"];
        let registries =
            registries.map(|own| (format!("oci://{own}"), format!("{registry}/{own}")));
        let login = |url| json!({"url": url, "username": USER, "password": PASSWORD});
        json!({
            "bundle": null,
            "catalogue": self.folder.join("catalogue.yaml"),
            "cache": "cache",
            "ca_file": self.ca_file(),
            "mirrors": Value::from_iter(sites.into_iter().chain(registries)),
            "logins": [login(&web), login(&registry)],
        })
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.join("ca.crt")
    }

    /// Holds each download at `HOST/PATH`. A test may add its own.
    pub fn files(&self) -> PathBuf {
        self.folder.join("files")
    }

    /// What the next requests for files of this name meet, such as `429 503 cut wrong`.
    pub fn spoil(&self, name: &str, faults: &str) {
        fs::write(self.folder.join("faults").join(name), faults).unwrap();
    }

    /// Since the last call, a line each: client, method, path and status. The registry's come last.
    pub fn take_requests(&self) -> String {
        let take = |name: &str| {
            let text = fs::read_to_string(self.folder.join(name)).unwrap();
            fs::write(self.folder.join(name), "").unwrap();
            text
        };
        let of_registry = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [client, "-", _, _, _, method, path, _, status, ..] => {
                Some(format!("{client} {} {path} {status}\n", &method[1..]))
            }
            _ => None,
        };
        take("requests") + &String::from_iter(take("registry.log").lines().filter_map(of_registry))
    }
}

impl Drop for Upstream {
    /// Closes its input, at which it ends.
    fn drop(&mut self) {
        let _ = self.servers.wait();
    }
}
