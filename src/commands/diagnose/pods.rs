//! Pods that cannot pull, start or stay up.

use std::collections::BTreeMap;

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::finding::{Check, Finding};
use super::ports::DIAL_LIMIT;
use crate::addons::pods::{CANNOT_START, explain};
use crate::cluster::api::{Api, condition, count, is_terminating, items, text};

/// Seconds in which a healthy pod gets a node, starts, and becomes ready or goes.
const SCHEDULING: i64 = 30;
const STARTING: i64 = 120;
const SETTLING: i64 = 300;
/// Each takes two requests, for its events and its log.
const MOST_EXPLAINED: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Pull,
    Start,
    Crash,
    Schedule,
    Restarts,
    Unready,
    Terminating,
}

/// What is wrong with the pod, and the kubelet's or the scheduler's words for it.
fn trouble(pod: &Value, now: Timestamp) -> Option<(Trouble, String)> {
    let age = |object: &Value, pointer: &str| {
        let then = text(object, pointer).parse::<Timestamp>().ok()?;
        Some(now.as_second() - then.as_second())
    };
    let phase = text(pod, "/status/phase");
    if is_terminating(pod) {
        let is_stuck = age(pod, "/metadata/deletionTimestamp") > Some(SETTLING);
        return is_stuck.then(|| (Trouble::Terminating, String::new()));
    } else if matches!(phase, "Succeeded" | "Failed") {
        return None;
    }
    let containers = items(pod, "/status/initContainerStatuses").iter();
    let mut has_restarted = false;
    for container in containers.chain(items(pod, "/status/containerStatuses")) {
        let reason = text(container, "/state/waiting/reason");
        let restarts = count(container, "/restartCount");
        let has_failed = count(container, "/state/terminated/exitCode") > 0;
        let ended = age(container, "/lastState/terminated/finishedAt");
        has_restarted |= restarts >= 3 && ended.is_some_and(|ago| ago < SETTLING);
        let kind = match reason {
            _ if reason.contains("Image") => Trouble::Pull,
            _ if reason == "RunContainerError" || CANNOT_START.contains(&reason) => Trouble::Start,
            _ if reason == "CrashLoopBackOff" || (has_failed && restarts >= 2) => Trouble::Crash,
            _ => continue,
        };
        let words = ["/state/waiting/message", "/lastState/terminated/reason"];
        let words = words.map(|pointer| text(container, pointer));
        return Some((kind, words.join("\n")));
    }
    let has_waited = |kind: &str, limit: i64| {
        let unmet = condition(pod, kind).filter(|it| text(it, "/status") == "False");
        unmet.filter(|it| age(it, "/lastTransitionTime") > Some(limit))
    };
    let unscheduled = has_waited("PodScheduled", SCHEDULING);
    if let Some(why) = unscheduled.filter(|it| text(it, "/reason") == "Unschedulable") {
        return Some((Trouble::Schedule, text(why, "/message").to_owned()));
    }
    // Init containers may take their time.
    let is_initialising = (items(pod, "/status/initContainerStatuses").iter())
        .any(|container| container.pointer("/state/running").is_some());
    let kind = match phase {
        "Pending" if is_initialising => return None,
        "Pending" if age(pod, "/status/startTime") > Some(STARTING) => Trouble::Start,
        "Running" if has_restarted => Trouble::Restarts,
        "Running" if has_waited("Ready", SETTLING).is_some() => Trouble::Unready,
        _ => return None,
    };
    Some((kind, String::new()))
}

pub(crate) fn is_troubled(pod: &Value) -> bool {
    trouble(pod, Timestamp::now()).is_some()
}

fn finding(kind: Trouble, pod: &Value, others: usize) -> Finding {
    let (namespace, name) = (
        text(pod, "/metadata/namespace"),
        text(pod, "/metadata/name"),
    );
    let describe = format!("`kubectl -n {namespace} describe pod {name}`");
    let logs = format!("mend what `kubectl -n {namespace} logs {name} --all-containers` shows");
    let (what, help) = match kind {
        Trouble::Pull => (
            "cannot pull its image",
            "correct the image's name or its pull secret, or the mirrors and credentials in `runtime.registries`; `provision apply` gives a node the cluster's own images".to_owned(),
        ),
        Trouble::Start => ("cannot start", format!("supply what {describe} says that it lacks")),
        Trouble::Crash => ("keeps crashing", logs),
        Trouble::Schedule => ("fits no node", format!("lower its demands or add a node; see {describe}")),
        Trouble::Restarts => ("restarts again and again", logs),
        Trouble::Unready => ("runs, but is not ready", format!("see its probes in {describe}")),
        Trouble::Terminating => ("does not terminate", format!("check its node and its finalizers in {describe}")),
    };
    let more = match others {
        0 => String::new(),
        count => format!(", like {count} more of its owner's"),
    };
    let message = format!("the pod {namespace}/{name} {what}{more}");
    Finding::new(Check::Pod, message, help).fails_if(kind <= Trouble::Schedule)
}

/// One finding for the pods of one owner that have the same trouble. The cluster's own come first.
pub(crate) async fn look(api: &Api, pods: &[Value]) -> Vec<Finding> {
    let (now, mut groups) = (
        Timestamp::now(),
        BTreeMap::<_, Vec<(&Value, String)>>::new(),
    );
    for pod in pods {
        let Some((kind, words)) = trouble(pod, now) else {
            continue;
        };
        let namespace = text(pod, "/metadata/namespace");
        // A mirror pod's owner is its Node.
        let owner = match text(pod, "/metadata/ownerReferences/0/kind") {
            "" | "Node" => text(pod, "/metadata/name"),
            _ => text(pod, "/metadata/ownerReferences/0/name"),
        };
        let key = (namespace != "kube-system", kind, namespace, owner);
        groups.entry(key).or_default().push((pod, words));
    }
    let explained = groups
        .iter()
        .enumerate()
        .map(|(place, (key, group))| async move {
            let (pod, words) = group.first()?;
            let mut found = finding(key.1, pod, group.len() - 1).showing([words]);
            let nodes = group.iter().map(|(pod, _)| text(pod, "/spec/nodeName"));
            found
                .hosts
                .extend(nodes.filter(|node| !node.is_empty()).map(str::to_owned));
            if place >= MOST_EXPLAINED {
                return Some(found);
            }
            // The items of a list do not say what they are.
            let mut whole = pod.as_object()?.clone();
            whole.insert("apiVersion".to_owned(), "v1".into());
            whole.insert("kind".to_owned(), "Pod".into());
            let whole = Value::Object(whole);
            // The log comes from a kubelet, which may be out of reach.
            let lines = timeout(DIAL_LIMIT, explain(api, &whole)).await;
            Some(found.showing(
                lines.unwrap_or_else(|_| vec!["no log: the request timed out".to_owned()]),
            ))
        });
    join_all(explained).await.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Trouble::*;
    use super::*;

    #[test]
    fn a_pod_in_trouble_is_told_from_one_that_is_new_or_done() {
        let (old, new) = ("2030-01-01T11:00:00Z", "2030-01-01T11:59:55Z");
        let with = |container: Value| json!({"phase": "Running", "containerStatuses": [container]});
        let waits = |reason: &str| with(json!({"state": {"waiting": {"reason": reason}}}));
        let ended = |time: &str| {
            with(json!({"restartCount": 5, "lastState": {"terminated": {"finishedAt": time}}}))
        };
        let unmet = |phase: &str, kind: &str, time: &str| {
            let condition = json!({"type": kind, "status": "False", "reason": "Unschedulable", "lastTransitionTime": time});
            json!({"phase": phase, "conditions": [condition]})
        };
        for (status, expected) in [
            (with(json!({"state": {"running": {}}})), None),
            (waits("ImagePullBackOff"), Some(Pull)),
            (waits("InvalidImageName"), Some(Pull)),
            (waits("CreateContainerConfigError"), Some(Start)),
            (waits("CrashLoopBackOff"), Some(Crash)),
            (ended(new), Some(Restarts)),
            (ended(old), None),
            (json!({"phase": "Pending", "startTime": new}), None),
            (json!({"phase": "Pending", "startTime": old}), Some(Start)),
            (json!({"phase": "Failed", "startTime": old}), None),
            (unmet("Pending", "PodScheduled", new), None),
            (unmet("Pending", "PodScheduled", old), Some(Schedule)),
            (unmet("Running", "Ready", old), Some(Unready)),
        ] {
            let now = "2030-01-01T12:00:00Z".parse().unwrap();
            let found = trouble(&json!({"status": status}), now);
            assert_eq!(found.map(|(kind, _)| kind), expected, "{status}");
        }
    }
}
