//! A user's role on the cluster's hosts: its restarts of our services are rolling restarts too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::Transaction;
use super::transaction::{Done, Host, Previous};
use crate::event::Failure;
use crate::graph::{Pool, Step};
use crate::health::{Component, State};
use crate::resource::ServiceChange;
use crate::role::Owner;
use crate::spec::Cluster;
use crate::workflow::run::{Run, Site};
use crate::{sh, wait};

/// The component that the systemd unit `name` runs.
pub fn component(cluster: &Cluster, name: &str) -> Option<Component> {
    let ours = [
        Component::Etcd,
        Component::Kubelet,
        Component::of_runtime(cluster.runtime),
    ];
    let name = name.strip_suffix(".service").unwrap_or(name);
    ours.into_iter().find(|component| component.name() == name)
}

/// Puts back the files that the role has kept on its own host, and runs its handlers.
pub type Restore = Arc<dyn Fn() -> Done<'static, bool> + Send + Sync>;

struct RoleFiles {
    restore: Restore,
    site: Site,
    unit: Component,
}

impl Previous for RoleFiles {
    /// They stay until the role ends, since it may restart another service for them.
    fn forget(&self) -> Done<'_> {
        Box::pin(async { Ok(()) })
    }

    fn restore(&self) -> Done<'_, bool> {
        Box::pin(async {
            let restored = (self.restore)().await;
            // The task that restarted it need not be a handler, and a handler may fail this time.
            if restored != Ok(false) {
                let restart = sh!("systemctl daemon-reload && systemctl restart {}", self.unit);
                self.site.shell("restarting the service", restart).await?;
            }
            restored
        })
    }
}

/// By host and components. One for a stop stays until the start.
type Open = BTreeMap<(String, Vec<Component>), Arc<Transaction>>;

pub struct Supervisor {
    run: Arc<Run>,
    step: Step,
    role: String,
    /// The role's own host, if the role keeps its previous files there.
    restore: Option<(String, Restore)>,
    /// The role's hosts wait for each other between tasks, so none can keep a slot meanwhile.
    is_lockstep: bool,
    /// The pools in which the step had no slot of its own.
    borrowed: Vec<Pool>,
    open: Mutex<Open>,
}

impl Supervisor {
    pub fn new(
        run: &Arc<Run>,
        step: &Step,
        role: &crate::role::Role,
        restore: Option<(String, Restore)>,
    ) -> Self {
        let pools = [&run.turns.keepers, &run.turns.workers];
        Self {
            run: run.clone(),
            step: step.clone(),
            role: role.name().to_owned(),
            restore,
            is_lockstep: role.needs_lockstep(),
            borrowed: pools
                .into_iter()
                .filter(|pool| !step.holds(pool))
                .cloned()
                .collect(),
            open: Mutex::default(),
        }
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The member and the components of it that `change` concerns, if there are any.
    fn concerned(&self, host: &str, change: &ServiceChange) -> Option<(Site, Vec<Component>)> {
        let stage = self.run.clone().stage(self.step.clone()).ok()?;
        let here = stage.view.present.get(&host.to_lowercase())?.clone();
        let mut components = here.components(stage.cluster());
        if let ServiceChange::Start(unit)
        | ServiceChange::Stop(unit)
        | ServiceChange::Restart(unit) = change
        {
            let named = component(stage.cluster(), unit)?;
            components.retain(|component| *component == named);
        }
        (!components.is_empty()).then(|| (stage.on(here), components))
    }

    async fn begin(&self, site: &Site, host: &str, components: &[Component]) -> Arc<Transaction> {
        let probes = site.view.health(&site.here).states(components).await;
        let before = components.iter().copied().zip(probes.iter().map(State::of));
        let name = format!("{} {components:?}", self.role);
        let transaction = Transaction::begin(Arc::new(site.clone()), &name, before);
        if let (Some((home, restore)), [unit]) = (&self.restore, transaction.worked())
            && home == host
            && unit.is_unit()
        {
            let (restore, site, unit) = (restore.clone(), site.clone(), *unit);
            transaction.include(
                &self.role,
                Arc::new(RoleFiles {
                    restore,
                    site,
                    unit,
                }),
                true,
            );
        }
        Arc::new(transaction)
    }

    fn release(&self) {
        if self.is_lockstep || self.open().is_empty() {
            self.borrowed
                .iter()
                .for_each(|pool| self.step.release(pool));
        }
    }
}

/// With `no_block`, the old process may still be answering.
async fn await_jobs(site: &Site, components: &[Component]) -> Result<(), Failure> {
    for unit in components.iter().filter(|component| component.is_unit()) {
        let done = wait::until(site.timeout(), || async {
            let job = site.shell(
                "asking systemd",
                sh!("systemctl show --value -p Job {}", unit),
            );
            match job.await.map_err(|failure| failure.to_string())?.trim() {
                "" => Ok(()),
                _ => Err(format!("systemd is still at work on {unit}")),
            }
        });
        done.await.map_err(Failure::new)?;
    }
    Ok(())
}

impl Owner for Supervisor {
    fn allow_write(&self, host: &str, path: &str) -> Result<(), Failure> {
        let owned = self.run.project.owned(host);
        owned.map_or(Ok(()), |owned| owned.refuse(path))
    }

    fn before<'a>(&'a self, host: &'a str, change: &'a ServiceChange) -> Done<'a> {
        Box::pin(async move {
            let concerned = self.concerned(host, change);
            let Some((site, components)) =
                concerned.filter(|_| !matches!(change, ServiceChange::Start(_)))
            else {
                return Ok(());
            };
            let key = (host.to_owned(), components);
            if !self.open().contains_key(&key) {
                let transaction = self.begin(&site, host, &key.1).await;
                transaction.take_turn().await?;
                self.open().insert(key, transaction);
            }
            Ok(())
        })
    }

    fn after<'a>(
        &'a self,
        host: &'a str,
        change: &'a ServiceChange,
        failure: Option<Failure>,
    ) -> Done<'a> {
        Box::pin(async move {
            let Some((site, components)) = self.concerned(host, change) else {
                return Ok(());
            };
            let key = (host.to_owned(), components);
            let Some(transaction) = self.open().get(&key).cloned() else {
                return Ok(());
            };
            if let ServiceChange::Stop(_) = change {
                await_jobs(&site, &key.1).await?;
                transaction.give_way();
            } else {
                self.open().remove(&key);
                let verified = async {
                    // What did not work before is the task's own business.
                    if !transaction.worked().is_empty() {
                        failure.map_or(Ok(()), Err)?;
                        await_jobs(&site, transaction.worked()).await?;
                        Host::verify(&site, transaction.worked()).await?;
                    }
                    Ok(())
                };
                let ended = transaction.end(verified.await).await;
                ended.map_err(|(failure, _)| failure)?;
            }
            self.release();
            Ok(())
        })
    }
}
