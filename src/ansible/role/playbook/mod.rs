//! Playbooks: plays in order, each a role of its own on the hosts that it names.

mod hosts;
mod list;
mod read;
mod run;

use std::path::PathBuf;

use super::task::{Context, Written};
use super::{Findings, Role, Tags};
use crate::base::problem::Location;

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
    /// Its settings are those that choose and batch the hosts, such as `serial`.
    batching: Context,
    prompts: Vec<Written>,
    gathers_facts: bool,
    role: Role,
}

pub(crate) struct Playbook {
    file: PathBuf,
    plays: Vec<Play>,
}

impl Playbook {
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
