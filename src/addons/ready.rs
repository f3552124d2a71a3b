//! Whether an object has become what it was last asked to be.

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ReplicationController};
use serde_json::Value;

use super::Id;
use crate::cluster::api::fields::is_outdated;
use crate::cluster::api::{Error, condition, count, parse, text};
use crate::cluster::objects::{PodExt, text_in};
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

fn counted(have: Option<i32>, wanted: i32, what: &str) -> Readiness {
    let have = have.unwrap_or(0);
    match have >= wanted {
        true => Ready,
        false => Waiting(format!("{have} of {wanted} pods are {what}")),
    }
}

/// A DaemonSet's pods on the `nodes_down` nodes that are not Ready are excused.
pub(crate) fn judge(object: &Value, nodes_down: u64) -> Readiness {
    let id = Id::of(object);
    let kind = id.core_kind();
    let is_scaled =
        kind.is_some_and(|kind| WITH_READINESS.iter().take(5).any(|known| *known == kind));
    if object.is_null() {
        return Waiting("it does not exist".to_owned());
    }
    if (is_scaled || kind.is_none()) && is_outdated(object, is_scaled) {
        return Waiting("its controller has not seen the latest change".to_owned());
    }
    match kind {
        Some(kind) => {
            core(kind, object, nodes_down).unwrap_or_else(|error| Waiting(error.to_string()))
        }
        None => custom(object),
    }
}

/// Conditions have one form in every kind, so they are read without the kind's type.
fn core(kind: &str, object: &Value, nodes_down: u64) -> Result<Readiness, Error> {
    Ok(match kind {
        "Deployment" if is_idle(&parse(object)?) => Ready,
        "Deployment" => match (rolled_out(object, 0), says(object, "Progressing", "False")) {
            (Ok(()), _) => Ready,
            (Err(_), Some(why)) => Failed(why),
            (Err(why), None) => Waiting(says(object, "ReplicaFailure", "True").unwrap_or(why)),
        },
        "DaemonSet" => without_rollout(&parse(object)?, nodes_down)
            .unwrap_or_else(|| rolled_out(object, nodes_down).map_or_else(Waiting, |()| Ready)),
        "StatefulSet" => stateful_set(&parse(object)?),
        "ReplicaSet" => {
            let ReplicaSet { spec, status, .. } = parse(object)?;
            let wanted = spec.and_then(|spec| spec.replicas).unwrap_or(0);
            let have = status.and_then(|it| it.available_replicas);
            counted(have, wanted, "available")
        }
        "ReplicationController" => {
            let ReplicationController { spec, status, .. } = parse(object)?;
            let wanted = spec.and_then(|spec| spec.replicas).unwrap_or(0);
            let have = status.and_then(|it| it.available_replicas);
            counted(have, wanted, "available")
        }
        "Job" if is_suspended(&parse(object)?) => Ready,
        "Job" => says(object, "Failed", "True").map_or_else(|| needs(object, "Complete"), Failed),
        "Pod" => match parse::<Pod>(object)?.phase() {
            "Succeeded" => Ready,
            "Failed" => Failed("it has failed".to_owned()),
            _ => needs(object, "Ready"),
        },
        // One that is Pending may be waiting for its first pod, which then shows any fault.
        "PersistentVolumeClaim" if is_lost(&parse(object)?) => {
            Failed("its volume is lost".to_owned())
        }
        "CustomResourceDefinition" => says(object, "NamesAccepted", "False")
            .map_or_else(|| needs(object, "Established"), Failed),
        "APIService" => needs(object, "Available"),
        _ => Ready,
    })
}

fn is_idle(deployment: &Deployment) -> bool {
    let spec = deployment.spec.as_ref();
    spec.is_none_or(|spec| spec.replicas.unwrap_or(0) == 0 || spec.paused == Some(true))
}

fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.suspend) == Some(true)
}

fn is_lost(claim: &PersistentVolumeClaim) -> bool {
    text_in(&claim.status, |status| &status.phase) == "Lost"
}

/// The verdict on a DaemonSet that wants no pods, or does not replace them itself.
fn without_rollout(set: &DaemonSet, nodes_down: u64) -> Option<Readiness> {
    let Some(status) = set
        .status
        .as_ref()
        .filter(|it| it.desired_number_scheduled > 0)
    else {
        return Some(Ready);
    };
    let strategy = set.spec.as_ref()?.update_strategy.as_ref()?;
    let wanted = status.desired_number_scheduled - i32::try_from(nodes_down).unwrap_or(i32::MAX);
    (strategy.type_.as_deref() == Some("OnDelete"))
        .then(|| counted(status.number_available, wanted, "available"))
}

fn stateful_set(set: &StatefulSet) -> Readiness {
    let (Some(spec), Some(status)) = (&set.spec, &set.status) else {
        return Waiting("it has no status".to_owned());
    };
    let wanted = spec.replicas.unwrap_or(0);
    let held = spec
        .update_strategy
        .as_ref()
        .and_then(|strategy| match strategy.type_.as_deref() {
            Some("OnDelete") => Some(wanted),
            _ => strategy.rolling_update.as_ref()?.partition,
        });
    match counted(
        status.updated_replicas,
        wanted - held.unwrap_or(0),
        "up to date",
    ) {
        Ready => counted(status.available_replicas, wanted, "available"),
        behind => behind,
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
