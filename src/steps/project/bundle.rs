//! Opening the bundle that a command names.

use std::path::Path;

use crate::artifacts::download::Settings;
use crate::artifacts::release::{Arch, Component, Release};
use crate::artifacts::{Bundle, archive};
use crate::base::problem::Problems;
use crate::config::Cluster;

/// The component that holds the addons' images while a run lasts. No release file has it.
pub(crate) const ADDON_IMAGES: &str = "addons' images";

/// A folder, or an archive by way of the cache.
pub(crate) fn open(path: &Path, settings: &Settings) -> Result<Bundle, Problems> {
    if matches!(path.try_exists(), Ok(false)) {
        let problem = problem!("{} is not a bundle: it does not exist", path.display());
        return Err(problem
            .help("correct the path, or make it with `provision bundle create`")
            .into());
    }
    Bundle::open(&archive::folder_of(path, settings)?)
}

/// As [`open`], with every byte checked.
pub(crate) fn open_verified(path: &Path, settings: &Settings) -> Result<Bundle, Problems> {
    let bundle = open(path, settings)?;
    bundle.damage().or(bundle)
}

/// `release`, with the images that every node gets for the addons, unless a registry has those.
pub(crate) fn with_addon_images(
    mut release: Release,
    cluster: &Cluster,
    bundle: &Bundle,
) -> Release {
    let is_enabled = |name: &str| cluster.enabled_addons().any(|addon| addon.name == name);
    let all = Arch::ALL
        .into_iter()
        .flat_map(|arch| bundle.addon_images(arch, is_enabled));
    let component = Component {
        version: release.version.clone(),
        files: Vec::new(),
        images: all.cloned().collect(),
    };
    if cluster.image_registry.is_none() && !component.images.is_empty() {
        release
            .components
            .insert(ADDON_IMAGES.to_owned(), component);
    }
    release
}
