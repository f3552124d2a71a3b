//! Charts, as real Helm releases. The engine records a release before [`converge`] makes it, waits
//! for the objects that [`newest`] lists, and calls [`remove`] once no source names it.

mod compare;
mod crds;
mod fetch;
mod history;
mod mask;
mod merge;
mod oci;
mod preview;
mod release;
mod relocate;
mod render;
mod runner;
#[cfg(test)]
mod tests;
mod uninstall;
mod values;

pub(crate) use fetch::pin_key;
pub(crate) use history::newest;
pub(crate) use preview::{fetch_for_bundle, preview};
pub(crate) use release::{converge, package};
pub(crate) use uninstall::remove;
