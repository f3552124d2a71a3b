//! `kubernetes.patches`: kubeadm's patches of the control plane's static pods.

use serde_json::Value;

use super::keys::PATCH_TYPES;
use super::reader::Reader;
use super::values;
use crate::base::problem::{Location, Problem, suggest};
use crate::base::yaml;

const TARGETS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PodPatch {
    pub target: &'static str,
    /// One of [`PATCH_TYPES`].
    pub kind: &'static str,
    pub body: Value,
    pub location: Location,
}

fn target(text: &str) -> Result<&'static str, Problem> {
    let instead = match text {
        "etcd" => "set `etcd.extra_args` instead: etcd is no pod here",
        "kubeletconfiguration" => "set `kubernetes.kubelet.config` instead",
        "corednsdeployment" => "set `network.dns_patches` instead",
        _ => {
            return (TARGETS.into_iter().find(|target| *target == text)).ok_or_else(|| {
                let all = || format!("use {}", TARGETS.join(", "));
                values::refuse(text, "is not a target")
                    .help(suggest(text, TARGETS).unwrap_or_else(all))
            });
        }
    };
    Err(values::refuse(text, "is not made by kubeadm in this cluster").help(instead))
}

fn checked(kind: &str, body: Value) -> Result<Value, Problem> {
    match kind {
        "json" => match serde_json::from_value::<json_patch::Patch>(body.clone()) {
            Ok(_) => Ok(body),
            Err(_) => Err(Problem::new("this is no JSON patch")
                .help("write a list such as [{op: add, path: /spec/priority, value: 1}]")),
        },
        _ if body.is_object() => Ok(body),
        _ => Err(problem!("a {kind} patch is a map")
            .help("write a part of the Pod, or set `type: json` for a list of operations")),
    }
}

fn read(entry: &Reader) -> Option<PodPatch> {
    const PATCH: &str = "kubernetes.patches.patch";
    let target = entry.value("kubernetes.patches.target", target);
    let kind = entry.choice("kubernetes.patches.type", PATCH_TYPES)?;
    let (node, location) = (entry.node(PATCH)?, entry.location(PATCH));
    let body = match node.as_text() {
        Some(text) => {
            let file = values::existing_file(text, entry.folder());
            let file = entry.accept(PATCH, &location, file)?;
            entry.findings.take(yaml::load(&file))?.to_value()
        }
        None => node.to_value(),
    };
    Some(PodPatch {
        body: entry.accept(PATCH, &location, checked(kind, body))?,
        target: target?,
        kind,
        location,
    })
}

pub(super) fn read_all(reader: &Reader) -> Vec<PodPatch> {
    let entries = reader.each("kubernetes.patches");
    entries.filter_map(|entry| read(&entry)).collect()
}
