//! Helm: in each release for the hosts, and on this machine to render charts.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use semver::Version;
use tempfile::TempPath;

use super::create::BundleSpec;
use crate::addons::catalogue::tools;
use crate::addons::helm_binary;
use crate::artifacts::download::{Fetched, Progress};
use crate::artifacts::release::{Arch, Component, File, Release};
use crate::artifacts::{upstream, verified_path};
use crate::base::event::Failure;
use crate::config::addon::Source;
use crate::config::entry::Facts;

impl BundleSpec {
    fn needs_helm(&self) -> bool {
        let facts = Facts::offline(&self.cluster);
        let declared = self.cluster.enabled_addons();
        let addons = declared.flat_map(|declared| declared.addon(&facts));
        let mut sources = addons.flat_map(|addon| addon.sources);
        self.cluster.options::<tools::Helm>().is_some()
            || sources.any(|source| matches!(source, Source::Chart(_)))
    }

    /// As a component, it also suits a later provision that would download another version.
    pub(crate) async fn add_helm(
        &self,
        release: &mut Release,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let archs = &self.request.archs;
        let has_it = |arch: &Arch| helm_of(release, *arch).is_some();
        if archs.iter().all(has_it) || !self.needs_helm() {
            return Ok(());
        }
        let mut files = Vec::new();
        for arch in archs.iter().copied() {
            let (version, stored) = self.download_helm("linux", arch, progress).await?;
            files.push(File {
                name: "helm".into(),
                arch,
                sha256: stored.sha256,
                size: stored.path.metadata().map_or(0, |meta| meta.len()),
                path: stored.path,
                origin: None,
                location: release.location.clone(),
            });
            let helm = Component {
                version,
                files: files.clone(),
                images: Vec::new(),
            };
            release.components.insert("helm".into(), helm);
        }
        Ok(())
    }

    /// The source's, or else upstream's.
    pub(crate) async fn local_helm(&self, progress: Progress<'_>) -> Result<TempPath, Failure> {
        let failed = |error: io::Error| failure!("cannot make helm runnable: {error}");
        let os = std::env::consts::OS.replace("macos", "darwin");
        let arch = Arch::from_uname(std::env::consts::ARCH)
            .ok_or_else(|| Failure::new("charts can be gathered only on amd64 and arm64"))?;
        let bundled = helm_of(&self.target, arch);
        let path = match self.source.as_ref().zip(bundled).filter(|_| os == "linux") {
            Some((source, file)) => verified_path(source, file).await?,
            None => self.download_helm(&os, arch, progress).await?.1.path,
        };
        // Not in /tmp, which hardened systems mount with noexec.
        executable(&path, &self.downloads.settings().cache_folder()?).map_err(failed)
    }

    async fn download_helm(
        &self,
        os: &str,
        arch: Arch,
        progress: Progress<'_>,
    ) -> Result<(Version, Fetched), Failure> {
        let (downloads, catalogue) = (&self.downloads, &self.catalogue);
        let version = helm_binary::version(catalogue, Some(&self.target));
        let source =
            helm_binary::archive(downloads, catalogue, &version, (os, arch), progress).await?;
        let mut unpacked = self.helms.lock().await;
        if let Some(known) = unpacked.get(&source.url) {
            return Ok((version, known.clone()));
        }
        let member = format!("{os}-{arch}/helm");
        let (stored, _) = upstream::unpack(&self.downloads, &source, &member, progress).await?;
        unpacked.insert(source.url, stored.clone());
        Ok((version, stored))
    }
}

fn helm_of(release: &Release, arch: Arch) -> Option<&File> {
    release.files("helm", arch).find(|file| file.name == "helm")
}

fn executable(binary: &Path, folder: &Path) -> io::Result<TempPath> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::with_prefix_in(".helm", folder.canonicalize()?)?;
    io::copy(&mut fs::File::open(binary)?, &mut file)?;
    file.as_file()
        .set_permissions(fs::Permissions::from_mode(0o700))?;
    Ok(file.into_temp_path())
}
