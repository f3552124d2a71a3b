//! Charts, as real Helm releases. The engine records a release before [`converge`] makes it, waits
//! for the objects that [`status`] lists, and calls [`remove`] once no source names it.

mod range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Addon, Context};
use crate::api::Api;
use crate::event::{Change, Failure, Outcome};
use crate::spec::Chart;
pub use range::Range;

/// Stored in the addon's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseName {
    pub namespace: String,
    pub name: String,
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

fn unsupported() -> Failure {
    Failure::new("Helm charts are not supported by this release")
}

pub fn release_name(addon: &Addon, _chart: &Chart) -> ReleaseName {
    ReleaseName {
        namespace: addon.namespace.as_deref().unwrap_or("default").to_owned(),
        name: addon.name.clone(),
    }
}

/// Installs or upgrades without waiting for pods, or in a plan only tells. With `is_ours` false the
/// record does not list the release, so one that exists is refused unless the policy adopts it.
/// The engine first calls this as a plan, and applies only if that did not say `Ok`.
pub async fn converge(
    _context: &Context<'_>,
    _addon: &Addon,
    _chart: &Chart,
    _is_ours: bool,
) -> Result<Outcome, Failure> {
    Err(unsupported())
}

/// Uninstalls, or in a plan only tells. A release that is not there is no change.
pub async fn remove(
    _context: &Context<'_>,
    _release: &ReleaseName,
    _may_delete: &[super::Precious],
) -> Result<Vec<Change>, Failure> {
    Err(unsupported())
}

/// Needs only the API, since `status` has no more.
pub async fn status(_api: &Api, _release: &ReleaseName) -> Result<Option<Deployed>, Failure> {
    Err(unsupported())
}
