//! The enforcer's image, which a mirror from an earlier release lacks.

use futures::future::join_all;

use crate::artifacts;
use crate::artifacts::release::Image;
use crate::artifacts::release::rules::ENFORCER;
use crate::base::event::Failure;
use crate::steps::context::ClusterContext;
use crate::steps::{supply, variables};

const CURE: &str =
    "add the image to your mirror, or set `network.policy: ignore` to leave policies unenforced";

/// Each node's image, and whether the node is seen to hold it.
async fn on_nodes(ctx: &ClusterContext) -> Result<Vec<(&Image, bool)>, Failure> {
    let (release, mut asks) = (ctx.release()?, Vec::new());
    for node in ctx.state.present.values() {
        if let Some(image) = release.image(ENFORCER, variables::arch(node)?)
            && node.record.is_node()
        {
            asks.push(async move {
                let missing = artifacts::missing_images(&node.host, &[image]).await;
                (image, missing.is_ok_and(|missing| missing.is_empty()))
            });
        }
    }
    Ok(join_all(asks).await)
}

/// Before any change: has the image at hand for the nodes that lack it.
pub(super) async fn fetch(ctx: &ClusterContext) -> Result<(), Failure> {
    let mut lacking = Vec::new();
    for (image, is_held) in on_nodes(ctx).await? {
        if !is_held && !lacking.contains(&image) {
            lacking.push(image);
        }
    }
    let ready = supply::make_ready(&ctx.run, &ctx.step, &[], &lacking).await;
    ready.map_err(|mut failure| {
        let first = failure.help.take().map(|help| help + "; or ");
        let failure = failure.with_help(first.unwrap_or_default() + CURE);
        failure.in_task("fetch the enforcer of NetworkPolicies")
    })
}

/// One node is enough, so that a dead worker holds nothing up.
pub(super) async fn demand_on_a_node(ctx: &ClusterContext) -> Result<(), Failure> {
    match on_nodes(ctx).await?.iter().any(|(_, is_held)| *is_held) {
        true => Ok(()),
        false => Err(
            failure!("no node has the image of {ENFORCER}, so it is not applied").with_help(CURE),
        ),
    }
}
