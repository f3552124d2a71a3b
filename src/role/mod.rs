//! Roles in Ansible's layout: parsed to typed tasks, and run on one host. See `docs/roles.md`.

mod attempt;
mod call;
pub mod facts;
mod forecast;
mod free_form;
mod handlers;
mod keywords;
mod ledger;
mod library;
mod looping;
mod outcome;
mod parse;
mod runner;
mod task;

use futures::future::BoxFuture;

pub use library::Library;

use crate::event::{Failure, Mode};
use crate::graph::Step;
use crate::ssh::{Host, User};
use crate::template::Scope;
use runner::Runner;
use task::{Handler, Tasks};

/// A role with its dependencies, checked and ready to run on any number of hosts.
pub struct Role {
    name: String,
    /// One block for each dependency, then one for the role itself.
    tasks: Tasks,
    handlers: Vec<Handler>,
}

pub type Gate<'a> = dyn Fn() -> BoxFuture<'a, Result<(), Failure>> + Send + Sync + 'a;

/// Where and how a role runs.
pub struct Run<'a> {
    pub host: &'a Host,
    pub step: &'a Step,
    pub scope: Scope,
    pub mode: Mode,
    /// Whom a task runs as unless it says `become`.
    pub default_user: User,
    /// Keeps each file and link on the host as it was before its first change, for
    /// [`Role::restore`], until [`Role::forget_previous`].
    pub keep_previous: bool,
    /// Awaited once, and never in a plan: before the first change that notifies a handler, or
    /// before a handler that an earlier run left owed.
    pub before_disruption: Option<&'a Gate<'a>>,
    /// Holds owed handlers and kept files on the host. The default is `/var/lib/provision`, or
    /// `~/.local/state/provision` for a role that needs no root.
    pub state_folder: Option<String>,
}

impl<'a> Run<'a> {
    /// A run as the login user that keeps nothing and waits for nobody.
    pub fn new(host: &'a Host, step: &'a Step, scope: Scope, mode: Mode) -> Self {
        Self {
            host,
            step,
            scope,
            mode,
            default_user: User::Login,
            keep_previous: false,
            before_disruption: None,
            state_folder: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ran {
    pub changed: bool,
    /// The handlers that ran, or would run.
    pub handlers: Vec<String>,
    /// The host holds kept files, from this run or from a killed one.
    pub kept_previous: bool,
}

impl Role {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs every task and then the handlers. Ctrl-C does not interrupt it.
    pub async fn run(&self, run: &Run<'_>) -> Result<Ran, Failure> {
        Ok(Runner::new(self, run).run_role().await?)
    }

    /// Puts the kept files back, runs their handlers and forgets them. False if none were kept.
    pub async fn restore(&self, run: &Run<'_>) -> Result<bool, Failure> {
        Ok(self.keeper(run).restore().await?)
    }

    /// Accepts the files as they are now.
    pub async fn forget_previous(&self, run: &Run<'_>) -> Result<(), Failure> {
        let runner = self.keeper(run);
        Ok(runner.record(runner.ledger.forget_previous()).await?)
    }

    /// A runner that looks where a run with `keep_previous` has written.
    fn keeper<'r, 'a>(&'r self, run: &'r Run<'a>) -> Runner<'r, 'a> {
        let mut runner = Runner::new(self, run);
        runner.ledger = handlers::ledger_of(self, run, true);
        runner
    }
}

impl std::fmt::Debug for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Role").field(&self.name).finish()
    }
}
