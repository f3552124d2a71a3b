//! A whole release in the cache, described as a bundle describes it.

use std::path::PathBuf;

use super::{Store, complete};
use crate::artifacts::download::{Downloads, Progress};
use crate::artifacts::oci::Manifest;
use crate::artifacts::release::{Arch, Release};
use crate::base::event::Failure;

/// Fetches and verifies all of `release` for `archs`. It is one of [`super::releases`].
///
/// Each file then has its own checksum and size, and an absolute `path`, and each image its digest.
/// Also gives the images' blobs, each named by its checksum.
pub(crate) async fn gather(
    downloads: &Downloads,
    release: &Release,
    archs: &[Arch],
    progress: Progress<'_>,
) -> Result<(Release, Vec<PathBuf>), Failure> {
    let mut release = complete(downloads, release, archs, progress).await?;
    let (store, mut blobs) = (Store::default(), Vec::new());
    for component in release.components.values_mut() {
        component.files.retain(|file| archs.contains(&file.arch));
        component.images.retain(|image| archs.contains(&image.arch));
        let files = Vec::from_iter(&component.files);
        let binaries = store.files(downloads, &files, progress).await?;
        component.files = Vec::from_iter(binaries.into_iter().map(|binary| binary.described()));
        let images = Vec::from_iter(&component.images);
        component.images = store.images(downloads, &images, progress).await?;
        for image in &component.images {
            let manifest = Manifest::among(&downloads.blobs_folder()?, image)?;
            blobs.extend(manifest.blobs().map(|blob| blob.path.clone()));
        }
    }
    Ok((release, blobs))
}
