//! Brings a release's files and images to the hosts that lack them.
//!
//! They come from a [`Bundle`], or from [`upstream`].

mod bundle;
mod files;
mod images;
mod oci;
#[cfg(test)]
mod tests;
mod upload;
pub mod upstream;

pub use bundle::Bundle;
pub use files::{Cargo, missing_files, stage_cargo, stage_files, stage_verified, verified_path};
pub use images::{load_images, missing_images};
