//! The hash, in a static pod's manifest, of the certificates that the pod reads at its start.
//!
//! A renewal changes it, and so the kubelet replaces the pod. The timer computes it too, with
//! `cat` and `sha256sum`, so neither it nor `apply` restarts what the other has seen to.

use super::encryption::Phase;
use super::{Leaf, Part};
use crate::base::hash;
use crate::host::files::DesiredFile;

pub(crate) const VARIABLE: &str = "PROVISION_CERTIFICATES";

/// A key changes only with its certificate, so none is listed.
pub(crate) fn files(pod: &str) -> Vec<String> {
    let (leaves, parts): (&[Leaf], &[Part]) = match pod {
        "kube-apiserver" => (
            &[
                Leaf::ApiServer,
                Leaf::ApiServerKubeletClient,
                Leaf::FrontProxyClient,
                Leaf::ApiServerEtcdClient,
            ],
            &Part::ALL,
        ),
        "kube-controller-manager" => (
            &[Leaf::ControllerManager],
            &[Part::FrontProxy, Part::ServiceAccount],
        ),
        _ => (&[Leaf::Scheduler], &[]),
    };
    let shared = parts.iter().map(|part| match part {
        Part::Secrets => Phase::WritesEncrypted.path(),
        Part::ServiceAccount => part.path("pub"),
        ca => ca.path("crt"),
    });
    leaves
        .iter()
        .map(|leaf| leaf.path())
        .chain(shared)
        .collect()
}

/// Starts with letters, so that YAML never takes it for a number.
pub(crate) fn of(pod: &str, all: &[DesiredFile]) -> String {
    let text_of = |path: &String| Some(all.iter().find(|file| file.path == *path)?.text.as_str());
    let text: String = files(pod).iter().filter_map(text_of).collect();
    format!("sha256-{}", hash::revision(text))
}

/// `manifest` with another stamp. `None` if it has none.
pub(crate) fn replace(manifest: &str, stamp: &str) -> Option<String> {
    let (_, after_name) = manifest.split_once(&format!("- name: {VARIABLE}\n"))?;
    let old = after_name.trim_start().strip_prefix("value: ")?;
    let (_, rest) = old.split_once('\n')?;
    Some(format!("{}{stamp}\n{rest}", manifest.strip_suffix(old)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stamp_is_replaced() {
        let manifest = |stamp| {
            format!(
                "env:\n- name: A\n  value: sha256-0\n- name: {VARIABLE}\n  value: {stamp}\nimage: a\n"
            )
        };
        assert_eq!(
            replace(&manifest("sha256-0"), "sha256-1"),
            Some(manifest("sha256-1"))
        );
        assert_eq!(replace("env: []\n", "sha256-1"), None);
    }
}
