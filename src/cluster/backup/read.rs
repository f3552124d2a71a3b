//! Verifying a backup or a bare snapshot, in one pass over all its bytes.

use std::io::{self, ErrorKind};

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, sink};

use super::{
    About, BLOCK, FILES, FORMAT, MANIFEST, MANIFEST_SUM, Manifest, SNAPSHOT, Source, Sum, padding,
    snapshot, sum_line,
};
use crate::base::problem::Problem;
use crate::host::files::{DesiredFile, HostFiles};

/// Of any entry but the snapshot. A membership of ten thousand hosts is 3 MiB.
const LARGEST_FILE: u64 = 64 << 20;

/// A file that has been verified.
pub struct Backup {
    pub source: Source,
    /// `None` for a bare snapshot.
    pub about: Option<About>,
    /// The membership and the shared keys. A bare snapshot has none.
    pub files: HostFiles,
    pub snapshot: Sum,
    /// Where the snapshot starts.
    offset: u64,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the backup is damaged: {0}")]
    Damaged(String),
    #[error("the backup has format {0}, which is newer than this release reads")]
    Newer(u32),
    #[error("this is neither a backup nor an etcd snapshot")]
    Unknown,
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("{MANIFEST}: {error}"))
    }
}

impl Fault {
    fn explain(self, source: &Source) -> Problem {
        let cause = match &self {
            Self::Io(error) if error.kind() == ErrorKind::UnexpectedEof => {
                "the backup is truncated".to_owned()
            }
            other => other.to_string(),
        };
        let help = match self {
            Self::Io(_) | Self::Damaged(_) => "copy it again, or use another backup",
            Self::Newer(_) => "use the release of provision that wrote it, or a later one",
            Self::Unknown => {
                "name a file from `provision etcd backup`, or a scheduled snapshot; unpack it first if it is compressed"
            }
        };
        problem!("{}: {cause}", source.name).help(help)
    }
}

/// The entries of a tar, in order.
struct Entries<R> {
    reader: R,
    position: u64,
}

impl<R: AsyncRead + Unpin> Entries<R> {
    async fn bytes(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.reader.read_exact(&mut bytes).await?;
        self.position += count as u64;
        Ok(bytes)
    }

    /// The next entry's name and size.
    async fn header(&mut self) -> Result<(String, u64), Fault> {
        let block = self.bytes(BLOCK).await?;
        let header = tar::Header::from_byte_slice(&block);
        let mut expected = header.clone();
        expected.set_cksum();
        match header.entry_size() {
            Ok(size) if header.cksum().ok() == expected.cksum().ok() => Ok((
                String::from_utf8_lossy(&header.path_bytes()).into_owned(),
                size,
            )),
            _ => Err(Fault::Damaged(
                "an entry is missing or has a bad header".to_owned(),
            )),
        }
    }

    async fn content(&mut self, name: &str, size: u64) -> Result<Vec<u8>, Fault> {
        if size > LARGEST_FILE {
            return Err(Fault::Damaged(format!("{name} is too large")));
        }
        let bytes = self.bytes(size as usize).await?;
        self.bytes(padding(size).len()).await?;
        Ok(bytes)
    }

    /// The format is read first, since a later one may have changed everything else.
    async fn manifest(&mut self) -> Result<Manifest, Fault> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let (name, size) = self.header().await?;
        let text = self.content(&name, size).await?;
        let Versioned { format } = serde_json::from_slice(&text)?;
        if format > FORMAT {
            return Err(Fault::Newer(format));
        }
        let (name, size) = self.header().await?;
        if name != MANIFEST_SUM || self.content(&name, size).await? != sum_line(&text).as_bytes() {
            return Err(mismatch(MANIFEST));
        }
        Ok(serde_json::from_slice(&text)?)
    }
}

fn mismatch(name: &str) -> Fault {
    Fault::Damaged(format!("{name} does not match its checksum"))
}

async fn archive(reader: impl AsyncRead + Unpin, source: &Source) -> Result<Backup, Fault> {
    let mut tar = Entries {
        reader,
        position: 0,
    };
    let Manifest {
        about, mut entries, ..
    } = tar.manifest().await?;
    let mut files = Vec::new();
    let snapshot = loop {
        let (name, size) = tar.header().await?;
        let sum = entries
            .remove(&name)
            .filter(|sum| sum.size == size)
            .ok_or_else(|| mismatch(&name))?;
        if name == SNAPSHOT {
            break sum;
        }
        let bytes = tar.content(&name, size).await?;
        if Sum::of(&bytes) != sum {
            return Err(mismatch(&name));
        }
        files.extend(
            name.strip_prefix(FILES)
                .map(|path| DesiredFile::private(path, String::from_utf8_lossy(&bytes))),
        );
    };
    if let Some(name) = entries.keys().next() {
        return Err(Fault::Damaged(format!("{name} is missing")));
    }
    let offset = tar.position;
    if snapshot::copy((&mut tar.reader).take(snapshot.size), &mut sink()).await? != snapshot {
        return Err(mismatch(SNAPSHOT));
    }
    tar.bytes(padding(snapshot.size).len() + 2 * BLOCK).await?;
    tokio::io::copy(&mut tar.reader, &mut sink()).await?;
    Ok(Backup {
        source: source.clone(),
        about: Some(about),
        files: files.iter().collect(),
        snapshot,
        offset,
    })
}

async fn either(mut reader: impl AsyncRead + Unpin, source: &Source) -> Result<Backup, Fault> {
    let mut start = Vec::new();
    (&mut reader)
        .take(BLOCK as u64)
        .read_to_end(&mut start)
        .await?;
    let whole = start.as_slice().chain(reader);
    if start.starts_with(MANIFEST.as_bytes()) {
        archive(whole, source).await
    } else if snapshot::begins(&start) {
        let snapshot = snapshot::copy(whole, &mut sink()).await?;
        Ok(Backup {
            source: source.clone(),
            about: None,
            files: HostFiles::default(),
            snapshot,
            offset: 0,
        })
    } else {
        Err(Fault::Unknown)
    }
}

impl Backup {
    pub async fn verify(source: Source) -> Result<Self, Problem> {
        let verdict = async { either(source.open().await?, &source).await }.await;
        verdict.map_err(|fault| fault.explain(&source))
    }

    /// Reads the snapshot afresh. Whoever receives it must compare it with `self.snapshot`.
    pub async fn open_snapshot(&self) -> Result<impl AsyncRead + Unpin + Send + use<>, Problem> {
        let opening = async {
            let mut reader = self.source.open().await?;
            tokio::io::copy(&mut (&mut reader).take(self.offset), &mut sink()).await?;
            Ok(reader.take(self.snapshot.size))
        };
        (opening.await).map_err(|error| Fault::Io(error).explain(&self.source))
    }

    pub(crate) async fn snapshot_contains(&self, text: &str) -> Result<bool, Problem> {
        let found = snapshot::contains(self.open_snapshot().await?, text).await;
        found.map_err(|error| Fault::Io(error).explain(&self.source))
    }
}
