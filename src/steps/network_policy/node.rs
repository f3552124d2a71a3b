//! The enforcer on one node: seeing it work, or clearing what it has left.

use futures::TryFutureExt;

use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::network::policy;
use crate::cluster::rollout::{self, PODS};
use crate::host::clean;
use crate::host::survey::Enforcer;
use crate::steps::context::HostContext;

async fn wait_until(
    ctx: &HostContext,
    check: fn(Enforcer) -> Result<(), String>,
) -> Result<(), Failure> {
    let look = || async {
        let found = Enforcer::read(&ctx.member.host).await;
        found.map_err(|failure| failure.to_string()).and_then(check)
    };
    let waiting = wait::until(ctx.timeout(), look).map_err(Failure::new);
    ctx.unless_plan(ctx.waiting("the enforcer", waiting)).await
}

/// Its pod is Ready whether or not it enforces anything, so the kernel is asked.
pub(super) async fn await_enforcer(ctx: &HostContext) -> Result<(), Failure> {
    let (seen, api) = (ctx.member.survey.facts.enforcer, &ctx.state.api);
    // The step `network-policy` has warned of both.
    if !seen.can_run || !ctx.cluster().network.wants_enforcer() {
        return Ok(());
    }
    // After `nft flush ruleset`, it may take an hour to write its table again.
    if seen.listens && seen.has_table == Some(false) {
        let (app, node) = (policy::NAME, &ctx.member.record.name);
        let pods =
            format!("{PODS}?labelSelector=k8s-app%3D{app}&fieldSelector=spec.nodeName%3D{node}");
        let change = Change::new("restart the enforcer, whose nftables table is gone");
        let deleting = api.delete(&pods).map_ok(drop).map_err(Failure::from);
        ctx.change("restart the enforcer", vec![change], deleting)
            .await?;
    }
    if seen.works().is_err()
        && let Err(failure) = wait_until(ctx, Enforcer::works).await
    {
        let help = format!(
            "see `kubectl -n kube-system logs -l k8s-app={}`",
            policy::NAME
        );
        return Err(match failure.stopped {
            true => failure,
            false => {
                (failure.with_help(help)).with_output(rollout::explain(api, policy::NAME).await)
            }
        });
    }
    if !ctx.is_plan() {
        (ctx.step).task("check that NetworkPolicies are enforced", Outcome::Ok);
    }
    Ok(())
}

/// It deletes its table when it is stopped, but not when it is killed. With nobody at the queue,
/// the table would drop the traffic of every pod that a policy selected.
pub(super) async fn clear(ctx: &HostContext) -> Result<(), Failure> {
    let seen = ctx.member.survey.facts.enforcer;
    if !seen.listens && seen.has_table != Some(true) {
        return Ok(());
    }
    let has_stopped = |found: Enforcer| match found.listens {
        true => Err("the enforcer does not stop".to_owned()),
        false => Ok(()),
    };
    wait_until(ctx, has_stopped).await?;
    clean::enforcer_table(&ctx.member.host, &ctx.step, ctx.mode()).await
}
