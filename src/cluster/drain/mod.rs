//! Emptying a node through the eviction API, after cordoning it.

mod cordon;
pub(crate) mod lease;
mod pdb;
mod selector;
pub(crate) mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub(crate) use self::cordon::{cordon, may_cordon, our_cordon, uncordon};
use super::api::{self, Api, parse};
use super::objects::{Meta, PodExt, list_in};
use super::{admission, node};
use crate::base::event::{Change, Failure};
use crate::base::wait;

const MIRROR: &str = "kubernetes.io/config.mirror";
const EVICTIONS_AT_ONCE: usize = 10;
const ROUND_PAUSE: Duration = Duration::from_secs(1);
const PODS_NAMED: usize = 10;

/// How the operator wants nodes drained.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// How long the pods of one node may take to leave.
    pub limit: Duration,
    /// As `NAMESPACE/NAME`. A pod that only these select is deleted, since no eviction passes them.
    pub ignored_pdbs: BTreeSet<String>,
    /// The node is only cordoned.
    pub keeps_pods: bool,
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true))
}

fn must_leave(pod: &Pod) -> bool {
    pod.annotation(MIRROR).is_none()
        && controller(pod).is_none_or(|owner| owner.kind != "DaemonSet")
        && !pod.has_ended()
}

fn title(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace(), pod.name())
}

fn path(pod: &Pod) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name())
}

fn pods_path(name: &str) -> String {
    format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")
}

async fn pods_on(api: &Api, name: &str) -> Result<Vec<Pod>, api::Error> {
    api.list_as(&pods_path(name)).await
}

/// The pods that must leave, each also as the API gave it: a copy needs the fields that the type drops.
async fn leaving(api: &Api, name: &str) -> Result<Vec<(Pod, Value)>, api::Error> {
    let mut pods = Vec::new();
    for whole in api.list(&pods_path(name)).await? {
        pods.push((parse(&whole)?, whole));
    }
    pods.retain(|(pod, _)| must_leave(pod));
    Ok(pods)
}

fn loss_of(pod: &Pod, verb: &str) -> Change {
    let mut volumes = list_in(&pod.spec, |spec| &spec.volumes).iter();
    let loss = match controller(pod) {
        None => " (it has no controller, so nothing brings it back)",
        Some(_) if volumes.any(|volume| volume.empty_dir.is_some()) => {
            " (its emptyDir data is lost)"
        }
        Some(_) => "",
    };
    Change::new(format!("{verb} {}{loss}", title(pod)))
}

/// What a drain would do now.
#[derive(Default)]
pub(crate) struct Preview {
    pub changes: Vec<Change>,
    /// What stands in its way at this moment, and may pass.
    pub obstacles: Vec<String>,
}

/// Fails if a dead webhook would refuse the pod that is to take the place of one of `pods`.
/// Gives a warning for a webhook that may come back.
async fn check_replacements(
    api: &Api,
    name: &str,
    pods: &[(Pod, Value)],
) -> Result<Option<String>, Failure> {
    if pods.is_empty() || !api.has_webhooks().await {
        return Ok(None);
    }
    let mut owners = BTreeSet::new();
    for (pod, whole) in pods {
        if controller(pod).is_some_and(|owner| owners.insert(&owner.uid))
            && let Some(error) = admission::silent_webhook(api, pod.namespace(), whole).await
        {
            let what = format!("no pod could take the place of {}", title(pod));
            return match error.is_dead_webhook() {
                true => Err(error.explains(&format!("{name} is not drained, since {what}"))),
                false => Ok(Some(format!("for now, {what}: {error}"))),
            };
        }
    }
    Ok(None)
}

pub(crate) async fn preview(api: &Api, name: &str, policy: &Policy) -> Result<Preview, Failure> {
    let Some(node) = node::get(api, name).await? else {
        return Ok(Preview::default());
    };
    let mut changes = Vec::from_iter(may_cordon(&node).then(|| Change::new("cordon the node")));
    let mut obstacles = Vec::new();
    if policy.keeps_pods {
        return Ok(Preview { changes, obstacles });
    }
    let (pdbs, pods) = (pdb::list(api).await?, leaving(api, name).await?);
    pdb::check_known(&pdbs, &policy.ignored_pdbs)?;
    let is_deleted = |pod: &Pod| pdb::are_ignored(pod, &pdbs, &policy.ignored_pdbs);
    changes.extend(pods.iter().map(|(pod, _)| match is_deleted(pod) {
        true => loss_of(pod, "ignore the PodDisruptionBudget and delete"),
        false => loss_of(pod, "evict"),
    }));
    if node::is_ready(&node) {
        obstacles.extend(Box::pin(check_replacements(api, name, &pods)).await?);
        for (pod, _) in pods.iter().filter(|(pod, _)| !is_deleted(pod)) {
            let waits = |why| format!("the drain will wait for {}: {why}", title(pod));
            obstacles.extend(pdb::obstacle(pod, &pdbs).map(waits));
        }
    }
    Ok(Preview { changes, obstacles })
}

/// Each pod on these nodes that no drain will ever evict: its node, and why. Fails for a dead webhook.
pub(crate) async fn never_drainable<'a>(
    api: &Api,
    nodes: &BTreeSet<&'a str>,
    policy: &Policy,
) -> Result<Vec<(&'a str, String)>, Failure> {
    if policy.keeps_pods {
        return Ok(Vec::new());
    }
    let (pdbs, mut found) = (pdb::list(api).await?, Vec::new());
    pdb::check_known(&pdbs, &policy.ignored_pdbs)?;
    let all = node::list(api).await?;
    for name in nodes {
        let mut pods = leaving(api, name).await?;
        pods.retain(|(pod, _)| !pod.is_terminating());
        Box::pin(check_replacements(api, name, &pods)).await?;
        pods.retain(|(pod, _)| !pdb::are_ignored(pod, &pdbs, &policy.ignored_pdbs));
        for (pod, _) in &pods {
            let obstacle = pdb::lasting_obstacle(pod, &pdbs, &all);
            found.extend(obstacle.map(|why| (*name, format!("pod {}: {why}", title(pod)))));
        }
    }
    Ok(found)
}

#[derive(Debug, PartialEq, Eq)]
enum Eviction {
    /// Its deletion has begun, or is over.
    Leaving,
    NotNow(String),
    Never(String),
}

fn classify(reply: Result<Value, api::Error>) -> Eviction {
    match reply {
        Ok(_) | Err(api::Error::Refused { code: 404, .. }) => Eviction::Leaving,
        // Any other 500 may be a passing fault of the server's.
        Err(api::Error::Refused { code: 500, message })
            if message.contains("more than one PodDisruptionBudget") =>
        {
            Eviction::Never(message)
        }
        Err(error) if error.is_dead_webhook() => Eviction::Never(error.to_string()),
        Err(error) => Eviction::NotNow(error.to_string()),
    }
}

async fn request_eviction(api: &Api, pod: &Pod, ignores_pdbs: bool) -> Eviction {
    if pod.is_terminating() {
        return Eviction::Leaving;
    }
    if ignores_pdbs {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": pod.uid()}});
        let deleted = api.delete_with(&path(pod), &options).await;
        return classify(deleted.map(|()| Value::Null));
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name(), "namespace": pod.namespace()},
        // A StatefulSet gives the name to a new pod on another node.
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    let path = format!("{}/eviction", path(pod));
    classify(api.post(&path, &eviction).await)
}

async fn blocked(api: &Api, what: String, left: Vec<(&Pod, &Eviction)>) -> Failure {
    let pdbs = pdb::list(api).await.unwrap_or_default();
    let reason = |(pod, answer): &(&Pod, &Eviction)| {
        let why = match answer {
            Eviction::Leaving => "it is still terminating".to_owned(),
            Eviction::NotNow(message) | Eviction::Never(message) => {
                pdb::obstacle(pod, &pdbs).unwrap_or_else(|| message.clone())
            }
        };
        format!("pod {}: {why}", title(pod))
    };
    let mut reasons: Vec<String> = left.iter().take(PODS_NAMED).map(reason).collect();
    if let Some(more @ 1..) = left.len().checked_sub(PODS_NAMED) {
        reasons.push(format!("and {more} more"));
    }
    failure!("{what}: {}", reasons.join("; "))
        .with_help("add replicas, pass the PodDisruptionBudget with --ignore-pdb NAMESPACE/NAME, or allow more time with --drain-timeout")
}

/// Evicts the pods that are on the node now, and waits until they are gone.
///
/// A node that is not Ready ends no pod and serves nobody, so nothing on it is waited for.
/// `controller_limit` is for the controller manager to be at work.
pub(crate) async fn evict(
    api: &Api,
    name: &str,
    controller_limit: Duration,
    policy: &Policy,
) -> Result<(), Failure> {
    if policy.keeps_pods {
        return Ok(());
    }
    let (limit, ignored) = (policy.limit, &policy.ignored_pdbs);
    let pdbs = match ignored.is_empty() {
        true => Vec::new(),
        false => pdb::list(api).await?,
    };
    let mut pods = pods_on(api, name).await?;
    pods.retain(must_leave);
    if !pods.is_empty() {
        Box::pin(cordon::await_controllers(api, name, controller_limit)).await?;
    }
    let deadline = wait::deadline(limit);
    while !pods.is_empty() {
        let requests: Vec<_> = pods
            .iter()
            .map(|pod| request_eviction(api, pod, pdb::are_ignored(pod, &pdbs, ignored)))
            .collect();
        let answers: Vec<Eviction> = stream::iter(requests)
            .buffered(EVICTIONS_AT_ONCE)
            .collect()
            .await;
        if (node::get(api, name).await?).is_none_or(|node| !node::is_ready(&node)) {
            break;
        }
        let mut answers: BTreeMap<String, Eviction> = pods
            .iter()
            .map(|pod| pod.uid().to_owned())
            .zip(answers)
            .collect();
        sleep(ROUND_PAUSE).await;
        pods = pods_on(api, name).await?;
        pods.retain(|pod| answers.contains_key(pod.uid()));

        let late = Instant::now() >= deadline;
        answers.retain(|_, answer| late || matches!(answer, Eviction::Never(_)));
        let left: Vec<_> = pods
            .iter()
            .filter_map(|pod| Some((pod, answers.get(pod.uid())?)))
            .collect();
        if !left.is_empty() {
            let what = match late {
                true => format!(
                    "{name} is not drained after {}",
                    humantime::format_duration(limit)
                ),
                false => format!("{name} cannot be drained"),
            };
            return Err(blocked(api, what, left).await);
        }
    }
    Ok(())
}

/// What [`forget_pods`] costs on a node that is not drained first.
pub(crate) async fn undrained(api: &Api, name: &str) -> Result<Vec<Change>, Failure> {
    let pods = pods_on(api, name).await?;
    let lost = pods.iter().filter(|pod| must_leave(pod));
    Ok(lost.map(|pod| loss_of(pod, "delete the pod")).collect())
}

/// Deletes the pods of a Node that is gone, for which no kubelet will report any more.
pub(crate) async fn forget_pods(api: &Api, name: &str) -> Result<(), Failure> {
    for pod in pods_on(api, name).await? {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
        api.delete_with(&path(&pod), &options).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirror_daemon_and_finished_pods_stay() {
        let owned =
            |kind| json!({"metadata": {"ownerReferences": [{"kind": kind, "controller": true}]}});
        for (pod, leaves) in [
            (owned("ReplicaSet"), true),
            (json!({"status": {"phase": "Pending"}}), true),
            (
                json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet"}]}}),
                true,
            ),
            (owned("DaemonSet"), false),
            (json!({"metadata": {"annotations": {MIRROR: "x"}}}), false),
            (json!({"status": {"phase": "Succeeded"}}), false),
            (json!({"status": {"phase": "Failed"}}), false),
        ] {
            assert_eq!(must_leave(&parse(&pod).unwrap()), leaves, "{pod}");
        }
    }

    #[test]
    fn only_overlapping_pdbs_and_dead_webhooks_end_a_drain_early() {
        let refused = |code, message: &str| {
            classify(Err(api::Error::Refused {
                code,
                message: message.into(),
            }))
        };
        assert_eq!(classify(Ok(json!({}))), Eviction::Leaving);
        assert_eq!(refused(404, ""), Eviction::Leaving);
        for code in [403, 409, 429, 500] {
            assert!(matches!(refused(code, "later"), Eviction::NotNow(_)));
        }
        assert!(matches!(
            refused(500, "This pod has more than one PodDisruptionBudget"),
            Eviction::Never(_)
        ));
        for is_dead in [true, false] {
            let (name, message) = Default::default();
            let answer = classify(Err(api::Error::Webhook {
                name,
                message,
                is_dead,
            }));
            assert_eq!(matches!(answer, Eviction::Never(_)), is_dead);
        }
    }
}
