//! Commands that leave the cluster unfit for any other until they are run to their end.

use super::project::Project;
use super::project::identity::Surveys;
use super::state;
use crate::base::event::Failure;
use crate::config::layout;
use crate::host::membership::Membership;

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
        found.push("a change of the API's endpoint or of a role".to_owned());
    }
    for (name, host) in surveys {
        let units = host.facts.moving.iter();
        found.extend(units.map(|unit| format!("the move of {unit}'s data on {name}")));
    }
    let sentence = |what| format!("{what} has not finished; run `provision apply`");
    found.into_iter().map(sentence).collect()
}

pub(crate) fn refuse_any(project: &Project, surveys: &Surveys) -> Result<(), Failure> {
    RESET.refuse(project, surveys)?;
    RESTORE.refuse(project, surveys)
}
