//! What the release, bundle and catalogue formats share.

use semver::Version;

pub(super) use crate::artifacts::pins::sha256;
use crate::base::problem::Problem;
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
    let format = root.get("format");
    let (cause, help) = match format.and_then(Node::as_text).map(str::parse::<u64>) {
        Some(Ok(FORMAT)) => return Reader::of(root, what, keys, findings),
        Some(Ok(newer)) if newer > FORMAT => (
            format!("{what} has format {newer}, and this provision reads format {FORMAT}"),
            "use a newer provision".into(),
        ),
        _ => (
            format!("{what} does not state a known format"),
            format!("it starts with `format: {FORMAT}`"),
        ),
    };
    findings.error(Problem::at(&format.unwrap_or(root).location, cause).help(help));
    None
}

pub(super) fn a_map(node: &Node) -> Option<&Node> {
    node.as_map().and(Some(node))
}

/// `1.34.3`, with or without a leading `v`.
pub(super) fn version(text: &str) -> Option<Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

/// The pause image has versions such as 3.10.
pub(super) fn component_version(text: &str) -> Option<Version> {
    version(text).or_else(|| version(&format!("{text}.0")))
}

/// The hex digits of an OCI digest.
pub(crate) fn digest_hex(digest: &str) -> Option<String> {
    sha256(digest.strip_prefix("sha256:")?)
}
