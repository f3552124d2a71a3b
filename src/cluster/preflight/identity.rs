//! Which cluster the hosts belong to, and whether the blank ones are blank and distinct.

use std::collections::BTreeMap;

use super::{Findings, Seen};
use crate::config::Cluster;
use crate::host::survey::{Facts, TRACES};

/// The id of the cluster that the hosts hold, if they hold one.
pub(crate) fn cluster_id(cluster: &Cluster, seen: &[Seen<'_>]) -> Option<String> {
    // Where hosts disagree, the control plane and etcd hosts decide which id is ours.
    let mut votes: BTreeMap<&str, (usize, usize)> = BTreeMap::new();
    for (machine, survey) in seen {
        if let Some(identity) = survey
            .identity
            .as_ref()
            .filter(|identity| identity.cluster == cluster.name)
        {
            let (deciding, all) = votes.entry(&identity.cluster_id).or_default();
            *deciding += usize::from(machine.control_plane || machine.etcd);
            *all += 1;
        }
    }
    let ours = votes.into_iter().max_by_key(|(_, count)| *count);
    ours.map(|(id, _)| id.to_owned())
}

pub(crate) fn check_blank(seen: &[Seen<'_>], found: &mut Findings) {
    for (machine, survey) in seen.iter().filter(|(_, survey)| survey.identity.is_none()) {
        if let Some(trace) = TRACES.iter().find(|path| survey.facts.has(path)) {
            found.fault(
                machine,
                format!("the host holds a cluster that provision did not build: {trace} exists"),
                "such clusters cannot be adopted; use a blank host",
            );
        }
    }
}

/// Finds clones, and one machine that is listed under two names.
pub(crate) fn check_distinct(seen: &[Seen<'_>], found: &mut Findings) {
    let mut check = |what: &str, help: &str, id: fn(&Facts) -> Option<&str>| {
        let mut owners = BTreeMap::new();
        for (machine, survey) in seen {
            if let Some(first) =
                id(&survey.facts).and_then(|id| owners.insert(id, &machine.inventory_name))
            {
                found.fault(
                    machine,
                    format!("the host has the same {what} as {first}"),
                    help,
                );
            }
        }
    };
    let renew = "list each machine once; on a clone, empty /etc/machine-id and reboot";
    check("machine id", renew, |facts| facts.machine_id.as_deref());
    // Containers all show the UUID of the machine that holds them.
    check(
        "product UUID",
        "give each virtual machine a UUID of its own",
        |facts| facts.product_uuid.as_deref().filter(|_| !facts.container),
    );
}
