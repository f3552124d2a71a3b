//! A backup on the operator's disk.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tokio::io::{AsyncRead, AsyncWrite};

use crate::base::age;
use crate::base::problem::Problem;

const AGE_STARTS: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE"];

#[derive(Clone)]
pub struct Source {
    /// What the operator calls it.
    pub(crate) name: String,
    path: PathBuf,
    key: Option<age::Key>,
}

type Reader = Box<dyn AsyncRead + Unpin + Send>;

impl Source {
    /// If the file is encrypted, one of the files in `identities` must hold a key that opens it.
    pub fn new(name: &str, path: &Path, identities: &[PathBuf]) -> Result<Self, Problem> {
        let unreadable = |error: io::Error| problem!("cannot read {name}: {error}");
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err(problem!("{name} is not a regular file")
                .help("name a file: it is read once to verify it, and again for each member"));
        }
        let mut start = Vec::new();
        (File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)))
            .map_err(unreadable)?;
        let is_encrypted = AGE_STARTS.iter().any(|magic| start.starts_with(magic));
        let key = is_encrypted.then(|| age::Key::find(path, identities));
        let key = key.transpose().map_err(|tried| {
            let why = match tried.is_empty() {
                true => "it is encrypted, and there is no key to try".to_owned(),
                false => tried.join("; "),
            };
            problem!("cannot decrypt {name}: {why}")
                .help("name the private key of one of its recipients with --identity")
        })?;
        let (name, path) = (name.to_owned(), path.to_owned());
        Ok(Self { name, path, key })
    }

    pub(super) async fn open(&self) -> io::Result<Reader> {
        let file = tokio::fs::File::open(&self.path).await?;
        Ok(match &self.key {
            Some(key) => Box::new(
                key.decrypt(tokio::io::BufReader::with_capacity(1 << 20, file))
                    .await?,
            ),
            None => Box::new(file),
        })
    }
}

/// A backup being written beside its path. Unless it is finished, it is removed on drop.
pub(crate) struct Destination {
    pub path: PathBuf,
    recipients: Vec<String>,
    replace: bool,
    unfinished: PathBuf,
    /// Locked, which tells a backup that is running from one that was killed.
    file: File,
}

fn taken(path: &Path) -> Problem {
    problem!("{} exists already", path.display())
        .help("choose another name, or add --force to replace it")
}

impl Destination {
    /// Finds every fault that it can before a host is asked for anything.
    pub(crate) fn create(
        path: &Path,
        recipients: &[String],
        replace: bool,
    ) -> Result<Self, Problem> {
        let found = fs::symlink_metadata(path).ok();
        let names_file = found.as_ref().is_none_or(fs::Metadata::is_file)
            && !path.to_string_lossy().ends_with('/');
        let Some(name) = path.file_name().filter(|_| names_file) else {
            return Err(problem!("{} is not a regular file", path.display())
                .help("give --out the name of a file, such as backup.tar"));
        };
        if found.is_some() && !replace {
            return Err(taken(path));
        }
        if !recipients.is_empty() {
            age::check(recipients)?;
        }

        let unfinished = path.with_file_name(format!(".{}.provision-new", name.to_string_lossy()));
        if fs::symlink_metadata(&unfinished).is_ok_and(|left| left.is_file()) {
            if File::open(&unfinished)
                .is_ok_and(|left| matches!(left.try_lock(), Err(TryLockError::WouldBlock)))
            {
                return Err(problem!("another backup is writing {}", path.display())
                    .help("wait for it, or choose another name"));
            }
            let _ = fs::remove_file(&unfinished);
        }
        let created = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&unfinished);
        let file = created.map_err(|error| {
            problem!("cannot write {}: {error}", path.display())
                .help("name a file in a folder that exists and is yours")
        })?;
        // Some file systems have no locks.
        let _ = file.try_lock();
        Ok(Self {
            path: path.to_owned(),
            recipients: recipients.to_vec(),
            replace,
            unfinished,
            file,
        })
    }

    fn unwritable(&self, why: impl std::fmt::Display) -> Problem {
        problem!("cannot write {}: {why}", self.path.display())
    }

    /// The writer must be shut down before [`finish`](Self::finish).
    pub(crate) async fn writer(&self) -> Result<Box<dyn AsyncWrite + Unpin + Send>, Problem> {
        let file = (self.file.try_clone()).map_err(|error| self.unwritable(error))?;
        let file = tokio::fs::File::from_std(file);
        Ok(match self.recipients.is_empty() {
            true => Box::new(file),
            false => Box::new(age::encrypt(&self.recipients, file).await?),
        })
    }

    /// Gives the file its name, and returns its size.
    pub(crate) fn finish(self) -> Result<u64, Problem> {
        self.publish().map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => taken(&self.path),
            _ => self.unwritable(error),
        })
    }

    fn publish(&self) -> io::Result<u64> {
        self.file.sync_all()?;
        // Unlike a rename, a link never replaces. Not every file system has links.
        if self.replace || fs::hard_link(&self.unfinished, &self.path).is_err() {
            if !self.replace && fs::symlink_metadata(&self.path).is_ok() {
                return Err(ErrorKind::AlreadyExists.into());
            }
            fs::rename(&self.unfinished, &self.path)?;
        }
        let _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(self.file.metadata()?.len())
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.unfinished);
    }
}
