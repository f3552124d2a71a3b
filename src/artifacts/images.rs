//! Images, brought into a host's runtime with no registry.

use std::collections::BTreeSet;

use super::Bundle;
use super::oci::{Manifest, archive};
use super::release::{Image, digest_hex};
use super::upload::unusable;
use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::{Host, Output, User};

/// Comes before a script that calls `ctr`.
pub(crate) fn with_ctr(script: Script) -> Script {
    Script::from_iter([Script::code(include_str!("ctr.sh")), script])
}

fn with_functions(call: Script) -> Script {
    let functions = concat!(include_str!("images.sh"), include_str!("cri_o.sh"));
    with_ctr(Script::from_iter([Script::code(functions), call]))
}

/// As `usable_images` prints it.
fn listing(image: &Image) -> String {
    format!("{} {}", image.name, image.digest)
}

fn listings(images: &[&Image]) -> String {
    Vec::from_iter(images.iter().map(|image| listing(image))).join("\n")
}

/// Those that the kubelet could not start: all of them where the runtime does not answer.
/// Read-only, in one round trip.
pub async fn missing_images<'a>(
    host: &Host,
    images: &[&'a Image],
) -> Result<Vec<&'a Image>, Failure> {
    if images.is_empty() {
        return Ok(Vec::new());
    }
    let script = with_functions(sh!("installed && usable_images"));
    let usable = host.run(&User::Root, &script).await?.text();
    let listed = Vec::from_iter(usable.lines().filter_map(|line| line.split_once(' ')));
    let mut missing = images.to_vec();
    missing.retain(|image| !listed.iter().any(|(name, digest)| image.is(name, digest)));
    Ok(missing)
}

/// The names of the pinned images that come from one of `repositories`. Read-only.
pub(crate) async fn pinned_images(
    host: &Host,
    repositories: &[&str],
) -> Result<Vec<String>, Failure> {
    let script = with_functions(sh!("installed && usable_images"));
    let usable = host.run(&User::Root, &script).await?.text();
    let names = usable.lines().filter_map(|line| line.split(' ').next());
    let ours = names.filter(|name| repositories.contains(&repository(name)));
    Ok(ours.map(str::to_owned).collect())
}

/// An image's name without its tag. One with a digest has a repository that no release names.
pub(crate) fn repository(name: &str) -> &str {
    name.rsplit_once(':')
        .map_or(name, |(repository, _)| repository)
}

/// Unpins them, and removes those that no container runs from.
pub(crate) async fn remove_images(host: &Host, names: &[String]) -> Result<(), Failure> {
    let script = with_functions(sh!("remove_images {}", Script::words(names)));
    let output = host.run(&User::Root, &script).await?;
    output
        .checked("remove images")
        .map(drop)
        .map_err(see_journal)
}

/// Sends the layers that the host lacks, and returns once the kubelet could start each image.
pub async fn load_images(
    bundle: &Bundle,
    host: &Host,
    step: &Step,
    images: &[&Image],
) -> Result<(), Failure> {
    if images.is_empty() {
        return Ok(());
    }
    bundle.verify(&[], images).await.map_err(unusable)?;
    let manifests = images.iter().map(|image| bundle.manifest(image));
    let manifests: Vec<Manifest> = manifests.collect::<Result<_, _>>()?;
    send(host, step, images, &manifests).await
}

/// As [`load_images`], from verified manifests in the order of `images`.
pub(super) async fn send(
    host: &Host,
    step: &Step,
    images: &[&Image],
    manifests: &[Manifest],
) -> Result<(), Failure> {
    let script = with_functions(sh!("import {}", listings(images)));

    let present = stored_blobs(host).await?;
    let mut output = import(host, step, &script, manifests, &present).await?;
    if !output.success() && !present.is_empty() {
        // containerd may have collected a blob since it listed it.
        output = import(host, step, &script, manifests, &BTreeSet::new()).await?;
    }
    await_usable(host, output, images).await
}

/// Imports the OCI layout that `prepare` completes in `folder` on the host, and removes the folder.
pub(super) async fn import_folder(
    host: &Host,
    prepare: Script,
    folder: &str,
    images: &[&Image],
) -> Result<(), Failure> {
    let script = with_functions(sh!(
        "{}\ntar -C {} -cf - oci-layout index.json blobs | import {} && rm -rf {}",
        prepare,
        folder,
        listings(images),
        folder
    ));
    let output = host.run(&User::Root, &script).await?;
    await_usable(host, output, images).await
}

async fn await_usable(host: &Host, imported: Output, images: &[&Image]) -> Result<(), Failure> {
    imported.checked("import images").map_err(see_journal)?;
    let expected = BTreeSet::from_iter(images.iter().map(|image| listing(image)));
    let (count, expected) = (expected.len(), Vec::from_iter(expected).join("\n"));
    let script = with_functions(sh!("await_images {} {}", count, expected));
    let observed = host.run(&User::Root, &script).await?;
    let observed = observed.checked("wait for the runtime to offer the imported images");
    observed.map(drop).map_err(see_journal)
}

async fn import(
    host: &Host,
    step: &Step,
    script: &Script,
    manifests: &[Manifest],
    present: &BTreeSet<String>,
) -> Result<Output, Failure> {
    let archive = archive(manifests, present)
        .map_err(|error| failure!("cannot make an image archive: {error}"))?;
    archive.send(host, step, "images", script).await
}

async fn stored_blobs(host: &Host) -> Result<BTreeSet<String>, Failure> {
    let script = with_functions(sh!("stored_blobs"));
    let output = host.run(&User::Root, &script).await?;
    let digests = output
        .checked("ask the runtime for its content")
        .map_err(see_journal)?
        .text();
    Ok(digests.lines().filter_map(digest_hex).collect())
}

fn see_journal(failure: Failure) -> Failure {
    failure.with_help(
        "see `journalctl -u '*containerd' -u crio` on the host, and the free space in /var/lib and /opt",
    )
}
