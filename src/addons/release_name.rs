//! The name of a Helm release.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::Chart;
use crate::config::addon::Addon;

/// Stored in the addon's record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseName {
    pub(crate) namespace: String,
    pub name: String,
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) fn release_name(addon: &Addon, chart: &Chart) -> ReleaseName {
    ReleaseName {
        namespace: addon.namespace.as_deref().unwrap_or("default").to_owned(),
        name: chart.release.as_ref().unwrap_or(&addon.name).clone(),
    }
}
