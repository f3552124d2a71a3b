//! Cordons that are marked as ours, so that an operator's is never lifted.

use std::time::Duration;

use serde_json::{Value, json};

use super::annotation;
use crate::base::event::Failure;
use crate::cluster::api::{Api, items, text};
use crate::cluster::node;

/// On a Node that we cordoned. Its value says what for.
const OUR_CORDON: &str = "provision/cordon";
/// The controller manager puts it on every cordoned Node.
const TAINT: &str = "node.kubernetes.io/unschedulable";
const CORDON_ATTEMPTS: usize = 10;

/// What we cordoned this Node for, if we did.
pub(crate) fn our_cordon(node: &Value) -> Option<&str> {
    annotation(node, OUR_CORDON)
}

/// False where the Node has somebody else's cordon.
pub(crate) fn may_cordon(node: &Value) -> bool {
    node.pointer("/spec/unschedulable") != Some(&json!(true)) || our_cordon(node).is_some()
}

/// The one write that cordons and says so.
fn cordon_patch(node: &Value, reason: &str) -> Option<Value> {
    may_cordon(node).then(|| {
        json!({
            "metadata": {
                "resourceVersion": node.pointer("/metadata/resourceVersion"),
                "annotations": {OUR_CORDON: reason},
            },
            "spec": {"unschedulable": true},
        })
    })
}

pub(crate) async fn cordon(api: &Api, name: &str, reason: &str) -> Result<(), Failure> {
    let (path, mut attempts) = (node::path(name), 1..CORDON_ATTEMPTS);
    while let Some(patch) = (api.get(&path).await?).and_then(|node| cordon_patch(&node, reason)) {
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
    let is_seen = |node: &Value| {
        let mut taints = items(node, "/spec/taints").iter();
        // A node that is not Ready serves nobody.
        match node::ready(node).is_err() || taints.any(|taint| text(taint, "/key") == TAINT) {
            true => Ok(()),
            false => Err("no controller manager has acted on its cordon".to_owned()),
        }
    };
    let seen = api.watch_until(&node::path(name), limit, is_seen).await;
    seen.map(drop).map_err(|why| {
        Failure::new(format!("{name} is not drained: {why}"))
            .with_help("`provision status` shows whether kube-controller-manager is healthy")
    })
}

/// Lifts the cordon if it is ours, and says whether it was.
pub(crate) async fn uncordon(api: &Api, name: &str) -> Result<bool, Failure> {
    let path = node::path(name);
    let ours = (api.get(&path).await?).is_some_and(|node| our_cordon(&node).is_some());
    if ours {
        let patch = json!({"metadata": {"annotations": {OUR_CORDON: null}}, "spec": {"unschedulable": null}});
        api.merge(&path, &patch).await?;
    }
    Ok(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operators_cordon_is_not_claimed() {
        let node = |cordoned, annotations| json!({"metadata": {"resourceVersion": "7", "annotations": annotations}, "spec": {"unschedulable": cordoned}});
        assert_eq!(cordon_patch(&node(true, json!({})), "new"), None);
        for before in [
            node(false, json!({})),
            node(true, json!({OUR_CORDON: "old"})),
        ] {
            assert_eq!(
                cordon_patch(&before, "new"),
                Some(node(true, json!({OUR_CORDON: "new"})))
            );
        }
    }
}
