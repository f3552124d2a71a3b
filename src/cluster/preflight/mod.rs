//! Every check that comes before the first change. All but `paths`, `routing` and `tunnels` are pure
//! functions of the surveys.

mod address;
mod disk;
mod host;
mod identity;
mod kube_vip;
mod members;
mod network;
mod newcomer;
mod paths;
pub(crate) mod routing;
mod runtime;
mod settings;
pub(crate) mod shape;
mod system;
mod tunnels;
pub(crate) mod versions;

use std::collections::BTreeSet;

pub(crate) use disk::image_shortage;
pub(crate) use disk::threshold as eviction_threshold;
pub(crate) use host::{check_promotion, skew};
pub(crate) use members::{fixed_at_install, has_moved, impossible_edit};
pub(crate) use paths::{check_paths, ports_needed, without_closed};
pub(crate) use tunnels::check_tunnels;

use crate::artifacts::release::Release;
use crate::base::event::Failure;
use crate::base::problem::Location;
use crate::config::{Cluster, Machine};
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Survey;

/// A host that answered, with what it said.
pub(crate) type Seen<'a> = (&'a Machine, &'a Survey);

/// Faults and warnings, each with the inventory name of its host if it has one.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub faults: Vec<(Option<String>, Failure)>,
    pub warnings: Vec<(Option<String>, String)>,
}

impl Findings {
    pub(crate) fn fault(&mut self, machine: &Machine, message: impl Into<String>, help: &str) {
        let failure = Failure::new(message).at(&machine.location).with_help(help);
        self.faults
            .push((Some(machine.inventory_name.clone()), failure));
    }

    /// A fault, unless one of the user's roles may be about to clear the way.
    fn obstacle(
        &mut self,
        cluster: &Cluster,
        machine: &Machine,
        message: impl Into<String>,
        help: &str,
    ) {
        match (cluster.roles.iter()).any(|role| role.hosts.contains(&machine.inventory_name)) {
            true => self.warn(machine, format!("{}; {help}", message.into())),
            false => self.fault(machine, message, help),
        }
    }

    pub(crate) fn cluster_fault(
        &mut self,
        location: &Location,
        message: impl Into<String>,
        help: &str,
    ) {
        self.faults
            .push((None, Failure::new(message).at(location).with_help(help)));
    }

    /// The fault of a setting that is fixed at install.
    fn cannot_become(
        &mut self,
        cluster: &Cluster,
        [key, was, now]: [&str; 3],
        why: &str,
        help: &str,
    ) {
        let message =
            format!("{key} is {was} on the running cluster and cannot become {now}: {why}");
        self.cluster_fault(&cluster.location(key), message, help);
    }

    pub(crate) fn warn(&mut self, machine: &Machine, message: impl Into<String>) {
        self.warnings
            .push((Some(machine.inventory_name.clone()), message.into()));
    }
}

/// What the host of this name said, if it answered.
fn answer<'a>(seen: &[Seen<'a>], name: &str) -> Option<&'a Survey> {
    let found = seen.iter().find(|(host, _)| host.name.as_str() == name);
    found.map(|(_, survey)| *survey)
}

pub(crate) struct Verdict {
    /// The membership as the hosts hold it. Empty for a new cluster.
    pub recorded: Membership,
    /// The membership as it should be.
    pub membership: Membership,
    /// No host shows that the cluster has ever worked, so its keys and its etcd may be made.
    pub founding: bool,
    pub findings: Findings,
}

/// The newest membership that the hosts of this cluster hold.
pub(crate) fn recorded_membership(cluster: &Cluster, seen: &[Seen<'_>]) -> Option<Membership> {
    let id = identity::cluster_id(cluster, seen)?;
    let copies = seen
        .iter()
        .filter_map(|(_, survey)| survey.membership.as_ref());
    let newest = copies
        .filter(|copy| copy.cluster_id == id)
        .max_by_key(|copy| copy.serial);
    Some(newest.cloned().unwrap_or_else(|| Membership::new(id)))
}

/// Judges the hosts that answered. `new_id` names the cluster if none of them holds one.
pub(crate) fn judge(
    cluster: &Cluster,
    release: &Release,
    seen: &[Seen<'_>],
    new_id: String,
) -> Verdict {
    let recorded = recorded_membership(cluster, seen).unwrap_or_else(|| Membership::new(new_id));
    judge_against(cluster, release, seen, recorded, Findings::default())
}

/// [`judge`], for a command that can cope with hosts at other versions than the release's.
pub(crate) fn judge_any_version(
    cluster: &Cluster,
    release: &Release,
    seen: &[Seen<'_>],
    new_id: String,
) -> Verdict {
    let recorded = recorded_membership(cluster, seen).unwrap_or_else(|| Membership::new(new_id));
    judge_hosts(cluster, release, seen, recorded, Findings::default())
}

/// [`judge`], with a membership that need not be the hosts' own.
pub(crate) fn judge_against(
    cluster: &Cluster,
    release: &Release,
    seen: &[Seen<'_>],
    recorded: Membership,
    findings: Findings,
) -> Verdict {
    let mut verdict = judge_hosts(cluster, release, seen, recorded, findings);
    versions::check(
        cluster,
        release,
        &verdict.recorded,
        seen,
        &mut verdict.findings,
    );
    verdict
}

fn judge_hosts(
    cluster: &Cluster,
    release: &Release,
    seen: &[Seen<'_>],
    mut recorded: Membership,
    mut findings: Findings,
) -> Verdict {
    let founding = !seen
        .iter()
        .any(|(_, survey)| survey.shows_established_cluster());
    let untouched = founding && !seen.iter().any(|(_, survey)| survey.has_etcd_data());
    let listed = BTreeSet::from_iter(cluster.machines.iter().map(|machine| machine.name.as_str()));
    let is_listed = |member: &MemberRecord| listed.contains(member.name.as_str());
    if untouched {
        // An install that stopped before etcd ran has fixed no member yet, so the inventory decides again.
        recorded.members.retain(is_listed);
    }
    // Nothing has used the endpoint yet.
    if founding && let Some(endpoint) = recorded.settings.get_mut(shape::ENDPOINT) {
        *endpoint = shape::endpoint(cluster);
    }
    let (removed, seen): (Vec<Seen<'_>>, Vec<Seen<'_>>) = seen
        .iter()
        .partition(|(machine, _)| recorded.removed.contains(machine.name.as_str()));
    for (machine, _) in removed {
        findings.warn(machine, "this host was removed from the cluster and stays out; `provision node add` joins it again");
    }
    for (machine, survey) in &seen {
        host::check(cluster, release, machine, survey, &mut findings);
        system::check(cluster, machine, survey, &mut findings);
        network::check_host(cluster, machine, survey, &mut findings);
    }
    host::check_release(cluster, release, &recorded, &mut findings);
    host::check_resolvers(cluster, &seen, &mut findings);
    identity::check_blank(&seen, &mut findings);
    identity::check_distinct(&seen, &mut findings);
    let membership = members::next_membership(cluster, release, &recorded, &seen, &mut findings);
    settings::check(cluster, &seen, &mut findings);
    kube_vip::check(cluster, &membership, &seen, &mut findings);
    kube_vip::check_former_endpoint(cluster, &recorded, &seen, &mut findings);

    for member in recorded.members.iter().filter(|member| !is_listed(member)) {
        let text = format!(
            "{} is a member of the cluster but not in the inventory; it is left as it is",
            member.name
        );
        findings.warnings.push((None, text));
    }

    let required = cluster
        .machines
        .iter()
        .filter(|machine| machine.control_plane || machine.etcd);
    let required = required
        .map(|machine| machine.name.as_str())
        .filter(|name| !recorded.removed.contains(*name));
    let on_record = recorded
        .members
        .iter()
        .filter(|member| member.is_control_plane_or_etcd())
        .map(|member| member.name.as_str());
    let silent: BTreeSet<&str> = required
        .chain(on_record)
        .filter(|name| answer(&seen, name).is_none())
        .collect();
    if untouched && !silent.is_empty() {
        let names = Vec::from_iter(silent).join(", ");
        let message = format!(
            "a cluster is made only when every control plane and etcd host has answered, and {names} did not"
        );
        let help = "a host that does not answer may hold the cluster; mend what its own error names, or drop it from the inventory if it is gone for good";
        findings.cluster_fault(&cluster.location("inventory"), message, help);
    }
    Verdict {
        recorded,
        membership,
        founding,
        findings,
    }
}
