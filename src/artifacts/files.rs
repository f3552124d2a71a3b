//! Binaries, staged on a host by content.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::Bundle;
use super::release::{File, STAGING_FOLDER};
use super::upload::{Upload, unusable};
use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::{Host, User};

pub(super) const FUNCTIONS: &str = include_str!("files.sh");

/// A verified binary on the operator's machine.
pub(crate) struct LocalBinary<'a> {
    pub file: &'a File,
    pub path: PathBuf,
    /// Of the binary itself. `file.sha256` may be that of its archive.
    pub sha256: String,
    pub size: u64,
}

impl LocalBinary<'_> {
    /// As a bundle would list it, but with an absolute path.
    pub(crate) fn described(self) -> File {
        File {
            sha256: self.sha256,
            size: self.size,
            path: self.path,
            origin: None,
            ..self.file.clone()
        }
    }
}

/// Those that the host lacks or holds damaged. Read-only, in one round trip.
pub async fn missing_files<'a>(host: &Host, files: &[&'a File]) -> Result<Vec<&'a File>, Failure> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut script = Script::code(FUNCTIONS);
    let paths = files.iter().map(|file| file.staged_path());
    script.push(sh!("look_at {}", Script::words(paths)));
    for file in files {
        script.push(sh!(
            "if is_staged {} {} {}; then echo {}; fi",
            file.staged_folder(),
            file.name,
            file.sha256,
            file.staged_path()
        ));
    }
    let output = host.run(&User::Root, &script).await?;
    let staged = output.checked("look for staged files")?.text();
    let mut missing = files.to_vec();
    missing.retain(|file| !staged.lines().any(|path| path == file.staged_path()));
    Ok(missing)
}

/// The staged paths of other builds of `current`'s files that nothing on the host uses. Read-only.
pub(crate) async fn outdated_files(host: &Host, current: &[&File]) -> Result<Vec<String>, Failure> {
    let names = BTreeSet::from_iter(current.iter().map(|file| &file.name));
    let script = sh!(
        "{}\nunused_files {}",
        Script::code(FUNCTIONS),
        Script::words(names)
    );
    let output = host.run(&User::Root, &script).await?;
    let unused = output.checked("look for unused files")?.text();
    let is_outdated = |path: &&str| current.iter().all(|file| file.staged_path() != *path);
    Ok(unused
        .lines()
        .filter(is_outdated)
        .map(str::to_owned)
        .collect())
}

pub(crate) async fn remove_files(host: &Host, paths: &[String]) -> Result<(), Failure> {
    let script = sh!(
        "{}\nunstage {}",
        Script::code(FUNCTIONS),
        Script::words(paths)
    );
    let output = host.run(&User::Root, &script).await?;
    output.checked("remove staged files").map(drop)
}

/// Sends them all in one stream. Each gets its name only once the host has verified it.
pub async fn stage_files(
    bundle: &Bundle,
    host: &Host,
    step: &Step,
    files: &[&File],
) -> Result<(), Failure> {
    if files.is_empty() {
        return Ok(());
    }
    bundle.verify(files, &[]).await.map_err(unusable)?;
    let located = files.iter().map(|file| (*file, bundle.file(file).path));
    stage_verified(host, step, &Vec::from_iter(located)).await
}

/// Where the bundle has `file`, once it is known to be undamaged.
pub(crate) async fn verified_path(bundle: &Bundle, file: &File) -> Result<PathBuf, Failure> {
    bundle.verify(&[file], &[]).await.map_err(unusable)?;
    Ok(bundle.file(file).path)
}

/// As [`stage_files`], each from a path on the operator's machine.
pub(crate) async fn stage_verified(
    host: &Host,
    step: &Step,
    files: &[(&File, PathBuf)],
) -> Result<(), Failure> {
    let binaries = files.iter().map(|(file, path)| LocalBinary {
        file,
        path: path.clone(),
        sha256: file.sha256.clone(),
        size: file.size,
    });
    stage_binaries(host, step, &Vec::from_iter(binaries)).await
}

pub(crate) async fn stage_binaries(
    host: &Host,
    step: &Step,
    binaries: &[LocalBinary<'_>],
) -> Result<(), Failure> {
    let mut script = Script::code(FUNCTIONS);
    let mut upload = Upload::default();
    for binary in binaries {
        let (file, sha256, size) = (binary.file, &binary.sha256, binary.size);
        let (folder, name, of) = (file.staged_folder(), &file.name, &file.sha256);
        script.push(sh!(
            "receive {} {} {} {} {}",
            folder,
            name,
            sha256,
            size,
            of
        ));
        upload.file(binary.path.clone(), size);
    }
    let output = upload.send(host, step, "files", &script).await?;
    output.checked("stage files").map(drop).map_err(|failure| {
        failure.with_help(format!(
            "check that {STAGING_FOLDER} is writable and has room, then run again"
        ))
    })
}
