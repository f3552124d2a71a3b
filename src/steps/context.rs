//! What a step works with.

use std::sync::Arc;
use std::time::Duration;

use super::run::Run;
use super::state::{Present, View};
use super::transaction::Transaction;
use crate::artifacts::release::Release;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::Step;
use crate::cluster::pki::Renewal;
use crate::config::Cluster;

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

impl Stage {
    /// Fails before preflight has passed.
    pub fn new(run: Arc<Run>, step: Step) -> Result<Self, Failure> {
        let view = run.view.get().cloned();
        let view = view.ok_or_else(|| Failure::stopped("the hosts have not been checked"))?;
        Ok(Self {
            run,
            view,
            step,
            release: None,
        })
    }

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
            forced: self.view.only_certificates.unwrap_or_default(),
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

/// Whether this is a plan with no API to ask.
pub async fn is_blind(stage: &Stage) -> bool {
    let ask = || async { stage.view.api.any_ready().await.is_ok() };
    stage.is_plan() && (stage.view.founding || !*stage.view.api_answers.get_or_init(ask).await)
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
