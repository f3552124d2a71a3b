//! Why the pods of a workload are not ready.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Event, Pod};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Id;
use super::object::annotation;
use crate::cluster::api::events::{self, events};
use crate::cluster::api::{self, Api, escape, parse, selector, text};
use crate::cluster::objects::{Meta, PodExt, list_in, or_empty, text_in};

/// The third restart comes about half a minute after the first crash.
const CRASH_LOOP: i32 = 3;
/// Outlasts the kubelet's first two new attempts.
const STUCK_AFTER: Duration = Duration::from_secs(30);
pub(crate) const CANNOT_START: [&str; 5] = [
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
    restarts: BTreeMap<String, i32>,
    failing_since: BTreeMap<String, Instant>,
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let first = list_in(&pod.status, |status| &status.init_container_statuses);
    first.iter().chain(pod.statuses())
}

fn waiting_reason(container: &ContainerStatus) -> &str {
    (container.state.as_ref()).map_or("", |state| text_in(&state.waiting, |it| &it.reason))
}

fn is_running(container: &ContainerStatus) -> bool {
    (container.state.as_ref()).is_some_and(|state| state.running.is_some())
}

fn exit_code(state: &Option<ContainerState>) -> Option<i32> {
    Some(state.as_ref()?.terminated.as_ref()?.exit_code)
}

impl PodHistory {
    pub(super) fn forget_failures(&mut self) {
        self.failing_since.clear();
    }

    /// The worst among `pods`, and its cause.
    pub(crate) fn judge(&mut self, pods: &[Pod], now: Instant) -> (PodState, Option<String>) {
        let mut worst = (PodState::Starting, None);
        for pod in pods.iter().filter(|pod| !pod.is_ready()) {
            for container in containers(pod) {
                let key = format!("{}/{}", pod.uid(), container.name);
                let (restarts, reason) = (container.restart_count, waiting_reason(container));
                // Restarts from before the wait prove nothing: their cause may just have been mended.
                let at_first = *self.restarts.entry(key.clone()).or_insert(restarts);
                // An init container that has succeeded at last is not running either.
                let has_crashed = !is_running(container) && exit_code(&container.state) != Some(0);
                let (state, cause) = if reason == "InvalidImageName" {
                    (PodState::Failed, format!("cannot start ({reason})"))
                } else if CANNOT_START.contains(&reason) {
                    let since = *self.failing_since.entry(key).or_insert(now);
                    let state = match now - since >= STUCK_AFTER {
                        true => PodState::Stuck,
                        false => PodState::Starting,
                    };
                    (state, format!("cannot start ({reason})"))
                } else if restarts >= CRASH_LOOP && restarts > at_first && has_crashed {
                    (PodState::Stuck, "keeps crashing".to_owned())
                } else {
                    continue;
                };
                worst = worst.max((state, Some(format!("its pod {} {cause}", pod.name()))));
            }
        }
        worst
    }
}

/// Whether the kubelet has begun more pulls than it has ended.
pub(super) fn has_open_pull(events: &[Event]) -> bool {
    let count = |start: &str| -> i64 {
        let such = events
            .iter()
            .filter(|it| or_empty(&it.message).starts_with(start));
        such.map(|event| i64::from(event.count.unwrap_or(1))).sum()
    };
    count("Pulling image") > count("Failed to pull image") + count("Successfully pulled image")
}

/// A pod's status shows a failed pull for as long as the next attempt lasts, so only its events tell.
pub(super) async fn is_pulling(api: &Api, pods: &[Pod]) -> bool {
    let has_failed_pull = |it: &ContainerStatus| waiting_reason(it).contains("ImagePull");
    for pod in pods
        .iter()
        .filter(|pod| containers(pod).any(has_failed_pull))
    {
        if has_open_pull(&events::about(api, pod.namespace(), pod.uid()).await) {
            return true;
        }
    }
    false
}

/// The path that lists what the selector of `workload` matches.
fn selected(root: &str, plural: &str, workload: &Value) -> String {
    format!(
        "{root}/namespaces/{}/{plural}?labelSelector={}",
        escape(text(workload, "/metadata/namespace")),
        selector(workload, "/spec/selector/matchLabels")
    )
}

fn is_owned_by(object: &impl Meta, uid: &str) -> bool {
    let mut owners = object.metadata().owner_references.iter().flatten();
    owners.any(|link| link.uid == uid)
}

/// The pods of the workload's newest template, since broken older ones are what a fix replaces.
/// `None` for a kind that has no pods.
pub(super) async fn current(api: &Api, workload: &Value) -> Option<Vec<Pod>> {
    const REVISION: &str = "deployment.kubernetes.io/revision";
    let id = Id::of(workload);
    let mut owner = text(workload, "/metadata/uid").to_owned();
    let label = match id.core_kind()? {
        "Pod" => return Some(Vec::from_iter(parse::<Pod>(workload).ok())),
        "Deployment" | "DaemonSet" | "StatefulSet" if api::is_outdated(workload, true) => {
            return Some(Vec::new());
        }
        "Deployment" => {
            let path = selected("/apis/apps/v1", "replicasets", workload);
            let sets = api.list_as::<ReplicaSet>(&path).await.unwrap_or_default();
            let newest = sets.iter().find(|set| {
                is_owned_by(*set, &owner)
                    && set.annotation(REVISION) == annotation(workload, REVISION)
            });
            owner = newest.map_or("", Meta::uid).to_owned();
            None
        }
        "DaemonSet" => annotation(workload, "deprecated.daemonset.template.generation")
            .map(|generation| ("pod-template-generation", generation.to_owned())),
        "StatefulSet" => {
            let revision = parse::<StatefulSet>(workload).ok()?.status?.update_revision;
            Some(("controller-revision-hash", revision.unwrap_or_default()))
        }
        "Job" | "ReplicaSet" | "ReplicationController" => None,
        _ => return None,
    };
    let path = selected("/api/v1", "pods", workload);
    let mut pods = api.list_as::<Pod>(&path).await.unwrap_or_default();
    pods.retain(|pod| {
        is_owned_by(pod, &owner)
            && !pod.is_terminating()
            && (label.as_ref()).is_none_or(|(key, value)| pod.label(key) == Some(value.as_str()))
    });
    Some(pods)
}

/// The state, image, events and last log lines of one pod that is not ready, or the object's own events.
pub(crate) async fn explain(api: &Api, workload: &Value) -> Vec<String> {
    if workload.is_null() {
        return Vec::new();
    }
    let pods = current(api, workload).await.unwrap_or_default();
    let unready = (pods.iter()).filter(|pod| !pod.is_ready() && pod.phase() != "Succeeded");
    let Some(pod) = unready.max_by_key(|pod| containers(pod).map(|c| c.restart_count).max()) else {
        return events(api, workload).await;
    };
    let status = containers(pod).find(|container| !container.ready);
    let main = pod
        .spec
        .as_ref()
        .map(|spec| spec.containers.as_slice())
        .unwrap_or_default();
    let init = list_in(&pod.spec, |spec| &spec.init_containers);
    let named = status.and_then(|it| main.iter().chain(init).find(|spec| spec.name == it.name));
    let (container, image) =
        (named.or(main.first())).map_or(("", ""), |it| (it.name.as_str(), or_empty(&it.image)));
    let exit = status.and_then(|it| exit_code(&it.state).or(exit_code(&it.last_state)));
    let exit = exit.map_or_else(String::new, |code| format!("exit code {code}"));
    let reason = status.map_or("", waiting_reason);
    let state = [pod.phase(), reason, &exit, pod.unscheduled()];
    let state = Vec::from_iter(state.into_iter().filter(|part| !part.is_empty())).join(", ");
    let (namespace, name) = (pod.namespace(), pod.name());
    let node = match pod.node() {
        "" => "no node",
        node => node,
    };
    let mut lines = vec![format!("pod {name} on {node} ({image}): {state}")];
    let subject = json!({"metadata": {"namespace": namespace, "uid": pod.uid()}});
    lines.extend(events(api, &subject).await);
    if !exit.is_empty() || status.is_some_and(is_running) {
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{name}/log?tailLines={LOG_LINES}&limitBytes=4096&container={container}"
        );
        let log = api.get_once(&path).await;
        let log = log.unwrap_or_else(|error| format!("no log: {error}"));
        lines.extend(log.lines().map(str::to_owned));
    }
    lines
}
