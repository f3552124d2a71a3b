//! The file that `etcd backup` writes and `etcd restore` reads.
//!
//! Format 1 is a tar of these, in this order:
//!
//! ```text
//! manifest.json      what it is a backup of, and the size and SHA-256 of each later entry
//! manifest.sha256
//! files/PATH         the membership and the shared keys, under their paths on a host
//! snapshot.db        as `etcdctl snapshot save` wrote it
//! ```

mod read;
mod snapshot;
mod storage;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

pub use read::Backup;
pub(crate) use storage::Destination;
pub use storage::Source;

use crate::base::hash;
use crate::host::files::DesiredFile;

pub(crate) const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const MANIFEST_SUM: &str = "manifest.sha256";
const FILES: &str = "files";
const SNAPSHOT: &str = "snapshot.db";
const BLOCK: usize = 512;

/// What a backup is of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct About {
    pub cluster: String,
    pub cluster_id: String,
    /// In RFC 3339's form.
    pub created: String,
    /// Of provision, Kubernetes and etcd.
    pub versions: BTreeMap<String, String>,
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sum {
    pub size: u64,
    pub sha256: String,
}

impl Sum {
    fn of(bytes: &[u8]) -> Self {
        Self {
            size: bytes.len() as u64,
            sha256: hash::sha256(bytes),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    #[serde(flatten)]
    about: About,
    entries: BTreeMap<String, Sum>,
}

fn header(name: &str, size: u64) -> io::Result<tar::Header> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(
        std::time::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .as_secs(),
    );
    header.set_cksum();
    Ok(header)
}

/// In the form that `sha256sum --check` reads.
fn sum_line(manifest: &[u8]) -> String {
    format!("{}  {MANIFEST}\n", hash::sha256(manifest))
}

fn padding(size: u64) -> Vec<u8> {
    vec![0; (BLOCK - (size % BLOCK as u64) as usize) % BLOCK]
}

/// Writes a backup, and fails unless `snapshot` turns out to be whole and to match `sum`.
pub async fn write(
    out: &mut (impl AsyncWrite + Unpin),
    about: &About,
    files: &[DesiredFile],
    sum: &Sum,
    snapshot: impl AsyncRead + Unpin,
) -> io::Result<()> {
    let files: Vec<(String, &[u8])> = files
        .iter()
        .map(|file| (format!("{FILES}{}", file.path), file.text.as_bytes()))
        .collect();
    let sums = files
        .iter()
        .map(|(name, bytes)| (name.clone(), Sum::of(bytes)));
    let manifest = Manifest {
        format: FORMAT,
        about: about.clone(),
        entries: sums.chain([(SNAPSHOT.to_owned(), sum.clone())]).collect(),
    };
    let manifest = serde_json::to_string_pretty(&manifest)? + "\n";
    let manifest_sum = sum_line(manifest.as_bytes());
    let first = [
        (MANIFEST.to_owned(), manifest.as_bytes()),
        (MANIFEST_SUM.to_owned(), manifest_sum.as_bytes()),
    ];
    for (name, bytes) in first.into_iter().chain(files) {
        let size = bytes.len() as u64;
        out.write_all(
            &[
                header(&name, size)?.as_bytes().as_slice(),
                bytes,
                &padding(size),
            ]
            .concat(),
        )
        .await?;
    }
    out.write_all(header(SNAPSHOT, sum.size)?.as_bytes())
        .await?;
    if snapshot::copy(snapshot, out).await? != *sum {
        return Err(io::Error::other("the snapshot changed on its way here"));
    }
    out.write_all(&padding(sum.size)).await?;
    out.write_all(&[0; 2 * BLOCK]).await?;
    out.shutdown().await
}
