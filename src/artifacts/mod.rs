//! Brings a release's files and images to the hosts that lack them.
//!
//! They come from a [`Bundle`], or from [`upstream`].

pub(crate) mod archive;
mod blob;
mod bundle;
pub(crate) mod chart;
pub(crate) mod chart_range;
mod contents;
pub(crate) mod download;
mod files;
mod images;
mod listing;
mod oci;
mod packing;
pub(crate) mod pins;
pub mod release;
#[cfg(test)]
mod tests;
mod upload;
pub(crate) mod upstream;

pub use bundle::Bundle;
pub(crate) use contents::{Contents, SystemPackage};
pub(crate) use files::{
    LocalBinary, outdated_files, remove_files, stage_binaries, stage_verified, verified_path,
};
pub use files::{missing_files, stage_files};
pub use images::{load_images, missing_images};
pub(crate) use images::{pinned_images, remove_images, repository, with_ctr};
pub(crate) use listing::{Document, ImageBlob, Images, Links};
pub(crate) use packing::{Destination, Packing};
