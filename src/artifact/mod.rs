//! Brings a release's files and images to the hosts that lack them.
//!
//! Everything is read from a [`Bundle`], so a cache of downloads need only be laid out as one.

mod bundle;
mod files;
mod images;
mod oci;
#[cfg(test)]
mod tests;
mod upload;

pub use bundle::Bundle;
pub use files::{missing_files, stage_files, stage_verified, verified_path};
pub use images::{load_images, missing_images};
