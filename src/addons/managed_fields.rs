//! Which of a live object's fields server-side apply counts as ours.

use serde_json::Value;

use crate::base::hash;
use crate::cluster::api::{MANAGER, items, text};

pub(super) fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    items(live, "/metadata/managedFields").iter()
}

pub(super) fn our_fields(live: &Value) -> Option<&Value> {
    let is_ours = |entry: &&Value| {
        ["/manager", "/operation", "/subresource"].map(|field| text(entry, field))
            == [MANAGER, "Apply", ""]
    };
    managers(live).find(is_ours)?.get("fieldsV1")
}

pub(super) fn our_fields_hash(live: &Value) -> Option<String> {
    our_fields(live).map(|fields| hash::revision(fields.to_string()))
}
