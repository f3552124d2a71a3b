//! Apply never moves a host between versions. Only an upgrade does that, in the order it needs.

use std::collections::BTreeMap;

use semver::Version;

use super::{Findings, Seen};
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::plain;
use crate::base::event::Failure;
use crate::config::Cluster;
use crate::host::installed;
use crate::host::membership::Membership;
use crate::host::survey::Survey;
use crate::ssh;

const KUBERNETES: &str = "kubernetes.version";
const HELP: &str = "run `provision upgrade`, or set the version back";

/// The units on one host that run another version than the release's, and so stay as they are.
pub(crate) type Kept = BTreeMap<String, Version>;

fn key(unit: &str) -> String {
    format!("{unit}.version")
}

/// What the membership says of the release that was installed, or upgraded to, last.
pub(crate) fn settings(release: &Release) -> impl Iterator<Item = (String, String)> {
    let of = |unit| Some((key(unit), release.component(unit)?.version.to_string()));
    let units = ["etcd", release.runtime()].into_iter().filter_map(of);
    units.chain([(KUBERNETES.to_owned(), release.version.to_string())])
}

pub(crate) fn record(membership: &mut Membership, release: &Release) {
    let before = membership.settings.clone();
    membership.settings.extend(settings(release));
    if membership.settings != before {
        membership.serial = membership.serial.saturating_add(1);
    }
}

/// Refuses a file from before the cluster's last upgrade: its other settings may be as old.
pub(crate) fn refuse_stale(
    cluster: &Cluster,
    release: &Release,
    recorded: &Membership,
) -> Result<(), Failure> {
    let runs = recorded.settings.get(KUBERNETES);
    let runs = runs.and_then(|runs| Version::parse(runs).ok());
    let Some(runs) = runs.filter(|runs| plain(runs) > plain(&release.version)) else {
        return Ok(());
    };
    let message = format!(
        "this file is stale: the cluster runs Kubernetes {runs}, so {} would be a downgrade",
        release.version
    );
    let help = format!(
        "get the cluster.yaml and cluster.lock that it was upgraded with, or set {KUBERNETES} to {runs}"
    );
    Err(Failure::new(message)
        .at(&cluster.location(KUBERNETES))
        .with_help(help))
}

/// Why the control plane is not at `release`, if it is not.
pub(crate) fn difference(
    release: &Release,
    recorded: &Membership,
    seen: &[Seen<'_>],
) -> Option<String> {
    let now = release.version.to_string();
    if let Some(was) = recorded.settings.get(KUBERNETES).filter(|was| **was != now) {
        return Some(format!(
            "{KUBERNETES} is {was} on the running cluster, and only an upgrade can make it {now}"
        ));
    }
    seen.iter().find_map(|(machine, survey)| {
        let mut images = survey.installed.images.iter();
        // A manifest that was edited by hand is drift, unless it names another version.
        let (_, image) = images.find(|(pod, image)| {
            let ours = survey.arch().and_then(|arch| release.image(pod, arch));
            let version = installed::tag_version(image);
            version.is_some()
                && ours.is_some_and(|ours| installed::tag_version(&ours.name) != version)
        })?;
        let (name, runs) = (&machine.name, installed::tag_version(image)?);
        Some(match plain(&runs) > plain(&release.version) {
            true => format!("{name} runs {image}, so this file is stale: set {KUBERNETES} to the version that the upgrade is for"),
            false => format!("{name} runs {image}, and only an upgrade can make it {now}"),
        })
    })
}

/// Whether an upgrade has taken some manifest past the recorded version.
fn has_begun(recorded: &Membership, seen: &[Seen<'_>]) -> bool {
    let was = recorded.settings.get(KUBERNETES);
    let images = seen
        .iter()
        .flat_map(|(_, survey)| survey.installed.images.values());
    let mut versions = images.filter_map(|image| installed::tag_version(image));
    was.and_then(|was| Version::parse(was).ok())
        .is_some_and(|was| versions.any(|runs| runs > was))
}

/// Halfway through an upgrade the hosts must stay repairable, but none can join.
pub(crate) fn check(
    cluster: &Cluster,
    release: &Release,
    recorded: &Membership,
    seen: &[Seen<'_>],
    found: &mut Findings,
) {
    let has_newcomer = seen.iter().any(|(machine, survey)| {
        survey.identity.is_none() && !recorded.removed.contains(machine.name.as_str())
    });
    if let Err(stale) = refuse_stale(cluster, release, recorded) {
        found.faults.push((None, stale));
    } else if let Some(difference) = difference(release, recorded, seen)
        && (has_newcomer || !has_begun(recorded, seen))
    {
        found.cluster_fault(&cluster.location(KUBERNETES), difference, HELP);
    }
}

/// Asks the host only if one of its links leads elsewhere than the release says.
pub(crate) async fn kept(
    host: &ssh::Host,
    survey: &Survey,
    release: &Release,
) -> Result<Kept, Failure> {
    let differs = |unit: &str| {
        let linked = |arch| survey.installed.links_to(release, unit, arch);
        survey
            .installed
            .links
            .contains_key(installed::program(unit))
            && !survey.arch().is_some_and(linked)
    };
    if !installed::UNITS.into_iter().any(differs) {
        return Ok(Kept::new());
    }
    let units = installed::units(host).await?.into_iter();
    let units = units.filter_map(|(name, unit)| Some((name, unit.version?)));
    // A vendor's binaries may all state upstream's version.
    let is_a_build = !release.version.build.is_empty();
    let is_other = |(name, version): &(String, Version)| {
        let ours = release.component(name).map(|ours| plain(&ours.version));
        differs(name) && (is_a_build || ours.as_ref() != Some(version))
    };
    Ok(units.filter(is_other).collect())
}

/// A host may lag behind an upgrade that has begun. A release that nobody has upgraded to is refused.
pub(crate) fn check_kept(
    cluster: &Cluster,
    release: &Release,
    recorded: &Membership,
    kept: &BTreeMap<String, Kept>,
    found: &mut Findings,
) {
    for (setting, now) in settings(release) {
        let runs = kept
            .values()
            .flatten()
            .find(|(unit, _)| key(unit) == setting);
        if let Some((unit, was)) = runs.filter(|_| recorded.settings.get(&setting) != Some(&now)) {
            let (message, help) = match Version::parse(&now)
                .is_ok_and(|now| plain(was) > plain(&now))
            {
                true => (
                    format!(
                        "this file's release is stale: the cluster runs {unit} {was}, so {now} would be a downgrade"
                    ),
                    "use the files, the bundle and the version of provision that it was last upgraded with",
                ),
                false => (
                    format!("the cluster runs {unit} {was}, and only an upgrade can make it {now}"),
                    "run `provision upgrade`, or use the bundle that it was installed from, or hold that version in artifacts.catalogue",
                ),
            };
            found.cluster_fault(&cluster.location(KUBERNETES), message, help);
        }
    }
}
