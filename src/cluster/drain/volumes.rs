//! The PersistentVolumes that stay behind when a node leaves.

use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm, PersistentVolume, Pod};
use serde_json::json;

use super::{pods_on, selector};
use crate::base::event::{Change, Failure};
use crate::cluster::api::{Api, parse};
use crate::cluster::node;
use crate::cluster::objects::{Meta, list_in, or_empty};
use crate::{sh, ssh};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn folder(volume: &PersistentVolume) -> Option<&str> {
    let spec = volume.spec.as_ref()?;
    let local = spec.local.as_ref().map(|local| local.path.as_str());
    local.or(spec.host_path.as_ref().map(|host| host.path.as_str()))
}

fn terms(volume: &PersistentVolume) -> &[NodeSelectorTerm] {
    let spec = volume.spec.as_ref();
    let required = spec.and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.map_or(&[], |required| &required.node_selector_terms)
}

fn admits(volume: &PersistentVolume, node: &Node) -> bool {
    let mut terms = terms(volume).iter();
    terms.any(|term| selector::term_selects(term, node))
}

fn claim(volume: &PersistentVolume) -> [&str; 2] {
    let claim = volume.spec.as_ref().and_then(|it| it.claim_ref.as_ref());
    claim.map_or([""; 2], |it| [&it.namespace, &it.name].map(or_empty))
}

fn uses(pod: &Pod, volume: &PersistentVolume) -> bool {
    let [namespace, name] = claim(volume);
    let mounts = list_in(&pod.spec, |spec| &spec.volumes).iter();
    let mut claims = mounts.filter_map(|mount| mount.persistent_volume_claim.as_ref());
    pod.namespace() == namespace && claims.any(|claim| claim.claim_name == name)
}

/// Whether the volume is tied to `node` alone, or is a folder that one of the node's `pods` uses.
fn is_tied_to(volume: &PersistentVolume, node: &Node, others: &[Node], pods: &[Pod]) -> bool {
    (admits(volume, node) && !others.iter().any(|other| admits(volume, other)))
        || (folder(volume).is_some() && pods.iter().any(|pod| uses(pod, volume)))
}

fn loss(volume: &PersistentVolume) -> Change {
    let claim = match claim(volume) {
        [_, ""] => "no claim".to_owned(),
        [namespace, name] => format!("claim {namespace}/{name}"),
    };
    let why = match folder(volume) {
        Some(folder) => {
            format!("its data is in {folder} on this node, and no pod elsewhere has it")
        }
        None => "no other node can use it".to_owned(),
    };
    let name = volume.name();
    Change::new(format!(
        "leave behind the PersistentVolume {name} ({claim}): {why}"
    ))
}

/// What the cluster loses with the node `name`. `host` is its machine, if that answers.
pub(crate) async fn losses(
    api: &Api,
    name: &str,
    host: Option<&ssh::Host>,
) -> Result<Vec<Change>, Failure> {
    let volumes: Vec<PersistentVolume> = api.list_as("/api/v1/persistentvolumes").await?;
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let (mut others, pods) = futures::try_join!(node::list(api), pods_on(api, name))?;
    let leaver = others.extract_if(.., |node| node.name() == name).next();
    let stand_in = json!({"metadata": {"name": name, "labels": {HOSTNAME: name}}});
    let leaver = leaver.map_or_else(|| parse(&stand_in), Ok)?;
    let (mut lost, mut rest): (Vec<_>, Vec<_>) =
        (volumes.iter()).partition(|volume| is_tied_to(volume, &leaver, &others, &pods));
    // A hostPath need not say where its data is, and its pod need not be running.
    rest.retain(|volume| {
        folder(volume).is_some() && (terms(volume).is_empty() || admits(volume, &leaver))
    });
    if let Some(host) = host {
        let folders = rest.iter().filter_map(|volume| folder(volume));
        let looks = Vec::from_iter(folders.map(|folder| sh!("test -e {}", folder)));
        let found = rest
            .into_iter()
            .zip(host.probe(&ssh::User::Root, &looks).await?);
        lost.extend(found.filter_map(|(volume, look)| look.success().then_some(volume)));
    }
    Ok(lost.into_iter().map(loss).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_node_holds_what_no_other_can_use_and_the_folders_of_its_pods() {
        let node =
            |name| json!({"metadata": {"name": name, "labels": {HOSTNAME: name, "zone": "z"}}});
        let pod = json!({"metadata": {"namespace": "n"}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "used"}}]}});
        let on = |list: &str, key, value| json!([{list: [{"key": key, "operator": "In", "values": [value]}]}]);
        let labelled = |key, value| on("matchExpressions", key, value);
        for (kind, terms, claim, holds) in [
            ("local", labelled(HOSTNAME, "a"), "idle", true),
            ("local", labelled(HOSTNAME, "b"), "idle", false),
            ("local", on("matchFields", "metadata.name", "a"), "", true),
            ("hostPath", labelled(HOSTNAME, "a"), "idle", true),
            ("hostPath", Value::Null, "used", true),
            ("hostPath", Value::Null, "idle", false),
            ("csi", labelled(HOSTNAME, "a"), "idle", true),
            ("csi", labelled("zone", "z"), "used", false),
            ("nfs", Value::Null, "used", false),
        ] {
            let volume = json!({"spec": {
                kind: {"path": "/srv"},
                "claimRef": {"namespace": "n", "name": claim},
                "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
            }});
            let found = is_tied_to(
                &parse(&volume).unwrap(),
                &parse(&node("a")).unwrap(),
                &[parse(&node("b")).unwrap()],
                &[parse(&pod).unwrap()],
            );
            assert_eq!(found, holds, "{volume}");
        }
    }
}
