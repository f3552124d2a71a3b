//! `bundle create`, `list` and `push`. None of them touches a host.

mod addons;
pub mod create;
mod helm;
mod images;
pub mod list;
pub mod push;
mod releases;
mod route;

use std::path::Path;

use crate::artifact::{Bundle, archive};
use crate::download::{Progress, Settings};
use crate::problem::{Problem, Problems};
use crate::release::{Arch, Component, Release};
use crate::spec::Cluster;

/// The component that holds the addons' images while a run lasts. No release file has it.
pub(super) const ADDON_IMAGES: &str = "addons' images";

/// How a command tells what it does.
#[derive(Clone, Copy)]
pub struct Voice<'a> {
    /// A line that stays.
    pub note: Progress<'a>,
    pub progress: Progress<'a>,
    pub warn: &'a (dyn Fn(Problem) + Sync),
}

/// A folder, or an archive by way of the cache.
pub fn open(path: &Path, settings: &Settings) -> Result<Bundle, Problems> {
    if matches!(path.try_exists(), Ok(false)) {
        let problem = Problem::new(format!(
            "{} is not a bundle: it does not exist",
            path.display()
        ));
        return Err(problem
            .help("correct the path, or make it with `provision bundle create`")
            .into());
    }
    Bundle::open(&archive::folder_of(path, settings)?)
}

/// As [`open`], with every byte checked.
pub fn open_verified(path: &Path, settings: &Settings) -> Result<Bundle, Problems> {
    let bundle = open(path, settings)?;
    bundle.damage().or(bundle)
}

/// `release`, with the images that every node gets for the addons, unless a registry has those.
pub(super) fn with_addon_images(
    mut release: Release,
    cluster: &Cluster,
    bundle: &Bundle,
) -> Release {
    let is_enabled = |name: &str| cluster.enabled_addons().any(|own| own.name == name);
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
