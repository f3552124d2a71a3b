//! `contents.json`: what `bundle create` puts beside the releases, for the addons.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use semver::Version;
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::download::BundledFile;
use super::download::registry::Name;
use super::release::{Arch, Image, digest_hex};
use crate::base::problem::{Location, Problem};

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Contents {
    /// The checksum of each release's file.
    pub releases: BTreeMap<Version, String>,
    /// Those that it was gathered for.
    pub addons: BTreeSet<String>,
    pub downloads: Vec<BundledFile>,
    /// By full name.
    pub images: BTreeMap<String, AddonImage>,
    /// Images that the user has left out.
    pub skipped: BTreeSet<String>,
    /// What the hosts need of their own system, for a `bundle list` that has no cluster.yaml.
    pub packages: Vec<SystemPackage>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AddonImage {
    /// Those that name it. None does if the user asked for it.
    pub addons: BTreeSet<String>,
    /// The digest of each architecture's manifest.
    pub manifests: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SystemPackage {
    pub family: String,
    pub name: String,
    pub reason: String,
}

impl AddonImage {
    pub(super) fn digests(&self) -> impl Iterator<Item = (Arch, String)> {
        let digest = |arch: Arch| Some((arch, self.manifests.get(&arch.to_string())?.clone()));
        Arch::ALL.into_iter().filter_map(digest)
    }
}

impl Contents {
    pub(crate) const FILE: &str = "contents.json";

    pub(crate) fn release_file(version: &Version) -> PathBuf {
        format!("releases/{version}.yaml").into()
    }

    /// `sha256` is the one that `bundle.yaml` states, at `stated`. Checks the releases' files too.
    pub(super) fn read(root: &Path, sha256: String, stated: &Location) -> Result<Self, Problem> {
        let verified = |path: &Path, sha256: String, what: String, location: &Location| {
            let blob = Blob {
                path: root.join(path),
                sha256,
                size: 0,
                what,
                location: location.clone(),
            };
            blob.size_on_disk().and_then(|_| blob.read())
        };
        let origin = Location::new(root.join(Self::FILE), 0);
        let what = "the list of contents".into();
        let bytes = verified(Self::FILE.as_ref(), sha256, what, stated)?;
        let contents = Self::parse(&bytes).map_err(|cause| Problem::at(&origin, cause))?;
        for (version, sha256) in &contents.releases {
            let what = format!("the release {version}");
            verified(&Self::release_file(version), sha256.clone(), what, &origin)?;
        }
        Ok(contents)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let mut fields: serde_json::Map<String, serde_json::Value> =
            serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
        match fields.remove("format").and_then(|format| format.as_u64()) {
            Some(FORMAT) => {}
            Some(newer) if newer > FORMAT => {
                return Err(format!(
                    "it has format {newer}, which needs a newer provision"
                ));
            }
            _ => return Err("it does not state a known format".into()),
        }
        let contents: Self =
            serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
        // Checksums become paths, and names become arguments and addresses.
        let mut sums = contents.downloads.iter().map(|file| &file.sha256);
        if let Some(odd) = sums.find(|sum| super::pins::sha256(sum).as_ref() != Some(*sum)) {
            return Err(format!("{odd:?} is not a SHA-256 checksum"));
        }
        for (name, image) in &contents.images {
            let mut digests = image.manifests.values();
            if digests.any(|digest| digest_hex(digest).is_none()) || Name::parse(name).is_err() {
                return Err(format!("the image {name:?} has a faulty name or digest"));
            }
        }
        Ok(contents)
    }

    pub(crate) fn text(&self) -> String {
        let mut fields = serde_json::Map::from_iter([("format".to_owned(), FORMAT.into())]);
        if let Ok(serde_json::Value::Object(rest)) = serde_json::to_value(self) {
            fields.extend(rest);
        }
        format!("{:#}\n", serde_json::Value::Object(fields))
    }

    /// Each architecture of each image, under the name that a runtime looks it up by.
    pub(super) fn loadable(&self, root: &Path) -> Vec<(BTreeSet<String>, Image)> {
        let mut all = Vec::new();
        for (name, entry) in &self.images {
            let Ok(name) = Name::parse(name) else {
                continue;
            };
            for (arch, digest) in entry.digests() {
                let image = Image {
                    name: name.on_a_node(),
                    arch,
                    digest,
                    location: Location::new(root.join(Self::FILE), 0),
                };
                all.push((entry.addons.clone(), image));
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_format_with_sound_checksums_is_read() {
        let text = Contents::default().text();
        assert_eq!(Contents::parse(text.as_bytes()), Ok(Contents::default()));
        let escaping = r#""downloads": [{"url": "u", "sha256": "../../x", "size": 1}]"#;
        for (from, to, cause) in [
            (
                r#""format": 1"#,
                r#""format": 2"#,
                "needs a newer provision",
            ),
            (r#""downloads": []"#, escaping, "is not a SHA-256 checksum"),
        ] {
            let found = Contents::parse(text.replace(from, to).as_bytes()).unwrap_err();
            assert!(found.contains(cause), "{found}");
        }
    }
}
