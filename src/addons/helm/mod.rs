//! Charts, as real Helm releases. The engine records a release before [`converge`] makes it, waits
//! for the objects that [`status`] lists, and calls [`remove`] once no source names it.

mod compare;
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

use serde_json::Value;

use super::release_name::ReleaseName;
use crate::base::event::Failure;
use crate::cluster::api::Api;
pub(crate) use preview::{fetch_for_bundle, preview};
pub(crate) use release::{converge, package};
pub(crate) use uninstall::remove;

/// A release's newest revision.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deployed {
    pub revision: u64,
    pub chart_version: String,
    /// Helm's word: `deployed`, `failed`, `pending-upgrade`.
    pub status: String,
    /// Its manifest. An object with no namespace is in the release's, if its kind has one.
    pub objects: Vec<Value>,
}

/// Needs only the API, since `status` has no more.
pub(crate) async fn status(api: &Api, release: &ReleaseName) -> Result<Option<Deployed>, Failure> {
    let newest = history::read(api, release).await?.into_iter().next();
    Ok(newest.map(|newest| Deployed {
        revision: newest.number(),
        chart_version: newest.chart_version().to_owned(),
        status: newest.status().to_owned(),
        objects: newest.objects,
    }))
}
