//! All that a bundle holds, item by item.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use serde_json::{Value, json};

use super::blob::Blob;
use super::download::BundledFile;
use super::download::registry::Name;
use super::oci::{BLOBS, MAX_MANIFEST_BYTES, OCI_MANIFEST};
use super::release::{Arch, Component, File, Image, digest_hex};
use super::{Bundle, Contents};
use crate::base::hash;
use crate::base::problem::{Location, Problem, Problems};

const DEEPEST_INDEX: usize = 4;
const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
const DOCKER_MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
const DOCKER_LIST: &str = "application/vnd.docker.distribution.manifest.list.v2+json";

/// A manifest or an index, as far as it points to other blobs.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Links {
    pub media_type: Option<String>,
    pub manifests: Vec<Link>,
    pub config: Option<Link>,
    pub layers: Vec<Link>,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Link {
    pub digest: String,
    pub size: u64,
    /// Of a layer that its registry does not hold, as Windows' are.
    #[serde(default)]
    pub urls: Vec<String>,
}

impl Links {
    pub(crate) fn media_type(&self) -> &str {
        self.media_type.as_deref().unwrap_or(match self.config {
            Some(_) => OCI_MANIFEST,
            None => OCI_INDEX,
        })
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Link> {
        let all = self.config.iter().chain(&self.layers);
        all.filter(|link| link.urls.is_empty())
    }
}

/// A blob of an image.
#[derive(Clone, Debug)]
pub(crate) struct ImageBlob {
    pub path: PathBuf,
    pub digest: String,
    pub size: u64,
    /// Of a manifest or an index.
    pub media_type: Option<String>,
}

/// A manifest or an index, ready to be stored or sent.
pub(crate) struct Document {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

impl Document {
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let bytes = fs::read(path)?;
        let links: Links = serde_json::from_slice(&bytes)?;
        let media_type = links.media_type().to_owned();
        Ok(Self { media_type, bytes })
    }

    /// What the image's tag stands for: the digest in its name, its one manifest, or an index of all.
    pub(crate) fn top(
        name: &str,
        manifests: &BTreeMap<Arch, String>,
        read: impl Fn(&str) -> io::Result<Self>,
    ) -> io::Result<Self> {
        let only = manifests.values().next().filter(|_| manifests.len() == 1);
        let named = Name::parse(name).ok().and_then(|name| name.digest);
        if let Some(digest) = named.as_ref().or(only) {
            return read(digest);
        }
        let mut entries = Vec::new();
        for (arch, digest) in manifests {
            let mut entry = read(digest)?.descriptor();
            entry["platform"] = json!({"architecture": arch.to_string(), "os": "linux"});
            entries.push(entry);
        }
        let is_docker = |entry: &Value| entry["mediaType"] == DOCKER_MANIFEST;
        let media_type = match entries.iter().all(is_docker) {
            true => DOCKER_LIST,
            false => OCI_INDEX,
        };
        let index = json!({"schemaVersion": 2, "mediaType": media_type, "manifests": entries});
        Ok(Self {
            media_type: media_type.to_owned(),
            bytes: index.to_string().into_bytes(),
        })
    }

    pub(crate) fn digest(&self) -> String {
        format!("sha256:{}", hash::sha256(&self.bytes))
    }

    pub(crate) fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest(), "size": self.bytes.len()})
    }
}

/// Each image's manifests, by its full name.
pub(crate) type Images = BTreeMap<String, BTreeMap<Arch, String>>;

impl Bundle {
    /// The releases' and the addons'. Where two releases use one name, the newer counts.
    pub(crate) fn images(&self) -> Images {
        let mut all = Images::new();
        for image in self.components().flat_map(|c| &c.images) {
            let manifests = all.entry(image.name.clone()).or_default();
            manifests.insert(image.arch, image.digest.clone());
        }
        for (name, image) in self.contents().iter().flat_map(|list| &list.images) {
            all.entry(name.clone()).or_default().extend(image.digests());
        }
        all
    }

    /// `digest` is one that [`Self::image_blobs`] has accepted.
    pub(crate) fn document(&self, digest: &str) -> io::Result<Document> {
        let sha256 = digest.trim_start_matches("sha256:");
        Document::read(&self.folder().join(BLOBS).join(sha256))
    }

    /// Where the file is, once it is known to be inside the bundle and of the right size.
    pub(crate) fn path_of(&self, file: &File) -> Result<PathBuf, Problem> {
        let blob = self.file(file);
        self.check_blob(&blob).map(|()| blob.path)
    }

    /// The blobs of every architecture, and for a name with a digest, all that the digest covers.
    /// Each comes before whatever points to it.
    pub(crate) fn image_blobs(
        &self,
        name: &str,
        manifests: &BTreeMap<Arch, String>,
    ) -> Result<Vec<ImageBlob>, Problem> {
        let named = Name::parse(name).ok().and_then(|name| name.digest);
        let mut image_blobs = Vec::new();
        for digest in named.map_or_else(|| manifests.values().cloned().collect(), |d| vec![d]) {
            self.add_image_blobs(name, &digest, 0, &mut image_blobs)?;
        }
        Ok(image_blobs)
    }

    fn add_image_blobs(
        &self,
        name: &str,
        digest: &str,
        depth: usize,
        image_blobs: &mut Vec<ImageBlob>,
    ) -> Result<(), Problem> {
        let mut itself = self.image_blob("the manifest", name, digest, 0)?;
        itself.size = itself.size_on_disk()?;
        self.check_blob(&itself)?;
        if itself.size > MAX_MANIFEST_BYTES || depth > DEEPEST_INDEX {
            return Err(itself.fault("is too large, or nested too deeply"));
        }
        let links: Links = serde_json::from_slice(&itself.read()?)
            .map_err(|error| itself.fault(&format!("is not a manifest: {error}")))?;
        for inner in &links.manifests {
            self.add_image_blobs(name, &inner.digest, depth + 1, image_blobs)?;
        }
        let describe = |blob: Blob, media_type: Option<&str>| ImageBlob {
            digest: format!("sha256:{}", blob.sha256),
            path: blob.path,
            size: blob.size,
            media_type: media_type.map(str::to_owned),
        };
        for link in links.blobs() {
            let blob = self.image_blob("a layer", name, &link.digest, link.size)?;
            self.check_blob(&blob)?;
            image_blobs.push(describe(blob, None));
        }
        image_blobs.push(describe(itself, Some(links.media_type())));
        Ok(())
    }

    fn image_blob(&self, what: &str, name: &str, digest: &str, size: u64) -> Result<Blob, Problem> {
        let what = format!("{what} of the image {name}");
        let sha256 =
            digest_hex(digest).ok_or_else(|| problem!("{what} has the digest {digest:?}"))?;
        Ok(Blob {
            path: self.folder().join(BLOBS).join(&sha256),
            sha256,
            size,
            what,
            location: Location::new(self.folder(), 0),
        })
    }

    pub(super) fn download_blobs(&self) -> Vec<Blob> {
        let blob = |file: &BundledFile| Blob {
            path: self.folder().join(file.path()),
            sha256: file.sha256.clone(),
            size: file.size,
            what: format!("the download {}", file.url),
            location: Location::new(self.folder().join(Contents::FILE), 0),
        };
        let files = self.contents().into_iter().flat_map(|c| &c.downloads);
        files.map(blob).collect()
    }

    fn components(&self) -> impl Iterator<Item = &Component> {
        self.releases().iter().flat_map(|r| r.components.values())
    }

    /// The images that go to a node of a cluster with these addons.
    pub(crate) fn addon_images(
        &self,
        arch: Arch,
        is_enabled: impl Fn(&str) -> bool,
    ) -> Vec<&Image> {
        let wanted = self.loadable.iter().filter(|(addons, image)| {
            image.arch == arch && (addons.is_empty() || addons.iter().any(|name| is_enabled(name)))
        });
        let by_name = BTreeMap::from_iter(wanted.map(|(_, image)| (&image.name, image)));
        by_name.into_values().collect()
    }

    /// Hashes what the addons download.
    pub(crate) async fn verify_downloads(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for blob in self.download_blobs() {
            problems.take(self.verify_blob(&blob).await);
        }
        problems.or(())
    }

    /// Hashes everything, and so takes seconds.
    pub(crate) fn damage(&self) -> Problems {
        let mut problems = Problems::default();
        let files = self.components().flat_map(|c| &c.files);
        let mut blobs = Vec::from_iter(files.map(|file| self.file(file)));
        blobs.extend(self.download_blobs());
        let mut of_images = Problems::default();
        // Two releases may have different images under one name.
        let each = self.components().flat_map(|c| &c.images);
        let each = each.map(|i| (i.name.clone(), [(i.arch, i.digest.clone())].into()));
        for (name, manifests) in each.chain(self.images()).collect::<BTreeSet<_>>() {
            let image_blobs = of_images.take(self.image_blobs(&name, &manifests));
            for describe in image_blobs.into_iter().flatten() {
                blobs.extend(self.image_blob("a layer", &name, &describe.digest, describe.size));
            }
        }
        let mut seen = BTreeSet::new();
        blobs.retain(|blob| seen.insert((blob.path.clone(), blob.sha256.clone())));
        for blob in blobs {
            problems.take(self.check_blob(&blob).and_then(|()| blob.verify()));
        }
        problems.0.extend(of_images.0);
        problems
    }
}
