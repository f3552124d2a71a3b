//! What `upgrade --rollback` settles before it cleans a host.

use std::sync::Arc;

use futures::future::try_join_all;
use semver::Version;

use crate::artifacts::release::Release;
use crate::artifacts::release::rules::Minor;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::cluster::backup::Backup;
use crate::config::layout;
use crate::host::installed::{self, UNITS};
use crate::host::membership::Membership;
use crate::host::survey::Survey;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::run::Run;
use crate::steps::state::{self, Member};
use crate::steps::{supply, variables};

/// Whether the host runs, or was about to run, anything but `release`.
fn has_moved(survey: &Survey, release: &Release) -> bool {
    let installed = &survey.installed;
    let is_other = |unit: &str| {
        installed.links.contains_key(installed::program(unit))
            && !survey
                .arch()
                .is_some_and(|arch| installed.links_to(release, unit, arch))
    };
    installed.mark.is_some()
        || UNITS.into_iter().any(is_other)
        || (installed.images.keys()).any(|pod| !survey.has_image_of(release, pod))
}

/// The hosts to clean, or `None` if the cluster is at the backup's release.
pub(crate) async fn check(
    run: &Arc<Run>,
    step: &Step,
    backup: &Backup,
    saved: &Membership,
) -> Result<Option<Surveys>, Failure> {
    let (project, name) = (&run.project, &backup.source.name);
    step.progress("looking at the hosts");
    let hosts = Hosts::survey(project, |_| true).await.all_matched()?;
    let live = state::newest_membership(project, &hosts.surveys);
    let is_removed = |name: &str| live.as_ref().unwrap_or(saved).removed.contains(name);
    if let Some((host, why)) = hosts.silent.iter().find(|(host, _)| !is_removed(host)) {
        return Err(
            failure!("a rollback needs every host, and {host} does not answer: {why}")
                .with_help("bring it back, or take it out with `provision node remove`"),
        );
    }
    let mut members = live.iter().flat_map(|live| &live.members);
    if let Some(member) = members.find(|member| project.machine(&member.name).is_none()) {
        return Err(failure!(
            "a rollback needs every member, and {} is not in the inventory",
            member.name
        )
        .with_help("list it, or take it out with `provision node remove`"));
    }
    let mut surveys = hosts.surveys;
    let mut identities = surveys.values().filter_map(|host| host.identity.as_ref());
    let is_named =
        (backup.about.as_ref()).is_some_and(|about| about.cluster == project.cluster.name);
    if !is_named || identities.any(|identity| identity.cluster_id != saved.cluster_id) {
        return Err(
            failure!("{name} is from another cluster; nothing was changed")
                .with_help("name this cluster's backup with --from"),
        );
    }
    project.complete_release(&surveys, step).await?;
    let release = project.release()?;
    let etcd = saved
        .settings
        .get("etcd.version")
        .and_then(|was| Version::parse(was).ok());
    if let Some((was, now)) = etcd.zip(release.component("etcd"))
        && Minor::of(&was) != Minor::of(&now.version)
    {
        return Err(failure!(
            "{name} is of etcd {was}, and release {} has {}",
            release.version,
            now.version
        )
        .with_help("use the bundle or the artifacts.catalogue from before the upgrade"));
    }

    let is_unfinished =
        |host: &Survey| host.facts.has(layout::RESET) || host.facts.has(layout::RESTORE);
    let is_due = surveys
        .values()
        .any(|host| is_unfinished(host) || has_moved(host, release))
        || !surveys.values().any(|host| host.has_etcd_data());
    if !is_due {
        step.message(format!(
            "the cluster is at {} already, so no data is restored",
            release.version
        ));
        return Ok(None);
    }
    let ca = layout::pki("ca.crt");
    // The restored cluster must know a worker that stays, and be trusted by it.
    let stays = |name: &str, host: &Survey| {
        saved
            .member(name)
            .is_some_and(|member| !member.is_control_plane_or_etcd())
            && host.membership.is_none()
            && !is_unfinished(host)
            && !has_moved(host, release)
            && host.host_files.get(&ca) == backup.files.get(&ca)
    };
    surveys.retain(|name, host| !stays(name, host));

    step.progress("verifying binaries and images");
    let members = surveys.iter().filter_map(|(name, host)| {
        Some(Member {
            machine: project.machine(name)?.clone(),
            record: saved.member(name)?.clone(),
            survey: host.survey.clone(),
            host: host.host().clone(),
            probes: Arc::default(),
        })
    });
    let verify = async |host: Member| {
        let files = variables::files(release, &host)?;
        let images = variables::images(&project.cluster, release, &host)?;
        supply::make_ready(run, step, &files, &images).await
    };
    try_join_all(Vec::from_iter(members.map(verify))).await?;

    surveys.retain(|_, host| host.identity.is_some());
    let when = backup.about.as_ref().map_or("", |about| &about.created);
    let mut losses = vec![
        format!("go back to Kubernetes {} with {name}", release.version),
        format!("lose every change to the cluster's objects since {when}"),
    ];
    losses.extend(surveys.keys().map(|host| {
        format!("reset and install {host}: its pods end, and lose their logs and emptyDir volumes")
    }));
    if !run.is_plan() {
        step.message(format!(
            "every change to the cluster's objects since {when} is lost"
        ));
    }
    step.task(
        "roll back",
        Outcome::of(losses.into_iter().map(Change::new)),
    );
    Ok(Some(surveys))
}
