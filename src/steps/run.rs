//! What the steps of one run share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use super::membership_change::{Request, Verb};
use super::pools::RollingPools;
use super::project::Project;
use super::project::identity::{Answers, Hosts, Surveys};
use super::state::{ClusterState, Member};
use super::unfinished;
use crate::base::event::{Failure, Mode};
use crate::base::problem::Problems;
use crate::base::{consent, lock};
use crate::cluster::drain;
use crate::config::{Machine, PolicyMode};
use crate::host::membership::Membership;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub mode: Mode,
    /// An Ansible host pattern. Hosts outside it are looked at, and left as they are.
    pub limit: Option<String>,
    /// The longest wait for any one thing to become healthy.
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: Mode::Plan,
            limit: None,
            timeout: Duration::from_secs(300),
        }
    }
}

/// The command whose changes a run makes, where that decides what a shared step may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Command {
    /// Also `plan`.
    Apply,
    Upgrade,
    Other,
}

pub(crate) struct Run {
    pub command: Command,
    pub project: Arc<Project>,
    pub options: Options,
    /// For the drain that a move of the runtime's data takes.
    pub drain: drain::Policy,
    pub pools: RollingPools,
    /// Inventory names. `None` selects every host.
    pub selected: Option<BTreeSet<String>>,
    /// What a `node` command asks for.
    pub request: Option<Request>,
    /// Its steps are planned all at once, to learn whether anything differs.
    pub is_comparison: bool,
    pub surveying: Surveying,
    /// Set by preflight.
    pub state: OnceLock<Arc<ClusterState>>,
    pub progress: Progress,
}

/// What the hosts have answered so far.
#[derive(Default)]
pub(crate) struct Surveying {
    answers: Mutex<Answers>,
    /// Why a host gave no survey, by node name.
    silent: Mutex<BTreeMap<String, String>>,
    /// The control plane and etcd hosts whose surveys are still to come.
    pub awaited: watch::Sender<BTreeSet<String>>,
    identified: OnceLock<Result<Surveys, Failure>>,
}

/// What earlier steps tell later ones.
#[derive(Default)]
pub(crate) struct Progress {
    demoted: Mutex<BTreeMap<String, Arc<Member>>>,
    etcd_steps: Mutex<BTreeMap<String, bool>>,
    ready_nodes: Mutex<BTreeSet<String>>,
    unproven: Mutex<BTreeSet<String>>,
    addon_plan: Mutex<BTreeMap<String, Vec<String>>>,
}

impl Run {
    /// On the hosts that `--limit` selects.
    pub(crate) fn new(project: &Arc<Project>, options: Options) -> Result<Self, Problems> {
        let select = |pattern| project.cluster.inventory.select(pattern);
        let selected = options.limit.as_deref().map(select).transpose()?;
        Ok(Self {
            selected: selected.map(|hosts| hosts.into_iter().map(str::to_owned).collect()),
            ..Self::on_all(project, options)
        })
    }

    pub(crate) fn on_all(project: &Arc<Project>, options: Options) -> Self {
        Self {
            command: Command::Other,
            project: project.clone(),
            drain: drain::Policy {
                limit: options.timeout,
                ..drain::Policy::default()
            },
            options,
            pools: RollingPools::new(&project.cluster),
            selected: None,
            request: None,
            is_comparison: false,
            surveying: Surveying::default(),
            state: OnceLock::new(),
            progress: Progress::default(),
        }
    }

    /// Narrows the selection to the machines that are `wanted`.
    pub(crate) fn only(self, wanted: impl Fn(&Machine) -> bool) -> Self {
        let machines = (self.project.cluster.machines.iter()).filter(|machine| wanted(machine));
        let names = machines.map(|machine| machine.inventory_name.clone());
        let selected = Some(names.filter(|name| self.selects(name)).collect());
        Self { selected, ..self }
    }

    pub(crate) fn is_plan(&self) -> bool {
        self.options.mode == Mode::Plan
    }

    pub(crate) fn is_apply(&self) -> bool {
        self.command == Command::Apply
    }

    pub(crate) fn is_upgrade(&self) -> bool {
        self.command == Command::Upgrade
    }

    /// Whether the run is `apply` or `upgrade`, and so no repair.
    pub(crate) fn follows_file(&self) -> bool {
        self.is_apply() || self.is_upgrade()
    }

    /// A restore may if the file says `enforce`, since the backup can be older than the enforcer.
    pub(crate) fn may_start_enforcer(&self) -> bool {
        let is_asked = self.project.cluster.network.policy == Some(PolicyMode::Enforce);
        self.follows_file() || (self.request.is_none() && is_asked)
    }

    /// A plan counts as confirmed, since it shows what a yes would bring.
    pub(crate) fn is_confirmed(&self) -> bool {
        self.is_plan() || self.project.is_confirmed
    }

    pub(crate) fn demand_yes(&self, what: &str) -> Result<(), Failure> {
        consent::demand(self.is_confirmed(), what)
    }

    /// Does `work` unless this is a plan. Boxed at once, to keep the caller's future small.
    pub(crate) fn unless_plan<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<(), Failure>> {
        let work = (!self.is_plan()).then(|| Box::pin(work));
        async move {
            if let Some(work) = work {
                work.await?;
            }
            Ok(())
        }
    }

    pub(crate) fn selects(&self, inventory_name: &str) -> bool {
        (self.selected.as_ref()).is_none_or(|selected| selected.contains(inventory_name))
    }

    pub(crate) fn is_limited(&self) -> bool {
        let mut machines = self.project.cluster.machines.iter();
        machines.any(|machine| !self.selects(&machine.inventory_name))
    }

    pub(crate) fn removes(&self) -> bool {
        (self.request.as_ref()).is_some_and(|request| request.verb == Verb::Remove)
    }

    /// The machines that `node add` or `node replace` names.
    pub(crate) fn joiners(&self) -> impl Iterator<Item = &Machine> {
        let joining = self.request.iter().filter(|request| request.joins());
        let names = joining.flat_map(|request| &request.names);
        names.filter_map(|name| self.project.machine(name))
    }

    pub(crate) fn answers(&self) -> MutexGuard<'_, Answers> {
        lock(&self.surveying.answers)
    }

    pub(crate) fn silent(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        lock(&self.surveying.silent)
    }

    /// The hosts that have answered, once all have been asked. Fails unless each is who the
    /// inventory says, and no other command has to be finished first.
    pub(crate) fn surveys(&self) -> Result<&Surveys, Failure> {
        let checked = self.surveying.identified.get_or_init(|| {
            let has_left = |membership: &Membership, name: &str| match &self.request {
                Some(request) if request.names(name) => self.removes(),
                _ => membership.removed.contains(name),
            };
            let hosts = Hosts::identify(&self.project, &self.answers(), has_left);
            let surveys = hosts.all_matched()?.surveys;
            unfinished::refuse_any(&self.project, &surveys).map(|()| surveys)
        });
        checked.as_ref().map_err(Failure::clone)
    }

    /// The hosts that this run has demoted, as they were surveyed after that.
    pub(crate) fn demoted(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Member>>> {
        lock(&self.progress.demoted)
    }

    /// The etcd hosts whose own step has succeeded, and whether it changed anything.
    pub(crate) fn etcd_steps(&self) -> MutexGuard<'_, BTreeMap<String, bool>> {
        lock(&self.progress.etcd_steps)
    }

    /// The nodes that this run has seen Ready.
    pub(crate) fn ready_nodes(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.progress.ready_nodes)
    }

    /// Those of kube-proxy and CoreDNS with a change that is undone unless it rolls out.
    pub(crate) fn unproven(&self) -> MutexGuard<'_, BTreeSet<String>> {
        lock(&self.progress.unproven)
    }

    /// Each addon's changes, for the table that closes a plan.
    pub(crate) fn addon_plan(&self) -> MutexGuard<'_, BTreeMap<String, Vec<String>>> {
        lock(&self.progress.addon_plan)
    }
}
