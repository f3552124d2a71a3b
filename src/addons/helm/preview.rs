//! A chart fetched and rendered on the operator's machine, with no cluster, to learn its images.

use std::path::Path;
use std::{fs, io};

use semver::Version;
use serde_json::Value;

use super::{fetch, history};
use crate::addons::release_name::release_name;
use crate::artifacts::chart::Package;
use crate::artifacts::download::{BundledChart, BundledFile, Downloads, Progress, Source};
use crate::base::event::Failure;
use crate::base::yaml;
use crate::config::addon::Addon;
use crate::config::{Chart, ChartSource, ValuesSource};

/// The chart, and its download unless it is the user's own file.
pub(crate) async fn fetch_for_bundle(
    downloads: &Downloads,
    addon: &Addon,
    chart: &Chart,
    progress: Progress<'_>,
) -> Result<(Package, Option<BundledFile>), Failure> {
    let asked = chart.version.as_ref().unwrap_or(&addon.version);
    let package = fetch::package(downloads, chart, asked, progress).await?;
    let place = match &chart.source {
        ChartSource::Local(_) => return Ok((package, None)),
        ChartSource::Archive(url) => {
            let (url, sha256) = (url.clone(), chart.sha256.clone());
            let source = Source { url, sha256 };
            let file = downloads.fetch(&source).await?;
            return Ok((package, Some(BundledFile::new(&source.url, &file))));
        }
        ChartSource::Repository { url, name } => format!("{url}/{name}"),
        ChartSource::Oci(reference) => reference.clone(),
    };
    let asked = fetch::pin_key(&place, asked);
    let gone = || failure!("the chart {place} has left the cache");
    let pin = downloads.pinned_chart(&asked)?.ok_or_else(gone)?;
    let file = downloads.cached(&pin.sha256).await?.ok_or_else(gone)?;
    let version = pin.version;
    let bundled = BundledFile {
        chart: Some(BundledChart { asked, version }),
        ..BundledFile::new(&pin.url, &file)
    };
    Ok((package, Some(bundled)))
}

/// The objects and hooks of `helm template`. Values that the cluster holds are left out.
pub(crate) async fn preview(
    helm: &Path,
    addon: &Addon,
    chart: &Chart,
    package: &Package,
    kubernetes: &Version,
) -> Result<Vec<Value>, Failure> {
    let release = release_name(addon, chart);
    let failed = |error: io::Error| failure!("cannot run helm for {release}: {error}");
    let folder = tempfile::tempdir().map_err(failed)?;
    let write = |name: &str, content: &[u8]| {
        // Values may be secret, and a named temporary file is its owner's alone.
        let mut file = tempfile::NamedTempFile::new_in(folder.path())?;
        io::Write::write_all(&mut file, content)?;
        fs::rename(file.path(), folder.path().join(name))
    };
    (package.archive().and_then(|tgz| write("chart.tgz", &tgz))).map_err(failed)?;
    let mut values = Vec::new();
    for from in &chart.values_from {
        match &from.source {
            ValuesSource::File(file) if from.optional && !file.exists() => {}
            ValuesSource::File(file) => values.push(yaml::read_text(file)?),
            ValuesSource::Object { .. } => {}
        }
    }
    values.push(Value::Object(chart.values.as_ref().unwrap_or(&addon.values).clone()).to_string());
    let mut command = tokio::process::Command::new(helm);
    command.args(["template", &release.name, "./chart.tgz", "--skip-tests"]);
    command.arg(format!("--namespace={}", release.namespace));
    command.arg(format!("--kube-version={kubernetes}"));
    for (index, text) in values.iter().enumerate() {
        write(&format!("values-{index}.yaml"), text.as_bytes()).map_err(failed)?;
        command.arg(format!("--values=values-{index}.yaml"));
    }
    command.args(chart.set.iter().map(|pair| format!("--set={pair}")));
    command.args((chart.set_string.iter()).map(|pair| format!("--set-string={pair}")));
    command.env_clear().env("HOME", folder.path());
    let running = command.current_dir(folder.path()).kill_on_drop(true);
    let output = running.output().await.map_err(failed)?;
    if !output.status.success() {
        let failure = failure!("helm cannot render the release {release}");
        return Err(failure.with_output(String::from_utf8_lossy(&output.stderr)));
    }
    history::documents(&String::from_utf8_lossy(&output.stdout))
}
