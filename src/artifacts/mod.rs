//! Brings a release's files and images to the hosts that lack them.
//!
//! They come from a [`Bundle`], or from [`upstream`].

pub mod archive;
pub mod blob;
mod bundle;
pub mod chart;
pub mod chart_range;
mod contents;
pub mod download;
mod files;
mod images;
mod listing;
mod oci;
mod packing;
pub mod pins;
pub mod release;
#[cfg(test)]
mod tests;
mod upload;
pub mod upstream;

pub use bundle::Bundle;
pub use contents::{AddonImage, Contents, SystemPackage};
pub use files::{
    LocalBinary, missing_files, stage_binaries, stage_files, stage_verified, verified_path,
};
pub use images::{load_images, missing_images};
pub use listing::{Document, ImageBlob, Images, Links};
pub use packing::{Destination, Packing};
