//! Binaries and images on the operator's machine, each fetched once however many hosts lack it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use flate2::read::MultiGzDecoder;
use futures::future::try_join_all;
use tokio::sync::OnceCell;

use super::origin_of;
use crate::artifacts::download::{Downloads, Fetched, Progress, Source};
use crate::artifacts::oci::Manifest;
use crate::artifacts::release::{File, Image};
use crate::artifacts::{LocalBinary, images, pins};
use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::{lock, untar};
use crate::ssh::Host;

const MOST_BINARY_BYTES: u64 = 1 << 30;

/// A failure is kept too, or each host would wait for the same retries in turn.
#[derive(Default)]
struct Once<T>(Mutex<HashMap<String, Outcome<T>>>);
type Outcome<T> = Arc<OnceCell<Result<T, Failure>>>;

impl<T: Clone> Once<T> {
    async fn get(
        &self,
        key: String,
        make: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_init(|| make).await.clone()
    }
}

/// A download's binaries, by their path in it. One that is no archive has the empty path.
type Binaries = BTreeMap<String, Fetched>;

#[derive(Default)]
pub(crate) struct Store {
    binaries: Once<Binaries>,
    digests: Once<String>,
    /// Takes the place of each image's own.
    registry: Option<String>,
}

impl Store {
    pub(crate) fn new(registry: Option<String>) -> Self {
        Self {
            registry,
            ..Self::default()
        }
    }

    /// Each of `files`, verified and unpacked.
    pub(crate) async fn files<'a>(
        &self,
        downloads: &Downloads,
        files: &[&'a File],
        progress: Progress<'_>,
    ) -> Result<Vec<LocalBinary<'a>>, Failure> {
        let each = files.iter().map(|f| self.file(downloads, f, progress));
        try_join_all(Vec::from_iter(each)).await
    }

    /// `images` with their digests. Their blobs are in the cache.
    pub(crate) async fn images(
        &self,
        downloads: &Downloads,
        images: &[&Image],
        progress: Progress<'_>,
    ) -> Result<Vec<Image>, Failure> {
        let each = images
            .iter()
            .map(|image| self.image(downloads, image, progress));
        try_join_all(Vec::from_iter(each)).await
    }

    /// As [`crate::artifacts::load_images`].
    pub(crate) async fn load_images(
        &self,
        downloads: &Downloads,
        host: &Host,
        step: &Step,
        wanted: &[&Image],
    ) -> Result<(), Failure> {
        let found = (self.images(downloads, wanted, &|text| step.progress(text))).await?;
        let blobs = downloads.blobs_folder()?;
        let manifests = found.iter().map(|image| Manifest::among(&blobs, image));
        let manifests: Vec<Manifest> = manifests.collect::<Result<_, _>>()?;
        images::send(host, step, &Vec::from_iter(&found), &manifests).await
    }

    async fn file<'a>(
        &self,
        downloads: &Downloads,
        file: &'a File,
        progress: Progress<'_>,
    ) -> Result<LocalBinary<'a>, Failure> {
        let (origin, member) = (origin_of(file)?, file.member().unwrap_or_default());
        let source = Source {
            url: origin.url.clone(),
            sha256: Some(file.sha256.clone()),
        };
        let fetching = Box::pin(binaries(downloads, &source, &origin.members, progress));
        let all = self.binaries.get(origin.url.clone(), fetching).await?;
        let (Fetched { path, sha256 }, size) = pick(all, &source, member)?;
        Ok(LocalBinary {
            file,
            path,
            sha256,
            size,
        })
    }

    async fn image(
        &self,
        downloads: &Downloads,
        image: &Image,
        progress: Progress<'_>,
    ) -> Result<Image, Failure> {
        let (name, arch) = (&image.name, image.arch.to_string());
        let pulling = async {
            let pulling = downloads.pull_image(self.registry.as_deref(), name, &arch, progress);
            Ok(pulling.await?.digest)
        };
        let key = pins::image_key(name, &arch);
        Ok(Image {
            digest: self.digests.get(key, Box::pin(pulling)).await?,
            ..image.clone()
        })
    }
}

/// The file `member` of the `.tar.gz` at `source`, in the cache, and its size.
pub(crate) async fn unpack(
    downloads: &Downloads,
    source: &Source,
    member: &str,
    progress: Progress<'_>,
) -> Result<(Fetched, u64), Failure> {
    let all = binaries(downloads, source, &[member.to_owned()], progress).await?;
    pick(all, source, member)
}

fn pick(mut all: Binaries, source: &Source, member: &str) -> Result<(Fetched, u64), Failure> {
    let found = (all.remove(member)).ok_or_else(|| failure!("{} holds no {member}", source.url))?;
    let size = (found.path.metadata().map(|meta| meta.len()))
        .map_err(|error| failure!("cannot read {}: {error}", found.path.display()))?;
    Ok((found, size))
}

async fn binaries(
    downloads: &Downloads,
    source: &Source,
    members: &[String],
    progress: Progress<'_>,
) -> Result<Binaries, Failure> {
    let download = downloads.fetch_showing(source, progress).await?;
    if members.is_empty() {
        return Ok([(String::new(), download)].into());
    }
    let members = members.to_vec();
    let unpacking = tokio::task::spawn_blocking(move || extract(&download.path, &members));
    let contents = (unpacking.await.map_err(io::Error::from).flatten())
        .map_err(|error| failure!("cannot unpack {}: {error}", source.url))?;
    let mut binaries = BTreeMap::new();
    for (member, content) in contents {
        binaries.insert(member, downloads.store(&content).await?);
    }
    Ok(binaries)
}

/// Those of `members` that a `.tar.gz` holds as regular files, with or without a leading `./`.
pub(super) fn extract(archive: &Path, members: &[String]) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let archive = MultiGzDecoder::new(std::fs::File::open(archive)?);
    let mut found = BTreeMap::new();
    untar::each(archive, |entry| {
        let plain = |path: &Path| {
            PathBuf::from_iter(path.components().filter(|part| *part != Component::CurDir))
        };
        let path = plain(&entry.path()?);
        let member = members.iter().find(|name| plain(Path::new(name)) == path);
        if let Some(member) = member.filter(|_| entry.header().entry_type().is_file()) {
            if entry.size() > MOST_BINARY_BYTES {
                return Err(io::Error::other(format!("{member} is larger than 1 GiB")));
            }
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            found.insert(member.clone(), content);
        }
        Ok(ControlFlow::<()>::Continue(()))
    })?;
    Ok(found)
}
