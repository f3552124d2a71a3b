//! All that a restore refuses. Nothing has been changed when any of it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::Restore;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::cluster::backup::Backup;
use crate::cluster::etcd::state::State;
use crate::cluster::preflight::{self, Findings, Verdict};
use crate::config::{Machine, layout};
use crate::host::membership::{Member, Roster};
use crate::ssh;
use crate::steps::project::Project;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::run::Run;
use crate::steps::state::{self, View};
use crate::steps::{checks, kube_vip, unfinished};

const DIAL_LIMIT: Duration = Duration::from_secs(3);
/// How the API server begins a Secret that it has encrypted with the cluster's key.
const ENCRYPTED_SECRET: &str = "k8s:enc:secretbox:v1:key1:";

fn foreign(backup: &Backup, why: String) -> Failure {
    Failure::new(format!(
        "{} is from another cluster: {why}; nothing was changed",
        backup.source.path.display()
    ))
}

/// The newer of the hosts' roster and the backup's, provided that both are of one cluster.
fn newest_roster(name: &str, live: Option<Roster>, backup: &Backup) -> Result<Roster, Failure> {
    let Some(about) = &backup.about else {
        return live.filter(|live| !live.members.is_empty()).ok_or_else(|| {
            Failure::new("a bare snapshot has no keys, and no host that answered holds this cluster's")
                .with_help("restore a file from `provision etcd backup`; a newer snapshot can then be restored over it")
        });
    };
    let saved =
        Roster::read(&backup.files)?.ok_or_else(|| Failure::new("the backup has no roster"))?;
    if about.cluster != name {
        return Err(foreign(backup, format!("{}, not {name}", about.cluster))
            .with_help("name a backup of this cluster, or that cluster's file"));
    }
    let Some(live) = live else { return Ok(saved) };
    if live.cluster_id != about.cluster_id {
        return Err(foreign(
            backup,
            format!(
                "its id is {}, and the hosts' is {}",
                about.cluster_id, live.cluster_id
            ),
        )
        .with_help("a cluster that was built anew is another cluster: restore onto blank hosts"));
    }
    let [was, now] = [&saved, &live].map(|roster| roster.settings.get("kubernetes.version"));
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

/// Takes the hosts named by `--without`, and any halfway through a removal, off the roster.
fn leave_out(roster: &mut Roster, without: &[String]) -> Result<Vec<Member>, Failure> {
    if let Some(name) = without
        .iter()
        .find(|name| roster.member(name).is_none() && !roster.removed.contains(*name))
    {
        let members: Vec<&str> = roster
            .members
            .iter()
            .map(|member| member.name.as_str())
            .collect();
        let help = crate::base::problem::closest(name, members)
            .map_or("check the name".to_owned(), |meant| {
                format!("did you mean {meant}?")
            });
        return Err(Failure::new(format!(
            "--without names {name}, which is no member of the cluster"
        ))
        .with_help(help));
    }
    roster.removed.extend(without.iter().cloned());
    Ok(roster
        .members
        .extract_if(.., |member| roster.removed.contains(&member.name))
        .collect())
}

/// A host that cannot be stopped would go on serving the old data beside the new.
fn demand_answers(
    project: &Project,
    roster: &Roster,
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
        .filter(|(name, _)| !roster.removed.contains(*name))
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
    for member in roster
        .members
        .iter()
        .filter(|member| member.is_keeper() && project.machine(&member.name).is_none())
    {
        let message = format!("{WHY}, and {} is not in the inventory", member.name);
        found.cluster_fault(
            &project.cluster.location("inventory"),
            message,
            &help(&member.name),
        );
    }
}

/// The roster after the restore. A blank host may stand in for a member at another address.
fn next_roster(
    project: &Project,
    surveys: &Surveys,
    mut roster: Roster,
    found: Findings,
) -> Result<Verdict, Failure> {
    let (cluster, release, seen) = (
        &project.cluster,
        &project.supply()?.release,
        state::seen(project, surveys),
    );
    // A killed restore may have claimed it.
    let is_blank = |member: &Member| {
        surveys.get(&member.name).is_some_and(|survey| {
            survey.identity.is_none() || (member.is_keeper() && survey.roster.is_none())
        })
    };
    let mut survivors = roster.clone();
    survivors.members.retain(|member| !is_blank(member));
    let afresh =
        preflight::judge_against(cluster, release, &seen, survivors, Findings::default()).roster;
    for member in &mut roster.members {
        if let Some(now) = afresh.member(&member.name).filter(|_| is_blank(member)) {
            (member.address, member.access, member.subnet) = (now.address, now.access, now.subnet);
        }
    }
    // Above any copy that a host which was left out may bring back.
    roster.serial = roster.serial.saturating_add(1);
    Ok(preflight::judge_against(
        cluster, release, &seen, roster, found,
    ))
}

/// The operator's word that a host is off is checked as far as the network allows.
async fn demand_silence(view: &View, gone: &[Member]) -> Result<(), Failure> {
    let mut dials = Vec::new();
    for member in gone.iter().filter(|gone| {
        view.roster
            .members
            .iter()
            .all(|member| member.access != gone.access)
    }) {
        for from in view.etcd_hosts() {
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

async fn revision_on(host: &ssh::Host) -> u64 {
    State::ask(host).await.map_or(0, |state| state.revision)
}

pub async fn everything(run: Arc<Run>, step: Step, restore: Arc<Restore>) -> Result<(), Failure> {
    let (project, backup) = (&run.project, &restore.backup);
    step.progress("looking at the hosts");
    let Hosts {
        surveys, silent, ..
    } = Hosts::survey(project, |_| true).await.all_matched()?;
    unfinished::RESET.refuse(project, &surveys)?;
    project.complete_supply(&surveys, &step).await?;
    let (seen, mut findings) = (state::seen(project, &surveys), Findings::default());
    let live = preflight::recorded_roster(&project.cluster, &seen);
    let mut roster = newest_roster(&project.cluster.name, live, backup)?;
    let gone = leave_out(&mut roster, &restore.without)?;
    demand_answers(project, &roster, &silent, &mut findings);
    let Verdict {
        roster,
        mut findings,
        ..
    } = next_roster(project, &surveys, roster, findings)?;
    kube_vip::check_patches(&project.cluster, &roster, &seen, &mut findings);
    let host_of = |machine: &Machine| Some(surveys.get(machine.name.as_str())?.host());
    let settled = preflight::without_closed(&project.cluster, &seen);
    preflight::check_paths(&roster, &settled, host_of, &mut findings).await;
    // `apply` comes later, and gives the other warnings.
    findings.warnings.retain(|(host, _)| {
        host.as_ref()
            .is_some_and(|host| silent.contains_key(&host.to_lowercase()))
    });
    checks::report(findings, &step)?;

    let view = View::with_keys(project, &surveys, roster, false, &backup.files)?;
    // Kubernetes keeps a copy of this in every namespace.
    let trusted = crate::base::x509::pem::certificates(view.trust.kubernetes.certificate());
    let mut is_ours = backup.about.is_some();
    for authority in Vec::from_iter(trusted.chain(view.trust.rotation.dropped())) {
        is_ours = is_ours || backup.snapshot_contains(authority.trim()).await?;
    }
    if !is_ours {
        return Err(foreign(
            backup,
            "it does not hold this cluster's CA certificate".to_owned(),
        )
        .with_help("name a snapshot of this cluster"));
    }
    let own_keys = &project.cluster.kubernetes.apiserver.extra_args;
    let keyless =
        view.trust.encryption_key.is_none() && !own_keys.contains_key(layout::ENCRYPTION_FLAG);
    if backup.about.is_none() && keyless && backup.snapshot_contains(ENCRYPTED_SECRET).await? {
        return Err(Failure::new("the snapshot's Secrets are encrypted, and no host that answered holds their key")
            .with_help("first restore a file from `provision etcd backup` that was made after encryption began"));
    }
    if view.etcd_hosts().next().is_none() {
        return Err(Failure::new("no etcd host is left to restore onto")
            .with_help("add a blank one to the inventory"));
    }
    demand_silence(&view, &gone).await?;
    let with_data = view.etcd_hosts().filter(|host| host.survey.has_etcd_data());
    let revisions = join_all(
        with_data
            .map(|host| revision_on(&host.host))
            .collect::<Vec<_>>(),
    )
    .await;
    restore
        .live_revision
        .get_or_init(|| revisions.into_iter().max().unwrap_or(0));
    run.view.get_or_init(|| Arc::new(view));

    let when = backup
        .about
        .as_ref()
        .map_or("the snapshot was taken", |about| &about.created);
    let dropped = gone.iter().map(|member| {
        format!(
            "remove {} from the cluster; it must stay off until it is wiped",
            member.name
        )
    });
    let changes = [format!(
        "discard every change to the cluster's objects since {when}"
    )]
    .into_iter()
    .chain(dropped);
    step.task("restore", Outcome::of(changes.map(Change::new)));
    for member in gone {
        step.warn(format!(
            "{}'s disk still holds the cluster's keys and old data: wipe it before it runs again",
            member.name
        ));
    }
    Ok(())
}
