//! Cordons that are marked as ours, so that an operator's is never lifted.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

use crate::base::event::Failure;
use crate::cluster::api::Api;
use crate::cluster::node;
use crate::cluster::objects::Meta;

/// On a Node that we cordoned. Its value says what for.
const OUR_CORDON: &str = "provision/cordon";
/// The controller manager puts it on every cordoned Node.
const TAINT: &str = "node.kubernetes.io/unschedulable";
const CORDON_ATTEMPTS: usize = 10;

/// What we cordoned this Node for, if we did.
pub(crate) fn our_cordon(node: &Node) -> Option<&str> {
    node.annotation(OUR_CORDON)
}

/// False where the Node has somebody else's cordon.
pub(crate) fn may_cordon(node: &Node) -> bool {
    !node::is_cordoned(node) || our_cordon(node).is_some()
}

/// The one write that cordons and says so.
fn cordon_patch(node: &Node, reason: &str) -> Option<Value> {
    may_cordon(node).then(|| {
        json!({
            "metadata": {
                "resourceVersion": node.metadata.resource_version,
                "annotations": {OUR_CORDON: reason},
            },
            "spec": {"unschedulable": true},
        })
    })
}

pub(crate) async fn cordon(api: &Api, name: &str, reason: &str) -> Result<(), Failure> {
    let (path, mut attempts) = (node::path(name), 1..CORDON_ATTEMPTS);
    while let Some(patch) =
        (node::get(api, name).await?).and_then(|node| cordon_patch(&node, reason))
    {
        match api.merge(&path, &patch).await {
            Err(error) if error.is(409) && attempts.next().is_some() => {}
            patched => return Ok(patched.map(drop)?),
        }
    }
    Ok(())
}

/// Waits until the controller manager has seen the cordon. While it elects a leader, as after each
/// restart, Services go on sending to an evicted pod and nothing replaces that.
pub(super) async fn await_controllers(
    api: &Api,
    name: &str,
    limit: Duration,
) -> Result<(), Failure> {
    let is_seen = |node: &Node| {
        let mut taints = node::taints(node).iter();
        // A node that is not Ready serves nobody.
        match !node::is_ready(node) || taints.any(|taint| taint.key == TAINT) {
            true => Ok(()),
            false => Err("no controller manager has acted on its cordon".to_owned()),
        }
    };
    let seen = api.watch_as(&node::path(name), limit, is_seen).await;
    seen.map(drop).map_err(|why| {
        failure!("{name} is not drained: {why}")
            .with_help("`provision status` shows whether kube-controller-manager is healthy")
    })
}

/// Lifts the cordon if it is ours, and says whether it was.
pub(crate) async fn uncordon(api: &Api, name: &str) -> Result<bool, Failure> {
    let ours = (node::get(api, name).await?).is_some_and(|node| our_cordon(&node).is_some());
    if ours {
        let patch = json!({"metadata": {"annotations": {OUR_CORDON: null}}, "spec": {"unschedulable": null}});
        api.merge(&node::path(name), &patch).await?;
    }
    Ok(ours)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::api::parse;

    #[test]
    fn an_operators_cordon_is_not_claimed() {
        let node = |cordoned, annotations| json!({"metadata": {"resourceVersion": "7", "annotations": annotations}, "spec": {"unschedulable": cordoned}});
        let patch = |node| cordon_patch(&parse(&node).unwrap(), "new");
        assert_eq!(patch(node(true, json!({}))), None);
        for before in [
            node(false, json!({})),
            node(true, json!({OUR_CORDON: "old"})),
        ] {
            assert_eq!(patch(before), Some(node(true, json!({OUR_CORDON: "new"}))));
        }
    }
}
