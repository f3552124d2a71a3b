//! Commands that leave the cluster unfit for any other until they are run to their end.

use super::project::Project;
use super::project::identity::Surveys;
use super::state;
use crate::base::event::Failure;
use crate::cluster::preflight::shape::{self, ENDPOINT};
use crate::config::layout;
use crate::host::membership::Membership;
use crate::host::survey::Facts;

pub(crate) struct Unfinished {
    /// On the hosts from before the command's first change.
    record: &'static str,
    what: &'static str,
    help: &'static str,
}

pub(crate) const RESET: Unfinished = Unfinished {
    record: layout::RESET,
    what: "a reset",
    help: "run `provision reset` again to finish it, or `provision upgrade --rollback` if that began it",
};
pub(crate) const RESTORE: Unfinished = Unfinished {
    record: layout::RESTORE,
    what: "an etcd restore",
    help: "run the same `provision etcd restore` again; docs/recovery.md says how to go back instead",
};

const RESHAPING: &str = "a change of the API's endpoint or of a role";

impl Unfinished {
    pub(crate) fn refuse(&self, project: &Project, surveys: &Surveys) -> Result<(), Failure> {
        let marked = surveys
            .iter()
            .filter(|(_, host)| host.facts.has(self.record));
        let mut names = Vec::from_iter(marked.map(|(name, _)| name.as_str()));
        if !names.is_empty()
            && let Some(membership) = state::newest_membership(project, surveys)
        {
            names.retain(|name| !membership.removed.contains(*name));
        }
        match names.is_empty() {
            true => Ok(()),
            false => {
                let message = format!("{} has not finished on {}", self.what, names.join(", "));
                Err(Failure::new(message).with_help(self.help))
            }
        }
    }

    /// For a command that reports, and has no place for a failure's help.
    pub(crate) fn problem(&self, project: &Project, surveys: &Surveys) -> Option<String> {
        let failure = self.refuse(project, surveys).err()?;
        Some(format!("{failure}; {}", self.help))
    }
}

/// The changes that only `apply` finishes, each as "what is wrong; what to do".
pub(crate) fn of_apply(surveys: &Surveys, membership: Option<&Membership>) -> Vec<String> {
    let mut found = Vec::new();
    if membership.is_some_and(|it| it.reshaping) {
        found.push(RESHAPING.to_owned());
    }
    for (name, host) in surveys {
        let units = host.facts.moving.iter();
        found.extend(units.map(|unit| format!("the move of {unit}'s data on {name}")));
    }
    let sentence = |what| format!("{what} has not finished; run `provision apply`");
    found.into_iter().map(sentence).collect()
}

/// What a host has of a command that has not ended. It may work as it is.
pub(crate) struct Leftover {
    pub what: &'static str,
    pub help: String,
    pub evidence: Vec<String>,
}

/// What `node reboot` and `node patch` have left.
pub(crate) fn of_maintenance(facts: &Facts) -> Vec<Leftover> {
    let left = |what: &'static str, help: &str| Leftover {
        what,
        help: help.to_owned(),
        evidence: Vec::new(),
    };
    let mut found = Vec::new();
    if facts.has(layout::REBOOT) {
        let help = format!(
            "run it again for the same hosts, or give it up by deleting {} on each",
            layout::REBOOT
        );
        found.push(left("`provision node reboot` has not finished", &help));
    }
    if facts.is_updating {
        let what = "the update of `provision node patch` is still running";
        found.push(left(what, "run the same command again, which waits for it"));
    }
    if !facts.failed_update.is_empty() {
        let help = "mend what /var/log/provision-patch.log shows, and run the same command again";
        found.push(Leftover {
            evidence: facts.failed_update.clone(),
            ..left("the last update of `provision node patch` has failed", help)
        });
    }
    found
}

/// A demotion is recorded only at its end, so one that has begun looks like one that is due.
pub(crate) const OTHER_ROLES: &str = "the inventory gives it other roles than it has: a promotion or demotion is due, or has not finished";

/// The members of which [`OTHER_ROLES`] is true.
pub(crate) fn with_other_roles<'a>(project: &Project, membership: &'a Membership) -> Vec<&'a str> {
    let edited = membership.members.iter().filter(|member| {
        let has = (member.control_plane, member.etcd.is_some());
        !membership.removed.contains(&member.name)
            && (project.machine(&member.name)).is_some_and(|it| (it.control_plane, it.etcd) != has)
    });
    edited.map(|member| member.name.as_str()).collect()
}

/// For a command that picks its hosts by the inventory, and waits for what they run.
pub(crate) fn refuse_other_shape(project: &Project, recorded: &Membership) -> Result<(), Failure> {
    let cluster = &project.cluster;
    let failure = if let Some(was) = shape::endpoint_edit(cluster, recorded) {
        failure!("{ENDPOINT} is {was} on the running cluster").at(&cluster.location(ENDPOINT))
    } else if let Some(name) = with_other_roles(project, recorded).first() {
        failure!("{name}: {OTHER_ROLES}").at(&cluster.location("inventory"))
    } else if recorded.reshaping {
        failure!("{RESHAPING} has not finished")
    } else {
        return Ok(());
    };
    Err(failure.with_help("run `provision apply` first; it also renews what has expired"))
}

pub(crate) fn refuse_any(project: &Project, surveys: &Surveys) -> Result<(), Failure> {
    RESET.refuse(project, surveys)?;
    RESTORE.refuse(project, surveys)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::Overrides;
    use crate::host::membership::MemberRecord;
    use crate::host::membership::tests::member;

    #[test]
    fn the_survey_shows_what_maintenance_has_left() {
        for (output, words) in [
            ("", ""),
            (
                "present /var/lib/provision/reboot",
                "node reboot` has not finished",
            ),
            ("update running", "is still running"),
            ("update_failed E: no room", "node patch` has failed"),
        ] {
            let found = of_maintenance(&Facts::parse(output));
            assert_eq!(found.len(), usize::from(!words.is_empty()), "{output}");
            assert!(found.iter().all(|it| it.what.contains(words)), "{output}");
        }
    }

    #[test]
    fn a_shape_that_is_not_applied_is_refused() {
        let file = "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes:\n  version: 1.34\n";
        let hosts = "[kube_control_plane]\ncp\n[etcd]\ncp\n[kube_node]\ncp\n";
        let folder = folder_of(&[("cluster.yaml", file), ("hosts.ini", hosts)]);
        let project = Project::load(&folder.path().join("cluster.yaml"), &Overrides::default());
        let project = project.unwrap();
        for (endpoint, control_plane, reshaping, words) in [
            ("unset", true, false, ""),
            ("a.test:6443", true, false, "is a.test:6443 on the running"),
            ("unset", false, false, "other roles"),
            ("unset", true, true, "has not finished"),
        ] {
            let mut recorded = Membership::new("id".into());
            recorded.settings.insert(ENDPOINT.into(), endpoint.into());
            recorded.reshaping = reshaping;
            recorded.members.push(MemberRecord {
                control_plane,
                etcd: Some("cp".into()),
                ..member("cp", "10.0.0.1")
            });
            let refusal = refuse_other_shape(&project, &recorded).err();
            assert_eq!(refusal.is_none(), words.is_empty(), "{words}");
            assert!(
                refusal.is_none_or(|it| it.message.contains(words)),
                "{words}"
            );
        }
    }
}
