//! Whether kube-vip can take its address, and whether the cluster can do without it.

use std::net::IpAddr;

use super::{Findings, Seen, shape};
use crate::config::{Cluster, layout};
use crate::host::membership::Membership;

pub(crate) fn check(
    cluster: &Cluster,
    membership: &Membership,
    seen: &[Seen<'_>],
    found: &mut Findings,
) {
    let Some(vip) = cluster.kubernetes.api.vip else {
        return check_removal(cluster, seen, found);
    };
    let location = cluster.location("addons.kube-vip.address");
    for member in &membership.members {
        if [member.address, member.access].contains(&vip.address) {
            let message = format!(
                "kube-vip's address {} belongs to {}",
                vip.address, member.name
            );
            found.cluster_fault(&location, message, "choose a free address");
        }
    }
    for (machine, survey) in seen.iter().filter(|(machine, _)| machine.control_plane) {
        let facts = &survey.facts;
        if facts.has(layout::KUBE_VIP_MANIFEST) && !facts.has(layout::KUBE_VIP_SCRIPT) {
            let message = format!(
                "{} is not provision's, and would be replaced",
                layout::KUBE_VIP_MANIFEST
            );
            found.fault(
                machine,
                message,
                "remove the file, or `kube-vip` from `addons`",
            );
        }
        let mut networks = facts.addresses.iter().map(|address| address.network);
        if !vip.uses_bgp && !networks.any(|cidr| cidr.contains(&vip.address)) {
            let message = format!(
                "kube-vip's address {} is on none of this host's networks, so ARP may not find it",
                vip.address
            );
            found.warn(machine, message);
        }
    }
}

/// A line dropped from `cluster.yaml` by mistake must not cut every node off the API.
fn check_removal(cluster: &Cluster, seen: &[Seen<'_>], found: &mut Findings) {
    let runs = (seen.iter()).any(|(_, survey)| survey.facts.has(layout::KUBE_VIP_SCRIPT));
    let is_named = cluster.addons.iter().any(|addon| addon.name == "kube-vip");
    if let Some(endpoint) = (cluster.kubernetes.api.endpoint.as_ref()).filter(|_| runs && !is_named)
    {
        found.cluster_fault(
            &cluster.location("kubernetes.api.endpoint"),
            format!("kube-vip would be removed, and the nodes reach the API at {endpoint}"),
            "put `kube-vip` back in `addons`; if something else serves that endpoint now, write `kube-vip: {enabled: false}`",
        );
    }
}

/// kube-vip changes before the kubelets move, so it must serve the old endpoint to the end of the run.
pub(crate) fn check_former_endpoint(
    cluster: &Cluster,
    recorded: &Membership,
    seen: &[Seen<'_>],
    found: &mut Findings,
) {
    let Some(old) = shape::former_endpoint(cluster, recorded) else {
        return;
    };
    let vip = cluster.kubernetes.api.vip.map(|vip| vip.address);
    let is_own = |address: IpAddr| recorded.members.iter().any(|host| host.address == address);
    let is_lost = seen.iter().any(|(_, survey)| {
        survey.facts.has(layout::KUBE_VIP_SCRIPT)
            && match old.parse::<IpAddr>() {
                Ok(old) => survey.facts.address(old).is_some() && !is_own(old) && vip != Some(old),
                Err(_) => vip.is_none(),
            }
    });
    if is_lost {
        found.cluster_fault(
            &cluster.location(shape::ENDPOINT),
            format!("kube-vip would give up its address while the nodes still reach the API at {old}"),
            "keep kube-vip's `address` while you change or remove the endpoint, and change kube-vip in a later apply",
        );
    }
}
