//! The pod that shows whether pods work on a node.
//!
//! It runs CoreDNS, whose image every node has. Each of its ports passes a question on to one
//! place, so an answer on that port shows that the pod has reached that place.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::cluster::api::text;
use crate::cluster::objects::{PodExt, list_in, text_in};

/// Its value is the same for the objects of one node's check.
pub(crate) const LABEL: &str = "provision/verify";
/// The pod answers here by itself.
pub(crate) const OWN_PORT: u16 = 5300;
/// Leads to the servers in the pod's resolv.conf.
pub(crate) const RESOLVER_PORT: u16 = 5301;

/// The ports that lead to the targets, in their order.
pub(crate) fn target_ports() -> impl Iterator<Item = u16> {
    RESOLVER_PORT + 1..u16::MAX
}

/// `entry` is the line of a hosts file that the pod serves on [`OWN_PORT`].
pub(crate) fn corefile(entry: &str, targets: impl IntoIterator<Item = SocketAddr>) -> String {
    // Over UDP and to one server after another, as a pod's resolver asks.
    let forward = |(port, to): (u16, String)| {
        format!(
            ".:{port} {{\n  errors\n  forward . {to} {{\n    prefer_udp\n    policy sequential\n    max_fails 0\n  }}\n}}\n"
        )
    };
    let targets = target_ports().zip(targets.into_iter().map(|target| target.to_string()));
    let all = [(RESOLVER_PORT, "/etc/resolv.conf".to_owned())];
    let forwards = String::from_iter(all.into_iter().chain(targets).map(forward));
    format!(".:{OWN_PORT} {{\n  hosts {{\n    {entry}\n  }}\n}}\n{forwards}")
}

/// Meets Pod Security's `restricted`. With no priority and no requests, it displaces no other pod.
fn spec(image: &str) -> Value {
    let corefile = json!({"path": "Corefile", "fieldRef": {"fieldPath": "metadata.annotations['provision/corefile']"}});
    json!({
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}],
        // A new cluster may not have the account `default` yet.
        "serviceAccountName": "coredns",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": "config", "downwardAPI": {"items": [corefile]}}],
        "containers": [{
            "name": "probe",
            "image": image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["-conf", "/etc/coredns/Corefile"],
            "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "170Mi"}},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                // Upstream's binary has this as a file capability, and cannot be executed without it.
                "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
        }],
    })
}

/// A Job that starts no pod. It owns the check's pods, so at its deadline the cluster deletes all.
/// The pods are made directly, since a controller manager that has just restarted is slow to.
pub(crate) fn owner(name: &str, label: &str, image: &str, seconds: u64) -> Value {
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": name, "labels": {LABEL: label}},
        "spec": {
            "parallelism": 0, "completions": 1,
            "activeDeadlineSeconds": seconds, "ttlSecondsAfterFinished": 0,
            "template": {"spec": spec(image)},
        },
    })
}

/// It names its node, so that neither the scheduler nor a cordon has a say.
pub(crate) fn pod(name: &str, owner: &Value, node: &str, corefile: &str) -> Value {
    let of_owner = |pointer| owner.pointer(pointer).cloned().unwrap_or_default();
    let mut spec = spec(text(owner, "/spec/template/spec/containers/0/image"));
    if let Some(fields) = spec.as_object_mut() {
        fields.insert("nodeName".to_owned(), json!(node));
    }
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {LABEL: of_owner("/metadata/labels/provision~1verify")},
            "annotations": {"provision/corefile": corefile},
            "ownerReferences": [{
                "apiVersion": "batch/v1", "kind": "Job",
                "name": of_owner("/metadata/name"), "uid": of_owner("/metadata/uid"),
            }],
        },
        "spec": spec,
    })
}

/// How far a pod with one container has come.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// Its kubelet has not reported on it.
    Unseen,
    /// Its events say whether something is wrong.
    Creating,
    /// Its kubelet will try again.
    Failing(String),
    Running,
    /// The node has all the pods that it takes.
    NoRoom(String),
    Ended(String),
}

impl Start {
    pub(crate) fn of(pod: &Pod) -> Self {
        let joined = |words: [&str; 2]| words.join(": ").trim_matches([':', ' ', '\n']).to_owned();
        let reason = text_in(&pod.status, |status| &status.reason);
        let cause = [reason, text_in(&pod.status, |status| &status.message)];
        let addresses = list_in(&pod.status, |status| &status.pod_ips);
        match (pod.phase(), pod.waiting()) {
            ("Failed", _) if reason.starts_with("OutOf") => Self::NoRoom(joined(cause)),
            ("Failed", _) if cause != ["", ""] => Self::Ended(joined(cause)),
            _ if pod.has_ended() => Self::Ended(joined(pod.terminated())),
            ("Running", ["", _]) if !addresses.is_empty() => Self::Running,
            _ if pod.statuses().is_empty() => Self::Unseen,
            (_, ["" | "ContainerCreating", _]) => Self::Creating,
            (_, waiting) => Self::Failing(joined(waiting)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::api::parse;

    #[test]
    fn each_target_gets_a_port_of_its_own() {
        let targets = ["10.0.0.5:53", "[fd00::5]:53"].map(|addr| addr.parse().unwrap());
        let text = corefile("10.1.0.1 a.example", targets);
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        for block in [
            ".:5300 { hosts { 10.1.0.1 a.example } }",
            ".:5301 { errors forward . /etc/resolv.conf {",
            ".:5302 { errors forward . 10.0.0.5:53 {",
            ".:5303 { errors forward . [fd00::5]:53 {",
        ] {
            assert!(words.contains(block), "{text}");
        }
    }

    #[test]
    fn a_pods_status_says_how_far_it_has_come() {
        let with = |phase, state| json!({"phase": phase, "podIPs": [{"ip": "10.0.0.5"}], "containerStatuses": [{"state": state}]});
        let refused = |reason| json!({"phase": "Failed", "reason": reason, "message": "why"});
        let waits = |reason| json!({"waiting": {"reason": reason, "message": "why"}});
        let ended = json!({"terminated": {"reason": "Error", "message": "log\n"}});
        #[rustfmt::skip]
        let table = [
            (json!({"phase": "Pending"}), Start::Unseen),
            (with("Pending", waits("ContainerCreating")), Start::Creating),
            (with("Pending", waits("ErrImagePull")), Start::Failing("ErrImagePull: why".into())),
            (with("Running", waits("CrashLoopBackOff")), Start::Failing("CrashLoopBackOff: why".into())),
            (with("Running", json!({"running": {}})), Start::Running),
            (with("Failed", ended), Start::Ended("Error: log".into())),
            (refused("Evicted"), Start::Ended("Evicted: why".into())),
            (refused("OutOfpods"), Start::NoRoom("OutOfpods: why".into())),
        ];
        for (status, start) in table {
            assert_eq!(
                Start::of(&parse(&json!({"status": status})).unwrap()),
                start
            );
        }
    }
}
