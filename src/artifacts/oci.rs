//! Images in an OCI layout, and the archive of them that a runtime imports.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::blob::Blob;
use super::release::{Image, digest_hex};
use super::upload::Upload;
use crate::base::problem::Problem;

/// The limit that registries apply.
pub(super) const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// In a bundle.
pub(super) const BLOBS: &str = "images/blobs/sha256";
pub(super) const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const TAR_BLOCK: u64 = 512;

/// One image's manifest, checked against its digest.
pub(super) struct Manifest {
    image_name: String,
    media_type: String,
    itself: Blob,
    /// The configuration and the layers.
    parts: Vec<Blob>,
    /// The index whose digest is in the image's name. CRI-O finds the manifest only through it.
    index: Option<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManifestJson {
    media_type: Option<String>,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
}

impl Manifest {
    /// From a folder whose files are named by their checksums.
    pub(crate) fn among(blobs: &Path, image: &Image) -> Result<Self, Problem> {
        let blob = |what: &str, digest: &str, size: u64| {
            let what = format!("{what} of the image {}", image.name);
            let Some(sha256) = digest_hex(digest) else {
                let message = format!("{what} has the digest {digest:?}");
                return Err(Problem::at(&image.location, message)
                    .help("only SHA-256 digests are supported"));
            };
            Ok(Blob {
                path: blobs.join(&sha256),
                sha256,
                size,
                what,
                location: image.location.clone(),
            })
        };
        let mut itself = blob("the manifest", &image.digest, 0)?;
        itself.size = itself.size_on_disk()?;
        let wrong_kind = |cause: &str| {
            itself
                .fault(&format!("is not an image manifest: {cause}"))
                .help(format!(
                    "`digest` names the manifest for {}, not an index or a layer",
                    image.arch
                ))
        };
        if itself.size > MAX_MANIFEST_BYTES {
            return Err(wrong_kind("it is larger than 4 MiB"));
        }
        let json: ManifestJson =
            serde_json::from_slice(&itself.read()?).map_err(|e| wrong_kind(&e.to_string()))?;
        let config = blob("the configuration", &json.config.digest, json.config.size);
        let mut parts = vec![config?];
        for layer in &json.layers {
            parts.push(blob("a layer", &layer.digest, layer.size)?);
        }
        let index = image.name.split_once('@').and_then(|(_, digest)| {
            let mut index = blob("the index", digest, 0).ok()?;
            index.size = index.size_on_disk().ok()?;
            Some(index)
        });
        Ok(Self {
            index,
            image_name: image.name.clone(),
            media_type: json.media_type.unwrap_or_else(|| OCI_MANIFEST.to_owned()),
            itself,
            parts,
        })
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.parts.iter().chain([&self.itself])
    }

    fn index_entry(&self) -> Value {
        json!({
            "mediaType": self.media_type,
            "digest": format!("sha256:{}", self.itself.sha256),
            "size": self.itself.size,
            "annotations": {"io.containerd.image.name": self.image_name},
        })
    }
}

/// What a layout holds besides its blobs: names and contents.
pub(super) fn layout_files(entries: Vec<Value>) -> [(&'static str, String); 2] {
    let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
    let layout = json!({"imageLayoutVersion": "1.0.0"}).to_string();
    [("oci-layout", layout), ("index.json", index)]
}

/// One tar of these images, with each blob once, and none whose checksum is in `present`.
pub(super) fn archive(manifests: &[Manifest], present: &BTreeSet<String>) -> io::Result<Upload> {
    let entries: Vec<Value> = manifests.iter().map(Manifest::index_entry).collect();
    let mut tar = Upload::default();
    for (name, content) in layout_files(entries) {
        let size = content.len() as u64;
        tar.bytes(header(name, size)?);
        tar.bytes(content.into_bytes());
        tar.bytes(padding(size));
    }
    let mut seen = BTreeSet::new();
    let indexes = manifests.iter().flat_map(|manifest| &manifest.index);
    for blob in manifests.iter().flat_map(Manifest::blobs).chain(indexes) {
        if !present.contains(&blob.sha256) && seen.insert(&blob.sha256) {
            tar.bytes(header(&format!("blobs/sha256/{}", blob.sha256), blob.size)?);
            tar.file(blob.path.clone(), blob.size);
            tar.bytes(padding(blob.size));
        }
    }
    tar.bytes(vec![0; 2 * TAR_BLOCK as usize]);
    Ok(tar)
}

fn header(name: &str, size: u64) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o444);
    header.set_size(size);
    header.set_cksum();
    Ok(header.as_bytes().to_vec())
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; ((TAR_BLOCK - size % TAR_BLOCK) % TAR_BLOCK) as usize]
}
