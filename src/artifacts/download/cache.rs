//! The cache on disk. `sha256/SUM` is a whole file; `partial/NAME` is one on its way, and belongs
//! to whoever has locked `partial/NAME.turn`.

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::{Fetched, Progress};
use crate::base::event::Failure;
use crate::base::hash;

pub(super) struct Cache(pub PathBuf);

pub(super) struct Partial {
    path: PathBuf,
    file: tokio::fs::File,
    pub length: u64,
    _lock: fs::File,
}

pub(super) async fn sha256_of(path: &Path) -> io::Result<String> {
    let file = fs::File::open(path)?;
    tokio::task::spawn_blocking(move || hash::sha256_of(file)).await?
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Failure + '_ {
    move |error| {
        failure!("cannot use {}: {error}", path.display())
            .with_help("downloads are kept there; artifacts.cache names another folder")
    }
}

impl Cache {
    /// A damaged file counts as absent, and the next download replaces it.
    pub(crate) async fn find(&self, sha256: &str) -> Result<Option<Fetched>, Failure> {
        let path = self.0.join("sha256").join(sha256);
        match sha256_of(&path).await {
            Ok(found) if found == sha256 => Ok(Some(Fetched {
                path,
                sha256: found,
            })),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(unusable(&path)(error)),
            _ => Ok(None),
        }
    }

    /// Private, since some files came with credentials.
    fn folder(&self, name: &str) -> Result<PathBuf, Failure> {
        let folder = self.0.join(name);
        let made = (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&folder);
        made.map_err(unusable(&folder))?;
        Ok(folder)
    }

    /// Waits until no one else is downloading `name`.
    pub(crate) async fn partial(
        &self,
        name: &str,
        progress: Progress<'_>,
    ) -> Result<Partial, Failure> {
        let path = self.folder("partial")?.join(name);
        let open = |path: &Path| {
            let file = fs::File::options().create(true).append(true).open(path);
            file.map_err(unusable(path))
        };
        let lock = open(&path.with_extension("turn"))?;
        let mut has_told = false;
        while let Err(refusal) = lock.try_lock() {
            if let TryLockError::Error(error) = refusal {
                return Err(unusable(&path)(error));
            }
            if !std::mem::replace(&mut has_told, true) {
                progress("waiting for another download of the same file".into());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let file = open(&path)?;
        let length = file.metadata().map_err(unusable(&path))?.len();
        Ok(Partial {
            path,
            file: file.into(),
            length,
            _lock: lock,
        })
    }

    pub(crate) async fn admit(&self, partial: Partial, sha256: String) -> Result<Fetched, Failure> {
        let path = self.folder("sha256")?.join(&sha256);
        fs::rename(&partial.path, &path).map_err(unusable(&path))?;
        let _ = fs::remove_file(partial.validator_file());
        Ok(Fetched { path, sha256 })
    }
}

impl Partial {
    fn validator_file(&self) -> PathBuf {
        self.path.with_extension("validator")
    }

    /// The ETag or date of the file that these bytes are the start of.
    pub(crate) fn validator(&self) -> Option<String> {
        let text = fs::read_to_string(self.validator_file()).ok()?;
        let is_header = !text.is_empty() && http::HeaderValue::from_str(&text).is_ok();
        is_header.then_some(text)
    }

    pub(crate) async fn restart(&mut self, validator: Option<&str>) -> Result<(), Failure> {
        self.file.set_len(0).await.map_err(unusable(&self.path))?;
        self.length = 0;
        let written = fs::write(self.validator_file(), validator.unwrap_or_default());
        written.map_err(unusable(&self.path))
    }

    pub(crate) async fn append(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        let failed = unusable(&self.path);
        self.file.write_all(bytes).await.map_err(&failed)?;
        self.file.flush().await.map_err(&failed)?;
        self.length = self.length.saturating_add(bytes.len() as u64);
        Ok(())
    }

    pub(crate) async fn sha256(&self) -> Result<String, Failure> {
        sha256_of(&self.path).await.map_err(unusable(&self.path))
    }
}
