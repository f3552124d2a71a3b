//! `upgrade --list`, and the same in `status`: the releases that a cluster can move to.

mod decide;
mod running;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use futures::future::join_all;
use semver::Version;
use serde::Serialize;

use self::running::{Host, Running};
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::Minor;
use crate::base::event::Failure;
use crate::base::table::{self, write_notes};
use crate::config::kubelet_overrides::allows_cgroup_v1;
use crate::host::installed;
use crate::host::membership::MemberRecord;
use crate::steps::project::Project;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::state;

#[derive(Debug, Serialize)]
pub(crate) struct Updates {
    /// The oldest API server's.
    pub current: Version,
    /// Parts of the cluster run different versions, or an upgrade was cut short.
    pub unfinished: bool,
    /// At most one for the current minor, then one for the next.
    pub available: Vec<Update>,
    /// Each release of those minors that is newer than the one offered, oldest first.
    pub not_offered: Vec<Update>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Update {
    pub version: Version,
    pub changes: Vec<ComponentChange>,
    /// Where it departs from what upstream recommends.
    pub warnings: Vec<String>,
    /// Why it is not offered.
    pub reasons: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ComponentChange {
    pub component: String,
    /// Each version that would be replaced. Empty if the hosts and the bundle do not tell.
    pub from: BTreeSet<Version>,
    pub to: Version,
}

pub(crate) async fn observe(project: &Project) -> Result<Updates, Failure> {
    let Hosts {
        surveys, silent, ..
    } = Hosts::survey(project, |_| true).await.all_matched()?;
    of(project, &surveys).await.map_err(|failure| {
        let causes = silent.iter().map(|(name, why)| format!("{name}: {why}"));
        failure.with_output(Vec::from_iter(causes).join("\n"))
    })
}

pub(crate) async fn of(project: &Project, surveys: &Surveys) -> Result<Updates, Failure> {
    let cluster = &project.cluster;
    let membership =
        state::newest_membership(project, surveys).ok_or_else(|| state::no_cluster(project))?;
    let recorded = membership.settings.get("kubernetes.version");
    let recorded = (recorded.and_then(|version| version.parse().ok())).ok_or_else(|| {
        Failure::new("the cluster's membership record names no version of Kubernetes")
    })?;
    let look = async |member: &MemberRecord| {
        let survey = surveys.get(&member.name)?;
        let units = installed::units(survey.host()).await.ok()?;
        Some(Host {
            record: member.clone(),
            facts: survey.facts.clone(),
            installed: survey.installed.clone(),
            units,
            allows_cgroup_v1: allows_cgroup_v1(cluster, &member.name),
        })
    };
    let mut members = Vec::from_iter(&membership.members);
    members.retain(|member| !membership.removed.contains(&member.name));
    let seen = join_all(Vec::from_iter(members.iter().map(|member| look(member)))).await;
    let silent = members.iter().zip(&seen).filter(|(_, host)| host.is_none());
    let running = Running {
        recorded,
        silent: silent.map(|(member, _)| member.name.clone()).collect(),
        hosts: seen.into_iter().flatten().collect(),
    };
    let bundle = project.bundle();
    let faults = |version: &Version, release: Option<&Release>| {
        let mut faults = cluster.removed_settings(Minor::of(version));
        let damage = bundle
            .zip(release)
            .and_then(|(bundle, release)| bundle.check(release).err());
        faults.extend(damage.and_then(|problems| problems.0.into_iter().next()));
        faults
    };
    let bundled = project.releases();
    Ok(decide::updates(
        &running,
        &project.catalogue,
        bundled,
        faults,
    ))
}

impl ComponentChange {
    fn row(&self) -> [String; 3] {
        let from = match self.from.is_empty() {
            true => "unknown".to_owned(),
            false => Vec::from_iter(self.from.iter().map(Version::to_string)).join(", "),
        };
        let rebuilt = self.from.iter().eq([&self.to]);
        let note = if rebuilt { " (another build)" } else { "" };
        [
            format!("  {}", self.component),
            from,
            format!("-> {}{note}", self.to),
        ]
    }
}

impl fmt::Display for Updates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "The cluster runs Kubernetes {}.", self.current)?;
        if self.unfinished {
            f.write_str(" An upgrade is unfinished.")?;
        }
        if self.available.is_empty() {
            f.write_str("\nNo update is available.")?;
        }
        for update in &self.available {
            let changes = table::render(update.changes.iter().map(ComponentChange::row));
            write!(f, "\n\nUpdate available: {}\n{changes}", update.version)?;
            let title = format!("Warnings about {}", update.version);
            write_notes(f, &title, &update.warnings)?;
        }
        let alike = |a: &Update, b: &Update| {
            a.reasons == b.reasons && Minor::of(&a.version) == Minor::of(&b.version)
        };
        let mut notes = Vec::new();
        for run in self.not_offered.chunk_by(alike) {
            let (versions, update) = match run {
                [] => continue,
                [only] => (only.version.to_string(), only),
                [first, .., last] => (format!("{} to {}", first.version, last.version), first),
            };
            for why in &update.reasons {
                notes.push(format!("{versions}: {why}"));
            }
        }
        write_notes(f, "Not offered", &notes)
    }
}
