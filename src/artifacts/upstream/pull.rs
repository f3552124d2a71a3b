//! `artifacts.delivery: pull`: a host downloads what it lacks, and puts it to use.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::origin_of;
use super::remote::{Remote, WORK_FOLDER, saved_path};
use crate::artifacts::download::{Downloads, Progress, Transport};
use crate::artifacts::oci::{OCI_MANIFEST, layout_files};
use crate::artifacts::release::{File, Image};
use crate::artifacts::{files, images};
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::User;

pub(crate) async fn pull_files(
    remote: &Remote<'_>,
    wanted: &[&File],
    progress: Progress<'_>,
) -> Result<(), Failure> {
    let mut by_download = BTreeMap::new();
    for file in wanted {
        let key = (&origin_of(file)?.url, &file.sha256);
        by_download.entry(key).or_insert_with(Vec::new).push(*file);
    }
    for ((url, sha256), binaries) in by_download {
        let request = remote.settings.request_for(url)?;
        remote.save(&request, sha256, progress).await?;
        let (saved, unpacked) = (saved_path(sha256), format!("{WORK_FOLDER}/unpacked"));
        let mut script = Script::code(files::FUNCTIONS);
        if binaries.iter().any(|file| file.member().is_some()) {
            script.push(sh!("unpack {} {}", saved, unpacked));
        }
        for file in binaries {
            let from = file.member().map(|name| format!("{unpacked}/{name}"));
            let from = from.as_ref().unwrap_or(&saved);
            let folder = file.staged_folder();
            script.push(sh!("take {} {} {} {}", folder, file.name, from, sha256));
        }
        script.push(sh!("rm -rf {} {}", saved, unpacked));
        let output = remote.host.run(&User::Root, &script).await?;
        output.checked(&format!("unpack {url}"))?;
    }
    Ok(())
}

/// The runtime imports them as it does those that are sent, so both deliveries leave the same.
pub(crate) async fn pull_images(
    downloads: &Downloads,
    remote: &Remote<'_>,
    registry: Option<&str>,
    wanted: &[&Image],
    progress: Progress<'_>,
) -> Result<(), Failure> {
    let (mut script, mut entries, mut found) = (Script::default(), Vec::new(), Vec::new());
    let write = |text: &str, path: String| sh!("printf %s {} >{} || exit", text, path);
    for image in wanted {
        let arch = image.arch.to_string();
        let pulling = downloads.pull_image_by(remote, registry, &image.name, &arch, progress);
        let pulled = pulling.await?;
        let manifest = String::from_utf8_lossy(&pulled.manifest);
        let json: Value = serde_json::from_str(&manifest).unwrap_or_default();
        let sha256 = pulled.digest.trim_start_matches("sha256:");
        script.push(write(&manifest, saved_path(sha256)));
        entries.push(json!({
            "mediaType": json["mediaType"].as_str().unwrap_or(OCI_MANIFEST),
            "digest": pulled.digest,
            "size": pulled.manifest.len(),
            "annotations": {"io.containerd.image.name": image.name},
        }));
        found.push(Image {
            digest: pulled.digest.clone(),
            ..(*image).clone()
        });
    }
    for (name, content) in layout_files(entries) {
        script.push(write(&content, format!("{WORK_FOLDER}/{name}")));
    }
    progress("importing images".into());
    images::import_folder(remote.host, script, WORK_FOLDER, &Vec::from_iter(&found)).await
}
