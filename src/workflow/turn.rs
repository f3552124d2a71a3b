//! Changing a component that is in service: one host in its turn, checked, and undone if it fails.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::certs::replace::{Replaced, has_expired};
use super::run::Site;
use super::variables;
use crate::event::Failure;
use crate::graph::{Graph, Pool};
use crate::health::{self, Component, State};
use crate::spec::Cluster;
use crate::{etcd, role, ssh, wait};

/// How long a host in its turn waits for the others to be fit to carry the cluster without it.
const COVER_LIMIT: Duration = Duration::from_secs(60);

pub struct Turns {
    /// Control plane and etcd hosts: one at a time.
    pub keepers: Pool,
    pub workers: Pool,
    /// By role: whether a host has come through its change. Until then, hosts go singly.
    proven: Mutex<BTreeMap<&'static str, Arc<tokio::sync::Mutex<bool>>>>,
    /// A change has failed, so no other host may start one.
    pub halted: CancellationToken,
}

impl Turns {
    pub fn new(cluster: &Cluster, graph: &mut Graph) -> Self {
        let workers = cluster
            .machines
            .iter()
            .filter(|machine| !machine.control_plane && !machine.etcd)
            .count();
        Self {
            keepers: graph.pool("control plane and etcd", 1),
            workers: graph.pool("workers", cluster.max_unavailable.of(workers)),
            proven: Mutex::default(),
            halted: CancellationToken::new(),
        }
    }
}

/// A built-in role, with what must work once it has run.
pub struct Guarded<'a> {
    pub role: &'static str,
    /// Added to the variables that every built-in role has.
    pub variables: Value,
    pub components: &'a [Component],
    /// Whether the components can work by the end of this step, if they do not at its start.
    pub comes_up: bool,
}

impl Site {
    pub fn role_run(&self, variables: Value) -> Result<role::Run<'_>, Failure> {
        let scope = variables::for_host(self, variables)?;
        Ok(role::Run {
            default_user: ssh::User::Root,
            probes: (self.run.probes.get())
                .and_then(|all| all.get(&self.here.member.name).cloned()),
            ..role::Run::new(&self.here.host, &self.step, scope, self.mode())
        })
    }

    /// Runs a built-in role whose changes disturb nothing.
    pub async fn run_role(
        &self,
        name: &'static str,
        variables: Value,
    ) -> Result<role::Ran, Failure> {
        if let Some(trial) = &self.trial {
            return Box::pin(trial.run(self, name, variables, &[])).await;
        }
        self.run
            .project
            .role(name)?
            .run(&self.role_run(variables)?)
            .await
    }

    /// Runs a role that may restart something. A component that is down needs no turn, and only
    /// one that was healthy has files worth going back to.
    pub async fn converge(&self, guarded: Guarded<'_>) -> Result<(), Failure> {
        self.converge_renewed(guarded, None).await
    }

    /// As [`Self::converge`], where the new certificates stand or fall with the role's files.
    pub(super) async fn converge_renewed(
        &self,
        guarded: Guarded<'_>,
        replaced: Option<&Replaced>,
    ) -> Result<(), Failure> {
        if let Some(trial) = &self.trial {
            let tried = trial.run(self, guarded.role, guarded.variables, guarded.components);
            let tried = Box::pin(tried).await.map(drop);
            return match replaced {
                Some(replaced) => Box::pin(replaced.conclude(self, tried)).await,
                None => tried,
            };
        }
        let before = self.state_before(guarded.components);
        if self.is_plan() {
            return Box::pin(self.preview(guarded, replaced, before)).await;
        }
        let before = before.await;
        let first = Mutex::new(None);
        let take_turn = || {
            async {
                let turn = self.take_turn(guarded.role, guarded.components).await?;
                *first.lock().unwrap_or_else(PoisonError::into_inner) = turn;
                Ok(())
            }
            .boxed()
        };
        let run = role::Run {
            keep_previous: before == State::Healthy,
            before_disruption: if before == State::Down {
                None
            } else {
                Some(&take_turn)
            },
            ..self.role_run(guarded.variables.clone())?
        };
        match self.run_and_check(&guarded, &run, before, replaced).await {
            Ok(()) => {
                let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
                first.iter_mut().for_each(|proven| **proven = true);
                Ok(())
            }
            Err(failure) if failure.stopped => Err(failure),
            Err(failure) => {
                // First, since undoing the role restarts what reads them.
                let was_renewal = match replaced {
                    Some(replaced) => replaced.undo(self).await,
                    None => false,
                };
                let was_first = first
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .is_some();
                if was_first || was_renewal {
                    self.run.turns.halted.cancel();
                }
                Err(self.undo(&guarded, failure).await)
            }
        }
    }

    pub(super) async fn state_before(&self, components: &[Component]) -> State {
        match self.here.survey.identity {
            Some(_) if has_expired(self, components.first()) => State::Down,
            Some(_) => self.view.health(&self.here).state(components).await,
            None => State::Down,
        }
    }

    /// A plan needs the state only for its warnings, so the role does not wait for it.
    pub(super) async fn preview(
        &self,
        guarded: Guarded<'_>,
        replaced: Option<&Replaced>,
        before: impl Future<Output = State>,
    ) -> Result<(), Failure> {
        let role = self.run.project.role(guarded.role)?;
        let run = role::Run {
            keep_previous: true,
            ..self.role_run(guarded.variables)?
        };
        let (before, ran) = futures::try_join!(before.map(Ok), role.run(&run))?;
        if ran.kept_previous && !ran.changed {
            (self.step).warn("an interrupted run left a change unproven, which apply will check");
        }
        if before != State::Healthy && guarded.comes_up && !ran.changed {
            let health = self.view.health(&self.here);
            for (component, why) in health.faults(guarded.components).await {
                self.step.warn(format!("{component} is not healthy: {why}"));
            }
        }
        match replaced {
            Some(replaced) => Box::pin(replaced.prove(self)).await,
            None => Ok(()),
        }
    }

    async fn run_and_check(
        &self,
        guarded: &Guarded<'_>,
        run: &role::Run<'_>,
        before: State,
        replaced: Option<&Replaced>,
    ) -> Result<(), Failure> {
        let (role, health) = (
            self.run.project.role(guarded.role)?,
            self.view.health(&self.here),
        );
        let ran = role.run(run).await?;
        let is_served = async {
            match replaced {
                Some(replaced) => Box::pin(replaced.prove(self)).await,
                None => Ok(()),
            }
        };
        let expected_up = before != State::Healthy && guarded.comes_up;
        if ran.kept_previous || (before == State::Healthy && ran.changed) {
            // Not interruptible: a change must end either proven or undone.
            self.step.progress("checking health");
            health.prove(guarded.components, self.timeout()).await?;
            is_served.await?;
            return role.forget_previous(run).await;
        } else if expected_up {
            let names: Vec<&str> = guarded
                .components
                .iter()
                .map(|component| component.name())
                .collect();
            self.waiting(
                &names.join(", "),
                health.wait(guarded.components, self.timeout()),
            )
            .await?;
        }
        is_served.await
    }

    /// Puts back the files that this run or a killed one kept, and adds the result to `failure`.
    async fn undo(&self, guarded: &Guarded<'_>, mut failure: Failure) -> Failure {
        let restoring = async {
            let run = self.role_run(guarded.variables.clone())?;
            self.run.project.role(guarded.role)?.restore(&run).await
        };
        let aftermath = match restoring.await {
            Ok(false) => return failure,
            Ok(true) => {
                self.run.turns.halted.cancel();
                match self
                    .view
                    .health(&self.here)
                    .wait(guarded.components, self.timeout())
                    .await
                {
                    Ok(()) => "its previous files are back, and it is healthy again".to_owned(),
                    Err(still) => format!("its previous files are back, but {still}"),
                }
            }
            Err(trouble) => format!("no previous files could be put back: {trouble}"),
        };
        failure.message = format!("{}; {aftermath}", failure.message);
        failure
            .help
            .get_or_insert_with(|| "correct the cause and run again".to_owned());
        failure
    }

    /// Waits until this host may be disturbed. Gives a guard if it is the first to try the change.
    async fn take_turn(
        &self,
        role: &'static str,
        components: &[Component],
    ) -> Result<Option<OwnedMutexGuard<bool>>, Failure> {
        let turns = &self.run.turns;
        self.step
            .hold(if self.here.member.is_keeper() {
                &turns.keepers
            } else {
                &turns.workers
            })
            .await?;
        let proven = turns
            .proven
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(role)
            .or_default()
            .clone();
        let proven = self.step.without_fork(proven.lock_owned()).await;
        if turns.halted.is_cancelled() {
            return Err(Failure::stopped("a change failed on another host"));
        }
        let first = (!*proven).then_some(proven);
        self.await_cover(components).await?;
        // The host that it waited for may have come back by undoing this very change.
        if turns.halted.is_cancelled() {
            return Err(Failure::stopped("a change failed on another host"));
        }
        Ok(first)
    }

    /// Waits until the other hosts can carry the cluster without these components of this one.
    pub async fn await_cover(&self, components: &[Component]) -> Result<(), Failure> {
        let covered = wait::until(COVER_LIMIT.min(self.timeout()), || {
            self.others_can_cover(components)
        });
        self.step.without_fork(covered).await.map_err(|reason| {
            Failure::new(format!("refused to restart: {reason}"))
                .with_help("repair or remove the hosts that are down, then run again")
        })
    }

    /// A cluster too small ever to spare a member takes the short outage.
    async fn others_can_cover(&self, components: &[Component]) -> Result<(), String> {
        let (view, name) = (&self.view, &self.here.member.name);
        // What serves nobody is missed by nobody, and the change may be its cure.
        if let Some(main) = components.first()
            && view.health(&self.here).check(*main).await.is_err()
        {
            return Ok(());
        }
        if components.contains(&Component::Etcd) {
            let (_, seats) = etcd::seats([&self.here.host]).await?;
            let voters: Vec<_> = seats.iter().filter(|seat| !seat.learner).collect();
            let others = view.etcd_hosts().filter(|other| other.member.name != *name);
            let others = others.filter(|other| {
                voters
                    .iter()
                    .any(|seat| seat.is_at(&other.member.etcd_peer_url()))
            });
            let healthy = join_all(others.map(|other| health::etcd(&other.host)))
                .await
                .iter()
                .flatten()
                .count();
            if voters.len() > 2 && !etcd::has_quorum(healthy, voters.len()) {
                return Err(format!(
                    "only {healthy} of etcd's other members are healthy, and {} need a majority",
                    voters.len()
                ));
            }
        }
        if components.contains(&Component::ApiServer) && view.roster.control_planes().count() > 1 {
            let others = view
                .control_planes()
                .filter(|other| other.member.name != *name);
            let ready = join_all(others.map(|other| view.api.ready_on(&other.member.name))).await;
            if !ready.iter().any(Result::is_ok) {
                return Err("no other API server is ready".to_owned());
            }
        }
        Ok(())
    }
}
