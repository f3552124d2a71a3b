//! The keys of an addon that is a Helm chart.

use super::keys::{Key, Shape, key};
use super::reader::Reader;
use super::values;

#[derive(Clone, Debug, PartialEq)]
pub struct Chart {
    pub chart: String,
}

/// `version`, `namespace` and `values` are every addon's, and reach a chart through its `Addon`.
#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    key("addons.*.chart", Shape::Text, "A Helm chart.").example("./charts/web"),
];

/// `reader` is at one addon of the user's, and takes paths that start with `addons.*.`.
pub(super) fn read(reader: &Reader) -> Option<Chart> {
    let chart = reader.value("addons.*.chart", values::line)?;
    Some(Chart { chart })
}
