//! Whether an object has become what it was last asked to be.

use serde_json::Value;

use super::Id;
use crate::cluster::api::fields::is_outdated;
use crate::cluster::api::{condition, count, text};
use crate::cluster::rollout::rolled_out;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Waiting(String),
    /// No waiting will help.
    Failed(String),
}

use Readiness::{Failed, Ready, Waiting};

const WITH_READINESS: [&str; 10] = [
    "Deployment",
    "DaemonSet",
    "StatefulSet",
    "ReplicaSet",
    "ReplicationController",
    "Pod",
    "Job",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "APIService",
];

/// Whether existing can be less than being ready.
pub(super) fn applies_to(id: &Id) -> bool {
    id.core_kind()
        .is_none_or(|kind| WITH_READINESS.contains(&kind))
}

/// What a condition with this status says, if the object has one.
fn says(object: &Value, kind: &str, status: &str) -> Option<String> {
    let found = condition(object, kind).filter(|found| text(found, "/status") == status)?;
    let words = [text(found, "/message"), text(found, "/reason")];
    let why = words.into_iter().find(|words| !words.is_empty());
    Some(why.map_or_else(|| format!("{kind} is {status}"), str::to_owned))
}

fn needs(object: &Value, kind: &str) -> Readiness {
    match says(object, kind, "True") {
        Some(_) => Ready,
        None => Waiting(says(object, kind, "False").unwrap_or_else(|| format!("it is not {kind}"))),
    }
}

fn counted(have: u64, wanted: u64, what: &str) -> Readiness {
    match have >= wanted {
        true => Ready,
        false => Waiting(format!("{have} of {wanted} pods are {what}")),
    }
}

/// A DaemonSet's pods on the `nodes_down` nodes that are not Ready are excused.
pub(crate) fn judge(object: &Value, nodes_down: u64) -> Readiness {
    let (id, number) = (Id::of(object), |pointer| count(object, pointer));
    let kind = id.core_kind();
    let is_scaled =
        kind.is_some_and(|kind| WITH_READINESS.iter().take(5).any(|known| *known == kind));
    if object.is_null() {
        return Waiting("it does not exist".to_owned());
    }
    if (is_scaled || kind.is_none()) && is_outdated(object, is_scaled) {
        return Waiting("its controller has not seen the latest change".to_owned());
    }
    let (wanted, is_manual) = (
        number("/spec/replicas"),
        text(object, "/spec/updateStrategy/type") == "OnDelete",
    );
    let rollout = |excused| rolled_out(object, excused).map_or_else(Waiting, |()| Ready);
    match kind {
        Some("Deployment")
            if wanted == 0 || object.pointer("/spec/paused") == Some(&Value::Bool(true)) =>
        {
            Ready
        }
        Some("Deployment") => match (rollout(0), says(object, "Progressing", "False")) {
            (Waiting(_), Some(why)) => Failed(why),
            (Waiting(why), None) => Waiting(says(object, "ReplicaFailure", "True").unwrap_or(why)),
            (other, _) => other,
        },
        Some("DaemonSet") => match number("/status/desiredNumberScheduled") {
            0 => Ready,
            all if is_manual => counted(
                number("/status/numberAvailable"),
                all.saturating_sub(nodes_down),
                "available",
            ),
            _ => rollout(nodes_down),
        },
        Some("StatefulSet") => {
            let held = if is_manual {
                wanted
            } else {
                number("/spec/updateStrategy/rollingUpdate/partition")
            };
            match counted(
                number("/status/updatedReplicas"),
                wanted.saturating_sub(held),
                "up to date",
            ) {
                Ready => counted(number("/status/availableReplicas"), wanted, "available"),
                behind => behind,
            }
        }
        Some("ReplicaSet" | "ReplicationController") => {
            counted(number("/status/availableReplicas"), wanted, "available")
        }
        Some("Job") if object.pointer("/spec/suspend") == Some(&Value::Bool(true)) => Ready,
        Some("Job") => {
            says(object, "Failed", "True").map_or_else(|| needs(object, "Complete"), Failed)
        }
        Some("Pod") => match text(object, "/status/phase") {
            "Succeeded" => Ready,
            "Failed" => Failed("it has failed".to_owned()),
            _ => needs(object, "Ready"),
        },
        // One that is Pending may be waiting for its first pod, which then shows any fault.
        Some("PersistentVolumeClaim") if text(object, "/status/phase") == "Lost" => {
            Failed("its volume is lost".to_owned())
        }
        Some("CustomResourceDefinition") => says(object, "NamesAccepted", "False")
            .map_or_else(|| needs(object, "Established"), Failed),
        Some("APIService") => needs(object, "Available"),
        Some(_) => Ready,
        None => custom(object),
    }
}

/// By the conventions of conditions. One that reports nothing is ready.
fn custom(object: &Value) -> Readiness {
    let Some(ready) = condition(object, "Ready") else {
        return says(object, "Stalled", "True").map_or(Ready, Failed);
    };
    let observed = ready.get("observedGeneration").and_then(Value::as_u64);
    if observed.is_some_and(|observed| observed < count(object, "/metadata/generation")) {
        return Waiting("its controller has not seen the latest change".to_owned());
    }
    says(object, "Stalled", "True").map_or_else(|| needs(object, "Ready"), Failed)
}
