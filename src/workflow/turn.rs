//! Changing a component that is in service: one host in its turn, checked, and undone if it fails.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::run::Site;
use super::variables;
use crate::event::Failure;
use crate::graph::{Graph, Pool};
use crate::health::{self, Component};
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
    halted: CancellationToken,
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
            workers: graph.pool("workers", (workers / 5).max(1)),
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
    fn role_run(&self, variables: Value) -> Result<role::Run<'_>, Failure> {
        let scope = variables::for_host(self, variables)?;
        Ok(role::Run {
            default_user: ssh::User::Root,
            ..role::Run::new(&self.here.host, &self.step, scope, self.mode())
        })
    }

    /// Runs a built-in role whose changes disturb nothing.
    pub async fn run_role(&self, name: &str, variables: Value) -> Result<role::Ran, Failure> {
        self.run
            .project
            .role(name)?
            .run(&self.role_run(variables)?)
            .await
    }

    /// Runs a role that may restart something. A component that is down needs no turn.
    pub async fn converge(&self, guarded: Guarded<'_>) -> Result<(), Failure> {
        let Guarded {
            role: name,
            variables,
            components,
            comes_up,
        } = guarded;
        let (role, health) = (self.run.project.role(name)?, self.view.health(&self.here));
        let in_service = self.here.survey.identity.is_some() && health.all_work(components).await;
        let first = Mutex::new(None);
        let take_turn = || {
            async {
                let turn = self.take_turn(name, components).await?;
                *first.lock().unwrap_or_else(PoisonError::into_inner) = turn;
                Ok(())
            }
            .boxed()
        };
        let run = role::Run {
            keep_previous: in_service,
            before_disruption: if in_service { Some(&take_turn) } else { None },
            ..self.role_run(variables)?
        };

        let attempt = async {
            let ran = role.run(&run).await?;
            let unsettled = ran.changed || ran.kept_previous || !in_service;
            if self.is_plan() {
                let faults = if in_service || ran.changed || !comes_up {
                    BTreeMap::new()
                } else {
                    health.faults(components).await
                };
                faults.iter().for_each(|(component, why)| {
                    self.step.warn(format!("{component} is not healthy: {why}"))
                });
            } else if in_service || ran.kept_previous {
                // Not interruptible: a change must end either proven or undone.
                if unsettled {
                    self.step.progress("checking health");
                    health.wait(components, self.timeout()).await?;
                }
                if ran.kept_previous {
                    role.forget_previous(&run).await?;
                }
            } else if comes_up {
                let names: Vec<&str> = components
                    .iter()
                    .map(|component| component.name())
                    .collect();
                self.waiting(&names.join(", "), health.wait(components, self.timeout()))
                    .await?;
            }
            Ok::<_, Failure>(())
        };
        let mut failure = match attempt.await {
            Ok(()) => {
                if let Some(proven) = first
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .as_deref_mut()
                {
                    *proven = true;
                }
                return Ok(());
            }
            Err(failure) if failure.stopped || self.is_plan() => return Err(failure),
            Err(failure) => failure,
        };

        if in_service {
            self.run.turns.halted.cancel();
        }
        let undoing = role::Run {
            before_disruption: None,
            keep_previous: false,
            scope: run.scope.clone(),
            ..run
        };
        let aftermath = match role.restore(&undoing).await {
            Ok(false) => return Err(failure),
            Ok(true) => match health.wait(components, self.timeout()).await {
                Ok(()) => "its previous files are back, and it is healthy again".to_owned(),
                Err(still) => format!("its previous files are back, but {still}"),
            },
            Err(trouble) if in_service => {
                format!("putting its previous files back failed too: {trouble}")
            }
            Err(_) => return Err(failure),
        };
        self.run.turns.halted.cancel();
        failure.message = format!("{}; {aftermath}", failure.message);
        Err(failure.with_help("no further host was changed; correct the setting and run again"))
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
        let proven = proven.lock_owned().await;
        if turns.halted.is_cancelled() {
            return Err(Failure::stopped("a change failed on another host"));
        }
        let first = (!*proven).then_some(proven);
        let covered = wait::until(COVER_LIMIT.min(self.timeout()), || {
            self.others_can_cover(components)
        });
        self.step.without_fork(covered).await.map_err(|reason| {
            Failure::new(format!("refused to restart: {reason}"))
                .with_help("repair or remove the hosts that are down, then run again")
        })?;
        Ok(first)
    }

    /// A cluster too small ever to spare a member takes the short outage.
    async fn others_can_cover(&self, components: &[Component]) -> Result<(), String> {
        let (view, name) = (&self.view, &self.here.member.name);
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
