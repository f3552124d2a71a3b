//! Helm itself: the release's, or else upstream's, staged on a host by content.

use std::path::PathBuf;

use tokio::sync::{Mutex, OnceCell};

use crate::artifacts::download::{Downloads, Source};
use crate::artifacts::release::{Arch, Catalogue, File, Release};
use crate::artifacts::{self, Bundle};
use crate::base::event::{Change, Failure, Mode};
use crate::base::graph::Step;
use crate::base::problem::Location;
use crate::ssh::Host;

/// What the steps of one run share.
#[derive(Default)]
pub struct Binaries {
    /// Upstream's, by [`Arch::ALL`].
    upstream: [OnceCell<Binary>; 2],
    /// Charts are installed side by side, and one of them sends helm.
    sending: Mutex<()>,
}

/// Where a step gets helm from.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub binaries: &'a Binaries,
    pub downloads: &'a Downloads,
    pub bundled: Option<(&'a Bundle, &'a Release)>,
    pub step: &'a Step,
    /// The whole run's, even while a step of it only looks.
    pub mode: Mode,
}

#[derive(Clone)]
pub(crate) struct Binary {
    pub version: semver::Version,
    pub file: File,
    /// On the operator's machine, for upstream's.
    cached: Option<PathBuf>,
}

impl Supply<'_> {
    pub(crate) async fn binary(&self, arch: Arch) -> Result<Binary, Failure> {
        let bundled = self.bundled.and_then(|(_, release)| {
            Some(Binary {
                version: release.component("helm")?.version.clone(),
                file: (release.files("helm", arch).find(|file| file.name == "helm"))?.clone(),
                cached: None,
            })
        });
        if let Some(binary) = bundled {
            return Ok(binary);
        }
        let [amd64, arm64] = &self.binaries.upstream;
        let cell = if arch == Arch::Amd64 { amd64 } else { arm64 };
        let fetched = cell.get_or_try_init(|| upstream(self.downloads, arch, self.step));
        fetched.await.cloned()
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
        let change = Change::new(format!("send helm {}", binary.version));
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

/// The catalogue's version, and its archive at upstream.
pub(crate) fn upstream_archive(arch: Arch) -> Result<(semver::Version, Source), Failure> {
    let catalogue = Catalogue::built_in().map_err(|problems| Failure::new(problems.to_string()))?;
    archive_in(&catalogue, None, "linux", arch)
}

/// The helm of the release `kubernetes`, or else of the newest. `os` is `linux` or `darwin`.
pub(crate) fn archive_in(
    catalogue: &Catalogue,
    kubernetes: Option<&semver::Version>,
    os: &str,
    arch: Arch,
) -> Result<(semver::Version, Source), Failure> {
    let named = kubernetes.and_then(|version| catalogue.entry(version));
    let version = (named.into_iter().chain(catalogue.entries().rev()))
        .find_map(|entry| entry.components.get("helm"))
        .ok_or_else(|| Failure::new("the catalogue names no version of helm"))?;
    let source = Source {
        url: format!("https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz"),
        sha256: catalogue
            .checksum("helm", version, arch)
            .filter(|_| os == "linux")
            .map(str::to_owned),
    };
    Ok((version.clone(), source))
}

async fn upstream(downloads: &Downloads, arch: Arch, step: &Step) -> Result<Binary, Failure> {
    let (version, source) = upstream_archive(arch)?;
    let member = format!("linux-{arch}/helm");
    let unpacked = unpack(downloads, &source, (&member, "helm"), arch, step).await;
    let (file, path) = unpacked.map_err(|mut failure| {
        let instead = "a bundle's release can carry a component `helm` in its place";
        failure.help = Some(match failure.help.take() {
            Some(help) => format!("{help}; {instead}"),
            None => instead.to_owned(),
        });
        failure
    })?;
    Ok(Binary {
        version,
        file,
        cached: Some(path),
    })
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
