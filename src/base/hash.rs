//! Hashes, and random names.

use std::io::{self, BufRead, BufReader};

use aws_lc_rs::digest::{Context, SHA256, digest};

use super::event::Failure;

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// `length` random characters from `0-9a-v`.
pub(crate) fn random_name(length: usize) -> Result<String, Failure> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Failure::new("the system gave no random numbers"))?;
    let digit = |byte: &u8| char::from_digit(u32::from(byte % 32), 32);
    Ok(bytes.iter().filter_map(digit).collect())
}

/// A short hash that tells one content from another.
pub(crate) fn revision(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes).chars().take(16).collect()
}

pub fn sha256_of(source: impl io::Read) -> io::Result<String> {
    let mut source = BufReader::with_capacity(256 * 1024, source);
    let mut hash = Context::new(&SHA256);
    loop {
        let chunk = source.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(hash.finish()));
        }
        hash.update(chunk);
        let length = chunk.len();
        source.consume(length);
    }
}
