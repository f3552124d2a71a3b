//! Charts in OCI registries.

use std::collections::BTreeSet;

use http::{Method, StatusCode};
use serde_json::Value;

use super::fetch::{Found, choose};
use crate::artifacts::download::registry::Repository;
use crate::artifacts::download::{Downloads, Progress, Request};
use crate::artifacts::release::digest_hex;
use crate::base::event::Failure;
use crate::cluster::api::{items, text};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
/// Helm's, and the one that it wrote before 3.7.
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
const TAGS_A_PAGE: usize = 100;
const MOST_PAGES: usize = 500;

pub(super) async fn pull(
    downloads: &Downloads,
    reference: &str,
    asked: &str,
    plain_http: bool,
    progress: Progress<'_>,
) -> Result<Found, Failure> {
    progress(format!("pulling {reference}"));
    let repository = downloads.repository(&downloads.settings().mirrored(reference));
    let repository = match plain_http {
        true => repository.without_tls(),
        // A registry without TLS looks like one that cannot be reached.
        false => repository.with_help_if_unreachable("`plain_http: true` goes without TLS"),
    };
    let version = match semver::Version::parse(asked.trim_start_matches('v')).is_ok()
        && has(&repository, asked).await?
    {
        true => asked.to_owned(),
        false => {
            let versions = versions(&repository).await?;
            let offered = Vec::from_iter(versions.iter().map(String::as_str));
            choose(reference, asked, &offered)?.to_owned()
        }
    };
    let tag = tag_of(&version);
    let manifest = get(&repository, &format!("manifests/{tag}"), MANIFEST_TYPE).await?;
    let sha256 = chart_layer(&manifest)
        .ok_or_else(|| failure!("{reference}:{version} is not a Helm chart"))?;
    repository.save_blob(&sha256, &tag, progress).await?;
    let file = (downloads.cached(&sha256).await?)
        .ok_or_else(|| failure!("the chart {reference} has left the cache"))?;
    let url = format!("{reference}:{tag}");
    Ok(Found { version, url, file })
}

/// A tag cannot hold `+`.
fn tag_of(version: &str) -> String {
    version.replace('+', "_")
}

/// The checksum of the chart's archive.
fn chart_layer(manifest: &Value) -> Option<String> {
    let mut layers = items(manifest, "/layers").iter();
    let layer = layers.find(|layer| CHART_LAYERS.contains(&text(layer, "/mediaType")))?;
    digest_hex(text(layer, "/digest"))
}

async fn has(repository: &Repository<'_>, version: &str) -> Result<bool, Failure> {
    let url = repository.url(&format!("manifests/{}", tag_of(version)));
    let request = Request::new(Method::GET, url).with_header("accept", MANIFEST_TYPE);
    let response = repository.send(request).await.map_err(cannot_pull)?;
    Ok(response.status == StatusCode::OK)
}

async fn versions(repository: &Repository<'_>) -> Result<BTreeSet<String>, Failure> {
    let (mut versions, mut after) = (BTreeSet::new(), String::new());
    for _ in 0..MOST_PAGES {
        let rest = format!("tags/list?n={TAGS_A_PAGE}{after}");
        let page = get(repository, &rest, "*/*").await?;
        let tags = Vec::from_iter(items(&page, "/tags").iter().filter_map(Value::as_str));
        let before = versions.len();
        versions.extend(tags.iter().map(|tag| tag.replace('_', "+")));
        // Some registries know no pages, and give the same list again.
        if tags.len() < TAGS_A_PAGE || versions.len() == before {
            break;
        }
        after = format!("&last={}", tags.last().copied().unwrap_or_default());
    }
    Ok(versions)
}

async fn get(repository: &Repository<'_>, rest: &str, accept: &str) -> Result<Value, Failure> {
    let body = repository.get(rest, accept).await.map_err(cannot_pull)?;
    serde_json::from_slice(&body).map_err(|error| {
        failure!(
            "cannot pull the chart: {} is not JSON: {error}",
            repository.url(rest)
        )
    })
}

fn cannot_pull(mut failure: Failure) -> Failure {
    failure.message = format!("cannot pull the chart: {}", failure.message);
    failure
}
