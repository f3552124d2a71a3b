//! The container runtime: chosen once, at install.

use super::Findings;
use crate::config::{Cluster, OciRuntime, Runtime};
use crate::host::membership::Membership;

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
