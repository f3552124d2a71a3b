//! Whether admission lets a pod be made. A controller reports a refusal late, and keeps
//! reporting it after the cause is gone, so a dry run asks instead.

use serde_json::{Value, json};

use super::api::{self, Api, Error, count, escape, items, text};

/// Fields of a live pod that a new pod may not copy, such as the merged `matchLabelKeys`.
const NOT_COPIED: [&str; 4] = [
    "affinity",
    "topologySpreadConstraints",
    "ephemeralContainers",
    "nodeName",
];

/// A new pod with the labels and the spec of `model`, which is a pod or a template.
fn pod_like(model: &Value) -> Value {
    let of = |pointer| model.pointer(pointer);
    let spec = of("/spec").and_then(Value::as_object).into_iter().flatten();
    let spec = spec.filter(|(field, _)| !NOT_COPIED.contains(&field.as_str()));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "provision-dry-run-",
            "labels": of("/metadata/labels"),
            "annotations": of("/metadata/annotations"),
        },
        "spec": Value::from_iter(spec.map(|(field, value)| (field, value.clone()))),
    })
}

/// The error of a webhook that does not answer for a pod like `model`. Other refusals may be for
/// what only the pod's controller can fill in, and so prove nothing.
pub(crate) async fn silent_webhook(api: &Api, namespace: &str, model: &Value) -> Option<Error> {
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", escape(namespace));
    let error = api.post(&path, &pod_like(model)).await.err()?;
    matches!(error, Error::Webhook { .. }).then_some(error)
}

/// The template of the pods that the workload's controller has yet to make.
fn lacking(workload: &Value) -> Option<Value> {
    let (kind, number) = (text(workload, "/kind"), |at| count(workload, at));
    let (made, wanted) = match kind {
        "Deployment" | "StatefulSet" => {
            (number("/status/updatedReplicas"), number("/spec/replicas"))
        }
        "DaemonSet" => (
            number("/status/updatedNumberScheduled"),
            number("/status/desiredNumberScheduled"),
        ),
        "ReplicaSet" | "ReplicationController" => {
            (number("/status/replicas"), number("/spec/replicas"))
        }
        "Job" => (number("/status/active") + number("/status/succeeded"), 1),
        _ => return None,
    };
    if made >= wanted || api::is_outdated(workload, false) {
        return None;
    }
    let mut template = workload.pointer("/spec/template")?.clone();
    // A mount without its volume would be refused before any validating webhook is asked.
    let claims = items(workload, "/spec/volumeClaimTemplates").iter();
    let claims = claims.map(|claim| json!({"name": text(claim, "/metadata/name"), "emptyDir": {}}));
    let volumes = items(&template, "/spec/volumes").iter().cloned();
    let volumes = volumes.chain(claims).collect();
    let spec = template.get_mut("spec")?.as_object_mut()?;
    spec.insert("volumes".to_owned(), volumes);
    Some(template)
}

/// The error of a dead webhook that keeps `workload` from getting the pods that it lacks.
pub(crate) async fn blocking_webhook(api: &Api, workload: &Value) -> Option<Error> {
    let namespace = text(workload, "/metadata/namespace");
    let error = silent_webhook(api, namespace, &lacking(workload)?).await;
    error.filter(Error::is_dead_webhook)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_workload_that_is_short_of_new_pods_is_tried() {
        for (kind, status, is_tried) in [
            (
                "Deployment",
                json!({"replicas": 2, "updatedReplicas": 1}),
                true,
            ),
            ("Deployment", json!({"updatedReplicas": 2}), false),
            ("Deployment", json!({"observedGeneration": 1}), false),
            ("StatefulSet", json!({"observedGeneration": 2}), true),
            ("DaemonSet", json!({"desiredNumberScheduled": 1}), true),
            ("DaemonSet", json!({}), false),
            ("Job", json!({}), true),
            ("Job", json!({"active": 1}), false),
            ("Service", json!({}), false),
        ] {
            let spec = json!({"replicas": 2, "template": {"spec": {}}, "volumeClaimTemplates": [{"metadata": {"name": "data"}}]});
            let workload = json!({"kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status});
            let pod = json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}});
            assert_eq!(lacking(&workload), is_tried.then_some(pod), "{workload}");
        }
    }
}
