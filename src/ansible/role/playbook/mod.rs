//! Playbooks: plays in order, each a role of its own on the hosts that it names.

mod hosts;
mod list;
mod read;
mod run;

use std::path::{Path, PathBuf};

use super::task::Written;
use super::{Findings, Library, Role, Tags};
use crate::ansible::template::Scope;
use crate::base::problem::{Location, Problems};
pub(crate) use run::PlaybookExecutor;

/// What flags and `ansible.cfg` say of a play that does not say otherwise.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlayDefaults {
    pub escalate: bool,
    pub become_user: Option<String>,
    pub connection: Option<String>,
    pub any_errors_fatal: bool,
    /// `gathering = explicit`.
    pub gathers_no_facts: bool,
    /// `gathering = smart`: only from hosts that have none yet.
    pub gathers_once: bool,
    pub is_free: bool,
}

struct Play {
    name: Option<Written>,
    location: Location,
    hosts: Written,
    order: Option<Written>,
    serial: Option<Written>,
    max_fail_percentage: Option<Written>,
    strategy: Option<Written>,
    prompts: Vec<Written>,
    gathers_facts: bool,
    role: Role,
}

pub(crate) struct Playbook {
    file: PathBuf,
    plays: Vec<Play>,
}

impl Playbook {
    /// Reads the file and those that it imports. Faults of single tasks are left to
    /// [`Self::inspect`] and [`PlaybookExecutor::rehearse`].
    pub(crate) fn load(
        file: &Path,
        roles: &Library,
        defaults: &PlayDefaults,
        all: &Scope,
    ) -> Result<Self, Problems> {
        let mut reader = read::Reader::new(roles, defaults, all);
        reader.file(file, &Default::default());
        super::precheck::tidy(&mut reader.problems);
        reader.problems.or(Self {
            file: file.to_owned(),
            plays: reader.plays,
        })
    }

    /// What the files alone show, whichever hosts there are.
    pub(crate) fn inspect(&self, tags: &Tags) -> Findings {
        let (mut all, mut writes_locally) = (Findings::default(), false);
        for play in &self.plays {
            let found = play.role.inspect_after(writes_locally, tags);
            writes_locally |= found.writes_locally;
            all.absorb(found);
        }
        all
    }
}
