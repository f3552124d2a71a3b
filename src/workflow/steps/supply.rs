//! The programs and images that a host lacks.

use crate::event::{Change, Failure};
use crate::release::{File, Image};
use crate::workflow::run::Site;
use crate::workflow::variables;
use crate::{artifact, clean};

/// Where the roles put files under names that the user may have used too.
fn common_paths(site: &Site) -> Result<Vec<String>, Failure> {
    let (release, member) = (&site.run.project.supply()?.release, &site.here.member);
    let plugins = release.component("cni-plugins");
    let mut paths = Vec::new();
    for file in variables::files(release, &site.here)? {
        paths.push(match plugins.is_some_and(|own| own.files.contains(file)) {
            true => format!("/opt/cni/bin/{}", file.name),
            false => format!("/usr/local/bin/{}", file.name),
        });
    }
    let settings = [
        (member.is_node(), "/etc/containerd/config.toml"),
        (member.is_node(), "/etc/systemd/system/kubelet.service"),
        (member.etcd.is_some(), "/etc/etcd/etcd.env"),
        (member.etcd.is_some(), "/etc/systemd/system/etcd.service"),
    ];
    paths.extend(
        settings
            .iter()
            .filter(|(has, _)| *has)
            .map(|(_, path)| (*path).to_owned()),
    );
    Ok(paths)
}

pub async fn files(site: Site) -> Result<(), Failure> {
    send_files(&site, &variables::files(site.release()?, &site.here)?).await
}

pub async fn send_files(site: &Site, files: &[&File]) -> Result<(), Failure> {
    let (supply, host) = (site.run.project.supply()?, &site.here.host);
    let missing = artifact::missing_files(host, files).await?;
    if !missing.is_empty() {
        clean::keep_displaced(host, &site.step, site.mode(), common_paths(site)?).await?;
    }
    let changes = missing
        .iter()
        .map(|file| Change::new(format!("copy {}", file.staged_path())))
        .collect();
    site.change(
        "copy programs",
        changes,
        artifact::stage_files(&supply.bundle, host, &site.step, &missing),
    )
    .await
}

pub async fn images(site: Site) -> Result<(), Failure> {
    let images = variables::images(site.cluster(), site.release()?, &site.here)?;
    send_images(&site, &images).await
}

pub async fn send_images(site: &Site, images: &[&Image]) -> Result<(), Failure> {
    let (supply, host) = (site.run.project.supply()?, &site.here.host);
    let missing = artifact::missing_images(host, images).await?;
    let changes = missing
        .iter()
        .map(|image| Change::new(format!("load {}", image.name)))
        .collect();
    site.change(
        "load images",
        changes,
        artifact::load_images(&supply.bundle, host, &site.step, &missing),
    )
    .await
}
