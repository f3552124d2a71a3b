//! `bundle list`: what a bundle holds, and what the hosts must get from their own system.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::artifacts::release::Arch;
use crate::artifacts::{Bundle, SystemPackage};
use crate::base::problem::Problem;
use crate::base::table;
use crate::config::Cluster;
use crate::host::system::packages::{self, Family};

pub(crate) fn packages(cluster: &Cluster) -> Vec<SystemPackage> {
    let all = packages::of_cluster(cluster);
    let of = |family: Family| {
        all.iter().filter_map(move |package| {
            Some(SystemPackage {
                family: family.name().to_owned(),
                name: package.name(family)?.to_owned(),
                reason: package.reason.to_owned(),
            })
        })
    };
    Family::ALL.into_iter().flat_map(of).collect()
}

pub(crate) fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

fn section<const N: usize>(header: [&str; N], rows: Vec<[String; N]>) -> Option<String> {
    let is_empty = rows.is_empty();
    let text = table::render([header.map(str::to_owned)].into_iter().chain(rows));
    (!is_empty).then(|| text.trim_end().to_owned())
}

fn words(all: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    all.into_iter().map(|item| item.to_string()).collect()
}

/// As text and as JSON. Without `cluster`, the packages are those of the file that it was made for.
pub(crate) fn describe(
    bundle: &Bundle,
    cluster: Option<&Cluster>,
) -> Result<(String, Value), Problem> {
    let contents = bundle.contents().cloned().unwrap_or_default();
    let (mut releases, mut release_rows) = (Vec::new(), Vec::new());
    let (mut files, mut file_rows) = (Vec::new(), Vec::new());
    for release in bundle.releases() {
        let archs = words(Arch::ALL.into_iter().filter(|arch| release.supports(*arch)));
        release_rows.push([release.version.to_string(), archs.join(" ")]);
        releases.push(json!({"version": release.version, "archs": archs}));
        for (name, component) in &release.components {
            for file in &component.files {
                let entry = json!({
                    "name": file.name, "component": name, "version": component.version,
                    "arch": file.arch.to_string(), "path": file.path, "size": file.size, "sha256": file.sha256,
                });
                if !files.contains(&entry) {
                    files.push(entry);
                    let (version, arch) = (component.version.to_string(), file.arch.to_string());
                    let sum = format!("{:.12}", file.sha256);
                    file_rows.push([file.name.clone(), version, arch, size(file.size), sum]);
                }
            }
        }
    }
    let (mut images, mut image_rows) = (Vec::new(), Vec::new());
    for (name, manifests) in bundle.images() {
        let blobs = bundle.image_blobs(&name, &manifests)?;
        let sizes = BTreeMap::from_iter(blobs.iter().map(|blob| (&blob.digest, blob.size)));
        let bytes: u64 = sizes.values().sum();
        let addons = (contents.images.get(&name)).map_or(Vec::new(), |image| words(&image.addons));
        let archs = words(manifests.keys());
        let digests = Value::from_iter(archs.iter().cloned().zip(manifests.into_values()));
        images.push(json!({"name": name, "manifests": digests, "size": bytes, "addons": addons}));
        image_rows.push([name, archs.join(" "), size(bytes), addons.join(" ")]);
    }
    let downloads = contents.downloads.iter().map(|file| {
        let sum = format!("{:.12}", file.sha256);
        [file.url.clone(), size(file.size), sum]
    });
    let skipped = contents.skipped.iter().map(|name| [name.clone()]);
    let packages = cluster.map_or(contents.packages.clone(), packages);
    let package_rows = packages
        .iter()
        .map(|package| [&package.name, &package.family, &package.reason].map(String::clone));
    let unknown = "This bundle does not record the hosts' packages. Name cluster.yaml to see them.";
    let sections = [
        section(["RELEASE", "ARCH"], release_rows),
        section(["FILE", "VERSION", "ARCH", "SIZE", "SHA-256"], file_rows),
        section(["IMAGE", "ARCH", "SIZE", "ADDONS"], image_rows),
        section(["DOWNLOAD", "SIZE", "SHA-256"], downloads.collect()),
        section(["IMAGE LEFT OUT"], skipped.collect()),
        section(["HOSTS' PACKAGE", "FAMILY", "FOR"], package_rows.collect())
            .or(Some(unknown.into())),
    ];
    let fields = json!({
        "releases": releases, "files": files, "images": images, "downloads": contents.downloads,
        "skipped": contents.skipped, "packages": packages,
    });
    let text = Vec::from_iter(sections.into_iter().flatten()).join("\n\n");
    Ok((text, fields))
}
