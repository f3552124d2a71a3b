//! The container runtime: chosen once, and never put over another's.

use super::Findings;
use crate::config::{Cluster, Machine, OciRuntime, Runtime, layout};
use crate::host::membership::Membership;
use crate::host::survey::Facts;

/// The defaults are not recorded, so a membership from before there was a choice holds them.
pub(crate) fn fix(
    cluster: &Cluster,
    recorded: &Membership,
    membership: &mut Membership,
    found: &mut Findings,
) {
    let (name, oci) = (cluster.runtime.name(), cluster.oci_runtime.name());
    for (key, now, default) in [
        ("runtime.name", name, Runtime::Containerd.name()),
        ("runtime.oci", oci, OciRuntime::Runc.name()),
    ] {
        let was = recorded.settings.get(key).map_or(default, String::as_str);
        if !recorded.settings.is_empty() && was != now {
            let why = "one runtime cannot take over another's containers";
            let help = format!("set it back to {was}; the runtime is chosen at install");
            found.cannot_become(cluster, [key, was, now], why, &help);
        } else if now != default {
            membership.settings.insert(key.to_owned(), now.to_owned());
        }
    }
}

pub(crate) fn check_newcomer(
    cluster: &Cluster,
    machine: &Machine,
    facts: &Facts,
    found: &mut Findings,
) {
    let (unit, name, help) = match cluster.runtime {
        Runtime::Containerd => (
            layout::RUNTIME_UNIT,
            "containerd",
            "uninstall it, and Docker if that brought it",
        ),
        Runtime::CriO => (
            layout::CRI_O_UNIT,
            "CRI-O",
            "uninstall it, and remove /etc/crio",
        ),
    };
    let is_packaged = cluster.runtime == Runtime::CriO && facts.has(layout::CRI_O_PACKAGED);
    if facts.has(cluster.runtime.socket()) || facts.has(unit) || is_packaged {
        let message =
            format!("the host already has a {name}, whose configuration would be replaced");
        found.fault(machine, message, help);
    }
}
