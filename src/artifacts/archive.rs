//! A bundle as one file: a tar, compressed or not.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use tar::EntryType;

use super::Bundle;
use super::download::Settings;
use crate::base::problem::{Problem, Problems};
use crate::base::{hash, untar};

const GZIP: [u8; 2] = [0x1f, 0x8b];
pub(super) const BUFFER_BYTES: usize = 256 << 10;
/// A cut archive lacks hundreds of files.
const MOST_NAMED: usize = 5;

/// Whether a bundle of this name is one file.
pub(crate) fn is_archive(path: &Path) -> bool {
    is_compressed(path) || path.extension().is_some_and(|end| end == "tar")
}

pub(super) fn is_compressed(path: &Path) -> bool {
    let name = path.to_string_lossy();
    name.ends_with(".tar.gz") || name.ends_with(".tgz")
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path)?);
    Ok(match file.fill_buf()?.starts_with(&GZIP) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    })
}

/// The start of the first entry, if that is `bundle.yaml`.
pub(super) fn marker(archive: &Path) -> Option<String> {
    let found = untar::each(open(archive).ok()?, |first| {
        let is_marker = first.path()? == Path::new("bundle.yaml");
        let start = io::read_to_string(first.take(4096))?;
        Ok(ControlFlow::Break(is_marker.then_some(start)))
    });
    found.ok()??
}

/// The folder of the bundle at `path`. An archive is unpacked into the cache, once while it stays the same.
pub(crate) fn folder_of(path: &Path, settings: &Settings) -> Result<PathBuf, Problems> {
    let Some(state) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else {
        return Ok(path.to_owned());
    };
    let cache = (settings.cache_folder()).map_err(|why| Problem::new(why.message.clone()))?;
    let failed = |error: io::Error| {
        let (path, cache) = (path.display(), cache.display());
        problem!("cannot unpack {path} in {cache}: {error}")
            .help("artifacts.cache names another folder")
    };
    let real = path.canonicalize().map_err(failed)?;
    let name = hash::sha256(real.as_os_str().as_encoded_bytes());
    let file_name = real.file_name().unwrap_or_default().to_string_lossy();
    let home = cache.join(format!("bundles/{file_name:.40}-{name:.16}"));
    let made = (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&home);
    made.map_err(failed)?;
    let guard = File::open(&home).map_err(failed)?;
    // NFS cannot lock a folder. The result still gets its name whole.
    let _ = guard.lock();
    let (inode, size, changed) = (state.ino(), state.len(), state.ctime());
    let folder = home.join(format!("{inode}-{size}-{changed}.{}", state.ctime_nsec()));
    if !folder.is_dir() {
        for earlier in fs::read_dir(&home).map_err(failed)?.flatten() {
            let lock = File::open(earlier.path()).map(|dir| dir.try_lock());
            if !matches!(lock, Ok(Err(fs::TryLockError::WouldBlock))) {
                let _ = fs::remove_dir_all(earlier.path());
            }
        }
        let partial = tempfile::tempdir_in(&home).map_err(failed)?;
        if let Err(error) = unpack(path, partial.path()) {
            return Err(match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => failed(error).into(),
                _ => refusal(path, &error, &top(partial.path())),
            });
        }
        if !top(partial.path()).join("bundle.yaml").is_file() {
            let message = format!("{} is not a bundle: it has no bundle.yaml", path.display());
            return Err(Problem::new(message).into());
        }
        fs::rename(top(partial.path()), &folder).map_err(failed)?;
    }
    // Held until the process ends, so that no other run removes the folder under this one.
    let in_use = File::open(&folder).map_err(failed)?;
    let _ = in_use.lock_shared();
    std::mem::forget(in_use);
    Ok(folder)
}

/// `tar -cf bundle.tar bundle` puts everything one level down.
fn top(folder: &Path) -> PathBuf {
    let inner = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut candidates = std::iter::once(folder.to_owned()).chain(inner.map(|e| e.path()));
    let found = candidates.find(|dir| dir.join("bundle.yaml").is_file());
    found.unwrap_or_else(|| folder.to_owned())
}

/// Also names what is damaged, as far as the part that was unpacked tells.
fn refusal(archive: &Path, error: &io::Error, partial: &Path) -> Problems {
    let name = archive.display().to_string();
    let first = problem!("{name} is not a sound bundle: {error}");
    let mut problems = Problems::from(first.help("copy or create it again"));
    let damage = match Bundle::open(partial) {
        Ok(bundle) => bundle.damage(),
        Err(found) if partial.join("bundle.yaml").exists() => found,
        Err(_) => Problems::default(),
    };
    let inside = partial.canonicalize().unwrap_or_default();
    for mut problem in damage.0.into_iter().take(MOST_NAMED) {
        problem.message = problem.message.replace(&*inside.to_string_lossy(), &name);
        problem.location = None;
        problems.push(problem);
    }
    problems
}

fn inward(path: &Path) -> io::Result<&Path> {
    let is_inward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    match path.components().all(is_inward) {
        true => Ok(path),
        false => Err(io::Error::other(format!("{path:?} leads outside it"))),
    }
}

/// Makes nothing but folders and plain files, so no path can be led out of `folder`.
fn unpack(archive: &Path, folder: &Path) -> io::Result<()> {
    let mut archive = open(archive)?;
    untar::each(&mut archive, |entry| {
        let name = entry.path()?.into_owned();
        let path = folder.join(inward(&name)?);
        let mut place = || {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            match entry.header().entry_type() {
                EntryType::Directory => fs::create_dir_all(&path),
                EntryType::XGlobalHeader => Ok(()),
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let file = File::create_new(&path)?;
                    let mut file = BufWriter::with_capacity(BUFFER_BYTES, file);
                    let size = io::copy(entry, &mut file)?;
                    file.flush()?;
                    // The folder's name promises that it is whole, also after a power cut.
                    file.get_ref().sync_data()?;
                    match size == entry.size() {
                        true => Ok(()),
                        false => Err(io::Error::other("it is cut short")),
                    }
                }
                EntryType::Link => {
                    let target = entry.link_name()?.unwrap_or_default();
                    fs::hard_link(folder.join(inward(&target)?), &path)
                }
                _ => Err(io::Error::other("it is neither a plain file nor a folder")),
            }
        };
        place().map_err(|error| io::Error::new(error.kind(), format!("{name:?}: {error}")))?;
        Ok(ControlFlow::<()>::Continue(()))
    })?;
    // gzip's own checksum is at the very end.
    io::copy(&mut archive, &mut io::sink()).map(drop)
}
