//! Releases without a bundle: programs from their projects' servers, images from their registries.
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
use super::release::{Arch, Catalogue, Component, File, Image, Origin, RUNTIMES, Release};
use crate::base::event::Failure;
use crate::base::problem::Location;
pub use gather::{Gathered, gather};
pub use layout::origin;
pub use pull::{pull_files, pull_images};
pub use remote::Remote;
pub use store::Store;

/// Every release of the catalogue, oldest first, with those of the runtimes' programs in `runtime`.
pub fn releases(
    catalogue: &Catalogue,
    pins: &Pins,
    runtime: &[&str],
    location: &Location,
) -> Vec<Release> {
    let is_unused = |name: &str| RUNTIMES.contains(&name) && !runtime.contains(&name);
    let release = |entry: &Entry| {
        let component = |(name, version): (&String, &semver::Version)| {
            let mut own = Component {
                version: version.clone(),
                files: Vec::new(),
                images: Vec::new(),
            };
            for arch in Arch::ALL {
                if let Some(origin) = origin(name, version, arch).filter(|_| !is_unused(name)) {
                    let pinned = || pins.downloads.get(&origin.url).map(String::as_str);
                    let sha256 = catalogue.checksum(name, version, arch).or_else(pinned);
                    let sha256 = sha256.unwrap_or_default().to_owned();
                    own.files
                        .extend(files(name, origin, arch, &sha256, location));
                }
                own.images.extend(entry.image(name).map(|name| {
                    let pinned = pins.images.get(&pins::image_key(&name, &arch.to_string()));
                    Image {
                        digest: pinned.map_or_else(String::new, |own| format!("sha256:{own}")),
                        name,
                        arch,
                        location: location.clone(),
                    }
                }));
            }
            (!own.files.is_empty() || !own.images.is_empty()).then(|| (name.clone(), own))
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

/// The programs in one download.
pub fn files(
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
pub async fn complete(
    downloads: &Downloads,
    release: &Release,
    archs: &[Arch],
    progress: Progress<'_>,
) -> Result<Release, Failure> {
    let mut release = release.clone();
    let files = (release.components.values_mut()).flat_map(|own| &mut own.files);
    let mut unknown =
        Vec::from_iter(files.filter(|own| own.sha256.is_empty() && archs.contains(&own.arch)));
    let mut origins = Vec::from_iter(unknown.iter().filter_map(|own| own.origin.clone()));
    origins.dedup();
    let asks = Vec::from_iter(origins.iter().map(|own| checksum(downloads, own, progress)));
    for (origin, sha256) in origins.iter().zip(try_join_all(asks).await?) {
        let own = |file: &&mut &mut File| file.origin.as_ref() == Some(origin);
        for file in unknown.iter_mut().filter(own) {
            file.sha256.clone_from(&sha256);
        }
    }
    Ok(release)
}

async fn checksum(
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
        let others = failure.help.take().map(|own| format!("{own}; or "));
        failure.with_help(others.unwrap_or_default() + help)
    })?;
    let text = tokio::fs::read_to_string(&fetched.path).await;
    let sha256 = layout::published(&text.unwrap_or_default(), &url).ok_or_else(|| {
        Failure::new(format!("{checksums} holds no checksum of {url}")).with_help(help)
    })?;
    downloads.pin_download(&url, &sha256)?;
    Ok(sha256)
}

fn origin_of(file: &File) -> Result<&Origin, Failure> {
    let known = file.origin.as_deref().filter(|_| !file.sha256.is_empty());
    known.ok_or_else(|| {
        let (name, arch) = (&file.name, file.arch);
        Failure::new(format!(
            "the checksum of {name} for {arch} is not known yet"
        ))
        .with_help("run `provision apply`, which fetches it")
    })
}
