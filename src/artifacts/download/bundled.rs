//! Downloads that a bundle holds, and that are taken from there.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Downloads, Fetched, cache, settings, shown};
use crate::artifacts::pins::{ChartPin, Pins};
use crate::base::event::Failure;

/// A stored format: part of a bundle's `contents.json`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BundledFile {
    /// With no credentials, and its query only as a hash.
    pub url: String,
    pub sha256: String,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<BundledChart>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct BundledChart {
    /// Its place, name and range, as in `cluster.lock`.
    pub asked: String,
    pub version: String,
}

impl BundledFile {
    pub(crate) fn new(url: &str, file: &Fetched) -> Self {
        Self {
            url: settings::pin_key(url),
            sha256: file.sha256.clone(),
            size: std::fs::metadata(&file.path).map_or(0, |meta| meta.len()),
            chart: None,
        }
    }

    /// In its bundle.
    pub(crate) fn path(&self) -> PathBuf {
        ["downloads", &self.sha256].iter().collect()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct BundledFiles {
    pub bundle: PathBuf,
    pub files: Vec<BundledFile>,
    /// Nothing is downloaded, and a damaged file is an error. Otherwise the bundle only saves a download.
    pub is_only_source: bool,
    /// It says what an address or a range means, where `cluster.lock` does not.
    pub has_pins: bool,
}

impl BundledFiles {
    pub(super) fn pins(&self) -> Pins {
        let mut pins = Pins::default();
        for file in self.files.iter().filter(|_| self.has_pins) {
            let (url, sha256) = (file.url.clone(), file.sha256.clone());
            match file.chart.clone() {
                None => drop(pins.downloads.insert(url, sha256)),
                Some(BundledChart { asked, version }) => {
                    let pin = ChartPin {
                        version,
                        url,
                        sha256,
                    };
                    pins.charts.insert(asked, pin);
                }
            }
        }
        pins
    }

    pub(super) async fn find(&self, sha256: &str) -> Result<Option<Fetched>, Failure> {
        let Some(file) = self.files.iter().find(|file| file.sha256 == sha256) else {
            return Ok(None);
        };
        let path = self.bundle.join(file.path());
        let fault = match cache::sha256_of(&path).await {
            Ok(sha256) if sha256 == file.sha256 => return Ok(Some(Fetched { path, sha256 })),
            _ if !self.is_only_source => return Ok(None),
            Ok(found) => format!("is damaged: its checksum is {found}"),
            Err(error) => format!("cannot be read: {error}"),
        };
        let message = format!("the bundle's {} {fault} ({})", file.url, path.display());
        Err(Failure::new(message).with_help(format!(
            "copy or build the bundle again; the SHA-256 checksum must be {sha256}"
        )))
    }
}

impl Downloads {
    pub(crate) fn with_bundled_files(mut self, bundled_files: Option<BundledFiles>) -> Self {
        self.bundled_files = bundled_files.unwrap_or_default();
        self
    }

    /// Fails where everything is to come from a bundle.
    pub(crate) fn may_download(&self, url: &str, sha256: Option<&str>) -> Result<(), Failure> {
        if !self.bundled_files.is_only_source {
            return Ok(());
        }
        let sum = sha256.map(|sum| format!(" with the SHA-256 checksum {sum}"));
        let message = format!("the bundle lacks {}{}", shown(url), sum.unwrap_or_default());
        Err(Failure::new(message).with_help("run `provision bundle create` for this file again, with the flags that made this bundle"))
    }
}
