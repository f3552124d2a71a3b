//! Brings one release to what its chart and values say.

use serde_json::Value;

use super::compare::{Comparison, Difference, Op};
use super::crds::Crds;
use super::history::{self, Revision};
use super::mask::Mask;
use super::render::{DryRun, Inputs};
use super::runner::{Runner, wait_for_earlier};
use super::{fetch, values};
use crate::addons::object::locate;
use crate::addons::release_name::{ReleaseName, release_name};
use crate::addons::{Context, Id, consent, pods};
use crate::artifacts::chart::Package;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::config::Chart;
use crate::config::addon::{Addon, Policy};

/// Installs or upgrades without waiting for pods, or in a plan only tells. A release that we did not
/// make is refused, unless the policy adopts it.
pub(crate) async fn converge(
    context: &Context<'_>,
    addon: &Addon,
    chart: &Chart,
) -> Result<Outcome, Failure> {
    let (release, policy) = (&release_name(addon, chart), &addon.policy);
    let mut revisions = settled_history(context, release).await?;
    revisions.retain(|revision| revision.status() != "uninstalled");
    let is_ours = revisions.first().is_none_or(|newest| newest.is_ours);
    if !is_ours && !policy.adopt {
        let cause = format!("the release {release} exists, and is not this addon's");
        return Err(Failure::new(cause).with_help(
            "`adopt: true` takes it over, and `release` gives the addon's another name",
        ));
    }
    let package = package(context, addon, chart).await?;
    let mut values = values::gather(context.api, &release.namespace, &chart.values_from).await?;
    let inline = chart.values.as_ref().unwrap_or(&addon.values);
    values.add_inline(&Value::Object(inline.clone()));
    let inputs = Inputs {
        context,
        release,
        chart,
        policy,
        package,
        values,
    };
    let changes = Work { inputs, revisions }.converge(is_ours).await?;
    Ok(Outcome::of(changes))
}

/// The chart, from the cache or else downloaded. It asks nothing of the cluster.
pub(crate) async fn package(
    context: &Context<'_>,
    addon: &Addon,
    chart: &Chart,
) -> Result<Package, Failure> {
    let version = chart.version.as_ref().unwrap_or(&addon.version);
    let progress = |text: String| context.progress(text);
    fetch::package(context.downloads, chart, version, &progress).await
}

/// The release's revisions. Before a change, waits for any helm that a killed run has left running.
pub(super) async fn settled_history(
    context: &Context<'_>,
    release: &ReleaseName,
) -> Result<Vec<Revision>, Failure> {
    if context.mode == Mode::Apply {
        wait_for_earlier(context, release).await?;
    }
    history::read(context.api, release).await
}

pub(super) fn objects_of(revisions: &[Revision]) -> Vec<&Value> {
    revisions.iter().flat_map(|rev| &rev.objects).collect()
}

pub(super) fn changes_of(differences: &[Difference]) -> impl Iterator<Item = Change> {
    differences.iter().map(|diff| diff.change.clone())
}

pub(super) fn demand_consent(context: &Context, differences: &[Difference]) -> Result<(), Failure> {
    let deletes = |diff: &&Difference| matches!(diff.op, Op::Delete(_) | Op::Replace(..));
    let ids = differences.iter().filter(deletes).map(|diff| &diff.id);
    consent::demand(context.may_destroy, ids)
}

struct Work<'a> {
    inputs: Inputs<'a>,
    /// Newest first.
    revisions: Vec<Revision>,
}

impl Work<'_> {
    async fn converge(&self, is_ours: bool) -> Result<Vec<Change>, Failure> {
        let (context, release) = (self.inputs.context, self.inputs.release);
        let newest = self.revisions.first();
        let deployed = newest.filter(|rev| is_ours && rev.status() == "deployed");
        if let Some(deployed) =
            deployed.filter(|rev| rev.description() == self.inputs.description())
        {
            return self.restore(deployed).await;
        }
        let is_apply = context.mode == Mode::Apply;
        let interrupted = newest.filter(|rev| rev.is_interrupted());
        if is_apply && let Some(interrupted) = interrupted {
            interrupted.mark_failed(context.api).await?;
        }
        // What was never deployed whole is installed again, so that its install hooks run.
        let is_upgrade = self.revisions.iter().any(|rev| rev.status() == "deployed");
        let runner = Runner::new(context, release).await?;
        let old = objects_of(&self.revisions);
        let crds = Crds {
            context,
            release,
            adopt: self.inputs.policy.adopt,
            installed: is_upgrade.then_some(old.as_slice()),
            first_deployed: newest.map_or("", Revision::first_deployed),
        };
        let due = Box::pin(crds.review(&self.inputs.crds(&runner).await?)).await?;
        let of_crds = Vec::from_iter(due.iter().map(|one| one.difference.change.clone()));
        let how = DryRun {
            is_upgrade: is_upgrade && (is_apply || interrupted.is_none()),
            times: 1 + usize::from(is_upgrade),
            brings_kinds: !due.is_empty(),
        };
        let rendering = self.inputs.render(&runner, how).await?;
        let next = &rendering.revision;
        if let Some(deployed) = deployed.filter(|rev| self.is_the_same(rev, next)) {
            if is_apply {
                crds.write(&due).await?;
            }
            return Ok([of_crds, self.restore(deployed).await?].concat());
        }

        let mask = self.mask(next);
        let comparison = Comparison {
            is_upgrade: true,
            again: &rendering.again,
            ..self.comparison(&mask, &old, &next.objects)
        };
        let differences = self.allowed_differences(&comparison).await?;
        let mut changes = vec![self.headline(is_ours, is_upgrade)];
        changes.extend(of_crds);
        changes.extend(changes_of(&differences));
        if !is_apply {
            return Ok(changes);
        }
        // Before the revision, which tells a later run that nothing is left to do.
        crds.write(&due).await?;
        for difference in &differences {
            if matches!(difference.op, Op::Keep { .. } | Op::Replace(..)) {
                difference.make(context).await?;
            }
        }
        if let Err(failure) = self.inputs.make(&runner, is_upgrade, &rendering).await {
            return Err(self.explained(failure, &mask).await);
        }
        // Helm overlooks edits to custom resources, and what only a failed revision made.
        let made = history::newest(context.api, release).await?;
        if let Some(made) = made.filter(|_| !old.is_empty()) {
            self.make_all(&self.comparison(&mask, &old, &made.objects))
                .await?;
        }
        Ok(changes)
    }

    fn comparison<'c>(
        &'c self,
        mask: &'c Mask,
        old: &'c [&'c Value],
        new: &'c [Value],
    ) -> Comparison<'c> {
        Comparison {
            api: self.inputs.context.api,
            release: self.inputs.release,
            may_delete: &self.inputs.policy.delete,
            is_upgrade: false,
            mask,
            old,
            new,
            again: &[],
        }
    }

    fn mask(&self, next: &Revision) -> Mask {
        let secrets = &self.inputs.values.secrets;
        let earlier =
            (self.revisions.iter()).filter(|rev| rev.has_secret_values || !secrets.is_empty());
        Mask::new(
            secrets,
            &Vec::from_iter(earlier.map(Revision::config)),
            next.config(),
        )
    }

    /// As after a new comment in a file of values, or a rollback to what is wanted.
    fn is_the_same(&self, deployed: &Revision, next: &Revision) -> bool {
        let given = |rev: &Revision| rev.config().as_object().cloned().unwrap_or_default();
        let renders_alike = || {
            deployed.objects == next.objects
                && deployed.hooks() == next.hooks()
                && deployed.body.pointer("/chart/metadata") == next.body.pointer("/chart/metadata")
        };
        next.body.get("chart").is_some()
            && given(deployed) == given(next)
            && (deployed.description().starts_with(&self.inputs.of_chart()) || renders_alike())
    }

    fn headline(&self, is_ours: bool, is_upgrade: bool) -> Change {
        let chart = (self.inputs.package.metadata())
            .map(|chart| format!("{} {}", chart.name, chart.version));
        let (release, chart) = (self.inputs.release, chart.unwrap_or_default());
        let verb = match (is_ours, is_upgrade) {
            (false, _) => "adopt",
            (true, true) => "upgrade",
            (true, false) => "install",
        };
        let from = self.revisions.first().map(|rev| {
            let (number, status) = (rev.number(), rev.status());
            format!(
                " (revision {number} of {} is {status})",
                rev.chart_version()
            )
        });
        Change::new(format!(
            "{verb} the release {release} with {chart}{}",
            from.unwrap_or_default()
        ))
    }

    /// Takes back edits by hand. An upgrade would run hooks, and make random values anew.
    async fn restore(&self, deployed: &Revision) -> Result<Vec<Change>, Failure> {
        let (old, mask) = (Vec::from_iter(&deployed.objects), self.mask(deployed));
        self.make_all(&self.comparison(&mask, &old, &deployed.objects))
            .await
    }

    /// Fails if the policy or the user would have to allow one of them first.
    async fn allowed_differences(
        &self,
        comparison: &Comparison<'_>,
    ) -> Result<Vec<Difference>, Failure> {
        let differences = comparison.differences().await?;
        refuse_replacements(&differences, self.inputs.policy)?;
        demand_consent(self.inputs.context, &differences)?;
        Ok(differences)
    }

    async fn make_all(&self, comparison: &Comparison<'_>) -> Result<Vec<Change>, Failure> {
        let context = self.inputs.context;
        let differences = self.allowed_differences(comparison).await?;
        if context.mode == Mode::Apply {
            let masked = |failure: Failure| Failure::new(comparison.mask.text(&failure.message));
            for difference in &differences {
                difference.make(context).await.map_err(masked)?;
            }
            if differences
                .iter()
                .any(|diff| matches!(diff.op, Op::Replace(..)))
            {
                for creation in comparison.differences().await? {
                    creation.make(context).await.map_err(masked)?;
                }
            }
        }
        Ok(changes_of(&differences).collect())
    }

    /// Adds the pod, events and log of a hook that failed.
    async fn explained(&self, mut failure: Failure, mask: &Mask) -> Failure {
        let (context, release) = (self.inputs.context, self.inputs.release);
        let newest = history::newest(context.api, release).await.ok().flatten();
        let hooks = newest.and_then(|rev| rev.failed_hooks().ok());
        for hook in hooks.unwrap_or_default() {
            let id = Id::of(&hook);
            if let Ok(Some((at, resource))) = locate(context.api, &hook, &release.namespace).await
                && let Ok(Some(live)) = context
                    .api
                    .get(&resource.path(&at.namespace, &at.name))
                    .await
            {
                let lines = pods::explain(context.api, &live).await.join("\n");
                failure.output += &format!("\nthe hook {id}:\n{}", mask.text(&lines));
            }
        }
        failure
    }
}

fn refuse_replacements(differences: &[Difference], policy: &Policy) -> Result<(), Failure> {
    for Difference { id, op, .. } in differences {
        let Op::Replace(_, reason) = op else {
            continue;
        };
        let help = match id.protected().filter(|kind| !policy.delete.contains(kind)) {
            Some(kind) => format!("`replace: true` and `delete: [{}]`", kind.name()),
            None if policy.replace => continue,
            None => "`replace: true`".to_owned(),
        };
        return Err(failure!("{id} cannot be changed in place")
            .with_output(format!("{reason:.700}"))
            .with_help(format!(
                "with {help} on the addon, it is deleted and created again"
            )));
    }
    Ok(())
}
