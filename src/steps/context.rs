//! What a step works with.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryFutureExt};

use super::run::Run;
use super::state::{ClusterState, Member};
use super::transaction::{Done, Transaction};
use crate::artifacts::release::Release;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::Step;
use crate::base::shell::Script;
use crate::base::wait;
use crate::cluster::pki::Renewal;
use crate::config::{Cluster, RuntimeLayout};
use crate::host::files::DesiredFile;
use crate::ssh::User;

/// What a step of the whole cluster works with.
#[derive(Clone)]
pub(crate) struct ClusterContext {
    pub(crate) run: Arc<Run>,
    pub(crate) state: Arc<ClusterState>,
    pub(crate) step: Step,
    /// What an upgrade installs in this step, in place of the file's release.
    pub(crate) release: Option<Arc<Release>>,
}

/// What a step on one host works with.
#[derive(Clone)]
pub(crate) struct HostContext {
    shared: ClusterContext,
    pub member: Arc<Member>,
    /// Set where several roles make one change.
    pub transaction: Option<Arc<Transaction>>,
}

impl ClusterContext {
    /// Fails before preflight has passed.
    pub(crate) fn new(run: Arc<Run>, step: Step) -> Result<Self, Failure> {
        let state = run.state.get().cloned();
        let state = state.ok_or_else(|| Failure::stopped("the hosts have not been checked"))?;
        Ok(Self {
            run,
            state,
            step,
            release: None,
        })
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.run.project.cluster
    }

    pub(crate) fn release(&self) -> Result<&Release, Failure> {
        match &self.release {
            Some(release) => Ok(release),
            None => Ok(self.run.project.release()?),
        }
    }

    pub(crate) fn at(self, release: Arc<Release>) -> Self {
        let release = Some(release);
        Self { release, ..self }
    }

    pub(crate) fn on(self, member: Arc<Member>) -> HostContext {
        HostContext {
            shared: self,
            member,
            transaction: None,
        }
    }

    pub(crate) fn mode(&self) -> Mode {
        self.run.options.mode
    }

    pub(crate) fn is_plan(&self) -> bool {
        self.run.is_plan()
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.run.options.timeout
    }

    pub(crate) fn renewal(&self) -> Renewal {
        Renewal {
            forced: self.state.only_certificates.unwrap_or_default(),
            ..Renewal::new(&self.cluster().certificates)
        }
    }

    /// [`Run::unless_plan`].
    pub(crate) fn unless_plan<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<(), Failure>> {
        self.run.unless_plan(work)
    }

    /// For work that cannot be planned: a plan reports `summary` in place of its tasks.
    pub(crate) fn plan_as<T>(
        &self,
        task: &str,
        summary: String,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> impl Future<Output = Result<(), Failure>> {
        if self.is_plan() {
            self.step.task(task, Outcome::of([Change::new(summary)]));
        }
        self.unless_plan(work)
    }

    /// One task: reports `changes`, after `make` has made them unless this is a plan.
    pub(crate) fn change<'a>(
        &'a self,
        task: &'a str,
        changes: Vec<Change>,
        make: impl Future<Output = Result<(), Failure>> + Send + 'a,
    ) -> Done<'a> {
        // Boxed, so that the rest is compiled once and the caller's future stays small.
        self.change_boxed(task, changes, make.boxed()).boxed()
    }

    async fn change_boxed(
        &self,
        task: &str,
        changes: Vec<Change>,
        make: Done<'_>,
    ) -> Result<(), Failure> {
        if !changes.is_empty() && !self.is_plan() {
            self.step.progress(task);
            make.await.map_err(|failure| failure.in_task(task))?;
        }
        self.step.task(task, Outcome::of(changes));
        Ok(())
    }

    /// A wait that changes nothing: it gives way to Ctrl-C, and lets other hosts work meanwhile.
    pub(crate) fn waiting<'a, T: Send + 'a>(
        &'a self,
        what: &'a str,
        wait: impl Future<Output = Result<T, Failure>> + Send + 'a,
    ) -> Done<'a, T> {
        self.waiting_boxed(what, wait.boxed()).boxed()
    }

    async fn waiting_boxed<T>(&self, what: &str, wait: Done<'_, T>) -> Result<T, Failure> {
        let task = format!("wait for {what}");
        self.step.progress(format!("waiting for {what}"));
        let wait = wait.map_err(|failure| failure.in_task(&task)).boxed();
        self.step
            .without_fork(until_stopped(&self.step, wait))
            .await
    }

    /// Waits until an API server is ready. A plan does not wait.
    pub(crate) async fn await_api(&self, limit: Duration) -> Result<(), Failure> {
        let ready = wait::until(limit, || self.state.api.any_ready());
        let none = |why: String| failure!("no API server is ready: {why}");
        let ready = async { ready.await.map(drop).map_err(none) };
        self.unless_plan(self.waiting("the API", ready)).await
    }
}

impl HostContext {
    pub(crate) fn at(self, release: Arc<Release>) -> Self {
        let shared = self.shared.at(release);
        Self { shared, ..self }
    }

    pub(crate) fn within(&self, transaction: Option<Arc<Transaction>>) -> Self {
        Self {
            transaction,
            ..self.clone()
        }
    }

    /// One task: gives the host these files, where it does not hold them already.
    pub(crate) async fn hold_files(
        &self,
        task: &str,
        files: &[DesiredFile],
    ) -> Result<(), Failure> {
        let (host, found) = (&self.member.host, &self.member.survey.host_files);
        (found.converge(host, &self.step, self.mode(), task, files)).await
    }

    /// Runs `script` as root, in a plan too, and gives its output.
    pub(crate) async fn shell(&self, what: &str, script: Script) -> Result<String, Failure> {
        let output = self.member.host.run(&User::Root, &script).await?;
        Ok(output.checked(what)?.text())
    }

    /// [`ClusterContext::change`], for changes that one script makes.
    pub(crate) async fn change_by(
        &self,
        task: &str,
        changes: Vec<Change>,
        script: Script,
    ) -> Result<(), Failure> {
        let running = self.shell(task, script).map_ok(drop);
        self.change(task, changes, running).await
    }

    pub(crate) fn runtime(&self) -> RuntimeLayout {
        self.member.survey.runtime_layout(self.cluster().runtime)
    }

    /// The version at which this unit stays, if that is not the release's.
    pub(crate) fn kept(&self, unit: &str) -> Option<&semver::Version> {
        self.state.kept.get(&self.member.record.name)?.get(unit)
    }
}

/// For work that takes either kind of context.
impl std::borrow::Borrow<ClusterContext> for HostContext {
    fn borrow(&self) -> &ClusterContext {
        &self.shared
    }
}

impl std::ops::Deref for HostContext {
    type Target = ClusterContext;

    fn deref(&self) -> &ClusterContext {
        &self.shared
    }
}

/// Gives way to Ctrl-C.
pub(crate) async fn until_stopped<T>(step: &Step, work: Done<'_, T>) -> Result<T, Failure> {
    tokio::select! {
        result = work => result,
        () = step.stopping() => Err(Failure::stopped("the run was interrupted")),
    }
}

/// Whether this is a plan, and no API server is there to ask.
pub(crate) async fn is_blind(ctx: &ClusterContext) -> bool {
    let ask = || async { ctx.state.api.any_ready().await.is_ok() };
    ctx.is_plan() && (ctx.state.founding || !*ctx.state.api_answers.get_or_init(ask).await)
}

/// Whether this is a plan with no API to ask. If so, reports what can be said about `task`.
pub(crate) async fn plan_is_blind(
    ctx: &ClusterContext,
    task: &str,
    on_new_cluster: Vec<Change>,
) -> bool {
    if !is_blind(ctx).await {
        return false;
    }
    let outcome = match ctx.state.founding {
        true => Outcome::of(on_new_cluster),
        false => Outcome::Unknown("no API server is ready".to_owned()),
    };
    ctx.step.task(task, outcome);
    true
}
