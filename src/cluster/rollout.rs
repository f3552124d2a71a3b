//! Whether a workload has rolled out, and why not.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::admission;
use super::api::events::events;
use super::api::{Api, Error, condition, parse, text};
use super::objects::{Meta, PodExt};
use crate::config::{Network, ProxyMode};

pub(crate) const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const PODS_EXPLAINED: usize = 3;
/// This many restarts of one pod, seen during one wait, are a crash loop.
const CRASH_LOOP: i32 = 2;
const CRASH_CHECK_PAUSE: Duration = Duration::from_secs(2);

/// A workload in kube-system that every cluster has.
pub(crate) struct Workload {
    pub name: &'static str,
    collection: &'static str,
    /// Its pods' `k8s-app` label.
    pub app: &'static str,
}

pub(crate) const BUILT_IN: [Workload; 2] = [
    Workload {
        name: "kube-proxy",
        collection: "daemonsets",
        app: "kube-proxy",
    },
    Workload {
        name: "coredns",
        collection: "deployments",
        app: "kube-dns",
    },
];

impl Workload {
    pub(crate) fn is_installed(&self, network: &Network) -> bool {
        self.name != "kube-proxy" || network.proxy.mode != ProxyMode::None
    }

    pub(crate) fn path(&self) -> String {
        format!(
            "/apis/apps/v1/namespaces/kube-system/{}/{}",
            self.collection, self.name
        )
    }
}

/// A Deployment's or a DaemonSet's counts of its pods.
struct Progress {
    is_outdated: bool,
    wanted: Option<i32>,
    present: Option<i32>,
    updated: Option<i32>,
    ready: Option<i32>,
    available: Option<i32>,
}

impl Progress {
    fn of(workload: &Value) -> Result<Self, Error> {
        if text(workload, "/kind") == "DaemonSet" {
            let set: DaemonSet = parse(workload)?;
            let status = set.status.unwrap_or_default();
            return Ok(Self {
                is_outdated: status.observed_generation < set.metadata.generation,
                wanted: Some(status.desired_number_scheduled),
                present: Some(status.current_number_scheduled),
                updated: status.updated_number_scheduled,
                ready: Some(status.number_ready),
                available: status.number_available,
            });
        }
        let deployment: Deployment = parse(workload)?;
        let status = deployment.status.unwrap_or_default();
        Ok(Self {
            is_outdated: status.observed_generation < deployment.metadata.generation,
            wanted: deployment.spec.and_then(|spec| spec.replicas),
            present: status.replicas,
            updated: status.updated_replicas,
            ready: status.ready_replicas,
            available: status.available_replicas,
        })
    }
}

/// The API leaves out a count of 0.
fn number(count: Option<i32>) -> u64 {
    count.unwrap_or_default().unsigned_abs().into()
}

/// Whether a Deployment or DaemonSet runs its current template, but for `excused` pods.
///
/// Pods on nodes that are known to be down are excused; one pod must serve in any case.
pub(crate) fn rolled_out(workload: &Value, excused: u64) -> Result<(), String> {
    let pods = Progress::of(workload).map_err(|error| error.to_string())?;
    let [wanted, updated, available, present] =
        [pods.wanted, pods.updated, pods.available, pods.present].map(number);
    let needed = wanted.saturating_sub(excused).max(1);
    if pods.is_outdated {
        Err("its controller has not seen the latest change".to_owned())
    } else if updated < needed || present > updated + excused {
        Err(format!("{updated} of {wanted} pods are up to date"))
    } else if available < needed {
        Err(format!("{available} of {wanted} pods are available"))
    } else {
        Ok(())
    }
}

/// Whether a workload's status counts no ready pod that is not among `pods`.
pub(crate) fn status_matches_pods(workload: &Value, pods: &[Pod]) -> Result<(), String> {
    let claimed = Progress::of(workload).map_or(0, |counts| number(counts.ready));
    match pods.iter().filter(|pod| pod.is_ready()).count() as u64 {
        ready if ready < claimed => Err(format!("it counts {claimed} ready pods, and has {ready}")),
        _ => Ok(()),
    }
}

/// The pods of `app` in kube-system, or none if the API does not say.
pub(crate) async fn pods(api: &Api, app: &str) -> Vec<Pod> {
    let path = format!("{PODS}?labelSelector=k8s-app%3D{app}");
    api.list_as(&path).await.unwrap_or_default()
}

/// Of its first container.
fn restarts(pod: &Pod) -> i32 {
    pod.statuses().first().map_or(0, |it| it.restart_count)
}

/// Counts from each pod's first sight, since a healthy one may have restarted long ago.
fn keeps_crashing(first_seen: &mut BTreeMap<String, i32>, pod: &Pod) -> bool {
    let first = first_seen.entry(pod.uid().to_owned());
    let is_running = pod.state().is_some_and(|state| state.running.is_some());
    restarts(pod) >= *first.or_insert(restarts(pod)) + CRASH_LOOP && !is_running
}

/// The built-in workload whose pods are of `app`, if the API says.
async fn workload(api: &Api, app: &str) -> Option<Value> {
    let path = BUILT_IN.iter().find(|built_in| built_in.app == app)?.path();
    api.get(&path).await.ok()?
}

/// Returns once a pod of `app` has been seen to crash again and again, or none can be made.
pub(crate) async fn hopeless(api: &Api, app: &str) -> String {
    let mut first_seen = BTreeMap::new();
    loop {
        tokio::time::sleep(CRASH_CHECK_PAUSE).await;
        let pods = pods(api, app).await;
        if let Some(pod) = pods.iter().find(|pod| keeps_crashing(&mut first_seen, pod)) {
            return format!("its pod on {} keeps crashing", pod.node());
        }
        let workload = workload(api, app).await.unwrap_or_default();
        if let Some(error) = Box::pin(admission::blocking_webhook(api, &workload)).await {
            return format!(
                "it gets no pods: {error}; {}",
                error.help().unwrap_or_default()
            );
        }
    }
}

/// The state and last log lines of the pods of `app` in kube-system that are not ready, and
/// why their controller makes no more.
pub(crate) async fn explain(api: &Api, app: &str) -> String {
    let pods = pods(api, app).await;
    let mut lines = Vec::new();
    for pod in pods
        .iter()
        .filter(|pod| !pod.is_ready())
        .take(PODS_EXPLAINED)
    {
        let (name, node, image) = (pod.name(), pod.node(), pod.image());
        let [reason, message] = pod.waiting();
        let state = [pod.phase(), reason, message, pod.unscheduled()].join(" ");
        lines.push(format!(
            "pod {name} on {node} ({image}): {}",
            state.trim_end()
        ));
        if restarts(pod) > 0 || pod.phase() == "Running" {
            let path = format!("{PODS}/{name}/log?tailLines=5");
            if let Ok(Some(Value::String(log))) = api.get(&path).await {
                lines.push(log.trim_end().to_owned());
            }
        }
    }
    if let Some(workload) = workload(api, app).await {
        let refusal = condition(&workload, "ReplicaFailure");
        lines.extend(refusal.map(|refusal| text(refusal, "/message").to_owned()));
        lines.extend(events(api, &workload).await);
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_restarts_during_the_wait_are_a_crash_loop() {
        let mut first_seen = BTreeMap::new();
        for (uid, restarts, state, crashing) in [
            ("a", 40, "waiting", false),
            ("a", 41, "waiting", false),
            ("b", 42, "waiting", false),
            ("a", 42, "running", false),
            ("a", 42, "terminated", true),
        ] {
            let pod = json!({"metadata": {"uid": uid},
                "status": {"containerStatuses": [{"restartCount": restarts, "state": {state: {}}}]}});
            let found = keeps_crashing(&mut first_seen, &parse(&pod).unwrap());
            assert_eq!(found, crashing, "{pod}");
        }
    }

    #[test]
    fn a_status_may_count_only_pods_that_are_ready() {
        let pod = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        let pods = ["True", "False"].map(|status| parse(&pod(status)).unwrap());
        for (kind, status, holds) in [
            ("Deployment", json!(null), true),
            ("Deployment", json!({"readyReplicas": 1}), true),
            ("Deployment", json!({"readyReplicas": 2}), false),
            ("DaemonSet", json!({"numberReady": 2}), false),
        ] {
            let found = status_matches_pods(&json!({"kind": kind, "status": status}), &pods);
            assert_eq!(found.is_ok(), holds, "{status}");
        }
    }

    #[test]
    fn a_rollout_is_done_only_when_the_new_pods_serve() {
        for (observed, present, updated, available, excused, done) in [
            (2, 2, 2, 2, 0, true),
            (1, 2, 2, 2, 0, false),
            (2, 2, 1, 2, 0, false),
            (2, 3, 2, 2, 0, false),
            (2, 2, 2, 1, 0, false),
            (2, 2, 2, 1, 1, true),
            (2, 2, 2, 0, 5, false),
        ] {
            let deployment = json!({"kind": "Deployment", "metadata": {"generation": 2}, "spec": {"replicas": 2},
                "status": {"observedGeneration": observed, "replicas": present, "updatedReplicas": updated, "availableReplicas": available}});
            assert_eq!(
                rolled_out(&deployment, excused).is_ok(),
                done,
                "{deployment} {excused}"
            );
        }
    }
}
