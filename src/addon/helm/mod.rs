//! Charts, as real Helm releases. The engine records a release before [`converge`] makes it, waits
//! for the objects that [`status`] lists, and calls [`remove`] once no source names it.

mod compare;
mod fetch;
mod history;
mod mask;
mod merge;
mod oci;
mod package;
mod preview;
mod program;
mod range;
mod release;
mod relocate;
mod render;
mod runner;
#[cfg(test)]
mod tests;
mod uninstall;
mod values;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Addon;
use crate::api::Api;
use crate::event::Failure;
use crate::spec::Chart;
pub use package::Package;
pub use preview::{preview, shelve};
pub use program::{Program, Programs, Supply, archive_in, extract, unpack, upstream_archive};
pub use range::Range;
pub use release::{converge, package};
pub use uninstall::remove;

/// Stored in the addon's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A release's newest revision.
#[derive(Clone, Debug, Default)]
pub struct Deployed {
    pub revision: u64,
    pub chart_version: String,
    /// Helm's word: `deployed`, `failed`, `pending-upgrade`.
    pub status: String,
    /// Its manifest. An object with no namespace is in the release's, if its kind has one.
    pub objects: Vec<Value>,
}

pub fn release_name(addon: &Addon, chart: &Chart) -> ReleaseName {
    ReleaseName {
        namespace: addon.namespace.as_deref().unwrap_or("default").to_owned(),
        name: chart.release.as_ref().unwrap_or(&addon.name).clone(),
    }
}

/// Needs only the API, since `status` has no more.
pub async fn status(api: &Api, release: &ReleaseName) -> Result<Option<Deployed>, Failure> {
    let newest = history::read(api, release).await?.into_iter().next();
    Ok(newest.map(|newest| Deployed {
        revision: newest.number(),
        chart_version: newest.chart_version().to_owned(),
        status: newest.status().to_owned(),
        objects: newest.objects,
    }))
}
