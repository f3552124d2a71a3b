//! All that a restore refuses. Nothing has been changed when any of it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::Restore;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::base::problem::closest;
use crate::base::x509::pem;
use crate::cluster::backup::Backup;
use crate::cluster::etcd::state::State;
use crate::cluster::preflight::{self, Findings, Verdict};
use crate::config::{Machine, layout};
use crate::host::membership::{MemberRecord, Membership};
use crate::steps::project::Project;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::run::Run;
use crate::steps::state::{self, ClusterState};
use crate::steps::{checks, kube_vip, unfinished};

const DIAL_LIMIT: Duration = Duration::from_secs(3);
/// How the API server begins a Secret that it has encrypted with the cluster's key.
const ENCRYPTED_SECRET: &str = "k8s:enc:secretbox:v1:key1:";

fn foreign(backup: &Backup, why: &str) -> Failure {
    let path = &backup.source.name;
    failure!("{path} is from another cluster: {why}; nothing was changed")
}

/// The newer of the hosts' membership and the backup's, provided that both are of one cluster.
fn newest_membership(
    name: &str,
    live: Option<Membership>,
    backup: &Backup,
) -> Result<Membership, Failure> {
    let Some(about) = &backup.about else {
        return live.filter(|live| !live.members.is_empty()).ok_or_else(|| {
            Failure::new("a bare snapshot has no keys, and no host that answered holds this cluster's")
                .with_help("restore a file from `provision etcd backup`; a newer snapshot can then be restored over it")
        });
    };
    let saved = Membership::read(&backup.files)?
        .ok_or_else(|| Failure::new("the backup has no membership record"))?;
    if about.cluster != name {
        return Err(foreign(backup, &format!("{}, not {name}", about.cluster))
            .with_help("name a backup of this cluster, or that cluster's file"));
    }
    let Some(live) = live else { return Ok(saved) };
    if live.cluster_id != about.cluster_id {
        let (theirs, ours) = (&about.cluster_id, &live.cluster_id);
        let why = format!("its id is {theirs}, and the hosts' is {ours}");
        return Err(foreign(backup, &why).with_help(
            "a cluster that was built anew is another cluster: restore onto blank hosts",
        ));
    }
    let [was, now] =
        [&saved, &live].map(|membership| membership.settings.get("kubernetes.version"));
    if let Some((was, now)) = was.zip(now).filter(|(was, now)| was != now) {
        let message = format!("the backup is of Kubernetes {was}, and the cluster runs {now}");
        return Err(Failure::new(message).with_help(
            "use a newer backup, or restore onto blank hosts with the backup's version in the file",
        ));
    }
    Ok(if saved.serial > live.serial {
        saved
    } else {
        live
    })
}

/// Takes the hosts named by `--without`, and any halfway through a removal, off the membership.
fn leave_out(
    membership: &mut Membership,
    without: &[String],
) -> Result<Vec<MemberRecord>, Failure> {
    if let Some(name) = without
        .iter()
        .find(|name| membership.member(name).is_none() && !membership.removed.contains(*name))
    {
        let members = membership.members.iter().map(|member| member.name.as_str());
        let help = closest(name, members).map_or("check the name".to_owned(), |meant| {
            format!("did you mean {meant}?")
        });
        return Err(
            failure!("--without names {name}, which is no member of the cluster").with_help(help),
        );
    }
    membership.removed.extend(without.iter().cloned());
    Ok(membership
        .members
        .extract_if(.., |member| membership.removed.contains(&member.name))
        .collect())
}

/// A host that cannot be stopped would go on serving the old data beside the new.
fn demand_answers(
    project: &Project,
    membership: &Membership,
    silent: &BTreeMap<String, Failure>,
    found: &mut Findings,
) {
    const WHY: &str = "every etcd member and API server must be seen to stop";
    let help = |name: &str| {
        format!(
            "bring it back, as it was or blank. If it is gone for good: switch it off, take it out of the inventory, and add --without {name}"
        )
    };
    for (name, failure) in silent
        .iter()
        .filter(|(name, _)| !membership.removed.contains(*name))
    {
        match project.machine(name) {
            Some(machine) if machine.control_plane || machine.etcd => {
                found.fault(
                    machine,
                    format!("{WHY}, and {name} does not answer: {failure}"),
                    &help(name),
                );
            }
            Some(machine) => found.warn(
                machine,
                "it does not answer; restart its kubelet when it is back",
            ),
            None => {}
        }
    }
    for member in membership.members.iter().filter(|member| {
        member.is_control_plane_or_etcd() && project.machine(&member.name).is_none()
    }) {
        let message = format!("{WHY}, and {} is not in the inventory", member.name);
        found.cluster_fault(
            &project.cluster.location("inventory"),
            message,
            &help(&member.name),
        );
    }
}

/// The membership after the restore. A blank host may stand in for a member at another address,
/// and in other roles.
fn next_membership(
    project: &Project,
    surveys: &Surveys,
    mut membership: Membership,
    found: Findings,
) -> Result<Verdict, Failure> {
    let (cluster, release, seen) = (
        &project.cluster,
        project.release()?,
        state::seen(project, surveys),
    );
    // A killed restore may have claimed it.
    let is_blank = |member: &MemberRecord| {
        surveys.get(&member.name).is_some_and(|survey| {
            survey.identity.is_none()
                || (member.is_control_plane_or_etcd() && survey.membership.is_none())
        })
    };
    // Then the membership is the backup's, and a worker may have been replaced since.
    let are_all_lost = surveys.values().all(|survey| survey.membership.is_none());
    let stands_in = |member: &MemberRecord| {
        let host = project.machine(&member.name).zip(surveys.get(&member.name));
        let has_moved = host
            .is_some_and(|(machine, host)| preflight::has_moved((machine, &*host.survey), member));
        is_blank(member) || (are_all_lost && has_moved)
    };
    let mut survivors = membership.clone();
    survivors.members.retain(|member| !stands_in(member));
    let afresh = preflight::judge_against(cluster, release, &seen, survivors, Findings::default())
        .membership;
    for member in &mut membership.members {
        let Some((now, survey)) = afresh.member(&member.name).zip(surveys.get(&member.name)) else {
            continue;
        };
        // It may have been promoted or demoted since the backup, and runs nothing of that role.
        let takes_roles = (is_blank(member) || !survey.joined())
            && !survey.has_etcd_data()
            && !survey.facts.has(layout::API_SERVER_MANIFEST);
        if stands_in(member) {
            (member.address, member.access, member.subnet) = (now.address, now.access, now.subnet);
            if let Some((was, now)) = member.ipv6.as_mut().zip(now.ipv6) {
                (was.address, was.subnet) = (now.address, now.subnet);
            }
        }
        if takes_roles && member.is_node() && now.is_node() {
            (member.control_plane, member.worker) = (now.control_plane, now.worker);
            member.etcd.clone_from(&now.etcd);
        }
    }
    // Above any copy that a host which was left out may bring back.
    membership.serial = membership.serial.saturating_add(1);
    let mut verdict = preflight::judge_against(cluster, release, &seen, membership, found);
    // One that has been demoted since the backup no longer shows the role.
    for lost in preflight::shape::demotions(&verdict.recorded, &verdict.membership) {
        let name = &lost.was.name;
        if let Some((machine, survey)) = project.machine(name).zip(surveys.get(name))
            && ((lost.etcd && survey.has_etcd_data())
                || (lost.control_plane && survey.facts.has(layout::API_SERVER_MANIFEST)))
        {
            let help = "put its groups in the inventory back until the restore is done";
            verdict
                .findings
                .fault(machine, "a restore demotes no host", help);
        }
    }
    Ok(verdict)
}

/// The operator's word that a host is off is checked as far as the network allows.
async fn demand_silence(state: &ClusterState, gone: &[MemberRecord]) -> Result<(), Failure> {
    let mut dials = Vec::new();
    for member in gone.iter().filter(|gone| {
        state
            .membership
            .members
            .iter()
            .all(|member| member.access != gone.access)
    }) {
        for from in state.etcd_hosts() {
            dials.extend([layout::ETCD_PEER_PORT, layout::API_PORT, layout::KUBELET_PORT].map(|port| async move {
                from.host.dial_within(&member.access.to_string(), port, DIAL_LIMIT).await.ok()?;
                Some(format!("{} is to be left out, but still answers on port {port}; nothing was changed", member.name))
            }));
        }
    }
    match join_all(dials).await.into_iter().flatten().next() {
        Some(message) => {
            Err(Failure::new(message).with_help("switch it off; or put it back in the inventory, and if its removal has begun, finish `provision node remove`"))
        }
        None => Ok(()),
    }
}

pub(crate) async fn everything(
    run: Arc<Run>,
    step: Step,
    restore: Arc<Restore>,
) -> Result<(), Failure> {
    let (project, backup) = (&run.project, &restore.backup);
    step.progress("looking at the hosts");
    let Hosts {
        surveys, silent, ..
    } = Hosts::survey(project, |_| true).await.all_matched()?;
    unfinished::RESET.refuse(project, &surveys)?;
    project.complete_release(&surveys, &step).await?;
    let (seen, mut findings) = (state::seen(project, &surveys), Findings::default());
    let live = preflight::recorded_membership(&project.cluster, &seen);
    let mut membership = newest_membership(&project.cluster.name, live, backup)?;
    let gone = leave_out(&mut membership, &restore.without)?;
    demand_answers(project, &membership, &silent, &mut findings);
    let Verdict {
        membership,
        mut findings,
        ..
    } = next_membership(project, &surveys, membership, findings)?;
    kube_vip::check_patches(&project.cluster, &membership, &seen, &mut findings);
    let host_of = |machine: &Machine| Some(surveys.get(machine.name.as_str())?.host());
    let settled = preflight::without_closed(&project.cluster, &seen);
    preflight::check_paths(&membership, &settled, host_of, &mut findings).await;
    // `apply` comes later, and gives the other warnings.
    findings.warnings.retain(|(host, _)| {
        host.as_ref()
            .is_some_and(|host| silent.contains_key(&host.to_lowercase()))
    });
    checks::report(findings, &step)?;

    let mut state = ClusterState::new(project, &surveys, membership, false, &backup.files)?;
    for member in &gone {
        let keys = state.trust.held_by(member);
        state.membership.expose(&member.name, keys);
    }
    // Kubernetes keeps a copy of this in every namespace.
    let trusted = pem::certificates(state.trust.kubernetes.certificate());
    let mut is_ours = backup.about.is_some();
    for ca in Vec::from_iter(trusted.chain(state.trust.rotation.dropped())) {
        is_ours = is_ours || backup.snapshot_contains(ca.trim()).await?;
    }
    if !is_ours {
        return Err(
            foreign(backup, "it does not hold this cluster's CA certificate")
                .with_help("name a snapshot of this cluster"),
        );
    }
    let flags = &project.cluster.kubernetes.apiserver.extra_args;
    let keyless =
        state.trust.encryption_key.is_none() && !flags.contains_key(layout::ENCRYPTION_FLAG);
    if backup.about.is_none() && keyless && backup.snapshot_contains(ENCRYPTED_SECRET).await? {
        return Err(Failure::new("the snapshot's Secrets are encrypted, and no host that answered holds their key")
            .with_help("first restore a file from `provision etcd backup` that was made after encryption began"));
    }
    if state.etcd_hosts().next().is_none() {
        return Err(Failure::new("no etcd host is left to restore onto")
            .with_help("add a blank one to the inventory"));
    }
    demand_silence(&state, &gone).await?;
    checks::guard_against_weakening(&run, &state, &step)?;
    let with_data = state
        .etcd_hosts()
        .filter(|host| host.survey.has_etcd_data());
    let states = join_all(Vec::from_iter(with_data.map(|host| State::ask(&host.host)))).await;
    let highest = states.iter().flatten().map(|state| state.revision).max();
    restore.live_revision.get_or_init(|| highest.unwrap_or(0));
    let exposure = state.trust.exposure_warning(&state.membership);
    run.state.get_or_init(|| Arc::new(state));

    let when = backup
        .about
        .as_ref()
        .map_or("the snapshot was taken", |about| &about.created);
    let mut changes = vec![format!(
        "discard every change to the cluster's objects since {when}"
    )];
    changes.extend(gone.iter().map(|MemberRecord { name, .. }| {
        format!("remove {name} from the cluster; it must stay off until it is wiped")
    }));
    step.task("restore", Outcome::of(changes.into_iter().map(Change::new)));
    for member in gone {
        step.warn(format!(
            "{}'s disk still holds the cluster's keys and old data: wipe it before it runs again",
            member.name
        ));
    }
    if let Some(warning) = exposure {
        step.warn(warning);
    }
    Ok(())
}
