//! The running pods that were given the cluster's CA before it had its successor.
//!
//! A kubelet updates a pod's `ca.crt`, but most programs read that file only at their start.

use std::collections::BTreeMap;
use std::fmt;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::api::{Api, Error, count, escape, items, parse, text};
use super::objects::{Meta, PodExt, list_in};
use crate::base::hash;

/// The ConfigMap in every namespace from which pods get `ca.crt`.
pub(crate) const ROOT_CA: &str = "kube-root-ca.crt";
/// On a pod template: the hash of a CA that all its pods have had from their start.
pub(crate) const ANNOTATION: &str = "provision/authority";
const PAGE: usize = 500;

pub(crate) struct Reader {
    /// As `NAMESPACE/NAME`.
    pub pod: String,
    pub owner: Owner,
}

#[derive(Clone)]
pub(crate) struct Owner {
    title: String,
    /// Its path, if a change of its template replaces all its pods.
    pub workload: Option<String>,
}

impl fmt::Display for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.pod, self.owner.title)
    }
}

pub(crate) fn publishes(root_ca: &ConfigMap, ca: &str) -> bool {
    let bundle = root_ca.data.as_ref().and_then(|data| data.get("ca.crt"));
    bundle.is_some_and(|bundle| bundle.contains(ca))
}

/// Whether the workload has been told to replace its pods for `ca`.
pub(crate) fn is_marked(workload: &Value, ca: &str) -> bool {
    let all = workload.pointer("/spec/template/metadata/annotations");
    let found = all.and_then(|all| all.get(ANNOTATION)?.as_str());
    found == Some(hash::revision(ca).as_str())
}

/// Its last change, if it holds `ca`. That was at the stage `reissue`, a whole stage after the CA
/// came, which leaves room for the clocks and for a kubelet's delay.
fn published_since(root_ca: &ConfigMap, ca: &str) -> Option<Timestamp> {
    let writes = root_ca.metadata.managed_fields.iter().flatten();
    let last = writes
        .filter_map(|write| Some(write.time.as_ref()?.0))
        .max();
    last.filter(|_| publishes(root_ca, ca))
}

/// A service account's token comes in such a volume. A static pod can have none.
fn has_root_ca(volume: &Volume) -> bool {
    let projected = list_in(&volume.projected, |projected| &projected.sources).iter();
    let projected = projected.filter_map(|source| Some(&source.config_map.as_ref()?.name));
    let whole = volume.config_map.as_ref().map(|source| &source.name);
    projected.chain(whole).any(|name| name == ROOT_CA)
}

fn may_lack(pod: &Pod, ca: &str, published: Option<Timestamp>) -> bool {
    let sidecars = list_in(&pod.status, |status| &status.init_container_statuses);
    let containers = pod.statuses().iter().chain(sidecars);
    let running = containers.filter_map(|container| container.state.as_ref()?.running.as_ref());
    let Some(started) = (running.map(|state| state.started_at.as_ref().map(|time| time.0))).min()
    else {
        return false;
    };
    // The creation is by the same clock as the ConfigMap's change.
    let created = pod.metadata.creation_timestamp.as_ref().map(|time| time.0);
    let is_new = pod.annotation(ANNOTATION) == Some(hash::revision(ca).as_str())
        || (published.is_some() && started.max(created) >= published);
    let mut volumes = list_in(&pod.spec, |spec| &spec.volumes).iter();
    !is_new && !pod.is_terminating() && volumes.any(has_root_ca)
}

fn rolls(workload: &Value) -> bool {
    matches!(
        text(workload, "/kind"),
        "Deployment" | "DaemonSet" | "StatefulSet"
    ) && workload.pointer("/spec/paused") != Some(&Value::Bool(true))
        && text(workload, "/spec/updateStrategy/type") != "OnDelete"
        && count(workload, "/spec/updateStrategy/rollingUpdate/partition") == 0
}

fn controller(owners: &[OwnerReference]) -> Option<OwnerReference> {
    let found = owners.iter().find(|owner| owner.controller == Some(true));
    found.cloned()
}

async fn owner(api: &Api, namespace: &str, mut named: OwnerReference) -> Result<Owner, Error> {
    let path = |owner: &OwnerReference| {
        let (collection, name) = (owner.kind.to_lowercase(), &owner.name);
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{collection}s/{name}");
        (owner.api_version == "apps/v1").then_some(path)
    };
    if let Some(set) = path(&named).filter(|_| named.kind == "ReplicaSet") {
        let set = api.get(&set).await?.unwrap_or_default();
        let owners = items(&set, "/metadata/ownerReferences").iter().map(parse);
        let owners: Vec<OwnerReference> = owners.collect::<Result<_, _>>()?;
        named = controller(&owners).unwrap_or(named);
    }
    let mut workload = path(&named);
    if let Some(at) = &workload
        && !api.get(at).await?.is_some_and(|live| rolls(&live))
    {
        workload = None;
    }
    let title = format!("{} {}", named.kind, named.name);
    Ok(Owner { title, workload })
}

/// The pods that may not know `ca`, and so would lose the API if only that were trusted.
pub(crate) async fn find(api: &Api, ca: &str) -> Result<Vec<Reader>, Error> {
    let root_cas = format!("/api/v1/configmaps?fieldSelector=metadata.name%3D{ROOT_CA}");
    let mut published = BTreeMap::new();
    for root_ca in api.list_as::<ConfigMap>(&root_cas).await? {
        let since = published_since(&root_ca, ca);
        published.insert(root_ca.namespace().to_owned(), since);
    }
    // All are listed first, since a listing expires within minutes.
    let (mut pods, mut next) = (Vec::new(), String::new());
    loop {
        let listing = format!("/api/v1/pods?limit={PAGE}&continue={next}");
        let page = api.send(Method::GET, &listing, None).await?;
        for item in items(&page, "/items") {
            let pod: Pod = parse(item)?;
            if may_lack(&pod, ca, published.get(pod.namespace()).copied().flatten()) {
                let owners = pod.metadata.owner_references.as_deref();
                let named = controller(owners.unwrap_or_default());
                pods.push((pod.namespace().to_owned(), pod.name().to_owned(), named));
            }
        }
        next = escape(text(&page, "/metadata/continue"));
        if next.is_empty() {
            break;
        }
    }
    let (mut readers, mut owners) = (Vec::new(), BTreeMap::<String, Owner>::new());
    for (namespace, name, named) in pods {
        let uid = named.as_ref().map(|named| named.uid.clone());
        let uid = uid.unwrap_or_default();
        let owner = match (owners.get(&uid).cloned(), named) {
            (Some(known), _) => known,
            (None, Some(named)) => owner(api, &namespace, named).await?,
            (None, None) => Owner {
                title: "no controller".to_owned(),
                workload: None,
            },
        };
        owners.insert(uid, owner.clone());
        let pod = format!("{namespace}/{name}");
        readers.push(Reader { pod, owner });
    }
    Ok(readers)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::json::merge;

    const EARLY: &str = "2026-01-01T10:00:00Z";
    const PUBLISHED: &str = "2026-01-01T11:00:00Z";
    const LATE: &str = "2026-01-01T12:00:00Z";

    fn running(since: &str) -> Value {
        json!({"state": {"running": {"startedAt": since}}})
    }

    fn since(bundle: &str) -> Option<Timestamp> {
        let writes = json!([{"time": PUBLISHED}, {"time": EARLY}]);
        let root_ca = json!({"metadata": {"managedFields": writes}, "data": {"ca.crt": bundle}});
        published_since(&parse(&root_ca).unwrap(), "new")
    }

    #[test]
    fn only_a_container_that_has_run_since_before_the_new_ca_counts() {
        let volume = |source: Value| json!({"spec": {"volumes": [source]}});
        let containers = |all: Value| json!({"status": {"containerStatuses": all}});
        let marked = |ca| json!({"metadata": {"annotations": {ANNOTATION: hash::revision(ca)}}});
        let sidecar = json!({"status": {
            "containerStatuses": [running(LATE)], "initContainerStatuses": [running(EARLY)],
        }});
        let made_late = json!({"metadata": {"creationTimestamp": LATE}});
        let ending = json!({"metadata": {"deletionTimestamp": LATE}});
        for (over, bundle, counts) in [
            (json!({}), "new old", true),
            (containers(json!([running(LATE)])), "new old", false),
            (containers(json!([running(LATE)])), "old", true),
            (
                containers(json!([running(LATE), running(EARLY)])),
                "new old",
                true,
            ),
            (
                containers(json!([{"state": {"waiting": {}}}])),
                "new old",
                false,
            ),
            (
                containers(json!([{"state": {"terminated": {}}}])),
                "old",
                false,
            ),
            (sidecar, "new old", true),
            (made_late, "new old", false),
            (ending, "new old", false),
            (marked("new"), "new old", false),
            (marked("old"), "new old", true),
            (volume(json!({"emptyDir": {}})), "new old", false),
            (
                volume(json!({"configMap": {"name": "other"}})),
                "new old",
                false,
            ),
            (
                volume(json!({"configMap": {"name": ROOT_CA}})),
                "new old",
                true,
            ),
        ] {
            let sources = json!([{"serviceAccountToken": {}}, {"configMap": {"name": ROOT_CA}}]);
            let mut pod = json!({
                "metadata": {"creationTimestamp": EARLY},
                "spec": {"volumes": [{"projected": {"sources": sources}}]},
                "status": {"containerStatuses": [running(EARLY)]},
            });
            merge(&mut pod, &over);
            let found = may_lack(&parse(&pod).unwrap(), "new", since(bundle));
            assert_eq!(found, counts, "{over} {bundle}");
        }
    }

    #[test]
    fn only_a_workload_that_replaces_all_its_pods_is_rolled() {
        let strategy = |strategy: Value| json!({"updateStrategy": strategy});
        let partition = |held: u32| strategy(json!({"rollingUpdate": {"partition": held}}));
        for (kind, spec, is_rolled) in [
            ("Deployment", json!({}), true),
            ("Deployment", json!({"paused": true}), false),
            (
                "DaemonSet",
                strategy(json!({"type": "RollingUpdate"})),
                true,
            ),
            ("DaemonSet", strategy(json!({"type": "OnDelete"})), false),
            ("StatefulSet", partition(0), true),
            ("StatefulSet", partition(1), false),
            ("ReplicaSet", json!({}), false),
        ] {
            let workload = json!({"kind": kind, "spec": spec});
            assert_eq!(rolls(&workload), is_rolled, "{workload}");
        }
    }
}
