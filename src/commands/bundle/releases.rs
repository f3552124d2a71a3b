//! Gathers a release, and writes the file that describes it.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::create::Draft;
use crate::ansible::template::to_yaml;
use crate::artifacts::release::{File, Marks, Release, rules};
use crate::artifacts::{Bundle, Contents, upstream};
use crate::base::event::Failure;
use crate::base::{hash, yaml};

impl Draft<'_> {
    pub(crate) async fn add_release(&mut self, release: &Release) -> Result<(), Failure> {
        let spec = self.spec;
        let mut document = Map::from_iter([
            ("format".to_owned(), json!(1)),
            ("version".to_owned(), json!(release.version)),
        ]);
        let mut release = release.clone();
        if !spec.cluster.network.wants_enforcer() {
            release.components.remove(rules::ENFORCER);
        }
        let mut release = match &spec.source {
            Some(source) => {
                document.extend(marks(&release.location.file)?);
                self.take_from(source, release)?
            }
            None => {
                let (archs, progress) = (&spec.request.archs, self.ui.progress);
                let (release, blobs) =
                    upstream::gather(&spec.downloads, &release, archs, progress).await?;
                self.add_blobs(blobs);
                release
            }
        };
        spec.add_helm(&mut release, self.ui.progress).await?;
        let mut components = Map::new();
        for (name, component) in &release.components {
            let mut fields = json!({"version": component.version});
            let files = component.files.iter().map(|file| {
                let path = self.add_file(name, &component.version, file);
                json!({
                    "name": file.name, "arch": file.arch.to_string(), "path": path,
                    "size": file.size, "sha256": file.sha256,
                })
            });
            let files = Vec::from_iter(files);
            let images = component.images.iter().map(|image| {
                let manifests = self.images.entry(image.name.clone()).or_default();
                manifests.insert(image.arch, image.digest.clone());
                json!({"name": image.name, "arch": image.arch.to_string(), "digest": image.digest})
            });
            for (key, list) in [("files", files), ("images", Vec::from_iter(images))] {
                if !list.is_empty() {
                    fields[key] = list.into();
                }
            }
            components.insert(name.clone(), fields);
        }
        document.insert("components".to_owned(), components.into());
        let text = to_yaml(&document.into());
        let path = Contents::release_file(&release.version);
        // Better refused here than on the air-gapped side.
        Release::parse(&text, &path).map_err(|problems| {
            failure!("release {} cannot be bundled", release.version)
                .with_output(problems.to_string())
        })?;
        let sha256 = hash::sha256(&text);
        self.contents.releases.insert(release.version, sha256);
        self.packing.bytes(path, text);
        Ok(())
    }

    /// As [`upstream::gather`] describes a release.
    fn take_from(&mut self, source: &Bundle, mut release: Release) -> Result<Release, Failure> {
        let archs = &self.spec.request.archs;
        for component in release.components.values_mut() {
            component.files.retain(|file| archs.contains(&file.arch));
            component.images.retain(|image| archs.contains(&image.arch));
            for file in &mut component.files {
                file.path = source.path_of(file)?;
            }
            for image in &component.images {
                let manifests = [(image.arch, image.digest.clone())].into();
                let blobs = source.image_blobs(&image.name, &manifests)?;
                self.add_blobs(blobs.into_iter().map(|blob| blob.path));
            }
        }
        Ok(release)
    }

    /// Returns its path in the bundle.
    fn add_file(&mut self, component: &str, version: &semver::Version, file: &File) -> String {
        // A release file may call a component anything.
        let component = component.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let (name, arch, sha256) = (&file.name, file.arch, &file.sha256);
        let mut path = format!("files/{component}/{version}/{arch}/{name}");
        if (self.packing.origin(path.as_ref())).is_some_and(|(_, other)| other != sha256) {
            path = format!("files/{component}/{version}_{sha256:.16}/{arch}/{name}");
        }
        self.packing.copy(&path, file.path.clone(), sha256);
        path
    }
}

/// Only the marks in the release file, without those that the catalogue adds.
fn marks(file: &Path) -> Result<Map<String, Value>, Failure> {
    let mut fields: Map<String, Value> = serde_yaml::from_str(&yaml::read_text(file)?)
        .map_err(|error| failure!("cannot read {}: {error}", file.display()))?;
    fields.retain(|key, _| Marks::KEYS.contains(&key.as_str()));
    Ok(fields)
}
