//! What the release, bundle and catalogue formats share.

use semver::Version;

use crate::artifacts::pins::known_format;
pub(super) use crate::artifacts::pins::{sha256, version};
use crate::base::yaml::Node;
use crate::base::yaml::reader::{Findings, Reader};

/// The version of those formats that this build reads and writes.
const FORMAT: u64 = 1;

/// A reader for a whole file. Its format is checked first, since a newer one may have any keys.
pub(crate) fn document<'a>(
    root: &'a Node,
    what: &str,
    keys: &[&str],
    findings: &'a Findings,
) -> Option<Reader<'a>> {
    findings.take(known_format(root, what, FORMAT))?;
    Reader::of(root, what, keys, findings)
}

pub(super) fn a_map(node: &Node) -> Option<&Node> {
    node.as_map().and(Some(node))
}

/// The pause image has versions such as 3.10.
pub(super) fn component_version(text: &str) -> Option<Version> {
    version(text).or_else(|| version(&format!("{text}.0")))
}

/// The hex digits of an OCI digest.
pub(crate) fn digest_hex(digest: &str) -> Option<String> {
    sha256(digest.strip_prefix("sha256:")?)
}
