//! What a task can ask of a host. Each module is a read-only probe, a pure comparison, and the
//! script for the difference.

/// Fails the task with a formatted message.
macro_rules! bail {
    ($($message:tt)+) => {
        return Err(format!($($message)+).into())
    };
}

mod account;
mod action;
mod args;
mod attributes;
mod command;
mod copy;
mod copy_tree;
mod digest;
mod edit;
pub(crate) mod facts;
mod fetch;
pub(crate) mod file;
mod labels;
mod link;
mod local;
mod look;
mod machine;
pub(crate) mod metadata;
mod modprobe;
mod mount;
mod net;
mod observed;
mod package;
mod paths;
mod probe;
mod result;
mod script;
mod selections;
mod service;
mod shared;
mod sources;
mod sysctl;
#[cfg(test)]
mod table;
mod template;
mod tree;
mod unarchive;
mod write;

use std::time::Duration;

pub(crate) use action::{Action, ActionContext, ActionError, Reader};
pub(crate) use args::{Args, Param, Type};
pub(crate) use observed::{Answer, Observed, Query};
pub(crate) use paths::Paths;
pub(crate) use probe::Batch;
pub(crate) use shared::SharedProbes;
pub(crate) use sources::Sources;
pub(crate) use write::replace;

use self::args::param;
use super::template::{Error, Vars};
use crate::base::event::{Change, Failure};
use crate::base::problem::Problem;
use crate::base::secret::redact;
use crate::base::shell::Script;
use crate::ssh::Output;

/// One of Ansible's modules.
pub(crate) struct Module {
    pub names: &'static [&'static str],
    pub kind: ModuleKind,
    pub params: &'static [Param],
    /// At least one of these must be given.
    pub one_of: &'static [&'static str],
    /// What `compare` is likely to ask, so that it can be fetched along with other tasks' probes.
    /// Arguments that cannot be rendered yet are missing.
    pub probe: fn(&Args) -> Vec<Query>,
    pub compare: fn(&Args, &Observed) -> Result<Decision, Stop>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModuleKind {
    /// It never reaches a host.
    Controller,
    /// It reads what it probes, and does not manage it.
    ReadOnly,
    /// It changes the files that it names, and nothing else.
    EditsFiles,
    Other,
}

pub(crate) const MODULES: &[&Module] = &[
    &account::group::GROUP,
    &account::keypair::OPENSSH_KEYPAIR,
    &account::keys::AUTHORIZED_KEY,
    &account::user::USER,
    &command::COMMAND,
    &command::SHELL,
    &copy::COPY,
    &edit::blockinfile::BLOCKINFILE,
    &edit::cron::CRON,
    &edit::ini_file::INI_FILE,
    &edit::lineinfile::LINEINFILE,
    &edit::locale_gen::LOCALE_GEN,
    &edit::pam_limits::PAM_LIMITS,
    &edit::pamd::PAMD,
    &edit::replace::REPLACE,
    &facts::SETUP,
    &facts::getent::GETENT,
    &facts::lists::PACKAGE_FACTS,
    &facts::lists::SERVICE_FACTS,
    &fetch::FETCH,
    &fetch::SLURP,
    &file::FILE,
    &local::ADD_HOST,
    &local::ASSERT,
    &local::DEBUG,
    &local::FAIL,
    &local::GROUP_BY,
    &local::INCLUDE_VARS,
    &local::PAUSE,
    &local::SET_FACT,
    &look::find::FIND,
    &look::stat::STAT,
    &machine::HOSTNAME,
    &machine::PING,
    &machine::TIMEZONE,
    &modprobe::MODPROBE,
    &mount::MOUNT,
    &net::get_url::GET_URL,
    &net::reboot::REBOOT,
    &net::reboot::WAIT_FOR_CONNECTION,
    &net::uri::URI,
    &net::wait_for::WAIT_FOR,
    &package::APT,
    &package::DNF,
    &package::PACKAGE,
    &script::RAW,
    &script::SCRIPT,
    &script::TEMPFILE,
    &selections::DEBCONF,
    &selections::DPKG_SELECTIONS,
    &service::SERVICE,
    &service::SYSTEMD,
    &sysctl::SYSCTL,
    &template::TEMPLATE,
    &unarchive::UNARCHIVE,
];

/// What a comparison found.
#[derive(Default)]
pub(crate) struct Decision {
    pub changes: Vec<Change>,
    /// Of the script that makes `changes`. With no changes, it only tidies up.
    pub parts: Vec<Script>,
    /// Why a script that changes nothing runs, for a plan to say.
    pub upkeep: Option<&'static str>,
    pub input: Option<Vec<u8>>,
    /// The files and links that the script replaces or removes.
    pub touches: Vec<String>,
    /// What the change does to a service that is running, or should be.
    pub service: Option<ServiceChange>,
    /// A failure of the script leaves the host as it was.
    pub all_or_nothing: bool,
    /// What probes would answer afterwards, for the rest of a plan.
    pub effects: Vec<(Query, Answer)>,
    /// What `register` receives, besides `changed` and `failed`.
    pub result: Vars,
    /// The script's status and output are part of the result.
    pub is_command: bool,
    /// Where only the script's output tells whether anything changed.
    pub changed_if: Option<fn(&Output) -> bool>,
    pub retry: Option<LockWait>,
    pub action: Option<Action>,
    pub reader: Option<Reader>,
    /// Ansible's check mode skips the task, whatever a plan can tell about it.
    pub skips_check: bool,
    /// What only a run does, such as "send a request". A plan shows the task as unknown, and
    /// Ansible's check mode skips it.
    pub needs_a_run: Option<String>,
    /// The task fails, and still has a result.
    pub failure: Option<Failure>,
    /// Variables to set. Where the result has `ansible_facts`, they are facts about the host.
    pub facts: Vars,
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceChange {
    Start(String),
    Stop(String),
    Restart(String),
    Reboot,
}

/// How long to try again while something else, such as dpkg's lock, blocks the script.
pub(crate) struct LockWait {
    pub limit: Duration,
    /// What blocked a failed script, if anything.
    pub obstacle: fn(&Output) -> Option<String>,
}

impl Decision {
    /// Adds a change, made by `script` if everything before it succeeded.
    fn change(&mut self, summary: impl Into<String>, script: Script) {
        self.changes.push(Change::new(summary));
        self.then(script);
    }

    /// [`Self::change`], of a path at which there may have been nothing.
    fn change_file(&mut self, summary: String, is_new: bool, script: Script) {
        self.changes.push(Change::of_file(summary, is_new));
        self.then(script);
    }

    fn then(&mut self, script: Script) {
        self.parts.push(script);
    }

    /// Each part in a subshell, until one fails. The last needs no process, so the shell must run
    /// nothing after it.
    pub(crate) fn script(&self) -> Script {
        let Some((last, before)) = self.parts.split_last() else {
            return Script::default();
        };
        let in_subshell = |part: &Script| crate::sh!("(\n{}\n) || exit", part);
        Script::from_iter(before.iter().map(in_subshell).chain([last.clone()]))
    }

    /// Records what `query` would answer after the change.
    fn predicts(&mut self, query: Query, answer: Answer) {
        self.effects.push((query, answer));
    }

    pub(crate) fn returns(&mut self, name: &str, value: impl Into<serde_json::Value>) {
        self.result.insert(name.to_owned(), value.into());
    }
}

/// Why a comparison came to no decision.
#[derive(Debug)]
pub(crate) enum Stop {
    /// It must be tried again once this is observed.
    Needs(Query),
    /// Something must exist first. That fails a run, but in a plan an earlier step may make it.
    Lacks(String),
    Unknown(String),
    Failed(Failure),
}

impl Stop {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(message))
    }
}

impl From<String> for Stop {
    fn from(message: String) -> Self {
        Self::failed(message)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Unknown(reason) => Self::Unknown(reason),
            other => Problem::from(other).into(),
        }
    }
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Failed(problem.into())
    }
}

/// A unified diff, with secrets left out.
pub(crate) fn diff(path: &str, before: &str, after: &str) -> String {
    // Masked first: a hunk may begin in the middle of a key, where nothing marks it as one.
    let (before, after) = (redact(before), redact(after));
    let lines = similar::TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .diff_lines(before.as_ref(), after.as_ref());
    lines.unified_diff().header(path, path).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_stay_apart_and_the_first_failure_ends_them() {
        for (parts, printed, status) in [
            (&["a=1; echo x; exit", "echo y$a"][..], "x\ny\n", 0),
            (&["exit 3", "echo y"], "", 3),
            (&["echo x", "trap 'echo z' EXIT; false"], "x\nz\n", 1),
        ] {
            let mut decision = Decision::default();
            for part in parts {
                decision.then(Script::code(*part));
            }
            let script = decision.script();
            assert_eq!(script.as_str().matches('(').count(), parts.len() - 1);
            let mut shell = std::process::Command::new("sh");
            let ran = shell.args(["-c", script.as_str()]).output().unwrap();
            assert_eq!(
                (&*ran.stdout, ran.status.code()),
                (printed.as_bytes(), Some(status))
            );
        }
    }
}
