//! Checksums by Ansible's names for them, on the controller and on the host.

use aws_lc_rs::digest;

use super::observed::Kind;
use super::{Answer, Observed, Param, Query, Stop, param};
use crate::sh;

pub(crate) const ALGORITHMS: &[&str] = &["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];
pub(crate) const ALGORITHM: Param = param::choice(
    &["checksum_algorithm", "checksum", "checksum_algo"],
    ALGORITHMS,
);

pub(crate) fn of(algorithm: &str, bytes: &[u8]) -> String {
    let algorithm = match algorithm {
        "md5" => return format!("{:x}", md5::compute(bytes)),
        "sha224" => &digest::SHA224,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        _ => &digest::SHA1_FOR_LEGACY_USE_ONLY,
    };
    hex::encode(digest::digest(algorithm, bytes))
}

pub(crate) fn on_host(algorithm: &str, path: &str) -> Query {
    Query::script(&sh!(
        "if [ -f {p} ] && [ -r {p} ]; then exec {tool} <{p}; fi",
        p = path,
        tool = format!("{algorithm}sum")
    ))
}

/// The checksum of a file on the host, or nothing if it cannot be read.
pub(crate) fn read(algorithm: &str, path: &str, host: &Observed) -> Result<String, Stop> {
    // A plan may have foreseen other content than the host has.
    if let Some(Answer::Bytes(content)) = host.answers.get(&Kind::Content.of(path)) {
        return Ok(of(algorithm, content));
    }
    let line = host.output(on_host(algorithm, path))?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}
