//! An etcd snapshot as a stream: a bbolt database, followed by the SHA-256 of that database.

use std::io;

use aws_lc_rs::digest::{Context, SHA256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Sum;

pub(crate) const CHUNK: usize = 256 << 10;
const TRAILER: usize = 32;
const DATABASE_MAGIC: u32 = 0xED0C_DAED;

pub(crate) fn begins(start: &[u8]) -> bool {
    start.get(16..20) == Some(DATABASE_MAGIC.to_le_bytes().as_slice())
}

/// Copies all of `from`, and fails unless it was a whole snapshot.
pub(crate) async fn copy(
    mut from: impl AsyncRead + Unpin,
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<Sum> {
    let (mut hash, mut size) = (Context::new(&SHA256), 0);
    let (mut chunk, mut unhashed) = (Vec::with_capacity(CHUNK), Vec::new());
    while from.read_buf(&mut chunk).await? > 0 {
        to.write_all(&chunk).await?;
        size += chunk.len() as u64;
        unhashed.append(&mut chunk);
        let last = unhashed.split_off(unhashed.len().saturating_sub(TRAILER));
        hash.update(&std::mem::replace(&mut unhashed, last));
    }
    if size <= TRAILER as u64 || hash.clone().finish().as_ref() != unhashed {
        let cause = "the snapshot is truncated or damaged: it does not end with its checksum";
        return Err(io::Error::new(io::ErrorKind::InvalidData, cause));
    }
    hash.update(&unhashed);
    Ok(Sum {
        size,
        sha256: hex::encode(hash.finish()),
    })
}

/// The database stores each value in one piece, so a search of its bytes finds what it holds.
pub(crate) async fn contains(mut snapshot: impl AsyncRead + Unpin, text: &str) -> io::Result<bool> {
    let pattern = regex::bytes::Regex::new(&regex::escape(text)).map_err(io::Error::other)?;
    let mut window = Vec::with_capacity(CHUNK + text.len());
    while snapshot.read_buf(&mut window).await? > 0 {
        if pattern.is_match(&window) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(text.len()));
    }
    Ok(false)
}
