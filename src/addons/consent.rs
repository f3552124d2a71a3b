//! What takes data with it is deleted only after a yes, even where `delete` allows it.

use super::Id;
use crate::base::event::Failure;

const REFUSED: &str = "refused: there is no terminal to confirm the deletion of";

/// Fails if one of `deleted` is a CRD, a namespace or a volume, unless the run `may_destroy`.
pub(super) fn demand<'a>(
    may_destroy: bool,
    deleted: impl IntoIterator<Item = &'a Id>,
) -> Result<(), Failure> {
    let protected = deleted.into_iter().filter(|id| id.protected().is_some());
    let names = Vec::from_iter(protected.map(ToString::to_string));
    if may_destroy || names.is_empty() {
        return Ok(());
    }
    Err(failure!("{REFUSED} {}", names.join(", "))
        .with_help("check the plan with --check, then add --yes"))
}

pub(super) fn is_lacking(failure: &Failure) -> bool {
    failure.message.starts_with(REFUSED)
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
            ("example.org/v1", "Namespace", false),
        ] {
            let id =
                Id::of(&json!({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}}));
            assert!(demand(true, [&id]).is_ok(), "{id}");
            let refused = demand(false, [&id]).is_err_and(|failure| is_lacking(&failure));
            assert_eq!(refused, needs_one, "{id}");
        }
    }
}
