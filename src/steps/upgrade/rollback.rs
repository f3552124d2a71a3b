//! What `upgrade --rollback` settles before it cleans a host.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use semver::Version;

use crate::artifacts::release::Release;
use crate::artifacts::release::rules::Minor;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::cluster::backup::{About, Backup};
use crate::config::layout;
use crate::config::values::VersionRequest;
use crate::host::installed::{self, UNITS};
use crate::host::membership::Membership;
use crate::host::survey::Survey;
use crate::steps::backup::automatic::Automatic;
use crate::steps::backup::take::UPGRADE_TO;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::run::Run;
use crate::steps::state::{self, Member};
use crate::steps::{overview, supply, variables};

const OLDEST_UNNAMED: Duration = Duration::from_secs(7 * 24 * 3600);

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

/// What a rollback goes back to.
#[derive(Clone)]
pub(crate) struct Rollback {
    pub backup: Arc<Backup>,
    /// The backup's.
    pub saved: Membership,
    /// The file's own version, unless the operator has named the backup.
    pub found_for: Option<VersionRequest>,
    pub first: Option<Automatic>,
}

/// Why the newest backup may not be that of the upgrade that the operator means.
fn doubt(
    about: &About,
    asked: &VersionRequest,
    recorded: Option<&String>,
    now: SystemTime,
) -> Option<String> {
    let ends = Vec::from_iter(
        ["kubernetes", UPGRADE_TO]
            .iter()
            .filter_map(|key| about.versions.get(*key)),
    );
    let fits = |end: &&String| {
        Version::parse(end).is_ok_and(|end| {
            Minor::of(&end) == Minor(asked.major, asked.minor)
                && asked.patch.is_none_or(|patch| patch == end.patch)
        })
    };
    let created = humantime::parse_rfc3339(&about.created).ok();
    if !ends.iter().any(fits) {
        Some(format!("it is not of an upgrade to or from {asked}"))
    } else if let Some(runs) = recorded.filter(|runs| !ends.contains(runs)) {
        Some(format!("the cluster has since moved to {runs}"))
    } else {
        let is_recent = created.is_some_and(|created| now < created + OLDEST_UNNAMED);
        (!is_recent).then(|| format!("it is from {}, over a week ago", about.created))
    }
}

/// The hosts to clean, or `None` if the cluster is at the backup's release.
pub(crate) async fn check(
    run: &Arc<Run>,
    step: &Step,
    rollback: &Rollback,
) -> Result<Option<Surveys>, Failure> {
    let Rollback { backup, saved, .. } = rollback;
    let (project, name) = (&run.project, &backup.source.name);
    step.progress("looking at the hosts");
    let hosts = Hosts::survey(project, |_| true).await.all_matched()?;
    let live = state::newest_membership(project, &hosts.surveys);
    if run.is_plan() {
        step.overview(overview::of(project, saved, live.as_ref()));
    }
    let recorded = live
        .as_ref()
        .and_then(|live| live.settings.get("kubernetes.version"));
    if let Some((about, asked)) = backup.about.as_ref().zip(rollback.found_for.as_ref())
        && let Some(why) = doubt(about, asked, recorded, SystemTime::now())
    {
        return Err(
            failure!("the newest backup from before an upgrade is {name}, but {why}")
                .with_help("if you do mean to go back to it, name it with --from"),
        );
    }
    // Cleaning erases the record of a later removal, so the inventory must say the same.
    let mut removed = live
        .iter()
        .flat_map(|live| live.removed.difference(&saved.removed));
    if let Some(machine) = removed.find_map(|name| project.machine(name)) {
        return Err(failure!(
            "{} was removed after the backup, and would be a member again",
            machine.name
        )
        .at(&machine.location)
        .with_help("take it out of the inventory first"));
    }
    if let Some((host, why)) = hosts
        .silent
        .iter()
        .find(|(host, _)| !saved.removed.contains(*host))
    {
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
    let is_resumed = surveys.values().any(|host| is_unfinished(host))
        || !surveys.values().any(|host| host.has_etcd_data());
    if !is_resumed && !surveys.values().any(|host| has_moved(host, release)) {
        step.message(format!(
            "the cluster is at {} already, so no data is restored",
            release.version
        ));
        return Ok(None);
    }
    let is_rotated = |(path, key): (&str, &str)| {
        let mut held = surveys
            .values()
            .filter_map(|host| host.host_files.get(path));
        path.ends_with(".key") && held.any(|now| now != key)
    };
    if backup.files.iter().any(is_rotated) || live.is_some_and(|live| live.exposed != saved.exposed)
    {
        step.warn("the backup brings back keys that have since been rotated or exposed, and `status` will not know; afterwards run `provision certs rotate-ca --service-account-key --secrets-key`");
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
        "stop the API server, until the backup is restored".to_owned(),
        "stop the pods of the hosts that are reset".to_owned(),
    ];
    losses.extend(surveys.keys().map(|host| {
        format!("reset and install {host}: its pods end, and lose their logs and emptyDir volumes")
    }));
    // Cleaning keeps no copy of etcd's data. A killed rollback has saved one already.
    if let Some(first) = rollback.first.as_ref().filter(|_| !is_resumed) {
        first.demand(run, step).await?;
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::values;

    #[test]
    fn only_a_recent_backup_of_this_upgrade_is_taken_unnamed() {
        let versions = [("kubernetes", "1.32.3"), (UPGRADE_TO, "1.33.4")];
        let about = About {
            cluster: String::new(),
            cluster_id: String::new(),
            created: "1970-01-01T00:00:00Z".into(),
            versions: versions
                .map(|(of, version)| (of.to_owned(), version.to_owned()))
                .into(),
            revision: 1,
        };
        for (asked, recorded, days, is_taken) in [
            ("1.33", Some("1.33.4"), 1, true),
            ("1.33.4", Some("1.32.3"), 1, true),
            ("1.32.3", Some("1.33.4"), 6, true),
            ("1.32", None, 1, true),
            ("1.33.5", Some("1.33.4"), 1, false),
            ("1.34", Some("1.33.4"), 1, false),
            ("1.33", Some("1.34.3"), 1, false),
            ("1.33", Some("1.33.4"), 8, false),
        ] {
            let now = SystemTime::UNIX_EPOCH + Duration::from_secs(days * 24 * 3600);
            let (request, recorded) =
                (values::version(asked).unwrap(), recorded.map(str::to_owned));
            let found = doubt(&about, &request, recorded.as_ref(), now);
            assert_eq!(found.is_none(), is_taken, "{asked} {recorded:?} {days}");
        }
    }
}
