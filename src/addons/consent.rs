//! What takes data with it is deleted only after a yes, even where `delete` allows it.

use super::Id;
use crate::base::consent;
use crate::base::event::Failure;

fn holds_data(id: &Id) -> bool {
    id.protected().is_some() || id.is("Secret") || id.is("StatefulSet") || id.core_kind().is_none()
}

/// Fails if one of `deleted` holds data or is a custom resource, unless the run `may_destroy`.
pub(super) fn demand<'a>(
    may_destroy: bool,
    deleted: impl IntoIterator<Item = &'a Id>,
) -> Result<(), Failure> {
    let valuable = deleted.into_iter().filter(|id| holds_data(id));
    let names = Vec::from_iter(valuable.map(ToString::to_string));
    let what = format!("the deletion of {}", names.join(", "));
    consent::demand(may_destroy || names.is_empty(), &what)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_holds_data_needs_a_yes() {
        for (version, kind, needs_one) in [
            ("v1", "Namespace", true),
            ("v1", "PersistentVolume", true),
            ("v1", "PersistentVolumeClaim", true),
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", true),
            ("apps/v1", "Deployment", false),
            ("v1", "ConfigMap", false),
            ("v1", "Secret", true),
            ("apps/v1", "StatefulSet", true),
            ("example.org/v1", "Database", true),
        ] {
            let id =
                Id::of(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}}));
            assert!(demand(true, [&id]).is_ok(), "{id}");
            let refused = demand(false, [&id]).is_err_and(|failure| consent::is_lacking(&failure));
            assert_eq!(refused, needs_one, "{id}");
        }
    }
}
