//! Helm itself: the release's, or else upstream's, staged on a host by content.

use std::collections::BTreeMap;
use std::path::PathBuf;

use semver::Version;
use tokio::sync::Mutex;

use crate::artifacts::download::{Downloads, Progress, Source};
use crate::artifacts::release::{Arch, Catalogue, File, Origin, Release};
use crate::artifacts::{self, Bundle};
use crate::base::event::{Change, Failure, Mode};
use crate::base::graph::Step;
use crate::base::problem::Location;
use crate::ssh::Host;

/// What the steps of one run share.
#[derive(Default)]
pub struct Binaries {
    upstream: Mutex<BTreeMap<(Version, Arch), Binary>>,
    /// Charts are installed side by side, and one of them sends helm.
    sending: Mutex<()>,
}

/// Where a step gets helm from.
#[derive(Clone)]
pub struct Supply<'a> {
    pub version: Version,
    pub catalogue: &'a Catalogue,
    pub binaries: &'a Binaries,
    pub downloads: &'a Downloads,
    pub bundled: Option<(&'a Bundle, &'a Release)>,
    pub step: &'a Step,
    /// The whole run's, even while a step of it only looks.
    pub mode: Mode,
}

#[derive(Clone)]
pub(crate) struct Binary {
    pub file: File,
    /// On the operator's machine, for upstream's.
    cached: Option<PathBuf>,
}

impl Supply<'_> {
    pub(crate) async fn binary(&self, arch: Arch) -> Result<Binary, Failure> {
        let bundled = self.bundled.and_then(|(_, release)| {
            (release.component("helm")).filter(|helm| helm.version == self.version)?;
            Some(Binary {
                file: (release.files("helm", arch).find(|file| file.name == "helm"))?.clone(),
                cached: None,
            })
        });
        if let Some(binary) = bundled {
            return Ok(binary);
        }
        let (mut known, key) = (
            self.binaries.upstream.lock().await,
            (self.version.clone(), arch),
        );
        if let Some(binary) = known.get(&key) {
            return Ok(binary.clone());
        }
        let binary = Box::pin(self.download(arch)).await.map_err(|mut failure| {
            let others = failure.help.take().map(|help| format!("{help}; "));
            let instead = "a bundle's release can carry a component `helm` in its place";
            failure.with_help(others.unwrap_or_default() + instead)
        })?;
        known.insert(key, binary.clone());
        Ok(binary)
    }

    async fn download(&self, arch: Arch) -> Result<Binary, Failure> {
        let (downloads, progress) = (self.downloads, |text| self.step.progress(text));
        let source = archive(
            downloads,
            self.catalogue,
            &self.version,
            ("linux", arch),
            &progress,
        )
        .await?;
        let member = format!("linux-{arch}/helm");
        let (file, path) = unpack(downloads, &source, (&member, "helm"), arch, self.step).await?;
        let cached = Some(path);
        Ok(Binary { file, cached })
    }

    /// Makes sure that `host` has helm at [`File::staged_path`], or in a plan only tells.
    pub(crate) async fn put_on(
        &self,
        host: &Host,
        arch: Arch,
    ) -> Result<(Binary, Option<Change>), Failure> {
        let binary = self.binary(arch).await?;
        let _guard = self.binaries.sending.lock().await;
        if artifacts::missing_files(host, &[&binary.file])
            .await?
            .is_empty()
        {
            return Ok((binary, None));
        }
        if self.mode == Mode::Apply {
            let local = self.local(&binary).await?;
            artifacts::stage_verified(host, self.step, &[(&binary.file, local)]).await?;
        }
        let change = Change::new(format!("send helm {}", self.version));
        Ok((binary, Some(change)))
    }

    /// Its verified file on the operator's machine.
    pub(crate) async fn local(&self, binary: &Binary) -> Result<PathBuf, Failure> {
        match (&binary.cached, self.bundled) {
            (Some(path), _) => Ok(path.clone()),
            (None, Some((bundle, _))) => artifacts::verified_path(bundle, &binary.file).await,
            (None, None) => Err(Failure::new("the bundle that holds helm is not open")),
        }
    }
}

/// That of `release`, or else the catalogue's for it, or else for the newest release.
pub(crate) fn version(catalogue: &Catalogue, release: Option<&Release>) -> Version {
    let own = release.and_then(|release| release.component("helm"));
    let named = release.and_then(|release| catalogue.entry(&release.version));
    let mut entries = named.into_iter().chain(catalogue.entries().rev());
    let listed = entries.find_map(|entry| entry.components.get("helm"));
    let found = own.map(|helm| &helm.version).or(listed);
    found.cloned().unwrap_or(Version::new(0, 0, 0))
}

/// Upstream's archive, with the catalogue's checksum or else the published one. `os` is `linux` or `darwin`.
pub(crate) async fn archive(
    downloads: &Downloads,
    catalogue: &Catalogue,
    version: &Version,
    (os, arch): (&str, Arch),
    progress: Progress<'_>,
) -> Result<Source, Failure> {
    let url = format!("https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz");
    let origin = Origin {
        checksums: Some(format!("{url}.sha256sum")),
        url: url.clone(),
        members: Vec::new(),
    };
    let known = catalogue.checksum("helm", version, arch);
    let sha256 = Some(match known.filter(|_| os == "linux") {
        Some(sum) => sum.to_owned(),
        None => artifacts::upstream::checksum(downloads, &origin, progress).await?,
    });
    Ok(Source { url, sha256 })
}

/// The file `member` of a `.tar.gz`, as a binary called `name`, and where it is in the cache.
pub(crate) async fn unpack(
    downloads: &Downloads,
    source: &Source,
    (member, name): (&str, &str),
    arch: Arch,
    step: &Step,
) -> Result<(File, PathBuf), Failure> {
    let progress = |text| step.progress(text);
    let (stored, size) = artifacts::upstream::unpack(downloads, source, member, &progress).await?;
    let file = File {
        name: name.into(),
        arch,
        sha256: stored.sha256,
        size,
        path: name.into(),
        origin: None,
        location: Location::new(&stored.path, 0),
    };
    Ok((file, stored.path))
}
