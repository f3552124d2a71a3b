//! Gets a chart on the operator's machine, since hosts may have no network.

use std::collections::BTreeMap;
use std::path::Path;

use reqwest::Url;
use serde::Deserialize;

use super::oci;
use crate::artifacts::chart::Package;
use crate::artifacts::chart_range::Range;
use crate::artifacts::download::{Downloads, Fetched, Progress, Source, shown};
use crate::artifacts::pins::{self, ChartPin};
use crate::base::event::Failure;
use crate::base::problem::suggest;
use crate::base::yaml;
use crate::config::{Chart, ChartSource};

#[derive(Deserialize)]
struct Index {
    entries: BTreeMap<String, Option<Vec<Entry>>>,
}

#[derive(Deserialize)]
struct Entry {
    version: Option<String>,
    urls: Option<Vec<String>>,
    digest: Option<String>,
}

/// A version, found and fetched.
pub(super) struct Found {
    pub version: String,
    pub url: String,
    pub file: Fetched,
}

/// The chart in the version that `cluster.lock` pins for `asked`, or else the newest that fits.
pub(crate) async fn package(
    downloads: &Downloads,
    chart: &Chart,
    asked: &str,
    progress: Progress<'_>,
) -> Result<Package, Failure> {
    let place = match &chart.source {
        ChartSource::Local(path) => return in_range(open(path, &path.display())?, asked),
        ChartSource::Archive(url) => {
            let source = Source {
                url: url.clone(),
                sha256: chart.sha256.clone(),
            };
            let file = downloads.fetch_showing(&source, progress).await?;
            return in_range(open(&file.path, url)?, asked);
        }
        ChartSource::Repository { url, name } => format!("{url}/{name}"),
        ChartSource::Oci(reference) => reference.clone(),
    };
    let key = pin_key(&place, asked);
    let pin = downloads.pinned_chart(&key)?;
    let given = |sha256: &str| match &chart.sha256 {
        Some(given) if given != sha256 => Err(failure!(
            "the chart {place} has the checksum {sha256}, not {given}"
        )
        .with_help("check `sha256` and `version`, and the chart's entry in cluster.lock")),
        _ => Ok(()),
    };
    pin.iter().try_for_each(|pin| given(&pin.sha256))?;
    if let Some(pin) = &pin
        && let Some(file) = downloads.cached(&pin.sha256).await?
    {
        return open(&file.path, &place);
    }
    downloads.may_download(&place, pin.as_ref().map(|pin| pin.sha256.as_str()))?;
    let version = pin.as_ref().map_or(asked, |pin| &pin.version);
    let found = match &chart.source {
        ChartSource::Repository { url, name } => {
            let is_known = pin.is_some() || chart.sha256.is_some();
            from_repository(downloads, url, name, version, is_known, progress).await
        }
        _ => oci::pull(downloads, &place, version, chart.plain_http, progress).await,
    }?;
    let Found { version, url, file } = found;
    given(&file.sha256)?;
    if let Some(pin) = pin.filter(|pin| pin.sha256 != file.sha256) {
        return Err(downloads.with_pin_help(failure!(
            "the chart {place} {version} has the checksum {}, not {}",
            file.sha256,
            pin.sha256
        )));
    }
    let package = open(&file.path, &place)?;
    let sha256 = file.sha256;
    downloads.pin_chart(
        &key,
        ChartPin {
            version,
            url,
            sha256,
        },
    )?;
    Ok(package)
}

pub(crate) fn pin_key(place: &str, asked: &str) -> String {
    format!("{place} {}", if asked.is_empty() { "*" } else { asked })
}

fn open(path: &Path, name: &impl std::fmt::Display) -> Result<Package, Failure> {
    Package::open(path).map_err(|error| failure!("cannot read the chart {name}: {error}"))
}

/// There is only one version to choose from, which `version` must not contradict.
fn in_range(package: Package, asked: &str) -> Result<Package, Failure> {
    let version = package
        .metadata()
        .map(|chart| chart.version)
        .unwrap_or_default();
    match asked.is_empty() || Range::parse(asked)?.admits(&version) {
        true => Ok(package),
        false => Err(failure!("the chart has version {version}, not {asked}")
            .with_help("correct `version`, or remove it")),
    }
}

/// What `asked` means among the versions of the chart at `place`.
pub(super) fn choose<'a>(
    place: &str,
    asked: &str,
    offered: &[&'a str],
) -> Result<&'a str, Failure> {
    Range::choose(asked, offered).map_err(|mut problem| {
        problem.message = format!("{} of the chart {place}", problem.message);
        problem.into()
    })
}

/// With `is_known`, the caller checks the chart against a checksum, so plain HTTP will do.
async fn fresh(
    downloads: &Downloads,
    url: &str,
    is_known: bool,
    progress: Progress<'_>,
) -> Result<Fetched, Failure> {
    match is_known {
        true => downloads.fetch_unverified(url, progress).await,
        false => downloads.fetch_fresh(url, progress).await,
    }
}

async fn from_repository(
    downloads: &Downloads,
    repository: &str,
    name: &str,
    asked: &str,
    is_known: bool,
    progress: Progress<'_>,
) -> Result<Found, Failure> {
    let address = format!("{repository}/index.yaml");
    let file = fresh(downloads, &address, is_known, progress).await?;
    // A large repository's index takes seconds.
    let reading = tokio::task::spawn_blocking(move || {
        let bytes = std::fs::read(&file.path).map_err(|error| error.to_string())?;
        let text = yaml::decode(&bytes, Path::new("index.yaml"));
        let text = text.map_err(|problem| problem.to_string())?;
        serde_yaml::from_str::<Index>(&text).map_err(|error| error.to_string())
    });
    let index = (reading.await.map_err(|error| error.to_string()).flatten())
        .map_err(|cause| failure!("{address} is not a chart repository's index: {cause:.200}"))?;
    let Some(Some(entries)) = index.entries.get(name) else {
        let mut failure = failure!("{repository} has no chart {name}");
        failure.help = suggest(name, index.entries.keys().map(String::as_str));
        return Err(failure);
    };
    let offered = Vec::from_iter(entries.iter().filter_map(|entry| entry.version.as_deref()));
    let version = choose(&format!("{repository}/{name}"), asked, &offered)?;
    let entry = (entries.iter()).find(|entry| entry.version.as_deref() == Some(version));
    let url = (entry.and_then(|entry| entry.urls.as_ref()?.first()))
        .and_then(|url| Url::parse(&address).ok()?.join(url).ok())
        .ok_or_else(|| failure!("{address} has no URL for {name} {version}"))?;
    let digest = entry.and_then(|entry| entry.digest.as_deref());
    let file = match digest.and_then(|sum| pins::sha256(sum.trim_start_matches("sha256:"))) {
        None => fresh(downloads, url.as_str(), is_known, progress).await?,
        sha256 => {
            let url = url.to_string();
            (downloads.fetch_showing(&Source { url, sha256 }, progress)).await?
        }
    };
    Ok(Found {
        version: version.to_owned(),
        url: shown(url.as_str()),
        file,
    })
}
