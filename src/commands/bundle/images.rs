//! Gathers the images that no release names, and writes the OCI layout of all.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::create::Draft;
use crate::artifacts::download::registry::Name;
use crate::artifacts::release::{Arch, digest_hex};
use crate::artifacts::{Document, Links};
use crate::base::event::Failure;
use crate::base::problem::Problem;

type Manifests = BTreeMap<Arch, String>;

fn blob_path(digest: &str) -> PathBuf {
    Path::new("images/blobs/sha256").join(digest.trim_start_matches("sha256:"))
}

impl Draft<'_> {
    /// Each of `files` is named by its checksum.
    pub(crate) fn add_blobs(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        for file in files {
            let sha256 = file.file_name().unwrap_or_default().to_string_lossy();
            self.packing.copy(blob_path(&sha256), file.clone(), &sha256);
        }
    }

    /// For an addon, or for every cluster if none is named.
    pub(crate) async fn add_image(
        &mut self,
        name: &Name,
        addon: Option<&str>,
    ) -> Result<(), Failure> {
        let full = name.to_string();
        let is_named = |text: &str| Name::parse(text).is_ok_and(|parsed| parsed == *name);
        let mut skipped = self.spec.request.skipped.iter();
        if skipped.any(|glob| glob.matches(&full) || is_named(glob.as_str())) {
            self.contents.skipped.insert(full);
            return Ok(());
        }
        let manifests = match self.images.get(&full) {
            Some(gathered) => gathered.clone(),
            None => self.obtain(name).await?,
        };
        let is_new = !self.contents.images.contains_key(&full);
        let image = self.contents.images.entry(full.clone()).or_default();
        image.manifests = (manifests
            .iter()
            .map(|(arch, digest)| (arch.to_string(), digest.clone())))
        .collect();
        match addon {
            None => image.addons.clear(),
            Some(addon) if is_new || !image.addons.is_empty() => {
                image.addons.insert(addon.into());
            }
            Some(_) => {}
        }
        self.images.insert(full, manifests);
        Ok(())
    }

    async fn obtain(&mut self, name: &Name) -> Result<Manifests, Failure> {
        let (spec, full) = (self.spec, name.to_string());
        if let Some(source) = &spec.source
            && let Some(mut manifests) = source.images().remove(&full)
        {
            manifests.retain(|arch, _| spec.request.archs.contains(arch));
            if !manifests.is_empty() {
                let blobs = source.image_blobs(&full, &manifests)?;
                self.add_blobs(blobs.into_iter().map(|blob| blob.path));
                return Ok(manifests);
            }
        }
        (self.ui.note)(format!("image {full}"));
        let (downloads, progress) = (&spec.downloads, self.ui.progress);
        let (mut manifests, mut absent, mut sums) = (Manifests::new(), Vec::new(), Vec::new());
        for arch in &spec.request.archs {
            match Box::pin(downloads.pull_image(None, &full, &arch.to_string(), progress)).await {
                Ok(pulled) => {
                    sums.extend(pulled.blobs);
                    sums.push(pulled.digest.trim_start_matches("sha256:").to_owned());
                    manifests.insert(*arch, pulled.digest);
                }
                Err(failure) if failure.message.contains("has no image for linux/") => {
                    absent.push(failure)
                }
                Err(failure) => return Err(failure),
            }
        }
        // A mixed cluster may keep such a pod to the nodes that can run it.
        if let Some(failure) = absent.pop() {
            if manifests.is_empty() {
                return Err(failure);
            }
            (self.ui.warn)(Problem::new(failure.message.clone()));
        }
        if let Some(digest) = &name.digest {
            sums.extend(Box::pin(self.all_under(name, digest)).await?);
        }
        let folder = downloads.blobs_folder()?;
        self.add_blobs(sums.iter().map(|sha256| folder.join(sha256)));
        Ok(manifests)
    }

    /// A registry takes an index only with all its platforms, and a smaller one has another digest.
    async fn all_under(&self, name: &Name, digest: &str) -> Result<Vec<String>, Failure> {
        let downloads = &self.spec.downloads;
        let mut failure = failure!("no registry has {name}");
        for source in downloads.sources(name, None, downloads) {
            let walk = async {
                let (mut due, mut sums) = (vec![digest.to_owned()], Vec::new());
                while let Some(digest) = due.pop() {
                    let bytes = source.manifest(&digest).await?;
                    sums.push(downloads.store(&bytes).await?.sha256);
                    let links: Links = serde_json::from_slice(&bytes)
                        .map_err(|error| failure!("{name} has a faulty manifest: {error}"))?;
                    let checksum = |digest: &str| {
                        digest_hex(digest)
                            .ok_or_else(|| failure!("{name} has the digest {digest:?}"))
                    };
                    for link in links.blobs() {
                        let sha256 = checksum(&link.digest)?;
                        source.save_blob(&sha256, &digest, self.ui.progress).await?;
                        sums.push(sha256);
                    }
                    for link in links.manifests {
                        checksum(&link.digest)?;
                        due.push(link.digest);
                    }
                }
                Ok(sums)
            };
            match walk.await {
                Ok(sums) => return Ok(sums),
                Err(found) => failure = found,
            }
        }
        Err(failure)
    }

    /// Gives each image its name, for other tools that read OCI layouts.
    pub(crate) fn add_layout(&mut self) -> io::Result<()> {
        let mut entries = Vec::new();
        for (name, manifests) in &self.images {
            let top = Document::top(name, manifests, |digest| {
                let origin = self.packing.origin(&blob_path(digest));
                Document::read(origin.ok_or(io::ErrorKind::NotFound)?.0)
            })?;
            let mut entry = top.descriptor();
            entry["annotations"] = json!({"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name});
            entries.push(entry);
            let path = blob_path(&top.digest());
            if self.packing.origin(&path).is_none() {
                self.packing.bytes(path, top.bytes);
            }
        }
        let index = json!({"schemaVersion": 2, "manifests": entries});
        self.packing
            .bytes("images/index.json", format!("{index:#}\n"));
        self.packing
            .bytes("images/oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);
        Ok(())
    }
}
