//! Why the pods of a workload are not ready.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::Id;
use super::object::annotation;
use crate::cluster::api::events::events;
use crate::cluster::api::{
    self, Api, condition, count, escape, is_ready, is_terminating, items, selector, text,
};

/// The third restart comes about half a minute after the first crash.
const CRASH_LOOP: u64 = 3;
/// Outlasts the kubelet's first two new attempts.
const STUCK_AFTER: Duration = Duration::from_secs(30);
const CANNOT_START: [&str; 5] = [
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
];
const LOG_LINES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PodState {
    Starting,
    /// Only something outside the pod could still help it.
    Stuck,
    Failed,
}

/// The restarts and failures of each container since the wait began.
#[derive(Default)]
pub(super) struct PodHistory {
    restarts: BTreeMap<String, u64>,
    failing_since: BTreeMap<String, Instant>,
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(pod, "/status/initContainerStatuses")
        .iter()
        .chain(items(pod, "/status/containerStatuses"))
}

impl PodHistory {
    /// The worst among `pods`, and its cause.
    pub(crate) fn judge(&mut self, pods: &[Value], now: Instant) -> (PodState, Option<String>) {
        let mut worst = (PodState::Starting, None);
        for pod in pods.iter().filter(|pod| !is_ready(pod)) {
            for container in containers(pod) {
                let key = format!(
                    "{}/{}",
                    text(pod, "/metadata/uid"),
                    text(container, "/name")
                );
                let (restarts, reason) = (
                    count(container, "/restartCount"),
                    text(container, "/state/waiting/reason"),
                );
                // Restarts from before the wait prove nothing: their cause may just have been mended.
                let at_first = *self.restarts.entry(key.clone()).or_insert(restarts);
                let is_down = container.pointer("/state/running").is_none();
                let (state, cause) = if reason == "InvalidImageName" {
                    (PodState::Failed, format!("cannot start ({reason})"))
                } else if CANNOT_START.contains(&reason) {
                    let is_long =
                        now - *self.failing_since.entry(key).or_insert(now) >= STUCK_AFTER;
                    (
                        if is_long {
                            PodState::Stuck
                        } else {
                            PodState::Starting
                        },
                        format!("cannot start ({reason})"),
                    )
                } else if restarts >= CRASH_LOOP
                    && restarts > at_first
                    && is_down
                    && has_crashed(container)
                {
                    (PodState::Stuck, "keeps crashing".to_owned())
                } else {
                    continue;
                };
                worst = worst.max((
                    state,
                    Some(format!("its pod {} {cause}", text(pod, "/metadata/name"))),
                ));
            }
        }
        worst
    }
}

/// An init container that has succeeded at last is not running either.
fn has_crashed(container: &Value) -> bool {
    container.pointer("/state/terminated/exitCode") != Some(&Value::from(0))
}

async fn selected(api: &Api, root: &str, plural: &str, workload: &Value) -> Vec<Value> {
    let path = format!(
        "{root}/namespaces/{}/{plural}?labelSelector={}",
        escape(text(workload, "/metadata/namespace")),
        selector(workload, "/spec/selector/matchLabels")
    );
    api.list(&path).await.unwrap_or_default()
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    let mut owners = items(object, "/metadata/ownerReferences").iter();
    owners.any(|link| text(link, "/uid") == text(owner, "/metadata/uid"))
}

/// The pods of the workload's newest template, since broken older ones are what a fix replaces.
/// `None` for a kind that has no pods.
pub(super) async fn current(api: &Api, workload: &Value) -> Option<Vec<Value>> {
    const REVISION: &str = "deployment.kubernetes.io/revision";
    let id = Id::of(workload);
    let (owner, label) = match id.core_kind()? {
        "Pod" => return Some(vec![workload.clone()]),
        "Deployment" | "DaemonSet" | "StatefulSet" if api::is_outdated(workload, true) => {
            return Some(Vec::new());
        }
        "Deployment" => {
            let sets = selected(api, "/apis/apps/v1", "replicasets", workload).await;
            let is_newest = |set: &Value| {
                is_owned_by(set, workload)
                    && annotation(set, REVISION) == annotation(workload, REVISION)
            };
            (sets.into_iter().find(is_newest).unwrap_or_default(), None)
        }
        "DaemonSet" => {
            let generation = annotation(workload, "deprecated.daemonset.template.generation");
            (
                workload.clone(),
                generation.map(|value| ("/metadata/labels/pod-template-generation", value)),
            )
        }
        "StatefulSet" => {
            let revision = text(workload, "/status/updateRevision");
            (
                workload.clone(),
                Some(("/metadata/labels/controller-revision-hash", revision)),
            )
        }
        "Job" | "ReplicaSet" | "ReplicationController" => (workload.clone(), None),
        _ => return None,
    };
    let mut pods = selected(api, "/api/v1", "pods", workload).await;
    pods.retain(|pod| {
        is_owned_by(pod, &owner)
            && !is_terminating(pod)
            && label.is_none_or(|(pointer, value)| text(pod, pointer) == value)
    });
    Some(pods)
}

/// The state, image, events and last log lines of one pod that is not ready, or the object's own events.
pub(super) async fn explain(api: &Api, workload: &Value) -> Vec<String> {
    let pods = current(api, workload).await.unwrap_or_default();
    let unready = pods
        .iter()
        .filter(|pod| !is_ready(pod) && text(pod, "/status/phase") != "Succeeded");
    let Some(pod) =
        unready.max_by_key(|pod| containers(pod).map(|c| count(c, "/restartCount")).max())
    else {
        return if workload.is_null() {
            Vec::new()
        } else {
            events(api, workload).await
        };
    };
    let is_behind = |container: &&Value| container.get("ready") != Some(&Value::Bool(true));
    let status = containers(pod).find(is_behind).unwrap_or(&Value::Null);
    let declared = [
        items(pod, "/spec/containers"),
        items(pod, "/spec/initContainers"),
    ]
    .concat();
    let named = declared
        .iter()
        .find(|spec| spec.get("name") == status.get("name"));
    let container = named.or(declared.first()).unwrap_or(&Value::Null);
    let exit = ["/state", "/lastState"]
        .iter()
        .find_map(|state| status.pointer(&format!("{state}/terminated/exitCode")));
    let exit = exit
        .map(|code| format!("exit code {code}"))
        .unwrap_or_default();
    let state = [
        text(pod, "/status/phase"),
        text(status, "/state/waiting/reason"),
        &exit,
        condition(pod, "PodScheduled").map_or("", |scheduled| text(scheduled, "/message")),
    ];
    let state = Vec::from_iter(state.into_iter().filter(|part| !part.is_empty())).join(", ");
    let (id, node) = (
        Id::of(pod),
        Some(text(pod, "/spec/nodeName")).filter(|name| !name.is_empty()),
    );
    let (name, image) = (&id.name, text(container, "/image"));
    let mut lines = vec![format!(
        "pod {name} on {} ({image}): {state}",
        node.unwrap_or("no node")
    )];
    lines.extend(events(api, pod).await);
    if !exit.is_empty() || status.pointer("/state/running").is_some() {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{name}/log?tailLines={LOG_LINES}&limitBytes=4096&container={}",
            id.namespace,
            text(container, "/name")
        );
        let log = match api.get_once(&path).await {
            Ok(log) => log,
            Err(error) => format!("no log: {error}"),
        };
        lines.extend(log.lines().map(str::to_owned));
    }
    lines
}
