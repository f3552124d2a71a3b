//! The PersistentVolumes that stay behind when a node leaves.

use serde_json::{Value, json};

use super::{pods_on, selector};
use crate::base::event::{Change, Failure};
use crate::cluster::api::{Api, items, text};
use crate::cluster::node;
use crate::{sh, ssh};

const HOSTNAME: &str = "kubernetes.io/hostname";

fn folder(volume: &Value) -> Option<&str> {
    let path = |kind| volume.get("spec")?.get(kind)?.get("path")?.as_str();
    path("local").or_else(|| path("hostPath"))
}

fn terms(volume: &Value) -> &[Value] {
    items(volume, "/spec/nodeAffinity/required/nodeSelectorTerms")
}

fn admits(volume: &Value, node: &Value) -> bool {
    let mut terms = terms(volume).iter();
    terms.any(|term| selector::term_selects(term, node))
}

fn claim(volume: &Value) -> [&str; 2] {
    ["/spec/claimRef/namespace", "/spec/claimRef/name"].map(|pointer| text(volume, pointer))
}

fn uses(pod: &Value, volume: &Value) -> bool {
    let [namespace, name] = claim(volume);
    let is_it = |mount: &Value| text(mount, "/persistentVolumeClaim/claimName") == name;
    !name.is_empty()
        && text(pod, "/metadata/namespace") == namespace
        && items(pod, "/spec/volumes").iter().any(is_it)
}

/// Whether the volume is tied to `node` alone, or is a folder that one of the node's `pods` uses.
fn is_tied_to(volume: &Value, node: &Value, others: &[Value], pods: &[Value]) -> bool {
    (admits(volume, node) && !others.iter().any(|other| admits(volume, other)))
        || (folder(volume).is_some() && pods.iter().any(|pod| uses(pod, volume)))
}

fn loss(volume: &Value) -> Change {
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
    let name = text(volume, "/metadata/name");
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
    let volumes = api.list("/api/v1/persistentvolumes").await?;
    if volumes.is_empty() {
        return Ok(Vec::new());
    }
    let (mut others, pods) = futures::try_join!(api.list(node::NODES), pods_on(api, name))?;
    let leaver = others
        .extract_if(.., |node| text(node, "/metadata/name") == name)
        .next();
    let leaver =
        leaver.unwrap_or_else(|| json!({"metadata": {"name": name, "labels": {HOSTNAME: name}}}));
    let (mut lost, mut rest): (Vec<&Value>, Vec<&Value>) =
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
                &volume,
                &node("a"),
                &[node("b")],
                std::slice::from_ref(&pod),
            );
            assert_eq!(found, holds, "{volume}");
        }
    }
}
