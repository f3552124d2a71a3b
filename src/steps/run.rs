//! What the steps of one run share, and how a step is put into its graph.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use super::membership_change::{Leaver, Request, Verb};
use super::pools::Turns;
use super::project::Project;
use super::project::identity::{Answers, Hosts, Surveys};
use super::state::{Present, View};
use super::transaction::Transaction;
use super::unfinished;
use crate::artifacts::release::Release;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::{Graph, Step, StepId};
use crate::base::problem::Problems;
use crate::cluster::kubeadm::token::Token;
use crate::cluster::pki::{Leaves, Renewal};
use crate::config::{Cluster, Machine};
use crate::host::membership::Roster;

#[derive(Clone, Debug)]
pub struct Options {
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

pub struct Run {
    pub project: Arc<Project>,
    pub options: Options,
    pub turns: Turns,
    /// Inventory names. `None` selects every host.
    selected: Option<BTreeSet<String>>,
    answers: Mutex<Answers>,
    surveys: OnceLock<Result<Surveys, Failure>>,
    /// Why a host gave no survey, by node name.
    silent: Mutex<BTreeMap<String, String>>,
    /// The keepers whose surveys are still to come.
    pub awaited: watch::Sender<BTreeSet<String>>,
    /// What a `node` command asks for.
    pub request: Option<Request>,
    pub leavers: OnceLock<Vec<Leaver>>,
    /// Set in a `certs` command, which changes only certificates: those to renew though not due.
    pub certs: OnceLock<Leaves>,
    pub view: OnceLock<Arc<View>>,
    /// What the user's roles share.
    pub fleet: OnceLock<Arc<crate::ansible::role::Fleet>>,
    pub shares_connections: Once,
    /// By node name, in a plan whose steps all run at once.
    pub probes: OnceLock<BTreeMap<String, Arc<crate::ansible::modules::SharedProbes>>>,
    pub token: tokio::sync::OnceCell<Token>,
    /// Asked once for a whole plan.
    pub api_answers: tokio::sync::OnceCell<bool>,
    pub lacks_network: tokio::sync::OnceCell<bool>,
    /// Each addon's changes, for the table that closes a plan.
    pub addon_plan: Mutex<BTreeMap<String, Vec<String>>>,
    pub helm: crate::addons::helm_binary::Programs,
    /// The etcd hosts whose own step has succeeded, and whether it changed anything.
    etcd_steps: Mutex<BTreeMap<String, bool>>,
    /// The nodes that this run has seen Ready.
    ready: Mutex<BTreeSet<String>>,
}

/// What a step of the whole cluster works with.
#[derive(Clone)]
pub struct Stage {
    pub run: Arc<Run>,
    pub view: Arc<View>,
    pub step: Step,
    /// What an upgrade installs in this step, in place of the file's release.
    pub release: Option<Arc<Release>>,
}

/// What a step on one host works with.
#[derive(Clone)]
pub struct Site {
    stage: Stage,
    pub here: Arc<Present>,
    /// Set where several roles make one change.
    pub transaction: Option<Arc<Transaction>>,
}

impl Run {
    pub fn new(
        project: &Arc<Project>,
        options: Options,
        graph: &mut Graph,
    ) -> Result<Arc<Self>, Problems> {
        let select = |pattern| project.cluster.inventory.select(pattern);
        let selected = options.limit.as_deref().map(select).transpose()?;
        let selected = selected.map(|hosts| hosts.into_iter().map(str::to_owned).collect());
        Ok(Self::with(project, options, selected, None, graph))
    }

    pub fn on_all(project: &Arc<Project>, options: Options, graph: &mut Graph) -> Arc<Self> {
        Self::with(project, options, None, None, graph)
    }

    pub fn on_hosts(
        project: &Arc<Project>,
        options: Options,
        inventory_names: BTreeSet<String>,
        graph: &mut Graph,
    ) -> Arc<Self> {
        Self::with(project, options, Some(inventory_names), None, graph)
    }

    /// A removal selects every host, since all must learn of it. The others select those named.
    pub fn for_nodes(
        project: &Arc<Project>,
        options: Options,
        request: Request,
        graph: &mut Graph,
    ) -> Arc<Self> {
        let named = request
            .names
            .iter()
            .filter_map(|name| project.machine(name));
        let selected = (request.verb != Verb::Remove).then(|| {
            named
                .map(|machine| machine.inventory_name.clone())
                .collect()
        });
        Self::with(project, options, selected, Some(request), graph)
    }

    /// The same hosts, only looked at.
    pub fn as_plan(&self, graph: &mut Graph) -> Arc<Self> {
        let options = Options {
            mode: Mode::Plan,
            ..self.options.clone()
        };
        Self::with(&self.project, options, self.selected.clone(), None, graph)
    }

    fn with(
        project: &Arc<Project>,
        options: Options,
        selected: Option<BTreeSet<String>>,
        request: Option<Request>,
        graph: &mut Graph,
    ) -> Arc<Self> {
        Arc::new(Self {
            selected,
            request,
            leavers: OnceLock::new(),
            silent: Mutex::default(),
            awaited: watch::Sender::default(),
            turns: Turns::new(&project.cluster, graph),
            project: project.clone(),
            options,
            answers: Mutex::default(),
            surveys: OnceLock::new(),
            certs: OnceLock::new(),
            view: OnceLock::new(),
            fleet: OnceLock::new(),
            shares_connections: Once::new(),
            probes: OnceLock::new(),
            token: tokio::sync::OnceCell::new(),
            api_answers: tokio::sync::OnceCell::new(),
            lacks_network: tokio::sync::OnceCell::new(),
            addon_plan: Mutex::default(),
            helm: Default::default(),
            etcd_steps: Mutex::default(),
            ready: Mutex::default(),
        })
    }

    pub fn removes(&self) -> bool {
        self.request
            .as_ref()
            .is_some_and(|request| request.verb == Verb::Remove)
    }

    /// The machines that `node add` or `node replace` names.
    pub fn joiners(&self) -> impl Iterator<Item = &Machine> {
        let joining = self.request.iter().filter(|request| request.joins());
        joining
            .flat_map(|request| &request.names)
            .filter_map(|name| self.project.machine(name))
    }

    pub fn leavers(&self) -> &[Leaver] {
        self.leavers.get().map_or(&[], Vec::as_slice)
    }

    pub fn silent(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.silent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_limited(&self) -> bool {
        self.project
            .cluster
            .machines
            .iter()
            .any(|machine| !self.selects(&machine.inventory_name))
    }

    pub fn selects(&self, inventory_name: &str) -> bool {
        self.selected
            .as_ref()
            .is_none_or(|selected| selected.contains(inventory_name))
    }

    pub fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The hosts that have answered, once all have been asked. Fails unless each is who the
    /// inventory says, and no other command has to be finished first.
    pub fn surveys(&self) -> Result<&Surveys, Failure> {
        let checked = self.surveys.get_or_init(|| {
            let has_left = |roster: &Roster, name: &str| match &self.request {
                Some(request) if request.names(name) => self.removes(),
                _ => roster.removed.contains(name),
            };
            let hosts = Hosts::identify(&self.project, &self.answers(), has_left);
            let surveys = hosts.all_matched()?.surveys;
            unfinished::refuse_any(&self.project, &surveys).map(|()| surveys)
        });
        checked.as_ref().map_err(Failure::clone)
    }

    pub fn etcd_steps(&self) -> MutexGuard<'_, BTreeMap<String, bool>> {
        self.etcd_steps
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn ready_nodes(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.ready.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stage(self: Arc<Self>, step: Step) -> Result<Stage, Failure> {
        let view = self
            .view
            .get()
            .cloned()
            .ok_or_else(|| Failure::stopped("the hosts have not been checked"))?;
        Ok(Stage {
            run: self,
            view,
            step,
            release: None,
        })
    }

    /// Adds a step for the cluster. It must come after the step that sets the view.
    pub fn on_cluster<F>(
        self: &Arc<Self>,
        graph: &mut Graph,
        name: &str,
        work: impl FnOnce(Stage) -> F + Send + 'static,
    ) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let run = self.clone();
        graph.add(
            None,
            name,
            |step| async move { work(run.stage(step)?).await },
        )
    }

    /// Adds a step that runs if `machine` is a member, has answered, and is within `reach`.
    pub fn on_host<F>(
        self: &Arc<Self>,
        graph: &mut Graph,
        machine: &Machine,
        name: &str,
        reach: Reach,
        work: impl FnOnce(Site) -> F + Send + 'static,
    ) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (run, node) = (self.clone(), machine.name.to_string());
        graph.add(
            Some(&machine.inventory_name),
            name,
            move |step| async move {
                let stage = run.stage(step)?;
                let Some(here) = stage.view.present.get(&node).cloned() else {
                    return Ok(());
                };
                // A node that is only half installed learns when its own install is finished.
                let must_learn = here.survey.identity.is_some()
                    && (here.survey.joined() || !here.member.is_node())
                    && match reach {
                        Reach::Selected => false,
                        Reach::Everyone => stage.view.grown,
                        Reach::EtcdClients => stage.run.joiners().any(|machine| machine.etcd),
                    };
                match must_learn || stage.run.selects(&here.machine.inventory_name) {
                    true => work(stage.on(here)).await,
                    false => Ok(()),
                }
            },
        )
    }
}

/// Which hosts a step reaches under `--limit`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Selected,
    /// Also the other members, if a host is joining: it would not work unless they learn of it.
    Everyone,
    /// Also the other control planes, if a `node` command joins an etcd member.
    EtcdClients,
}

impl Stage {
    pub fn cluster(&self) -> &Cluster {
        &self.run.project.cluster
    }

    pub fn release(&self) -> Result<&Release, Failure> {
        match &self.release {
            Some(release) => Ok(release),
            None => Ok(&self.run.project.supply()?.release),
        }
    }

    pub fn at(self, release: Arc<Release>) -> Self {
        let release = Some(release);
        Self { release, ..self }
    }

    pub fn on(self, here: Arc<Present>) -> Site {
        Site {
            stage: self,
            here,
            transaction: None,
        }
    }

    pub fn mode(&self) -> Mode {
        self.run.options.mode
    }

    pub fn is_plan(&self) -> bool {
        self.mode() == Mode::Plan
    }

    pub fn timeout(&self) -> Duration {
        self.run.options.timeout
    }

    pub fn renewal(&self) -> Renewal {
        Renewal {
            forced: self.run.certs.get().copied().unwrap_or_default(),
            ..Renewal::new(&self.cluster().certificates)
        }
    }

    /// One task: reports `changes`, after `make` has made them unless this is a plan.
    pub async fn change(
        &self,
        task: &str,
        changes: Vec<Change>,
        make: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        if !changes.is_empty() && !self.is_plan() {
            self.step.progress(task);
            make.await.map_err(|failure| failure.in_task(task))?;
        }
        self.step.task(task, Outcome::of(changes));
        Ok(())
    }

    /// A wait that changes nothing: it gives way to Ctrl-C, and lets other hosts work meanwhile.
    pub async fn waiting<T>(
        &self,
        what: &str,
        wait: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let task = format!("wait for {what}");
        self.step.progress(format!("waiting for {what}"));
        let interruptible = async {
            tokio::select! {
                result = wait => result.map_err(|failure| failure.in_task(&task)),
                () = self.step.stopping() => Err(Failure::stopped("the run was interrupted")),
            }
        };
        self.step.without_fork(interruptible).await
    }
}

impl Site {
    pub fn at(self, release: Arc<Release>) -> Self {
        let stage = self.stage.at(release);
        Self { stage, ..self }
    }

    pub fn within(&self, transaction: Option<Arc<Transaction>>) -> Self {
        Self {
            transaction,
            ..self.clone()
        }
    }

    /// The version at which this unit stays, if that is not the release's.
    pub fn kept(&self, unit: &str) -> Option<&semver::Version> {
        self.view.kept.get(&self.here.member.name)?.get(unit)
    }
}

impl std::ops::Deref for Site {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.stage
    }
}

/// Whether this is a plan with no API to ask. If so, reports what can be said about `task`.
pub async fn plan_is_blind(stage: &Stage, task: &str, on_new_cluster: Vec<Change>) -> bool {
    if !is_blind(stage).await {
        return false;
    }
    let outcome = match stage.view.founding {
        true => Outcome::of(on_new_cluster),
        false => Outcome::Unknown("no API server is ready".to_owned()),
    };
    stage.step.task(task, outcome);
    true
}

/// Whether this is a plan with no API to ask.
pub async fn is_blind(stage: &Stage) -> bool {
    let ask = || async { stage.view.api.any_ready().await.is_ok() };
    stage.is_plan() && (stage.view.founding || !*stage.run.api_answers.get_or_init(ask).await)
}
