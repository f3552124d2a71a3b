//! Writes a bundle, so that it looks like one only once it is whole.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Contents;
use super::archive::{self, BUFFER_BYTES};
use crate::base::problem::Problem;

const MARKER: &str = "bundle.yaml";
/// All that a bundle's folder has of ours. The marker is the first to go and the last to come.
const PARTS: [&str; 6] = [
    MARKER,
    Contents::FILE,
    "releases",
    "downloads",
    "files",
    "images",
];
const PARTIAL: &str = ".provision-partial";

enum Item {
    Bytes(Vec<u8>),
    Copy { from: PathBuf, sha256: String },
}

/// What a bundle is to hold, by its path there.
#[derive(Default)]
pub(crate) struct Packing(BTreeMap<PathBuf, Item>);

/// Fails at the end of a file that is not the promised one.
struct Verifying<'a> {
    file: io::Take<File>,
    hash: Context,
    from: &'a Path,
    sha256: &'a str,
}

impl Read for Verifying<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hash.update(buffer.get(..count).unwrap_or_default());
        if count > 0 || buffer.is_empty() {
            return Ok(count);
        }
        match hex::encode(self.hash.clone().finish()) {
            found if found == self.sha256 => Ok(0),
            found => Err(io::Error::other(format!(
                "{} is damaged: its checksum is {found}, not {}",
                self.from.display(),
                self.sha256
            ))),
        }
    }
}

impl Item {
    fn open(&self) -> io::Result<(u64, Box<dyn Read + '_>)> {
        match self {
            Self::Bytes(bytes) => Ok((bytes.len() as u64, Box::new(bytes.as_slice()))),
            Self::Copy { from, sha256 } => {
                let named = |error| io::Error::other(format!("{}: {error}", from.display()));
                let file = File::open(from).map_err(named)?;
                let size = file.metadata()?.len();
                let verifying = Verifying {
                    file: file.take(size),
                    hash: Context::new(&SHA256),
                    from,
                    sha256,
                };
                let buffered = io::BufReader::with_capacity(BUFFER_BYTES, verifying);
                Ok((size, Box::new(buffered)))
            }
        }
    }
}

fn mode(path: &Path) -> u32 {
    if path.starts_with("files") {
        0o755
    } else {
        0o644
    }
}

impl Packing {
    pub(crate) fn bytes(&mut self, path: impl Into<PathBuf>, bytes: impl Into<Vec<u8>>) {
        self.0.insert(path.into(), Item::Bytes(bytes.into()));
    }

    pub(crate) fn copy(&mut self, path: impl Into<PathBuf>, from: PathBuf, sha256: &str) {
        let sha256 = sha256.to_owned();
        self.0.insert(path.into(), Item::Copy { from, sha256 });
    }

    /// The file that is to be copied to `path`, and its checksum.
    pub(crate) fn origin(&self, path: &Path) -> Option<(&Path, &str)> {
        match self.0.get(path)? {
            Item::Copy { from, sha256 } => Some((from, sha256)),
            Item::Bytes(_) => None,
        }
    }

    /// In the order of [`PARTS`], so that what is left of a cut archive can tell what it lacks.
    fn items(&self) -> impl Iterator<Item = (&PathBuf, &Item)> {
        let of = |part| self.0.iter().filter(move |item| item.0.starts_with(part));
        PARTS.into_iter().flat_map(of)
    }

    /// The same items give the same bytes.
    fn write_tar(&self, output: &mut dyn Write) -> io::Result<u64> {
        let (mut builder, mut total) = (tar::Builder::new(output), 0);
        for (path, item) in self.items() {
            let (size, content) = item.open()?;
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Regular);
            header.set_size(size);
            header.set_mode(mode(path));
            header.set_uid(0);
            header.set_gid(0);
            builder.append_data(&mut header, path, content)?;
            total += size;
        }
        builder.finish().map(|()| total)
    }

    fn write_archive(&self, file: &Path, is_compressed: bool) -> io::Result<u64> {
        let mut output = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(file)?);
        let total = if is_compressed {
            // Much of a bundle is compressed layers, on which a higher level gains nothing.
            let mut compressed = GzEncoder::new(&mut output, Compression::fast());
            let total = self.write_tar(&mut compressed)?;
            compressed.finish().map(|_| total)?
        } else {
            self.write_tar(&mut output)?
        };
        output.flush()?;
        output.get_ref().sync_all().map(|()| total)
    }

    fn write_folder(&self, folder: &Path) -> io::Result<u64> {
        let mut total = 0;
        for (path, item) in Vec::from_iter(self.items()).into_iter().rev() {
            let (mut content, target) = (item.open()?.1, folder.join(path));
            fs::create_dir_all(target.parent().unwrap_or(folder))?;
            let mut options = File::options();
            let file = options.write(true).create_new(true).mode(mode(path));
            let mut file = BufWriter::with_capacity(BUFFER_BYTES, file.open(target)?);
            total += io::copy(&mut content, &mut file)?;
            file.flush()?;
            file.get_ref().sync_all()?;
        }
        Ok(total)
    }
}

/// A place that may be written: a new one, or a bundle that was written this way.
pub(crate) struct Destination(PathBuf);

fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(state) if state.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// A file among the bundle's own that it does not account for, and that replacing it would delete.
fn foreign_file(folder: &Path) -> Option<PathBuf> {
    let read = |path: &Path| fs::read_to_string(folder.join(path)).unwrap_or_default();
    let contents = read(Contents::FILE.as_ref());
    // A run that was killed while it replaced the bundle has left parts of it.
    if contents.is_empty() || folder.join(PARTIAL).is_dir() {
        return None;
    }
    let (mut pending, mut files) = (Vec::from_iter(PARTS.map(PathBuf::from)), Vec::new());
    while let Some(path) = pending.pop() {
        match folder.join(&path).symlink_metadata() {
            Ok(state) if state.is_dir() => {
                let entries = fs::read_dir(folder.join(&path)).into_iter().flatten();
                pending.extend(entries.flatten().map(|entry| path.join(entry.file_name())));
            }
            Ok(_) => files.push(path),
            Err(_) => {}
        }
    }
    files.into_iter().find(|path| {
        let text = path.to_string_lossy();
        let (place, name) = text.rsplit_once('/').unwrap_or(("", &text));
        let is_listed = |name: &str| contents.contains(&format!("\"{name}\""));
        !match place {
            "" => true,
            "releases" => name.strip_suffix(".yaml").is_some_and(is_listed),
            "downloads" => is_listed(name),
            "images" => ["index.json", "oci-layout"].contains(&name),
            "images/blobs/sha256" => super::pins::sha256(name).is_some(),
            _ => matches!(
                Vec::from_iter(place.split('/'))[..],
                ["files", _, _, "amd64" | "arm64"]
            ),
        }
    })
}

impl Destination {
    pub(crate) fn new(path: &Path) -> Result<Self, Problem> {
        let is_ours =
            |marker: Option<String>| marker.is_some_and(|text| text.contains("\ncontents: "));
        let is_free = match fs::read_dir(path) {
            _ if !path.exists() => true,
            _ if archive::is_archive(path) => path.is_file() && is_ours(archive::marker(path)),
            Ok(entries) => {
                let mut names = entries.flatten().map(|entry| entry.file_name());
                is_ours(fs::read_to_string(path.join(MARKER)).ok())
                    || path.join(PARTIAL).is_dir()
                    || names.all(|name| {
                        name == "lost+found" || name.as_encoded_bytes().starts_with(b".")
                    })
            }
            Err(_) => false,
        };
        if !is_free {
            let message = format!(
                "{} exists, and `bundle create` did not make it",
                path.display()
            );
            return Err(Problem::new(message).help("remove it, or give --out another name"));
        }
        if let Some(file) = foreign_file(path) {
            let file = path.join(file);
            let message = format!("{} is not the bundle's, and would be lost", file.display());
            return Err(Problem::new(message).help("move it away, or give --out another name"));
        }
        Ok(Self(path.to_owned()))
    }

    /// Replaces what is there, and returns the size of the contents.
    pub(crate) fn write(&self, packing: &Packing) -> io::Result<u64> {
        // For a folder it lies inside, since that may be a mount point.
        let partial = match archive::is_archive(&self.0) {
            true => {
                let name = self.0.file_name().unwrap_or_default().to_string_lossy();
                self.0.with_file_name(format!(".{name}{PARTIAL}"))
            }
            false => self.0.join(PARTIAL),
        };
        let was_interrupted = partial.exists();
        fs::create_dir_all(&partial)?;
        let lock = File::open(&partial)?;
        if matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock)) {
            return Err(io::Error::other("another run is writing it"));
        }
        let new = partial.join("new");
        remove(&new)?;
        let written = match archive::is_archive(&self.0) {
            true => packing.write_archive(&new, archive::is_compressed(&self.0)),
            false => packing.write_folder(&new),
        };
        // Where an earlier run took the marker away, only `partial` shows that the folder is ours.
        let total =
            written.inspect_err(|_| drop(remove(if was_interrupted { &new } else { &partial })))?;
        self.take_over(&new)?;
        remove(&partial).map(|()| total)
    }

    fn take_over(&self, new: &Path) -> io::Result<()> {
        if new.is_file() {
            return fs::rename(new, &self.0);
        }
        PARTS
            .iter()
            .try_for_each(|part| remove(&self.0.join(part)))?;
        let mut parts = PARTS.iter().rev().filter(|part| new.join(part).exists());
        parts.try_for_each(|part| fs::rename(new.join(part), self.0.join(part)))
    }
}
