//! Whether a newcomer and the members can reach the ports that they will need of each other.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use super::{Findings, Seen};
use crate::config::{Cluster, Machine, layout};
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Survey;
use crate::host::system::firewall;
use crate::ssh;

/// Outlasts a few lost packets.
const DIAL_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) fn ports_needed(from: &MemberRecord, to: &MemberRecord) -> Vec<u16> {
    let (from_etcd, to_etcd) = (from.etcd.is_some(), to.etcd.is_some());
    let ports = [
        (from.is_node() && to.control_plane).then_some(layout::API_PORT),
        (from.control_plane && to_etcd).then_some(layout::ETCD_CLIENT_PORT),
        (from_etcd && to_etcd).then_some(layout::ETCD_PEER_PORT),
        (from.control_plane && to.is_node()).then_some(layout::KUBELET_PORT),
    ];
    ports.into_iter().flatten().collect()
}

/// The hosts whose paths can be judged now: the others' firewalls are about to be opened.
pub(crate) fn without_closed<'a>(cluster: &Cluster, seen: &[Seen<'a>]) -> Vec<Seen<'a>> {
    let is_settled = |(_, survey): &Seen<'_>| !firewall::is_managed(cluster, &survey.facts);
    seen.iter().copied().filter(is_settled).collect()
}

/// Whether the host is blank, or a worker that is being promoted.
fn is_new(member: &MemberRecord, survey: &Survey) -> bool {
    survey.identity.is_none() || (member.is_control_plane_or_etcd() && survey.membership.is_none())
}

/// Nothing listens yet, so a refusal is the good answer. Silence or "no route" is a firewall's.
pub(crate) async fn check_paths<'a>(
    membership: &Membership,
    seen: &[Seen<'a>],
    host_of: impl Fn(&Machine) -> Option<&'a ssh::Host>,
    found: &mut Findings,
) {
    let answers: BTreeMap<&str, &Seen<'_>> = seen
        .iter()
        .map(|seen| (seen.0.name.as_str(), seen))
        .collect();
    let ends: Vec<_> = membership
        .members
        .iter()
        .filter_map(|member| Some((member, **answers.get(member.name.as_str())?)))
        .collect();
    let servers: Vec<_> = ends
        .iter()
        .filter(|(member, _)| member.is_control_plane_or_etcd())
        .collect();
    let mut dials = Vec::new();
    for end in &ends {
        for server in servers
            .iter()
            .filter(|(server, _)| server.name != end.0.name)
        {
            // Two servers meet in this loop twice, once from each side.
            let back = (!end.0.is_control_plane_or_etcd()).then_some((*server, end));
            for ((from, (machine, survey)), (to, (_, other))) in
                [(end, *server)].into_iter().chain(back)
            {
                let Some(host) =
                    host_of(machine).filter(|_| is_new(from, survey) || is_new(to, other))
                else {
                    continue;
                };
                dials.extend(ports_needed(from, to).into_iter().map(|port| async move {
                    let error = host
                        .dial_within(&to.access.to_string(), port, DIAL_TIMEOUT)
                        .await
                        .err()?;
                    (error.kind == ssh::ErrorKind::Dial).then(|| {
                        (
                            *machine,
                            format!("the host cannot reach port {port} of {}: {error}", to.name),
                        )
                    })
                }));
            }
        }
    }
    for (machine, message) in join_all(dials).await.into_iter().flatten() {
        found.fault(
            machine,
            message,
            "open the ports in docs/network.md, on the hosts and between them",
        );
    }
}
