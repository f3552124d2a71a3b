//! Roles and playbooks in Ansible's layout: parsed to typed tasks, and run on each host by a runner
//! of its own. See `docs/roles.md` and `docs/ansible.md`.

mod arguments;
mod assemble;
mod attempt;
mod call;
mod connections;
mod context;
mod control;
mod controller;
mod delegation;
mod execute;
pub mod facts;
mod free_form;
mod halt;
mod handlers;
mod include;
mod keywords;
mod library;
mod lockstep;
mod looping;
mod nesting;
mod outcome;
mod parse;
pub(crate) mod playbook;
mod precheck;
mod prefetch;
mod results;
mod runner;
mod state_dir;
mod strategy;
mod tags;
mod task;
mod vars_files;
mod walk;

use std::sync::Arc;

use futures::future::BoxFuture;

pub(crate) use connections::Connections;
pub(crate) use controller::{Controller, PlayContext};
pub use library::Library;
pub(crate) use lockstep::{BatchHost, PlayHosts};
pub(crate) use outcome::command_output;
pub(crate) use precheck::Findings;
pub(crate) use tags::Tags;

use self::runner::Runner;
use self::task::{Context, Handler, Tasks};
use super::modules::{ServiceChange, SharedProbes};
use super::template::{Layer, Rank, Scope, Vars};
use crate::base::event::{Failure, Mode};
use crate::base::graph::Step;
use crate::base::shell::Script;
use crate::ssh::{Host, User};

/// A role with its dependencies, checked and ready to run on any number of hosts.
pub struct Role {
    name: String,
    tasks: Tasks,
    /// The keywords that every task inherits.
    context: Context,
    /// What every task sees, such as each role's defaults.
    variables: Vec<Layer>,
    handlers: Vec<Arc<Handler>>,
    forces_handlers: bool,
    needs_lockstep: bool,
}

pub type Gate<'a> = dyn Fn() -> BoxFuture<'a, Result<(), Failure>> + Send + Sync + 'a;

/// Guards the files and services that the caller manages against a role. `host` is an inventory name.
pub trait Owner: Send + Sync {
    fn allow_write(&self, host: &str, path: &str) -> Result<(), Failure>;
    /// Never called in a plan, like [`Self::after`].
    fn before<'a>(
        &'a self,
        host: &'a str,
        change: &'a ServiceChange,
    ) -> BoxFuture<'a, Result<(), Failure>>;
    /// `failure` is the task's own. An error ends the role, whatever the task says about errors.
    fn after<'a>(
        &'a self,
        host: &'a str,
        change: &'a ServiceChange,
        failure: Option<Failure>,
    ) -> BoxFuture<'a, Result<(), Failure>>;
}

/// Where and how a role runs.
pub struct Run<'a> {
    pub host: &'a Host,
    pub step: &'a Step,
    pub scope: Scope,
    pub mode: Mode,
    /// Whom a task runs as unless it says `become`.
    pub default_user: User,
    /// In force for every task on the host itself, beneath the task's own `environment`.
    pub exports: Script,
    /// Keeps each file and link on the host as it was before its first change, for
    /// [`Role::restore`], until [`Role::forget_previous`].
    pub keep_previous: bool,
    /// Awaited once, and never in a plan: before the first change that notifies a handler, or
    /// before a handler that an earlier run left pending.
    pub before_disruption: Option<&'a Gate<'a>>,
    /// Holds pending handlers and kept files on the host. The default is `/var/lib/provision`, or
    /// `~/.local/state/provision` for a role that needs no root.
    pub state_folder: Option<String>,
    /// The host as one of a batch. Without that, it keeps no results and cannot delegate.
    pub batch_host: Option<&'a BatchHost>,
    /// In a plan: shared with the other roles that look at the host meanwhile.
    pub probes: Option<Arc<SharedProbes>>,
    pub owner: Option<&'a dyn Owner>,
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
            exports: Script::default(),
            keep_previous: false,
            before_disruption: None,
            state_folder: None,
            batch_host: None,
            probes: None,
            owner: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RoleResult {
    pub(crate) changed: bool,
    /// The handlers that ran, or would run.
    pub(crate) handlers: Vec<String>,
    /// The host holds kept files, from this run or from a killed one.
    pub kept_previous: bool,
    /// It held some before this run.
    pub(crate) found_previous: bool,
}

impl Role {
    fn new(name: &str, tasks: Tasks, context: Context, found: parse::Found) -> Self {
        let mut handlers: Vec<Arc<Handler>> = Vec::new();
        for handler in &found.handlers {
            handlers.retain(|earlier| !handler.replaces(earlier));
            handlers.push(Arc::new(handler.within(&context)));
        }
        let managed = Vars::from_iter([("ansible_managed".into(), "Ansible managed".into())]);
        let managed = Layer::data(Rank::RoleDefaults, &managed);
        Self {
            name: name.to_owned(),
            tasks,
            context,
            variables: Layer::condensed([managed].iter().chain(&found.variables)),
            handlers,
            forces_handlers: false,
            needs_lockstep: false,
        }
    }

    /// The variables outside any task.
    fn base(&self, outer: &Scope, controller: Option<&Controller>, mode: Mode) -> Scope {
        let is_check = mode == Mode::Plan;
        let alone = || Vars::from_iter([("ansible_check_mode".into(), is_check.into())]);
        let magic =
            controller.map_or_else(|| Layer::data(Rank::Data, &alone()), |c| c.magic(is_check));
        let layers = [&magic].into_iter().chain(&self.variables);
        layers.fold(outer.planning(is_check), |scope, layer| scope.with(layer))
    }

    /// Whether what it does on one host depends on how far the others have come.
    pub(crate) fn needs_lockstep(&self) -> bool {
        self.needs_lockstep
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs every task and then the handlers. Ctrl-C does not interrupt it.
    pub async fn run(&self, run: &Run<'_>) -> Result<RoleResult, Failure> {
        Ok(Runner::new(self, run).run_role().await?)
    }

    /// Keeps files that the caller is about to change along with the role's own. Says whether the
    /// host held kept files already.
    pub(crate) async fn keep(&self, run: &Run<'_>, paths: &[String]) -> Result<bool, Failure> {
        let mut runner = self.kept_files_runner(run);
        runner.mark_pending(&Default::default(), paths).await?;
        Ok(runner.ran.found_previous)
    }

    /// Puts the kept files back, runs their handlers and forgets them. False if none were kept.
    pub async fn restore(&self, run: &Run<'_>) -> Result<bool, Failure> {
        Ok(self.kept_files_runner(run).restore(true).await?)
    }

    /// As [`Self::restore`], but the handlers stay pending.
    pub(crate) async fn put_back(&self, run: &Run<'_>) -> Result<bool, Failure> {
        Ok(self.kept_files_runner(run).restore(false).await?)
    }

    /// Accepts the files as they are now.
    pub async fn forget_previous(&self, run: &Run<'_>) -> Result<(), Failure> {
        let runner = self.kept_files_runner(run);
        Ok(runner.record(runner.state_dir.forget_previous()).await?)
    }

    /// A runner that looks where a run with `keep_previous` has written.
    fn kept_files_runner<'r, 'a>(&'r self, run: &'r Run<'a>) -> Runner<'r, 'a> {
        let mut runner = Runner::new(self, run);
        runner.state_dir = handlers::state_dir_of(self, run, &runner.base, true);
        runner
    }
}

impl std::fmt::Debug for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Role").field(&self.name).finish()
    }
}
