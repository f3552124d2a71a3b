//! NetworkPolicies with `bridge` and `flannel`: the enforcer, or else the API server's refusal.

mod decision;
mod image;
mod node;
mod objects;

use std::sync::{Arc, Mutex};

use self::decision::{Found, SOME_POLICIES};
use super::context::{ClusterContext, HostContext, is_blind, plan_is_blind};
use super::state::ClusterState;
use crate::base::event::Failure;
use crate::base::lock;
use crate::cluster::api::{self, text};
use crate::cluster::network::policy::{self, Handling};
use crate::config::Network;

/// What the step `network-policy` has left the cluster with, for the step `enforcer`.
pub(crate) type Settled = Arc<Mutex<Option<Handling>>>;

fn is_left_out(ctx: &ClusterContext) -> bool {
    !ctx.cluster().network.plugin.lacks_policies()
        || ctx.state.between_versions
        || ctx.run.removes()
}

/// Stops, before its first change, a run that [`converge`] would stop later.
pub(crate) async fn check(ctx: ClusterContext) -> Result<(), Failure> {
    // The comparison plans `converge` at the same time.
    if is_left_out(&ctx) || ctx.state.founding || ctx.run.is_comparison {
        return Ok(());
    }
    // The run may be what brings the API back.
    if ctx.state.api.any_ready().await.is_err() {
        return Ok(());
    }
    let Ok(found) = Found::read(&ctx).await else {
        return Ok(());
    };
    let wanted = found.permitted(&ctx)?;
    if ctx.run.follows_file() && found.needs_image(ctx.release()?, wanted) {
        ctx.unless_plan(image::fetch(&ctx)).await?;
    }
    Ok(())
}

pub(crate) async fn converge(ctx: ClusterContext, settled: Settled) -> Result<(), Failure> {
    if is_left_out(&ctx) {
        return Ok(());
    }
    ctx.run.pools.refuse_if_halted()?;
    let found = if ctx.state.founding && is_blind(&ctx).await {
        Found::new(&ctx, None, &[])?
    } else if plan_is_blind(&ctx, "settle network.policy", Vec::new()).await {
        return Ok(());
    } else {
        Found::read(&ctx).await?
    };
    let mut wanted = found.permitted(&ctx)?;
    if found.needs_image(ctx.release()?, wanted)
        && let Err(failure) = ctx.unless_plan(image::demand_on_a_node(&ctx)).await
    {
        if ctx.run.follows_file() {
            return Err(failure);
        }
        ctx.step.warn(failure.to_string());
        wanted = None;
    }
    if let Some(wanted) = wanted {
        Box::pin(objects::converge(&ctx, &found, wanted)).await?;
    }
    // A warning there would make every later apply run its steps in order. `status` tells it too.
    if !ctx.run.is_comparison {
        for warning in found.warnings(&ctx, wanted) {
            ctx.step.warn(warning);
        }
    }
    *lock(&settled) = Some(wanted.unwrap_or(found.now));
    Ok(())
}

pub(crate) async fn on_node(ctx: HostContext, settled: Settled) -> Result<(), Failure> {
    let handling = *lock(&settled);
    match handling {
        Some(Handling::Enforced) => Box::pin(node::await_enforcer(&ctx)).await,
        Some(Handling::Refused | Handling::Ignored) => Box::pin(node::clear(&ctx)).await,
        None => Ok(()),
    }
}

/// For `status`: the problems, and the warnings.
pub(crate) async fn observe(
    network: &Network,
    state: &ClusterState,
) -> Result<(Vec<String>, Vec<String>), api::Error> {
    let (enforcer, refusal, policies) = futures::try_join!(
        state.api.get(policy::DAEMON_SET),
        state.api.get(policy::REFUSAL),
        state.api.list(SOME_POLICIES)
    )?;
    let is_missing = network.wants_enforcer() && enforcer.is_none();
    let refusal = (refusal.as_ref()).map(|found| text(found, "/spec/validations/0/message"));
    let (problem, warning) = policy::notes(is_missing, refusal, &policies);
    let mut problems = Vec::from_iter(problem);
    for (name, host) in &state.present {
        if enforcer.is_some()
            && host.record.is_node()
            && let Err(why) = host.survey.facts.enforcer.works()
        {
            problems.push(format!("NetworkPolicies do not hold on {name}: {why}"));
        }
    }
    Ok((problems, Vec::from_iter(warning)))
}
