//! Files from the network, fetched once into a cache on the operator's machine and verified
//! before every use.

mod bundled;
mod cache;
mod plain_http;
pub(crate) mod registry;
mod s3;
mod settings;
#[cfg(test)]
pub(crate) mod tests;
mod transfer;
mod transport;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Mutex;

use self::cache::Cache;
use super::pins::{self, ChartPin, Pins};
use crate::base::event::Failure;
use crate::base::{hash, lock};
pub(crate) use bundled::{BundledChart, BundledFile, BundledFiles};
pub(crate) use plain_http::{is_exposed, redirect_fault, refuse_credentials};
pub(crate) use s3::Bucket;
pub(crate) use settings::{Credentials, Registry, RetryPolicy, Settings, shown};
pub(crate) use transfer::{FetchError, MOST_REDIRECTS, mismatch, refusal, web_url};
pub(crate) use transport::{Body, Request, Response, Transport};

/// A file, by its upstream address. Mirrors are applied here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub url: String,
    /// Without it, the first download's is pinned in `cluster.lock`.
    pub sha256: Option<String>,
}

/// A verified file in the cache. It is not to be changed or moved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fetched {
    pub path: PathBuf,
    pub sha256: String,
}

/// Is told what a download is doing, a few times a second at most.
pub(crate) type Progress<'a> = &'a (dyn Fn(String) + Send + Sync);

#[derive(Default)]
struct NewPins {
    pins: Pins,
    /// Whether they are written to `cluster.lock`. A plan keeps them in memory.
    is_kept: bool,
}

pub struct Downloads {
    settings: Settings,
    lock_file: PathBuf,
    /// By the CA that each trusts besides those of the settings.
    clients: Mutex<HashMap<Option<String>, reqwest::Client>>,
    pulls: registry::Shared,
    learned: Mutex<NewPins>,
    bundled_files: BundledFiles,
}

impl Downloads {
    /// Touches neither the network nor the disk.
    pub(crate) fn new(settings: Settings, lock_file: PathBuf) -> Self {
        Self {
            settings,
            lock_file,
            clients: Mutex::default(),
            pulls: registry::Shared::default(),
            learned: Mutex::default(),
            bundled_files: BundledFiles::default(),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) async fn fetch(&self, source: &Source) -> Result<Fetched, Failure> {
        self.fetch_showing(source, &drop).await
    }

    /// As [`Self::fetch`]. A step passes `&|text| step.progress(text)`.
    pub(crate) async fn fetch_showing(
        &self,
        source: &Source,
        progress: Progress<'_>,
    ) -> Result<Fetched, Failure> {
        let url = &source.url;
        if let Some(given) = &source.sha256 {
            let sha256 = pins::sha256(given)
                .ok_or_else(|| failure!("the checksum of {} is no SHA-256", shown(url)))?;
            return self.obtain(url, None, Some(&sha256), progress).await;
        }
        if let Some(pinned) = &self.pinned_download(url)? {
            let fetched = self.obtain(url, None, Some(pinned), progress).await;
            return fetched.map_err(|failure| self.with_pin_help(failure));
        }
        let fetched = self.fetch_fresh(url, progress).await?;
        self.pin_download(url, &fetched.sha256)?;
        Ok(fetched)
    }

    /// For what is meant to change, such as a repository's index: always fetched, never pinned.
    pub(crate) async fn fetch_fresh(
        &self,
        url: &str,
        progress: Progress<'_>,
    ) -> Result<Fetched, Failure> {
        self.may_download(url, None)?;
        self.settings.check_plain_http(url, false)?;
        self.fetch_unverified(url, progress).await
    }

    /// As [`Self::fetch_fresh`], for a caller that checks what it ends up with against a checksum.
    pub(crate) async fn fetch_unverified(
        &self,
        url: &str,
        progress: Progress<'_>,
    ) -> Result<Fetched, Failure> {
        self.obtain(url, None, None, progress).await
    }

    /// The file with this checksum, if the cache holds it undamaged.
    pub(crate) async fn cached(&self, sha256: &str) -> Result<Option<Fetched>, Failure> {
        match self.bundled_files.find(sha256).await? {
            None => self.cache()?.find(sha256).await,
            bundled => Ok(bundled),
        }
    }

    /// Puts into the cache what came by another way.
    pub(crate) async fn store(&self, content: &[u8]) -> Result<Fetched, Failure> {
        let cache = self.cache()?;
        let mut partial = cache.partial(&hash::sha256(content), &drop).await?;
        partial.restart(None).await?;
        partial.append(content).await?;
        let sha256 = partial.sha256().await?;
        cache.admit(partial, sha256).await
    }

    /// Where the cache keeps its files, each named by its checksum.
    pub(crate) fn blobs_folder(&self) -> Result<PathBuf, Failure> {
        Ok(self.settings.cache_folder()?.join("sha256"))
    }

    pub(crate) fn pinned_download(&self, url: &str) -> Result<Option<String>, Failure> {
        Ok(self.pins()?.downloads.remove(&settings::pin_key(url)))
    }

    pub(crate) fn pin_download(&self, url: &str, sha256: &str) -> Result<(), Failure> {
        self.learn(|pins| {
            (pins.downloads).insert(settings::pin_key(url), sha256.to_owned());
        })
    }

    pub(crate) fn pinned_chart(&self, asked: &str) -> Result<Option<ChartPin>, Failure> {
        Ok(self.pins()?.charts.remove(asked))
    }

    pub(crate) fn pin_chart(&self, asked: &str, pin: ChartPin) -> Result<(), Failure> {
        self.learn(|pins| {
            pins.charts.insert(asked.to_owned(), pin);
        })
    }

    /// Writes new pins to `cluster.lock`, now and from now on. A plan never calls it.
    pub(crate) fn keep_pins(&self) -> Result<(), Failure> {
        lock(&self.learned).is_kept = true;
        self.learn(|_| {})
    }

    /// Says how to accept other content, if that is why `failure` came about.
    pub(crate) fn with_pin_help(&self, failure: Failure) -> Failure {
        match failure.message.contains(transfer::MISMATCH) {
            true => failure.with_help(format!(
                "it has changed since it was pinned; if you trust the change, remove its entry from {}",
                self.lock_file.display()
            )),
            false => failure,
        }
    }

    fn pins(&self) -> Result<Pins, Failure> {
        let (mut pins, _) = Pins::read(&self.lock_file)?;
        add_missing(&mut pins, &lock(&self.learned).pins);
        add_missing(&mut pins, &self.bundled_files.pins());
        Ok(pins)
    }

    fn learn(&self, change: impl FnOnce(&mut Pins)) -> Result<(), Failure> {
        let mut learned = lock(&self.learned);
        change(&mut learned.pins);
        if !learned.is_kept || learned.pins == Pins::default() {
            return Ok(());
        }
        let file = &self.lock_file;
        Pins::update(file, |pins| add_missing(pins, &learned.pins))
            .map(drop)
            .map_err(|error| failure!("cannot write {}: {error}", file.display()))
    }

    fn cache(&self) -> Result<Cache, Failure> {
        self.settings.cache_folder().map(Cache)
    }

    fn client(&self, request: &Request) -> Result<reqwest::Client, Failure> {
        let mut clients = lock(&self.clients);
        if let Some(known) = clients.get(&request.ca) {
            return Ok(known.clone());
        }
        let client = transfer::client(&self.settings, request.ca.as_deref())?;
        clients.insert(request.ca.clone(), client.clone());
        Ok(client)
    }

    /// Without `request`, `url` is asked for at its mirror and with its credentials.
    async fn obtain(
        &self,
        url: &str,
        request: Option<&Request>,
        sha256: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<Fetched, Failure> {
        let cache = self.cache()?;
        let cached = || async {
            match sha256 {
                Some(sha256) => self.cached(sha256).await,
                None => Ok(None),
            }
        };
        if let Some(found) = cached().await? {
            return Ok(found);
        }
        self.may_download(url, sha256)?;
        let name = sha256.map_or_else(|| hash::sha256(url), str::to_owned);
        let mut partial = cache.partial(&name, progress).await?;
        // The run that held the lock may have finished it.
        if let Some(found) = cached().await? {
            return Ok(found);
        }
        let request = request
            .cloned()
            .map_or_else(|| self.settings.request_for(url), Ok)?;
        let transfer = transfer::Transfer {
            client: &self.client(&request)?,
            request: &request,
            settings: &self.settings,
            upstream: url,
            sha256,
            progress,
        };
        let sha256 = transfer.fill(&mut partial).await?;
        cache.admit(partial, sha256).await
    }
}

/// A pin that is in the file is never replaced.
fn add_missing(pins: &mut Pins, new: &Pins) {
    for (url, sha256) in &new.downloads {
        (pins.downloads.entry(url.clone())).or_insert_with(|| sha256.clone());
    }
    for (image, sha256) in &new.images {
        (pins.images.entry(image.clone())).or_insert_with(|| sha256.clone());
    }
    for (asked, pin) in &new.charts {
        (pins.charts.entry(asked.clone())).or_insert_with(|| pin.clone());
    }
}
