//! Releases without a bundle: binaries from their projects' servers, images from their registries.
//!
//! Such a release is described without the network. A file has the checksum of its download, which
//! may be an archive, and an image has no digest until `cluster.lock` pins one.

mod gather;
mod layout;
mod pull;
mod remote;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::future::try_join_all;

use super::download::{Downloads, Progress, Source};
use super::pins::{self, Pins};
use super::release::catalogue::Entry;
use super::release::{
    Arch, BACKUP_TOOLS, Catalogue, Component, File, Image, Origin, RUNTIMES, Release,
};
use crate::base::event::Failure;
use crate::base::problem::Location;
pub(crate) use gather::gather;
pub(crate) use layout::origin;
pub(crate) use pull::{pull_files, pull_images};
pub(crate) use remote::Remote;
pub(crate) use store::{Store, unpack};

/// Every release of the catalogue, oldest first, with those of the optional components that are `used`.
pub(crate) fn releases(
    catalogue: &Catalogue,
    pins: &Pins,
    used: &[&str],
    location: &Location,
) -> Vec<Release> {
    let is_unused = |name: &str| {
        (RUNTIMES.contains(&name) || BACKUP_TOOLS.contains(&name)) && !used.contains(&name)
    };
    let release = |entry: &Entry| {
        let component = |(name, version): (&String, &semver::Version)| {
            let mut built = Component {
                version: version.clone(),
                files: Vec::new(),
                images: Vec::new(),
            };
            for arch in Arch::ALL {
                if let Some(origin) = origin(name, version, arch).filter(|_| !is_unused(name)) {
                    let pinned = || pins.downloads.get(&origin.url).map(String::as_str);
                    let sha256 = catalogue.checksum(name, version, arch).or_else(pinned);
                    let sha256 = sha256.unwrap_or_default().to_owned();
                    built
                        .files
                        .extend(files(name, origin, arch, &sha256, location));
                }
                built.images.extend(entry.image(name).map(|name| {
                    let pinned = pins.images.get(&pins::image_key(&name, &arch.to_string()));
                    Image {
                        digest: pinned.map_or_else(String::new, |sum| format!("sha256:{sum}")),
                        name,
                        arch,
                        location: location.clone(),
                    }
                }));
            }
            (!built.files.is_empty() || !built.images.is_empty()).then(|| (name.clone(), built))
        };
        Release {
            version: entry.version.clone(),
            components: entry.components.iter().filter_map(component).collect(),
            marks: entry.marks.clone(),
            location: location.clone(),
        }
    };
    catalogue.entries().map(release).collect()
}

/// The binaries in one download.
pub(crate) fn files(
    component: &str,
    origin: Origin,
    arch: Arch,
    sha256: &str,
    location: &Location,
) -> Vec<File> {
    let origin = Arc::new(origin);
    let members = origin.members.iter();
    let names = members.filter_map(|member| member.rsplit('/').next());
    let file = |name: &str| File {
        name: name.to_owned(),
        arch,
        sha256: sha256.to_owned(),
        size: 0,
        path: Default::default(),
        origin: Some(origin.clone()),
        location: location.clone(),
    };
    let itself = origin.members.is_empty().then_some(component);
    names.chain(itself).map(file).collect()
}

/// `release` with every checksum for `archs`. Those that it lacks are fetched and pinned.
pub(crate) async fn complete(
    downloads: &Downloads,
    release: &Release,
    archs: &[Arch],
    progress: Progress<'_>,
) -> Result<Release, Failure> {
    let mut release = release.clone();
    let files = (release.components.values_mut()).flat_map(|part| &mut part.files);
    let mut unknown =
        Vec::from_iter(files.filter(|file| file.sha256.is_empty() && archs.contains(&file.arch)));
    let mut origins = Vec::from_iter(unknown.iter().filter_map(|file| file.origin.clone()));
    origins.dedup();
    let lookups = Vec::from_iter(origins.iter().map(|o| checksum(downloads, o, progress)));
    for (origin, sha256) in origins.iter().zip(try_join_all(lookups).await?) {
        let is_from_it = |file: &&mut &mut File| file.origin.as_ref() == Some(origin);
        for file in unknown.iter_mut().filter(is_from_it) {
            file.sha256.clone_from(&sha256);
        }
    }
    Ok(release)
}

/// The one that `cluster.lock` pins, or else the published one, which it then pins.
pub(crate) async fn checksum(
    downloads: &Downloads,
    origin: &Origin,
    progress: Progress<'_>,
) -> Result<String, Failure> {
    let url = origin.url.clone();
    if let Some(pinned) = downloads.pinned_download(&url)? {
        return Ok(pinned);
    }
    let Some(checksums) = &origin.checksums else {
        let source = Source { url, sha256: None };
        return Ok(downloads.fetch_showing(&source, progress).await?.sha256);
    };
    let help = "check the version; `checksums` in artifacts.catalogue can give the checksum";
    let fetched = downloads.fetch_fresh(checksums, progress).await;
    let fetched = fetched.map_err(|mut failure| {
        let others = failure.help.take().map(|first| format!("{first}; or "));
        failure.with_help(others.unwrap_or_default() + help)
    })?;
    let bytes = tokio::fs::read(&fetched.path).await.unwrap_or_default();
    let sha256 = layout::published(&encoding_rs::UTF_8.decode(&bytes).0, &url)
        .ok_or_else(|| failure!("{checksums} holds no checksum of {url}").with_help(help))?;
    downloads.pin_download(&url, &sha256)?;
    Ok(sha256)
}

fn origin_of(file: &File) -> Result<&Origin, Failure> {
    let known = file.origin.as_deref().filter(|_| !file.sha256.is_empty());
    known.ok_or_else(|| {
        let (name, arch) = (&file.name, file.arch);
        failure!("the checksum of {name} for {arch} is not known yet")
            .with_help("run `provision apply`, which fetches it")
    })
}
