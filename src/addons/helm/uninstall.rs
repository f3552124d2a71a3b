//! Removes a release, but keeps the CRDs, namespaces and volumes that `delete` does not name.

use super::compare::{Comparison, Difference, Op};
use super::mask::Mask;
use super::release::{changes_of, demand_consent, objects_of, settled_history};
use super::runner::Runner;
use crate::addons::Context;
use crate::addons::object::annotation;
use crate::addons::release_name::ReleaseName;
use crate::artifacts::release::rules;
use crate::base::event::{Change, Failure, Mode};
use crate::config::addon::Protected;

/// Uninstalls, or in a plan only tells. A release that is not there, or not ours, is no change.
pub(crate) async fn remove(
    context: &Context<'_>,
    release: &ReleaseName,
    may_delete: &[Protected],
) -> Result<Vec<Change>, Failure> {
    let revisions = settled_history(context, release).await?;
    let Some(newest) = revisions.first().filter(|newest| newest.is_ours) else {
        return Ok(Vec::new());
    };
    let mut old = objects_of(&revisions);
    old.retain(|body| annotation(body, "helm.sh/resource-policy") != Some("keep"));
    let comparison = Comparison {
        api: context.api,
        release,
        may_delete,
        is_upgrade: true,
        mask: &Mask::default(),
        old: &old,
        new: &[],
        again: &[],
    };
    let differences = comparison.differences().await?;
    demand_consent(context, &differences)?;
    let mut changes = vec![Change::new(format!("uninstall the release {release}"))];
    changes.extend(changes_of(&differences));
    if context.mode == Mode::Plan {
        return Ok(changes);
    }
    let runner = Runner::new(context, release).await?;
    // Helm deletes just what the newest manifest lists, be it a volume or of a kind that is gone.
    let deleted = differences
        .iter()
        .filter(|diff| matches!(diff.op, Op::Delete(_)));
    let listed = deleted.filter_map(|Difference { id, .. }| {
        old.iter().copied().find(|body| {
            let mut other = comparison.id(body);
            if id.namespace.is_empty() {
                other.namespace.clear();
            }
            other == *id
        })
    });
    newest
        .list_only(context.api, &Vec::from_iter(listed))
        .await?;
    context.progress(format!("helm uninstall {release}"));
    let timeout = format!("--timeout={}s", context.timeout.as_secs().max(1));
    let wait = rules::helm_wait_flag(&context.helm.version);
    let arguments = ["uninstall", &release.name, wait, &timeout].map(str::to_owned);
    let output = runner.run(&arguments, &[], 1).await?;
    output.checked(&format!("helm uninstall {release}"))?;
    Ok(changes)
}
