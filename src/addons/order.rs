//! The order in which an addon's objects are written. They are deleted in reverse.

use serde_json::Value;

use super::{Id, Object};
use crate::cluster::api::{items, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// Namespaces and CRDs.
    Foundation,
    /// What other objects name, or are admitted by.
    Basis,
    Configuration,
    Workload,
    Extension,
    Custom,
    /// Webhooks and admission policies, which would refuse what their own pods need.
    Admission,
    /// What one of the addon's own webhooks or API servers must see.
    Hooked,
}

pub(super) fn rank(id: &Id) -> Rank {
    match id.core_kind() {
        None => Rank::Custom,
        Some("Namespace" | "CustomResourceDefinition") => Rank::Foundation,
        Some(
            "ServiceAccount" | "Role" | "ClusterRole" | "PriorityClass" | "StorageClass"
            | "RuntimeClass" | "IngressClass" | "CSIDriver" | "PersistentVolume" | "ResourceQuota"
            | "LimitRange",
        ) => Rank::Basis,
        Some(
            "Deployment"
            | "DaemonSet"
            | "StatefulSet"
            | "ReplicaSet"
            | "ReplicationController"
            | "Pod"
            | "Job"
            | "CronJob",
        ) => Rank::Workload,
        Some("APIService" | "HorizontalPodAutoscaler") => Rank::Extension,
        Some(kind)
            if kind.ends_with("WebhookConfiguration") || kind.contains("AdmissionPolicy") =>
        {
            Rank::Admission
        }
        Some(_) => Rank::Configuration,
    }
}

/// The CRD or APIService among `objects` that offers the kind of `id`.
pub(super) fn provider<'a>(id: &Id, objects: &'a [Object]) -> Option<&'a Object> {
    objects.iter().find(|object| {
        let (other, body) = (object.id(), &object.body);
        let defines =
            other.is("CustomResourceDefinition") && text(body, "/spec/names/kind") == id.kind;
        id.core_kind().is_none()
            && text(body, "/spec/group") == id.group
            && (defines || other.is("APIService"))
    })
}

pub(super) fn webhooks(objects: &[Object]) -> impl Iterator<Item = &Value> {
    let configurations = objects
        .iter()
        .filter(|object| rank(&object.id()) == Rank::Admission);
    configurations.flat_map(|object| items(&object.body, "/webhooks"))
}

fn selects(wanted: Option<&Value>, labels: Option<&Value>) -> bool {
    let mut wanted = wanted.and_then(Value::as_object).into_iter().flatten();
    wanted.all(|(key, value)| labels.and_then(|labels| labels.get(key)) == Some(value))
}

fn sees(hook: &Value, object: &Object, id: &Id, plural: &str) -> bool {
    let lists = |rule: &Value, field: &str, word: &str| {
        items(rule, field)
            .iter()
            .any(|item| item == word || item == "*" || item == "*/*")
    };
    let covers =
        |rule: &Value| lists(rule, "/apiGroups", &id.group) && lists(rule, "/resources", plural);
    let selector = hook.pointer("/objectSelector/matchLabels");
    // What is beside the webhook's pods may be what they need to start, unless it is singled out.
    let is_apart = id.core_kind().is_none()
        || selector.is_some()
        || !["", text(hook, "/clientConfig/service/namespace")].contains(&id.namespace.as_str());
    items(hook, "/rules").iter().any(covers)
        && selects(selector, object.body.pointer("/metadata/labels"))
        && is_apart
}

/// By the rules of English, as Kubernetes names its resources: ranks are given without a cluster.
fn guess_plural(kind: &str) -> String {
    let word = kind.to_ascii_lowercase();
    match word.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if word == "endpoints" => word,
        _ if word.ends_with(['s', 'x', 'z']) || word.ends_with("ch") || word.ends_with("sh") => {
            word + "es"
        }
        _ => word + "s",
    }
}

/// [`rank`], in view of the webhooks and API servers that `objects` bring.
pub(super) fn rank_among(object: &Object, objects: &[Object]) -> Rank {
    let id = object.id();
    let provider = provider(&id, objects);
    let plural = match provider {
        Some(definition) => text(&definition.body, "/spec/names/plural").to_owned(),
        None => guess_plural(&id.kind),
    };
    let is_served_by_us = provider.is_some_and(|source| services(&source.body).next().is_some());
    let is_seen = || webhooks(objects).any(|hook| sees(hook, object, &id, &plural));
    match rank(&id) {
        early @ (Rank::Foundation | Rank::Admission) => early,
        _ if is_served_by_us || (is_seen() && !is_backend(object, objects)) => Rank::Hooked,
        usual => usual,
    }
}

/// The Services that a webhook configuration, a CRD or an APIService sends requests to.
fn services(body: &Value) -> impl Iterator<Item = &Value> {
    let of_hooks = items(body, "/webhooks")
        .iter()
        .map(|hook| hook.pointer("/clientConfig/service"));
    let single = [
        "/spec/conversion/webhook/clientConfig/service",
        "/spec/service",
    ];
    let all = of_hooks.chain(single.map(|pointer| body.pointer(pointer)));
    all.flatten().filter(|service| service.is_object())
}

/// Whether the pods of `workload` answer for one of the webhooks or API servers among `objects`.
pub(super) fn is_backend(workload: &Object, objects: &[Object]) -> bool {
    let (id, body) = (workload.id(), &workload.body);
    let labels = body
        .pointer("/spec/template/metadata/labels")
        .or(body.pointer("/metadata/labels"));
    let is_called = |name: &str| {
        let mut called = objects.iter().flat_map(|object| services(&object.body));
        called.any(|service| {
            text(service, "/name") == name && text(service, "/namespace") == id.namespace
        })
    };
    rank(&id) == Rank::Workload
        && objects.iter().any(|service| {
            let (other, selector) = (service.id(), service.body.pointer("/spec/selector"));
            other.is("Service")
                && other.namespace == id.namespace
                && selector.is_some()
                && selects(selector, labels)
                && is_called(&other.name)
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn plurals_are_those_of_the_api() {
        for (kind, plural) in [
            ("Pod", "pods"),
            ("Ingress", "ingresses"),
            ("NetworkPolicy", "networkpolicies"),
            ("Gateway", "gateways"),
            ("Endpoints", "endpoints"),
            ("Mesh", "meshes"),
        ] {
            assert_eq!(super::guess_plural(kind), plural);
        }
    }
}
