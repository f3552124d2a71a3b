//! Removing the binaries and images of earlier releases, once nothing can go back to them.

use std::sync::Arc;

use super::plan::UpgradePlan;
use crate::artifacts;
use crate::base::event::{Change, Failure, Outcome};
use crate::cluster::api::text;
use crate::cluster::network::policy;
use crate::cluster::rollout;
use crate::steps::context::HostContext;
use crate::steps::project::bundle::ADDON_IMAGES;
use crate::steps::variables;

/// The upgrade has succeeded by now, so what cannot be removed is a warning.
pub(crate) async fn host(ctx: HostContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    let moves =
        (plan.waves.iter()).any(|wave| wave.planned.hosts.contains(&ctx.member.record.name));
    if ctx.is_plan() && moves {
        let change = Change::new("remove the binaries and images of earlier releases");
        ctx.step.task("prune", Outcome::of([change]));
        return Ok(());
    }
    match Box::pin(async { binaries(&ctx).await.and(images(&ctx).await) }).await {
        Err(failure) if !failure.stopped => {
            let text = format!("the next upgrade will try again to prune this host: {failure}");
            ctx.step.warn(text);
            Ok(())
        }
        other => other,
    }
}

async fn binaries(ctx: &HostContext) -> Result<(), Failure> {
    let (host, release) = (&ctx.member.host, ctx.release()?);
    let current = variables::files(release, &ctx.member)?;
    let outdated = artifacts::outdated_files(host, &current).await?;
    let changes = outdated.iter().map(|path| format!("remove {path}"));
    let changes = changes.map(Change::new).collect();
    let removing = artifacts::remove_files(host, &outdated);
    ctx.change("prune binaries", changes, removing).await
}

/// Not those of addons, to which a workload's own history may lead back.
async fn images(ctx: &HostContext) -> Result<(), Failure> {
    if !ctx.member.record.is_node() {
        return Ok(());
    }
    let (host, release) = (&ctx.member.host, ctx.release()?);
    let current = variables::images(ctx.cluster(), release, &ctx.member)?;
    let addons = release.component(ADDON_IMAGES);
    let own = (current.iter()).filter(|image| addons.is_none_or(|all| !all.images.contains(image)));
    let repositories = Vec::from_iter(own.map(|image| artifacts::repository(&image.name)));
    let mut outdated = artifacts::pinned_images(host, &repositories).await?;
    outdated.retain(|name| current.iter().all(|image| image.name != *name));
    // Workloads use HAProxy too, so only the one that the balancer has run is known to be ours.
    let balancer = ctx.member.survey.installed.balancer.as_deref();
    let repository = balancer.map(artifacts::repository);
    outdated.retain(|name| {
        Some(artifacts::repository(name)) != repository || Some(name.as_str()) == balancer
    });
    // Under a limit, kube-proxy, CoreDNS and the enforcer may have yet to move.
    let paths = rollout::BUILT_IN.map(|workload| workload.path());
    for path in paths.into_iter().chain([policy::DAEMON_SET.to_owned()]) {
        if !outdated.is_empty()
            && let Some(found) = ctx.state.api.get(&path).await?
        {
            outdated.retain(|name| name != text(&found, "/spec/template/spec/containers/0/image"));
        }
    }
    let changes = outdated.iter().map(|name| format!("remove {name}"));
    let changes = changes.map(Change::new).collect();
    let removing = artifacts::remove_images(host, &outdated);
    ctx.change("prune images", changes, removing).await
}
