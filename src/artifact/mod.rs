//! Brings a release's files and images to the hosts that lack them.
//!
//! They come from a [`Bundle`], or from [`upstream`].

pub mod archive;
mod bundle;
mod contents;
mod files;
mod holdings;
mod images;
mod oci;
mod packing;
#[cfg(test)]
mod tests;
mod upload;
pub mod upstream;

pub use bundle::{Bundle, sha256_of};
pub use contents::{AddonImage, Contents, SystemPackage};
pub use files::{Cargo, missing_files, stage_cargo, stage_files, stage_verified, verified_path};
pub use holdings::{Document, Images, Links, Piece};
pub use images::{load_images, missing_images};
pub use packing::{Destination, Packing};
