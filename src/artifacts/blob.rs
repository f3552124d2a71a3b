//! A file in a bundle.

use std::path::PathBuf;

use crate::base::problem::Location;

/// Bytes in the bundle, as a release or a manifest promises them.
#[derive(Clone, Debug)]
pub(crate) struct Blob {
    pub path: PathBuf,
    pub sha256: String,
    pub size: u64,
    /// What it is to the user, such as "the file kubelet".
    pub what: String,
    /// The line of the release that asks for it.
    pub location: Location,
}
