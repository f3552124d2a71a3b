//! Pulls an image for one architecture, and pins it at its first use.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::Repository;
use crate::artifacts::download::{Downloads, Progress, Transport};
use crate::artifacts::pins;
use crate::artifacts::release::digest_hex;
use crate::base::event::Failure;
use crate::base::{hash, lock};

pub(super) const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const BLOBS_AT_ONCE: usize = 3;

/// An image's name, completed as a runtime completes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub host: String,
    pub path: String,
    /// `latest` where the name has neither tag nor digest.
    pub tag: Option<String>,
    pub digest: Option<String>,
}

/// An image whose blobs are verified, each kept by its checksum.
#[derive(Clone, Debug)]
pub(crate) struct Pulled {
    /// Of the manifest for the architecture, with `sha256:`.
    pub digest: String,
    pub manifest: Vec<u8>,
    /// The checksums of the configuration and the layers.
    pub blobs: Vec<String>,
    /// The index that led to the manifest. A pinned image is pulled without it.
    pub index: Option<Vec<u8>>,
}

fn text<'a>(value: &'a Value, pointer: &str) -> &'a str {
    let found = value.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

impl Name {
    pub(crate) fn parse(image: &str) -> Result<Self, Failure> {
        let (rest, digest) = match image.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest)),
            None => (image, None),
        };
        let (rest, tag) = match rest.rsplit_once(':') {
            Some((rest, tag)) if !tag.contains('/') => (rest, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let (host, path) = match rest.split_once('/') {
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => ("docker.io", rest),
        };
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && (word.chars()).all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let mut words = path.split('/').chain(host.split(':')).chain(tag);
        if !words.all(is_word) || digest.is_some_and(|digest| digest_hex(digest).is_none()) {
            return Err(failure!("{image:?} is not an image's name"));
        }
        Ok(Self {
            host: host.to_owned(),
            path: match host == "docker.io" && !path.contains('/') {
                true => format!("library/{path}"),
                false => path.to_owned(),
            },
            tag: tag.map(str::to_owned),
            digest: digest.map(str::to_owned),
        })
    }

    /// As a runtime looks it up, which ignores a tag beside a digest.
    pub(crate) fn on_a_node(&self) -> String {
        let mut name = self.clone();
        name.tag.take_if(|_| self.digest.is_some());
        name.to_string()
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.host, self.path)?;
        self.tag.iter().try_for_each(|tag| write!(f, ":{tag}"))?;
        (self.digest.iter()).try_for_each(|digest| write!(f, "@{digest}"))
    }
}

impl Downloads {
    /// Brings the image's manifest and blobs into the cache: see [`Self::blobs_folder`].
    /// `arch` is `amd64` or `arm64`. A pinned image that the cache holds needs no network.
    /// `registry`, which may have a path, takes the place of the image's own.
    pub(crate) async fn pull_image(
        &self,
        registry: Option<&str>,
        image: &str,
        arch: &str,
        progress: Progress<'_>,
    ) -> Result<Pulled, Failure> {
        let pinned = self.pins()?.images.remove(&pins::image_key(image, arch));
        if let Some(sha256) = pinned
            && let Some(found) = self.cached(&sha256).await?
            && let Ok(manifest) = tokio::fs::read(found.path).await
        {
            lock(&self.pulls.manifests).insert(sha256, manifest);
        }
        let pulled = self
            .pull_image_by(self, registry, image, arch, progress)
            .await?;
        self.store(&pulled.manifest).await?;
        if let Some(index) = &pulled.index {
            self.store(index).await?;
        }
        Ok(pulled)
    }

    /// As [`Self::pull_image`], with the blobs kept wherever `transport` keeps them.
    pub(crate) async fn pull_image_by(
        &self,
        transport: &dyn Transport,
        registry: Option<&str>,
        image: &str,
        arch: &str,
        progress: Progress<'_>,
    ) -> Result<Pulled, Failure> {
        let (name, mut failures) = (Name::parse(image)?, Vec::new());
        progress(format!("pulling {image}"));
        for source in self.sources(&name, registry, transport) {
            match source.pull(image, &name, arch, progress).await {
                Ok(pulled) => return Ok(pulled),
                Err(failure) => failures.push(failure),
            }
        }
        let causes = Vec::from_iter(failures.iter().map(|error| error.message.as_str()));
        let mut failure = failure!("cannot pull {image}: {}", causes.join("; "));
        failure.help = failures.iter().find_map(|error| error.help.clone());
        Err(failure)
    }
}

impl Repository<'_> {
    async fn pull(
        &self,
        image: &str,
        name: &Name,
        arch: &str,
        progress: Progress<'_>,
    ) -> Result<Pulled, Failure> {
        let pulled = self
            .pinned(&pins::image_key(image, arch), name, arch)
            .await?;
        // An image may have one layer twice.
        let blobs = std::collections::BTreeSet::from_iter(&pulled.blobs);
        let saves = (blobs.into_iter()).map(|sum| self.save_blob(sum, &pulled.digest, progress));
        let saves = stream::iter(Vec::from_iter(saves)).buffer_unordered(BLOBS_AT_ONCE);
        saves.try_collect::<()>().await?;
        Ok(pulled)
    }

    async fn pinned(&self, key: &str, name: &Name, arch: &str) -> Result<Pulled, Failure> {
        let downloads = self.downloads;
        if let Some(digest) = &name.digest {
            return self.describe(digest, arch, false).await;
        }
        let lookup = (lock(&downloads.pulls.lookups).entry(key.to_owned()))
            .or_default()
            .clone();
        let _guard = lookup.lock().await;
        if let Some(sha256) = downloads.pins()?.images.remove(key) {
            let found = self.describe(&format!("sha256:{sha256}"), arch, true).await;
            return found.map_err(|failure| match failure.message.contains("404 Not Found") {
                true => failure.with_help(format!(
                    "it lacks the image that was pinned; to take what the tag names now, remove its entry from {}",
                    downloads.lock_file.display()
                )),
                false => failure,
            });
        }
        let tag = name.tag.as_deref().unwrap_or_default();
        let found = self.describe(tag, arch, false).await?;
        downloads.learn(|pins| {
            let sha256 = hash::sha256(&found.manifest);
            pins.images.insert(key.to_owned(), sha256);
        })?;
        Ok(found)
    }

    /// With `is_known`, `reference` has been found to be for `arch` before.
    async fn describe(
        &self,
        reference: &str,
        arch: &str,
        is_known: bool,
    ) -> Result<Pulled, Failure> {
        let absent = || self.about(failure!("it has no image for linux/{arch}"));
        let fits =
            |image: &Value| text(image, "/os") == "linux" && text(image, "/architecture") == arch;
        let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
        let (mut manifest, mut index) = (self.manifest(reference).await?, None);
        if let Some(entries) = parse(&manifest).get("manifests").and_then(Value::as_array) {
            let fitting = entries.iter().filter(|entry| fits(&entry["platform"]));
            // The plainest variant runs on every processor.
            let entry = fitting.min_by_key(|entry| text(entry, "/platform/variant"));
            let sha256 = digest_hex(text(entry.ok_or_else(absent)?, "/digest"));
            let digest = format!("sha256:{}", sha256.ok_or_else(absent)?);
            let chosen = self.manifest(&digest).await?;
            index = Some(std::mem::replace(&mut manifest, chosen));
        }
        let json = parse(&manifest);
        let blobs = json["layers"].as_array().and_then(|layers| {
            let parts = [&json["config"]].into_iter().chain(layers);
            (parts.map(|part| digest_hex(text(part, "/digest")))).collect::<Option<Vec<_>>>()
        });
        let odd = || failure!("{reference} is no OCI or Docker image with SHA-256 digests");
        let blobs = blobs.ok_or_else(|| self.about(odd()))?;
        if let Some(config) = blobs.first().filter(|_| index.is_none() && !is_known) {
            let config = self.get(&format!("blobs/sha256:{config}"), "*/*").await?;
            if !fits(&parse(&config)) {
                return Err(absent());
            }
        }
        Ok(Pulled {
            digest: format!("sha256:{}", hash::sha256(&manifest)),
            manifest,
            blobs,
            index,
        })
    }

    /// By tag or by digest.
    pub(crate) async fn manifest(&self, reference: &str) -> Result<Vec<u8>, Failure> {
        let (known, expected) = (&self.downloads.pulls.manifests, digest_hex(reference));
        if let Some(found) = (expected.as_ref()).and_then(|sum| lock(known).get(sum).cloned()) {
            return Ok(found);
        }
        let rest = format!("manifests/{reference}");
        let manifest = self.get(&rest, MANIFEST_TYPES).await?;
        let found = hash::sha256(&manifest);
        if let Some(expected) = expected.filter(|expected| *expected != found) {
            let cause = format!("the manifest has the checksum {found}, not {expected}");
            return Err(self.about(Failure::new(cause)));
        }
        lock(known).insert(found, manifest.clone());
        Ok(manifest)
    }
}
